//! The experiment of section 6.2: what a method may see, and how its predictions are scored.

mod masked;
mod scoring;
mod spans;

use std::sync::Arc;

use evgraft_core::task::EventType;
use evgraft_corpus::{ByteSpan, Corpus};
pub use masked::{Masked, draw_seeds};
pub use scoring::{Predictions, judge};
pub use spans::Phrases;

use crate::text::{Text, Tokens};

/// A corpus with its labels, beside the unlabelled text that methods get.
pub struct Labelled {
    pub corpus: Corpus,
    pub text: Arc<Text>,
}

/// A trigger: the position of its document, and its span there.
pub type Trigger = (usize, ByteSpan);

impl Labelled {
    pub fn new(corpus: Corpus) -> Self {
        Self { text: Arc::new(Text::new(&corpus)), corpus }
    }

    /// The distinct triggers of any of `types`, in order.
    pub fn triggers<'a>(&self, types: impl IntoIterator<Item = &'a EventType> + Clone) -> Vec<Trigger> {
        let wanted = |label: &str| types.clone().into_iter().any(|kind| kind.labels.contains(label));
        let documents = self.corpus.documents.iter().enumerate();
        documents.flat_map(|(at, document)| document.triggers(wanted).into_iter().map(move |span| (at, span))).collect()
    }

    /// The tokens of each trigger that has any.
    fn tokens(&self, triggers: &[Trigger]) -> Vec<Tokens> {
        let tokens = triggers.iter().map(|&(document, span)| self.text.tokens_in(&self.corpus, document, span));
        tokens.filter(|tokens| !tokens.is_empty()).collect()
    }

    pub fn slice(&self, (document, span): Trigger) -> &str {
        self.corpus.documents[document].slice(span)
    }
}

//! Counts of what a corpus holds.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::Corpus;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Stats {
    pub documents: usize,
    pub sentences: usize,
    pub tokens: usize,
    /// Distinct pairs of span and label.
    pub triggers: usize,
    /// The triggers of each label.
    pub types: BTreeMap<String, usize>,
    pub events: usize,
    pub arguments: usize,
    pub entities: usize,
    /// Triggers that no run of one sentence's tokens matches exactly, so that a detector cannot get them right.
    pub unaligned_triggers: usize,
}

impl Stats {
    pub fn of(corpus: &Corpus) -> Self {
        let mut stats = Self { documents: corpus.documents.len(), ..Self::default() };
        for document in &corpus.documents {
            stats.sentences += document.sentences.len();
            stats.tokens += document.tokens.len();
            stats.events += document.events.len();
            stats.arguments += document.events.iter().map(|event| event.arguments.len()).sum::<usize>();
            stats.entities += document.entities.len();
            let triggers: BTreeSet<_> = document.events.iter().map(|event| (event.trigger, &event.label)).collect();
            stats.triggers += triggers.len();
            for (span, label) in triggers {
                *stats.types.entry(label.clone()).or_default() += 1;
                let tokens = document.tokens_in(span);
                let aligned = tokens.start < tokens.end
                    && document.bytes_of(tokens) == span
                    && document.sentence_of(tokens.start) == document.sentence_of(tokens.end - 1);
                stats.unaligned_triggers += usize::from(!aligned);
            }
        }
        stats
    }
}

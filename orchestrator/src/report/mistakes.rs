//! The commonest words among triggers, misses and false alarms, with a sentence for each (the paper's section 6.4).

use std::{cmp::Reverse, collections::HashMap};

use evgraft_core::outcome::Verdict;
use evgraft_corpus::{ByteSpan, Document};

use super::{CellState, Results};

/// The most tokens that an example shows on each side of its trigger.
const CONTEXT_TOKENS: u32 = 12;

/// A trigger's text in lower case, how often it occurs, and its first occurrence.
pub(super) struct Word<'a> {
    pub text: String,
    pub count: usize,
    pub document: &'a Document,
    span: ByteSpan,
}

/// The distinct texts of `spans`, commonest first and then in alphabetical order.
pub(super) fn rank<'a>(spans: impl Iterator<Item = (&'a Document, ByteSpan)>) -> Vec<Word<'a>> {
    let mut words = HashMap::new();
    for (document, span) in spans {
        let entry = words.entry(document.slice(span).to_lowercase());
        entry.or_insert_with_key(|text| Word { text: text.clone(), count: 0, document, span }).count += 1;
    }
    let mut words: Vec<_> = words.into_values().collect();
    words.sort_unstable_by(|a, b| (Reverse(a.count), &a.text).cmp(&(Reverse(b.count), &b.text)));
    words
}

impl<'a> Results<'a> {
    /// The words that got `verdict` in any of `cells`.
    pub(super) fn words_judged(&self, verdict: Verdict, cells: &[CellState]) -> Vec<Word<'a>> {
        let mentions = cells.iter().filter_map(CellState::details).flat_map(|details| &details.mentions);
        rank(mentions.filter(|mention| mention.verdict == verdict).map(|mention| self.locate(mention)))
    }
}

impl Word<'_> {
    /// The first occurrence in its sentence: the text before it, the trigger, and the text after it.
    pub fn example(&self) -> [String; 3] {
        let Self { document, span, .. } = *self;
        let tokens = document.tokens_in(span);
        let position = document.sentence_of(tokens.start);
        let (mut before, mut after) = (String::new(), String::new());
        if let Some(sentence) = document.sentences.get(position) {
            let mut shown = *sentence;
            shown.start = sentence.start.max(tokens.start.saturating_sub(CONTEXT_TOKENS));
            shown.end = sentence.end.min(tokens.end + CONTEXT_TOKENS);
            let bytes = document.bytes_of(shown);
            let ellipsis = |cut| if cut { "…" } else { "" };
            before += ellipsis(shown.start > sentence.start);
            before += document.slice(ByteSpan::new(bytes.start.min(span.start), span.start));
            after += document.slice(ByteSpan::new(span.end, bytes.end.max(span.end)));
            after += ellipsis(shown.end < sentence.end);
        }
        [before, document.slice(span).into(), after]
    }
}

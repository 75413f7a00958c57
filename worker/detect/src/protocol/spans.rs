//! The rule, shared by all methods, that turns tokens into spans: a token stands alone unless it is part of a phrase
//! that the permitted labels show to be one trigger.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Masked, Predictions};
use crate::text::{Text, Tokens, indices};

pub struct Phrases {
    /// Phrases of several stems.
    known: BTreeSet<Vec<String>>,
    /// Whether most triggers are several tokens, as where a token is a Chinese character.
    mostly_long: bool,
}

impl Phrases {
    /// Keeps a phrase when, of its uses that hold a known trigger, at least half are exactly that trigger. So "took
    /// office" is kept, and "gene expression" is not where the trigger is mostly just "expression".
    pub fn learn(masked: &Masked) -> Self {
        let (text, stems) = (&*masked.text, masked.text.stems());
        let triggers: FxHashSet<&Tokens> = masked.auxiliary_triggers().chain(&masked.seeds).collect();
        let mut in_trigger = vec![false; stems.of_token.len()];
        triggers.iter().for_each(|trigger| in_trigger[indices(trigger)].fill(true));

        let long = || triggers.iter().filter(|trigger| trigger.len() > 1);
        let index = Index::new(long().map(|trigger| stems.of(trigger).to_vec()));
        let mut lead = FxHashMap::<&[u32], i32>::default();
        for sentence in &text.sentences {
            for tokens in sentence.clone().flat_map(|start| index.matches(text, start..sentence.end)) {
                if in_trigger[indices(&tokens)].contains(&true) {
                    *lead.entry(stems.of(&tokens)).or_default() += if triggers.contains(&tokens) { 1 } else { -1 };
                }
            }
        }
        let kept = long().filter(|trigger| lead.get(stems.of(trigger)).is_some_and(|&lead| lead >= 0));
        let known = kept.map(|trigger| stems.phrase(trigger)).collect();
        Self { known, mostly_long: 2 * long().count() > triggers.len() }
    }

    /// Cuts a text into candidate spans, from left to right, taking the longest phrase at each place.
    pub fn segment(&self, text: &Text) -> Vec<Tokens> {
        let index = Index::new(self.known.iter().filter_map(|phrase| text.stems().number(phrase)));
        let mut spans = Vec::with_capacity(text.len() as usize);
        for sentence in &text.sentences {
            let mut start = sentence.start;
            while start < sentence.end {
                let end = index.matches(text, start..sentence.end).map(|tokens| tokens.end).max().unwrap_or(start + 1);
                spans.push(start..end);
                start = end;
            }
        }
        spans
    }

    /// Where triggers are mostly long, a new one is no known phrase: so a run of predicted tokens becomes one span.
    pub fn join(&self, text: &Text, predictions: Predictions) -> Predictions {
        if !self.mostly_long {
            return predictions;
        }
        let Predictions { spans, probabilities, threshold } = predictions;
        let scored: Vec<(Tokens, f32)> = spans.into_iter().zip(probabilities).collect();
        let joins = |(tokens, probability): &(Tokens, f32)| tokens.len() == 1 && *probability > threshold;
        let runs =
            scored.chunk_by(|a, b| joins(a) && joins(b) && text.sentence_of(a.0.start) == text.sentence_of(b.0.start));
        let joined = runs.map(|run| {
            let least = run.iter().map(|span| span.1).fold(1.0, f32::min);
            (run[0].0.start..run[run.len() - 1].0.end, least)
        });
        let (spans, probabilities) = joined.unzip();
        Predictions { spans, probabilities, threshold }
    }
}

/// Phrases in one text's numbering, by their first stem.
struct Index(FxHashMap<u32, BTreeSet<Vec<u32>>>);

impl Index {
    fn new(phrases: impl Iterator<Item = Vec<u32>>) -> Self {
        let mut by_first = FxHashMap::<_, BTreeSet<_>>::default();
        for phrase in phrases {
            by_first.entry(phrase[0]).or_default().insert(phrase);
        }
        Self(by_first)
    }

    /// The phrases that `rest` begins with.
    fn matches<'a>(&'a self, text: &'a Text, rest: Tokens) -> impl Iterator<Item = Tokens> + 'a {
        let stems = text.stems().of(&rest);
        let found = self.0.get(&stems[0]).into_iter().flatten().filter(|phrase| stems.starts_with(phrase));
        found.map(move |phrase| rest.start..rest.start + phrase.len() as u32)
    }
}

//! What a reader must know about the corpora to judge the scores.

use std::collections::{HashMap, HashSet};

use evgraft_core::spec::Experiment;
use evgraft_corpus::{Corpus, Stats};

/// The scored sentences that are also in the training corpus, token for token.
pub fn shared_sentences(train: &Corpus, scored: &Corpus) -> usize {
    let seen: HashSet<Vec<&str>> = sentences(train).collect();
    sentences(scored).filter(|sentence| seen.contains(sentence)).count()
}

fn sentences(corpus: &Corpus) -> impl Iterator<Item = Vec<&str>> {
    corpus.documents.iter().flat_map(|document| {
        let tokens = document.sentences.iter().map(|sentence| &document.tokens[sentence.range()]);
        tokens.map(|tokens| tokens.iter().map(|&token| document.slice(token)).collect())
    })
}

/// The corpus's counts with the named `types` in place of their labels, and without any other events.
pub(super) fn stats_of_types<'a>(
    corpus: &Corpus,
    experiment: &Experiment,
    types: impl IntoIterator<Item = &'a String>,
) -> Stats {
    let members = types.into_iter().flat_map(|name| experiment.types[name].iter().map(move |label| (label, name)));
    let type_of: HashMap<_, _> = members.collect();
    let mut corpus = corpus.clone();
    for document in &mut corpus.documents {
        document
            .events
            .retain_mut(|event| type_of.get(&event.label).map(|name| event.label.clone_from(name)).is_some());
    }
    Stats::of(&corpus)
}

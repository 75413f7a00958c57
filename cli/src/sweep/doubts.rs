//! Inputs that are valid, but would give misleading scores.

use anyhow::ensure;
use evgraft_corpus::Corpus;
use evgraft_language::{Imported, WordVectors};
use evgraft_orchestrator::report::shared_sentences;

use crate::terminal::say;

/// Enough words to tell the share that has vectors to within a point or two.
const SAMPLED_WORDS: usize = 5000;

/// Warns when the `scored` set repeats the `seen` set, whose labels have a say in the model. Returns the percentage of
/// its sentences that do. Each set comes with its name.
pub fn warn_of_overlap((seen_name, seen): (&str, &Corpus), (name, scored): (&str, &Corpus)) -> usize {
    let sentences: usize = scored.documents.iter().map(|document| document.sentences.len()).sum();
    let percent = 100 * shared_sentences(seen, scored) / sentences.max(1);
    if percent >= 10 {
        say(format_args!(
            "warning: {percent}% of the {name} sentences are in the {seen_name} set too, which flatters the scores"
        ));
    }
    percent
}

/// A word without a vector gets a random one, so vectors for another language would pass for a poor method.
pub fn check_coverage(train: &Corpus, vectors: &Imported) -> anyhow::Result<()> {
    let vectors = WordVectors::open(&vectors.path)?;
    let tokens = train.documents.iter().flat_map(|document| document.tokens.iter().map(|&token| document.slice(token)));
    let stride = train.documents.iter().map(|document| document.tokens.len()).sum::<usize>() / SAMPLED_WORDS + 1;
    let words: Vec<&str> = tokens.step_by(stride).filter(|token| token.contains(char::is_alphabetic)).collect();
    let (mut row, mut unknown) = (vec![0.0; vectors.dim()], Vec::new());
    for &word in &words {
        if !vectors.fill(word, &mut row)? {
            unknown.push(word);
        }
    }
    let Some(example) = unknown.first().map(|word| evgraft_core::suggest::quoted(word)) else { return Ok(()) };
    ensure!(
        unknown.len() < words.len(),
        "the word vectors know none of the training set's words, such as {example}: check their language and their \
         spelling of words, or ask for `random = true`"
    );
    let percent = 100 * unknown.len() / words.len();
    if percent >= 25 {
        say(format_args!(
            "warning: {percent}% of the training set's words, such as {example}, have no vector and get a random one"
        ));
    }
    Ok(())
}

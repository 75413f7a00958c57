//! Scores predicted spans against the test corpus. A span is right when both its offsets match a target trigger's.

use std::collections::BTreeSet;

use evgraft_core::{
    outcome::{Mention, Scores, Tally, Verdict},
    task::Problem,
};
use rustc_hash::FxHashSet;

use super::{Labelled, Masked, Trigger};
use crate::text::{Tokens, indices};

/// The paper's rule: a trigger is what is likelier to be one than not.
const ARGMAX: f32 = 0.5;

/// A probability for each candidate span of the test text. Those above `threshold` are predicted.
pub struct Predictions {
    pub spans: Vec<Tokens>,
    pub probabilities: Vec<f32>,
    pub threshold: f32,
}

/// A candidate, and the verdict that it gets if it is predicted.
struct Candidate {
    trigger: Trigger,
    probability: f32,
    verdict: Verdict,
}

pub fn judge(test: &Labelled, problem: &Problem, masked: &Masked, predicted: &Predictions) -> (Scores, Vec<Mention>) {
    let gold = test.triggers([&problem.target]);
    // As in the paper, the tokens of auxiliary triggers are out of the test set, unless they are the target's too.
    let mut ignored = vec![false; test.text.len() as usize];
    for (triggers, ignore) in [(&test.triggers(&problem.auxiliary), true), (&gold, false)] {
        test.tokens(triggers).iter().for_each(|tokens| ignored[indices(tokens)].fill(ignore));
    }
    let scored = predicted.spans.iter().zip(&predicted.probabilities).filter(|&(_, &probability)| probability > 0.0);
    let mut candidates: Vec<Candidate> = scored
        .map(|(tokens, &probability)| {
            let trigger = test.text.locate(&test.corpus, tokens);
            let verdict = match gold.binary_search(&trigger) {
                Ok(_) => Verdict::Hit,
                Err(_) if ignored[indices(tokens)].contains(&false) => Verdict::FalseAlarm,
                Err(_) => Verdict::Ignored,
            };
            Candidate { trigger, probability, verdict }
        })
        .collect();
    candidates.sort_by(|a, b| b.probability.total_cmp(&a.probability));

    let above = |threshold: f32| &candidates[..candidates.partition_point(|c| c.probability > threshold)];
    let chosen = above(predicted.threshold);
    let found: FxHashSet<Trigger> = chosen.iter().map(|candidate| candidate.trigger).collect();
    let tally = tally(chosen, gold.len());
    let unmasked = Tally { false_alarms: chosen.len() as u32 - tally.hits, ..tally };
    let scores = Scores {
        precision: tally.precision(),
        recall: tally.recall(),
        f1: tally.f1(),
        f1_argmax: self::tally(above(ARGMAX), gold.len()).f1(),
        average_precision: average_precision(&candidates, gold.len()),
        f1_unmasked: unmasked.f1(),
        recall_unseen: recall_unseen(test, masked, &gold, &found),
    };

    let mention = |(document, span): Trigger, verdict, score| Mention {
        document: document as u32,
        bytes: span.start..span.end,
        verdict,
        score,
    };
    let misses = gold.iter().filter(|trigger| !found.contains(trigger));
    let mut mentions: Vec<Mention> = (chosen.iter().map(|c| mention(c.trigger, c.verdict, Some(c.probability))))
        .chain(misses.map(|&trigger| mention(trigger, Verdict::Miss, None)))
        .collect();
    mentions.sort_by_key(|mention| (mention.document, mention.bytes.start, mention.bytes.end));
    (scores, mentions)
}

fn tally(predicted: &[Candidate], gold: usize) -> Tally {
    let tally: Tally = predicted.iter().map(|candidate| candidate.verdict).collect();
    Tally { misses: gold as u32 - tally.hits, ..tally }
}

/// Tied candidates are predicted together, so their order does not matter.
fn average_precision(ranked: &[Candidate], gold: usize) -> f64 {
    let (mut tally, mut sum) = (Tally::default(), 0.0);
    for tied in ranked.chunk_by(|a, b| a.probability == b.probability) {
        let before = tally.hits;
        tied.iter().for_each(|candidate| tally.add(candidate.verdict, 1));
        sum += f64::from(tally.hits - before) * tally.precision();
    }
    sum / gold.max(1) as f64
}

fn recall_unseen(test: &Labelled, masked: &Masked, gold: &[Trigger], found: &FxHashSet<Trigger>) -> Option<f64> {
    let seen: BTreeSet<_> = masked.seeds.iter().map(|seed| masked.text.stems().phrase(seed)).collect();
    let unseen = gold.iter().filter(|&&(document, span)| {
        !seen.contains(&test.text.stems().phrase(&test.text.tokens_in(&test.corpus, document, span)))
    });
    let tally: Tally =
        unseen.map(|trigger| if found.contains(trigger) { Verdict::Hit } else { Verdict::Miss }).collect();
    (tally != Tally::default()).then(|| tally.recall())
}

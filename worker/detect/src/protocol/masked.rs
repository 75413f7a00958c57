//! The training corpus as a method gets it: the auxiliary triggers, the seeds, and no other target label.

use std::sync::Arc;

use evgraft_core::{
    random,
    task::{Problem, SeedDraw},
};
use rand::seq::SliceRandom;

use super::{Labelled, Trigger};
use crate::{
    Error,
    text::{Text, Tokens},
};

/// The first triggers of a shuffle that depends on neither the size, the method nor the type's name, so comparisons are paired.
pub fn draw_seeds(train: &Labelled, problem: &Problem, seeds: SeedDraw) -> Result<Vec<Trigger>, Error> {
    let (mut triggers, target) = (train.triggers([&problem.target]), &problem.target.name);
    if triggers.len() < seeds.size as usize {
        return Err(Error::TooFewTriggers { target: target.clone(), wanted: seeds.size, available: triggers.len() });
    }
    triggers.shuffle(&mut random::stream((problem.random_seed, "seeds", &problem.target.labels, seeds.draw)));
    triggers.truncate(seeds.size as usize);
    Ok(triggers)
}

#[derive(Clone)]
pub struct Masked {
    pub text: Arc<Text>,
    /// D_T, in the order drawn.
    pub seeds: Vec<Tokens>,
    /// D_A, by type.
    pub auxiliary: Vec<Vec<Tokens>>,
}

impl Masked {
    pub fn new(train: &Labelled, problem: &Problem, seeds: &[Trigger]) -> Self {
        let auxiliary = problem.auxiliary.iter().map(|kind| train.tokens(&train.triggers([kind]))).collect();
        Self { text: train.text.clone(), seeds: train.tokens(seeds), auxiliary }
    }

    pub fn auxiliary_triggers(&self) -> impl Iterator<Item = &Tokens> {
        self.auxiliary.iter().flatten()
    }

    /// For each sentence, whether it is in D': whether it holds an auxiliary trigger or a seed.
    pub fn eventful(&self) -> Vec<bool> {
        let mut eventful = vec![false; self.text.sentences.len()];
        for token in self.auxiliary_triggers().chain(&self.seeds).cloned().flatten() {
            eventful[self.text.sentence_of(token)] = true;
        }
        eventful
    }
}

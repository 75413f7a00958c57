//! The training loop: which candidates an epoch sees, and in what order.

use std::sync::atomic::AtomicBool;

use candle_core::Tensor;
use evgraft_core::{cnn::Order, random::Rng};
use rand::{Rng as _, seq::SliceRandom};

use super::{Dropout, Learner, Model};
use crate::{
    Error,
    text::{Text, Tokens, indices},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Negative,
    Positive,
    /// Context for its neighbours, and no candidate itself.
    LeftOut,
}

/// A training set over a text.
pub struct Examples {
    /// One for each token of the text.
    labels: Vec<Label>,
    with_positives: Vec<Tokens>,
    without_positives: Vec<Tokens>,
}

impl Examples {
    pub fn new(labels: Vec<Label>, sentences: impl Iterator<Item = Tokens>) -> Self {
        let (with_positives, without_positives) =
            sentences.partition(|sentence| labels[indices(sentence)].contains(&Label::Positive));
        Self { labels, with_positives, without_positives }
    }

    /// The tokens in sentences with a positive, and in the others.
    pub fn sizes(&self) -> (usize, usize) {
        let tokens = |sentences: &[Tokens]| sentences.iter().map(ExactSizeIterator::len).sum();
        (tokens(&self.with_positives), tokens(&self.without_positives))
    }

    fn epoch(&self, negatives: f64, order: Order, rng: &mut Rng) -> Vec<u32> {
        let mut pool = self.without_positives.clone();
        let sample = (negatives * pool.len() as f64).ceil() as usize;
        let mut sentences = [&self.with_positives, &*pool.partial_shuffle(rng, sample).0].concat();
        sentences.shuffle(rng);
        let mut candidates: Vec<u32> =
            sentences.into_iter().flatten().filter(|&token| self.labels[token as usize] != Label::LeftOut).collect();
        if order == Order::Shuffled {
            candidates.shuffle(rng);
        }
        candidates
    }
}

/// How much training a run gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub epochs: u32,
    /// The share of sentences without a positive that an epoch samples.
    pub negatives: f64,
}

/// Trains a copy of `start`, which must have been made for `text`.
pub fn train(
    start: &Model,
    text: &Text,
    examples: &Examples,
    budget: Budget,
    rng: &mut Rng,
    cancel: &AtomicBool,
) -> Result<Model, Error> {
    let settings = start.settings();
    let mut learner = Learner::new(settings, &start.weights)?;
    let mut batcher = learner.network().batcher(text);
    let device = start.weights.output.device();
    let mut losses = Vec::new();
    for _ in 0..budget.epochs {
        let candidates = examples.epoch(budget.negatives, settings.schedule().order, rng);
        let labels: Vec<f32> =
            candidates.iter().map(|&token| f32::from(examples.labels[token as usize] == Label::Positive)).collect();
        let all_labels = Tensor::new(&labels[..], device)?;
        let margins = all_labels.zeros_like()?;
        for (first, candidates) in (0..).step_by(settings.batch).zip(candidates.chunks(settings.batch)) {
            Error::unless_cancelled(cancel)?;
            let dropout = Dropout { rate: settings.dropout, keys: rng.random() };
            let labels = all_labels.narrow(0, first, candidates.len())?;
            margins.slice_set(&learner.step(&batcher.batch(candidates)?, &labels, dropout)?, 0, first)?;
        }
        let loss = cross_entropy(&margins.to_vec1()?, &labels);
        if !loss.is_finite() {
            return Err(Error::Diverged);
        }
        losses.push(loss);
    }
    let mut model = start.clone();
    // A copy, so that the optimiser's state is freed.
    model.weights = learner.network().weights().try_map(|_, weights| weights.force_contiguous())?;
    model.losses = losses;
    Ok(model)
}

fn cross_entropy(margins: &[f32], labels: &[f32]) -> f32 {
    let loss = |(&margin, &label): (&f32, &f32)| margin.max(0.0) - margin * label + (-margin.abs()).exp().ln_1p();
    (margins.iter().zip(labels).map(loss).map(f64::from).sum::<f64>() / labels.len().max(1) as f64) as f32
}

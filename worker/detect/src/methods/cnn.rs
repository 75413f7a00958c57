//! CNN-TARGET, CNN-UNION and the two stages of CNN-2-STAGE, which differ in their positives and starting weights.

use std::sync::atomic::AtomicBool;

use evgraft_core::{outcome::LossCurve, random::Rng};
use rand::{Rng as _, seq::SliceRandom};

use super::{
    Detector, Positives,
    schedule::pilot_budget,
    threshold::{Evidence, Ranking},
};
use crate::{
    Error,
    cnn::{Budget, EmbeddedText, Label, Model, train},
    protocol::Masked,
    text::{Tokens, indices},
};

/// With seeds in fewer sentences than this, none are held out.
const FEWEST_SEED_SENTENCES: usize = 4;
/// Enough unlabelled tokens to place a threshold that one in a thousand of them passes.
const RANKED_TOKENS: usize = 100_000;

pub struct Cnn {
    model: Model,
    threshold: f32,
    losses: Vec<LossCurve>,
}

impl Detector for Cnn {
    type Text = EmbeddedText;

    fn score(&self, text: &EmbeddedText, spans: &[Tokens], cancel: &AtomicBool) -> Result<Vec<f32>, Error> {
        let margins = self.model.margins(text, &Vec::from_iter(0..text.text.len()), cancel)?;
        Ok(spans.iter().map(|span| probability(mean(&margins[indices(span)]))).collect())
    }

    fn threshold(&self) -> f32 {
        self.threshold
    }

    fn losses(&self) -> Vec<LossCurve> {
        self.losses.clone()
    }
}

fn mean(margins: &[f32]) -> f32 {
    margins.iter().sum::<f32>() / margins.len() as f32
}

fn probability(margin: f32) -> f32 {
    1.0 / (1.0 + (-margin).exp())
}

pub struct Trainer<'a> {
    pub masked: &'a Masked,
    /// The masked corpus's text.
    pub embedded: &'a EmbeddedText,
    pub rng: Rng,
    pub cancel: &'a AtomicBool,
}

impl Trainer<'_> {
    /// Trains `start` on all of D'.
    pub fn train(&mut self, start: &Model, positives: Positives) -> Result<Model, Error> {
        Ok(self.train_with_budget(start, positives)?.0)
    }

    fn train_with_budget(&mut self, start: &Model, positives: Positives) -> Result<(Model, Budget), Error> {
        let examples = positives.examples(self.masked, |_| true);
        let budget = positives.budget(start.settings().schedule(), &examples);
        Ok((train(start, &self.masked.text, &examples, budget, &mut self.rng, self.cancel)?, budget))
    }

    /// Trains `start` and chooses its threshold. With no seeds, `start` is the detector as it is.
    pub fn detector(&mut self, start: &Model, positives: Positives) -> Result<Cnn, Error> {
        let curve = |stage: &str, model: &Model| LossCurve { stage: stage.into(), epochs: model.losses.clone() };
        let mut losses = Vec::from_iter((!start.losses.is_empty()).then(|| curve("stage I", start)));
        let (sample, mut evidence) = self.unlabelled_sample();
        let mut model = start.clone();
        if !self.masked.seeds.is_empty() {
            let budget;
            (model, budget) = self.train_with_budget(start, positives)?;
            losses.push(curve(if losses.is_empty() { "training" } else { "stage II" }, &model));
            let budget = pilot_budget(start.settings().schedule(), budget);
            evidence.ranks = self.rank_held_out_seeds(start, positives, budget, &sample)?;
        }
        let ranking = Ranking::new(model.margins(self.embedded, &sample, self.cancel)?);
        Ok(Cnn { model, threshold: probability(evidence.threshold(&ranking)), losses })
    }

    /// The tokens in no known trigger of a random sample of all the sentences, in D' or not.
    fn unlabelled_sample(&mut self) -> (Vec<u32>, Evidence) {
        let labels = Positives::Both.labels(self.masked);
        let mut sentences = self.masked.text.sentences.clone();
        sentences.shuffle(&mut self.rng);
        let unlabelled = sentences.into_iter().flatten().filter(|&token| labels[token as usize] == Label::Negative);
        let count = labels.iter().filter(|&&label| label == Label::Negative).count();
        (unlabelled.take(RANKED_TOKENS).collect(), Evidence::new(self.masked, count))
    }

    /// Cuts the sentences in two, trains a pilot model on each half, and ranks the other half's seeds with it.
    fn rank_held_out_seeds(
        &mut self,
        start: &Model,
        positives: Positives,
        budget: Budget,
        sample: &[u32],
    ) -> Result<Vec<f64>, Error> {
        let Masked { text, seeds, .. } = self.masked;
        let seed_sentences: indexmap::IndexSet<usize> = seeds.iter().map(|seed| text.sentence_of(seed.start)).collect();
        if seed_sentences.len() < FEWEST_SEED_SENTENCES {
            return Ok(Vec::new());
        }
        let mut halves: Vec<bool> = text.sentences.iter().map(|_| self.rng.random()).collect();
        for (turn, &sentence) in seed_sentences.iter().enumerate() {
            halves[sentence] = turn % 2 == 0;
        }

        let mut ranks = Vec::new();
        for half in [false, true] {
            let examples = positives.examples(self.masked, |sentence| halves[sentence] != half);
            let pilot = train(start, text, &examples, budget, &mut self.rng, self.cancel)?;
            let is_held_out = |token: u32| halves[text.sentence_of(token)] == half;
            let held_out: Vec<&Tokens> = seeds.iter().filter(|seed| is_held_out(seed.start)).collect();
            let seed_tokens = held_out.iter().flat_map(|&seed| seed.clone());
            let tokens: Vec<u32> =
                sample.iter().copied().filter(|&token| is_held_out(token)).chain(seed_tokens).collect();
            let mut margins = pilot.margins(self.embedded, &tokens, self.cancel)?;
            let of_seeds: Vec<f32> =
                held_out.iter().rev().map(|seed| mean(&margins.split_off(margins.len() - seed.len()))).collect();
            let ranking = Ranking::new(margins);
            ranks.extend(of_seeds.into_iter().map(|margin| ranking.rank(margin)));
        }
        Ok(ranks)
    }
}

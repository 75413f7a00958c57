//! Runs a task: draws the seeds, masks the corpus, trains the method, and only then opens the test corpus.

use std::sync::atomic::AtomicBool;

use candle_core::Device;
use evgraft_core::{
    outcome::{CellDetails, Scores},
    random::{self, Rng},
    stored::Stored,
    task::{self, CellTask, CnnRecipe, Problem, SeedDraw, StageOneTask, Task},
};

use crate::{
    Error, Inputs,
    cnn::Model,
    inputs::Parsed,
    methods::{Detector, Lookup, Positives, Trainer},
    protocol::{Labelled, Masked, Phrases, Predictions, Trigger, draw_seeds, judge},
};

pub struct Output {
    pub artifact: Vec<u8>,
    /// Present for a cell.
    pub scores: Option<Scores>,
}

/// Runs tasks one at a time on the calling thread, and keeps the inputs that it parsed last.
pub struct Runner {
    device: Device,
    parsed: Parsed,
}

impl Default for Runner {
    fn default() -> Self {
        Self { device: Device::Cpu, parsed: Parsed::default() }
    }
}

impl Runner {
    /// Stops with [`Error::Cancelled`] soon after `cancel` is set.
    pub fn run(&mut self, task: &Task, inputs: &Inputs, cancel: &AtomicBool) -> Result<Output, Error> {
        let (Task::StageOne(StageOneTask { problem, seeds, .. }) | Task::Cell(CellTask { problem, seeds, .. })) = task;
        let seeds = draw_seeds(&*self.parsed.corpus(inputs, problem.train)?, problem, *seeds)?;
        self.run_with_seeds(task, &seeds, inputs, cancel)
    }

    fn run_with_seeds(
        &mut self,
        task: &Task,
        seeds: &[Trigger],
        inputs: &Inputs,
        cancel: &AtomicBool,
    ) -> Result<Output, Error> {
        let (Task::StageOne(StageOneTask { problem, .. }) | Task::Cell(CellTask { problem, .. })) = task;
        let train = self.parsed.corpus(inputs, problem.train)?;
        let masked = &Masked::new(&train, problem, seeds);
        let mut run = Run { runner: self, inputs, problem, masked, cancel };
        match task {
            Task::StageOne(task) => Ok(Output { artifact: run.stage_one(task)?.to_bytes()?, scores: None }),
            Task::Cell(task) => {
                let seeds = seeds.iter().map(|&seed| train.slice(seed).to_owned()).collect();
                let details = CellDetails { seeds, ..run.cell(task)? };
                Ok(Output { artifact: details.to_bytes(), scores: Some(details.scores) })
            }
        }
    }
}

/// One task, once its corpus is masked.
struct Run<'a> {
    runner: &'a mut Runner,
    inputs: &'a Inputs,
    problem: &'a Problem,
    masked: &'a Masked,
    cancel: &'a AtomicBool,
}

impl Run<'_> {
    /// Never derived from a task's id, which depends on the hidden labels through the corpus's hash.
    fn rng(&self, purpose: &str, seeds: SeedDraw) -> Rng {
        random::stream((self.problem.random_seed, purpose, &self.problem.target.labels, seeds))
    }

    fn stage_one(&mut self, task: &StageOneTask) -> Result<Model, Error> {
        task.cnn.settings.check()?;
        let Runner { device, parsed } = self.runner;
        let embedded = &*parsed.embedded(self.inputs, self.problem.train, task.cnn.vectors, device)?;
        let mut rng = self.rng("stage I", task.seeds);
        let start = Model::random(&task.cnn.settings, embedded, &mut rng)?;
        Trainer { masked: self.masked, embedded, rng, cancel: self.cancel }.train(&start, Positives::Auxiliary)
    }

    fn cell(&mut self, task: &CellTask) -> Result<CellDetails, Error> {
        match &task.detector {
            // With nothing to learn from, TARGET predicts nothing.
            task::Detector::CnnTarget(_) if self.masked.seeds.is_empty() => self.lookup(task),
            task::Detector::Lookup => self.lookup(task),
            task::Detector::CnnTarget(cnn) | task::Detector::CnnTwoStage(cnn) => self.cnn(task, cnn, Positives::Seeds),
            task::Detector::CnnUnion(cnn) => self.cnn(task, cnn, Positives::Both),
        }
    }

    fn lookup(&mut self, task: &CellTask) -> Result<CellDetails, Error> {
        let detector = Lookup::learn(self.masked);
        let test = self.runner.parsed.corpus(self.inputs, task.test)?;
        self.evaluate(&detector, &test, &test.text)
    }

    fn cnn(&mut self, task: &CellTask, cnn: &CnnRecipe, positives: Positives) -> Result<CellDetails, Error> {
        cnn.settings.check()?;
        let mut rng = self.rng("cell", task.seeds);
        let Runner { device, parsed } = self.runner;
        let embedded = &*parsed.embedded(self.inputs, self.problem.train, cnn.vectors, device)?;
        let start = match task.stage_one() {
            Some(stage_one) => self.inputs.model(Task::StageOne(stage_one).id(), device)?,
            None => Model::random(&cnn.settings, embedded, &mut rng)?,
        };
        let detector =
            Trainer { masked: self.masked, embedded, rng, cancel: self.cancel }.detector(&start, positives)?;
        let test = parsed.corpus(self.inputs, task.test)?;
        let text = parsed.embedded(self.inputs, task.test, cnn.vectors, device)?;
        self.evaluate(&detector, &test, &text)
    }

    fn evaluate<D: Detector>(&self, detector: &D, test: &Labelled, text: &D::Text) -> Result<CellDetails, Error> {
        let phrases = Phrases::learn(self.masked);
        let (spans, threshold) = (phrases.segment(&test.text), detector.threshold());
        let probabilities = detector.score(text, &spans, self.cancel)?;
        let predictions = phrases.join(&test.text, Predictions { spans, probabilities, threshold });
        let (scores, mentions) = judge(test, self.problem, self.masked, &predictions);
        Ok(CellDetails { scores, threshold: threshold.into(), seeds: Vec::new(), mentions, losses: detector.losses() })
    }
}

#[cfg(test)]
mod tests;

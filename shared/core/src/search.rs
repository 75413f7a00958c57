//! A search as a state machine: outcomes in, runs to start out. It has no I/O and no clock, and the trials and the
//! winner depend only on the spec and the outcomes, never on the order in which those arrive.

mod sampler;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::spec::{Point, Search};

/// One point of the space. Its number is its position in [`Study`]'s list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub point: Point,
    /// One for each rung that it has reached.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The sweep that scores it; `None` if the settings make no valid sweep.
    pub sweep: Option<u64>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Running,
    /// Mean F1 over the cells, and its standard deviation over draws if there are several.
    Scored {
        f1: f64,
        deviation: Option<f64>,
    },
    Failed {
        cause: String,
    },
}

impl Outcome {
    /// From the draw and the F1 of each cell of a sweep.
    pub fn of_cells(cells: &[(u32, f64)]) -> Self {
        if cells.is_empty() || cells.iter().any(|(_, f1)| !f1.is_finite()) {
            return Self::Failed { cause: "a cell's F1 is not a number".into() };
        }
        let mut by_draw = cells.to_vec();
        by_draw.sort_by_key(|&(draw, _)| draw);
        let mean = |cells: &[(u32, f64)]| cells.iter().map(|(_, f1)| f1).sum::<f64>() / cells.len() as f64;
        let (f1, draws) = (mean(cells), by_draw.chunk_by(|a, b| a.0 == b.0).map(mean).collect::<Vec<_>>());
        let squares: f64 = draws.iter().map(|draw| (draw - f1).powi(2)).sum();
        Self::Scored { f1, deviation: (draws.len() > 1).then(|| (squares / (draws.len() - 1) as f64).sqrt()) }
    }

    /// `None` unless it is a score that may win.
    pub fn f1(&self) -> Option<f64> {
        match *self {
            Self::Scored { f1, .. } if f1.is_finite() => Some(f1),
            _ => None,
        }
    }
}

impl Trial {
    pub fn f1(&self, rung: usize) -> Option<f64> {
        self.runs.get(rung)?.outcome.f1()
    }

    /// The run at the highest rung that it has reached.
    pub fn last(&self) -> Option<&Run> {
        self.runs.last()
    }

    pub fn is_running(&self) -> bool {
        self.last().is_some_and(|run| run.outcome == Outcome::Running)
    }

    /// Why it failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        match &self.last()?.outcome {
            Outcome::Failed { cause } => Some(cause),
            _ => None,
        }
    }
}

/// A run that may start now.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub trial: usize,
    pub rung: usize,
    pub point: Point,
}

/// A search and its trials so far.
#[derive(Clone, Copy)]
pub struct Study<'a> {
    pub search: &'a Search,
    pub trials: &'a [Trial],
}

impl Study<'_> {
    /// The next run, or `None` if the search must wait for outcomes or is over. The caller adds the run to its trial.
    pub fn next(self) -> Option<Step> {
        let running = self.trials.iter().filter(|trial| trial.is_running()).count();
        if running >= self.search.parallel() {
            return None;
        }
        if self.trials.len() < self.search.trials() {
            return sampler::propose(self).map(|point| Step { trial: self.trials.len(), rung: 0, point });
        }
        for (rung, size) in self.search.rungs().iter().map(|rung| rung.trials).enumerate().skip(1) {
            // A rung is filled only once the one below is complete, so that no trial gains by ending early.
            if self.trials.iter().any(|trial| trial.runs.len() == rung && trial.is_running()) {
                return None;
            }
            let mut promoted = self.best_at(rung - 1).into_iter().take(size);
            if let Some(trial) = promoted.find(|&trial| self.trials[trial].runs.len() == rung) {
                return Some(Step { trial, rung, point: self.trials[trial].point.clone() });
            }
        }
        None
    }

    pub fn is_over(self) -> bool {
        !self.trials.iter().any(Trial::is_running) && self.next().is_none()
    }

    /// The rough cost of what is done, and of all that is planned with the winner's sweep. A run costs as much as its
    /// resource. `share_done` tells how far the sweep of a running one is, from 0 to 1.
    pub fn work(self, share_done: impl Fn(u64) -> f64) -> (f64, f64) {
        let rungs = self.search.rungs();
        let amount = |rung: usize| f64::from(rungs.get(rung).and_then(|rung| rung.amount).unwrap_or(1));
        let reuses = |rung: usize| rung > 0 && self.search.resource() == Some("draws");
        let cost = |rung: usize| amount(rung) - if reuses(rung) { amount(rung - 1) } else { 0.0 };
        let done = |(rung, run): (usize, &Run)| match run.outcome {
            Outcome::Running => cost(rung) * run.sweep.map_or(0.0, &share_done),
            _ => cost(rung),
        };
        let planned: f64 = rungs.iter().enumerate().map(|(rung, size)| cost(rung) * size.trials as f64).sum();
        let runs = self.trials.iter().flat_map(|trial| trial.runs.iter().enumerate());
        (runs.map(done).sum(), planned + amount(rungs.len() - 1))
    }

    /// The trials that have a score at a rung, best first. The earlier trial wins a tie.
    pub fn best_at(self, rung: usize) -> Vec<usize> {
        let scored = self.trials.iter().enumerate().filter_map(|(number, trial)| Some((number, trial.f1(rung)?)));
        let mut scored: Vec<_> = scored.collect();
        scored.sort_by(|a, b| b.1.total_cmp(&a.1));
        scored.into_iter().map(|(number, _)| number).collect()
    }

    /// The best trial of the last rung, once the search is over.
    pub fn winner(self) -> Option<usize> {
        self.best_at(self.search.rungs().len() - 1).first().copied().filter(|_| self.is_over())
    }

    /// The trials that have a score and have not failed: by the highest rung with a score, and then by that score.
    pub fn ranking(self) -> Vec<Ranked> {
        let rank = |(number, trial): (usize, &Trial)| {
            let (rung, f1) = (0..trial.runs.len()).rev().find_map(|rung| Some((rung, trial.f1(rung)?)))?;
            let is_sound = trial.is_running() || rung + 1 == trial.runs.len();
            is_sound.then_some(Ranked { trial: number, rung, f1 })
        };
        let mut ranking: Vec<_> = self.trials.iter().enumerate().filter_map(rank).collect();
        ranking.sort_by(Ranked::better);
        ranking
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranked {
    pub trial: usize,
    pub rung: usize,
    pub f1: f64,
}

impl Ranked {
    fn better(&self, other: &Self) -> Ordering {
        other.rung.cmp(&self.rung).then(other.f1.total_cmp(&self.f1))
    }
}

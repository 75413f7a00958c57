//! A job in memory: its record, the state of its cells, and the order in which they ended.

use std::sync::Arc;

use evgraft_core::outcome::Scores;
use tokio::sync::watch;

use crate::{
    schedule::{JobId, Share},
    store::{JobRecord, JobState, Slice, Tally, TaskRecord},
};

/// How often a job is planned again to make an input that was lost.
const REPAIRS: u8 = 2;

#[derive(Clone, Debug)]
pub(super) struct CellName {
    pub method: &'static str,
    pub target: Arc<str>,
    pub seeds: u32,
    pub draw: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CellOutcome {
    Pending,
    Done { scores: Scores, details: Slice },
    Failed { cause: Arc<str> },
}

impl From<&TaskRecord> for CellOutcome {
    fn from(record: &TaskRecord) -> Self {
        record.scores.map_or(Self::Pending, |scores| Self::Done { scores, details: record.output.clone() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CellReport {
    pub index: u32,
    pub method: String,
    pub target: String,
    pub seeds: u32,
    pub draw: u32,
    pub outcome: CellOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobStatus {
    pub id: JobId,
    pub state: JobState,
    pub tally: Tally,
    /// Rough costs of the tasks that have ended and of those that have not.
    pub work_done: u64,
    pub work_left: u64,
    pub workers: u32,
}

pub(super) struct Job {
    /// Its tally is kept current here, though not in the store.
    pub record: JobRecord,
    /// A job that has ended may have them only in the store.
    pub cells: Option<Cells>,
    pub live_tasks: usize,
    pub work_done: u64,
    pub work_left: u64,
    pub repairs_left: u8,
    pub changed: watch::Sender<()>,
}

pub(super) struct Cells {
    names: Vec<CellName>,
    outcomes: Vec<CellOutcome>,
    /// The cells that have ended, in that order.
    pub log: Vec<u32>,
    /// Names this log, since the next one may have another order.
    pub epoch: u64,
}

impl Cells {
    pub fn report(&self, index: u32) -> Option<CellReport> {
        let &CellName { method, ref target, seeds, draw } = self.names.get(index as usize)?;
        let outcome = self.outcomes.get(index as usize)?.clone();
        Some(CellReport { index, method: method.into(), target: target.to_string(), seeds, draw, outcome })
    }
}

impl Job {
    pub fn new(record: JobRecord) -> Self {
        let changed = watch::Sender::new(());
        Self { record, cells: None, live_tasks: 0, work_done: 0, work_left: 0, repairs_left: REPAIRS, changed }
    }

    pub fn is_running(&self) -> bool {
        self.record.state == JobState::Running
    }

    pub fn share(&self) -> Share {
        Share { priority: self.record.priority, owner: self.record.owner.as_str().into() }
    }

    pub fn status(&self, workers: usize) -> JobStatus {
        let Self { record: JobRecord { id, state, tally, .. }, work_done, work_left, .. } = *self;
        JobStatus { id: JobId(id), state, tally, work_done, work_left, workers: workers as u32 }
    }

    /// Starts the cells afresh, all pending.
    pub fn set_cells(&mut self, names: Vec<CellName>) {
        self.record.tally = Tally { cells: names.len() as u32, done: 0, failed: 0, ..self.record.tally };
        let outcomes = vec![CellOutcome::Pending; names.len()];
        self.cells = Some(Cells { names, outcomes, log: Vec::new(), epoch: rand::random() });
    }

    pub fn is_pending(&self, cell: u32) -> bool {
        self.cells.as_ref().and_then(|cells| cells.outcomes.get(cell as usize)) == Some(&CellOutcome::Pending)
    }

    /// A cell ends once: a later outcome is ignored.
    pub fn settle(&mut self, cell: u32, outcome: CellOutcome) {
        let pending = self.is_pending(cell);
        let Some(cells) = self.cells.as_mut().filter(|_| pending) else { return };
        match outcome {
            CellOutcome::Pending => return,
            CellOutcome::Done { .. } => self.record.tally.done += 1,
            CellOutcome::Failed { .. } => self.record.tally.failed += 1,
        }
        cells.outcomes[cell as usize] = outcome;
        cells.log.push(cell);
    }
}

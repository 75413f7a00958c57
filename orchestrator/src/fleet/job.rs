//! A job in memory: its record, the state of its cells, and the order in which they ended.

use std::{hash::BuildHasher, sync::Arc, time::SystemTime};

use evgraft_core::outcome::Scores;
use rustc_hash::FxBuildHasher;
use tokio::sync::{Mutex, watch};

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

#[derive(Clone, Debug, PartialEq)]
pub struct JobStatus {
    pub id: JobId,
    /// The name in its spec.
    pub name: String,
    pub owner: String,
    pub priority: i32,
    /// The search that it is a trial of.
    pub search: Option<u64>,
    pub state: JobState,
    pub submitted: SystemTime,
    pub ended: Option<SystemTime>,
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
    /// Goes up when the job ends, so that after a retry the tasks that it had waited for do not count twice.
    pub round: u32,
    pub live_tasks: usize,
    pub work_done: u64,
    pub work_left: u64,
    pub repairs_left: u8,
    pub changed: watch::Sender<()>,
    /// Held while the job is loaded, started, ended or deleted.
    pub turn: Arc<Mutex<()>>,
}

/// What a retry does to a job's cells.
pub(super) enum Reopening {
    Afresh(Cells),
    Failed(Vec<u32>),
}

pub(super) struct Cells {
    names: Vec<CellName>,
    pub outcomes: Vec<CellOutcome>,
    /// The cells that have ended, in that order.
    pub log: Vec<u32>,
    failed: u32,
    /// Names this log, since the next one may have another order.
    pub epoch: u64,
}

impl Cells {
    /// All pending.
    pub fn new(names: Vec<CellName>) -> Self {
        let outcomes = vec![CellOutcome::Pending; names.len()];
        Self { names, outcomes, log: Vec::new(), failed: 0, epoch: rand::random() }
    }

    pub fn report(&self, index: u32) -> Option<CellReport> {
        let &CellName { method, ref target, seeds, draw } = self.names.get(index as usize)?;
        let outcome = self.outcomes.get(index as usize)?.clone();
        Some(CellReport { index, method: method.into(), target: target.to_string(), seeds, draw, outcome })
    }

    pub fn tally(&self, reused: u32) -> Tally {
        let done = self.log.len() as u32 - self.failed;
        Tally { cells: self.names.len() as u32, done, reused: reused.min(done), failed: self.failed }
    }

    pub fn failed(&self) -> impl Iterator<Item = u32> {
        self.log.iter().copied().filter(|&cell| matches!(self.outcomes[cell as usize], CellOutcome::Failed { .. }))
    }

    fn is_pending(&self, cell: u32) -> bool {
        self.outcomes.get(cell as usize) == Some(&CellOutcome::Pending)
    }

    /// A cell ends once: a later outcome is ignored.
    pub fn settle(&mut self, cell: u32, outcome: CellOutcome) {
        if self.is_pending(cell) && outcome != CellOutcome::Pending {
            self.failed += u32::from(matches!(outcome, CellOutcome::Failed { .. }));
            self.outcomes[cell as usize] = outcome;
            self.log.push(cell);
        }
    }

    fn unsettle(&mut self, failed: &[u32]) {
        failed.iter().for_each(|&cell| self.outcomes[cell as usize] = CellOutcome::Pending);
        self.log.retain(|&cell| self.outcomes[cell as usize] != CellOutcome::Pending);
        (self.failed, self.epoch) = (self.failed - failed.len() as u32, rand::random());
    }
}

impl Job {
    pub fn new(record: JobRecord) -> Self {
        Self {
            record,
            cells: None,
            round: 0,
            live_tasks: 0,
            work_done: 0,
            work_left: 0,
            repairs_left: REPAIRS,
            changed: watch::Sender::new(()),
            turn: Arc::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.record.state == JobState::Running
    }

    pub fn share(&self) -> Share {
        Share { priority: self.record.priority, owner: self.record.owner.as_str().into() }
    }

    pub fn status(&self, workers: usize) -> JobStatus {
        let JobRecord { id, ref name, ref owner, priority, search, state, submitted, ended, tally, .. } = self.record;
        JobStatus {
            id: JobId(id),
            name: name.clone(),
            owner: owner.clone(),
            priority,
            search,
            state,
            submitted,
            ended,
            tally,
            work_done: self.work_done,
            work_left: self.work_left,
            workers: workers as u32,
        }
    }

    pub fn set_cells(&mut self, mut cells: Cells) {
        // An ended job's log never grows, so a slow watcher can keep its place however often the job is loaded.
        if !self.is_running() {
            cells.epoch = FxBuildHasher.hash_one((&cells.log, cells.failed));
        }
        self.cells = Some(cells);
        self.count();
    }

    fn count(&mut self) {
        if let Some(cells) = &self.cells {
            self.record.tally = cells.tally(self.record.tally.reused);
        }
    }

    pub fn is_pending(&self, cell: u32) -> bool {
        self.cells.as_ref().is_some_and(|cells| cells.is_pending(cell))
    }

    pub fn settle(&mut self, cell: u32, outcome: CellOutcome) {
        if let Some(cells) = &mut self.cells {
            cells.settle(cell, outcome);
        }
        self.count();
    }

    pub fn close(&mut self, ending: JobState, time: Option<SystemTime>) {
        (self.record.state, self.record.ended) = (ending, time);
        (self.round, self.live_tasks, self.work_left) = (self.round + 1, 0, 0);
        self.changed.send_replace(());
    }

    pub fn reopen(&mut self, reopening: Reopening) {
        (self.record.state, self.record.ended, self.repairs_left) = (JobState::Running, None, REPAIRS);
        match (reopening, &mut self.cells) {
            (Reopening::Afresh(cells), _) => (self.cells, self.work_done) = (Some(cells), 0),
            (Reopening::Failed(failed), Some(cells)) => cells.unsettle(&failed),
            (Reopening::Failed(_), None) => {}
        }
        self.count();
    }
}

//! The fleet in numbers, for the front page and the metrics.

use crate::{
    fleet::{Fleet, JobStatus, WorkerStatus},
    schedule::Waiting,
};

pub(super) struct Census {
    /// The trials of searches included.
    pub running: Vec<(JobStatus, Waiting)>,
    pub workers: Vec<WorkerStatus>,
}

impl Census {
    pub async fn take(fleet: &Fleet) -> Self {
        Self { running: fleet.running_jobs().await, workers: fleet.workers().await }
    }

    /// A task that several jobs share counts for each.
    pub fn tasks(&self, count: impl Fn(Waiting) -> u32) -> u64 {
        self.running.iter().map(|(_, waiting)| u64::from(count(*waiting))).sum()
    }

    pub fn of_workers(&self, count: impl Fn(&WorkerStatus) -> u32) -> u64 {
        self.workers.iter().map(|worker| u64::from(count(worker))).sum()
    }
}

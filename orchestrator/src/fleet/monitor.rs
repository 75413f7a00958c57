//! What an operator watches: totals, and a log of the latest faults. Only this leader's are in it, and only in memory.

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

use super::{Fleet, JobStatus, State, TaskReport};
use crate::{
    schedule::{Fault, JobId, Waiting},
    store::JobState,
};

const MOST_INCIDENTS: usize = 2000;
const MOST_JOBS_AN_INCIDENT: usize = 10;

/// A failed attempt, which may have been retried, or a lost worker.
#[derive(Clone, Debug)]
pub struct Incident {
    pub time: SystemTime,
    pub worker: String,
    /// The jobs that needed the task, each with its cell unless the task is one that cells depend on.
    pub work: Vec<(JobId, Option<u32>)>,
    pub message: Arc<str>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Attempts {
    pub succeeded: u64,
    pub failed: u64,
    pub workers_lost: u64,
}

#[derive(Default)]
pub(super) struct Monitor {
    /// Newest first.
    incidents: VecDeque<Incident>,
    attempts: Attempts,
}

impl Monitor {
    fn note(&mut self, worker: &str, work: Vec<(JobId, Option<u32>)>, message: Arc<str>) {
        self.incidents.truncate(MOST_INCIDENTS - 1);
        self.incidents.push_front(Incident { time: SystemTime::now(), worker: worker.into(), work, message });
    }

    pub fn note_lost(&mut self, worker: &str, how: &str) {
        self.attempts.workers_lost += 1;
        self.note(worker, Vec::new(), how.into());
    }
}

#[derive(Debug, Default)]
pub struct Totals {
    pub jobs: Vec<JobState>,
    /// Counts of cells. Only a running job has pending ones.
    pub done: u64,
    pub failed: u64,
    pub pending: u64,
    pub attempts: Attempts,
}

impl State {
    pub(super) fn note_reports(&mut self, worker: &str, reports: &[TaskReport]) {
        for TaskReport { task, outcome, .. } in reports {
            match (outcome, self.live.get(task)) {
                (Ok(_), _) => self.monitor.attempts.succeeded += 1,
                (Err(failure), Some(live)) if failure.fault != Fault::Returned => {
                    let work = live.waiters.iter().map(|waiter| (waiter.job, waiter.cells.first().copied()));
                    self.monitor.attempts.failed += 1;
                    self.monitor.note(worker, work.take(MOST_JOBS_AN_INCIDENT).collect(), failure.message.clone());
                }
                (Err(_), _) => {}
            }
        }
    }
}

impl Fleet {
    /// The latest, newest first. Those of a job are its own, and the losses of workers while it ran.
    pub async fn incidents(&self, job: Option<&JobStatus>, limit: usize) -> Vec<Incident> {
        let concerns = |incident: &Incident, job: &JobStatus| match incident.work.as_slice() {
            [] => job.submitted <= incident.time && job.ended.is_none_or(|ended| incident.time <= ended),
            work => work.iter().any(|(other, _)| *other == job.id),
        };
        let state = self.state.lock().await;
        let wanted = state.monitor.incidents.iter().filter(|incident| job.is_none_or(|job| concerns(incident, job)));
        wanted.take(limit).cloned().collect()
    }

    /// The trials of searches included.
    pub async fn running_jobs(&self) -> Vec<(JobStatus, Waiting)> {
        let state = self.state.lock().await;
        let running = state.jobs.iter().filter(|(_, job)| job.is_running());
        running.map(|(&id, job)| (job.status(state.sessions.len()), state.waiting(id))).collect()
    }

    pub async fn totals(&self) -> Totals {
        let state = self.state.lock().await;
        let mut totals = Totals { attempts: state.monitor.attempts, ..Totals::default() };
        for job in state.jobs.values() {
            let tally = job.record.tally;
            totals.jobs.push(job.record.state);
            totals.done += u64::from(tally.done);
            totals.failed += u64::from(tally.failed);
            totals.pending += if job.is_running() { u64::from(tally.cells - tally.done - tally.failed) } else { 0 };
        }
        totals
    }
}

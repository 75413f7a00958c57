//! What the scheduler can tell of its jobs and workers. No answer takes time in proportion to the number of tasks.

use super::{Capacity, JobId, Scheduler, WorkerId, pool::Presence, tasks::State};

/// A job's unfinished tasks: those that run, and the others by why they wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waiting {
    pub running: u32,
    /// No worker that takes tasks is connected.
    pub no_worker: u32,
    /// No worker is large enough, even when idle.
    pub too_large: u32,
    /// The workers that are large enough are busy.
    pub busy: u32,
    /// A task that they need has not ended.
    pub dependency: u32,
    /// They are held back for a moment, after a fault or a change of orchestrator.
    pub backoff: u32,
}

impl Waiting {
    /// For each reason to wait: its key in JSON and metrics, how many tasks it holds, and the words after "tasks".
    pub fn reasons(self) -> [(&'static str, u32, &'static str); 5] {
        let Self { running: _, no_worker, too_large, busy, dependency, backoff } = self;
        [
            ("no_worker", no_worker, "waiting for a worker to connect"),
            ("too_large", too_large, "waiting for a larger worker, as none has the cores, memory or device"),
            ("busy", busy, "waiting while the workers are busy"),
            ("dependency", dependency, "waiting for another task"),
            ("backoff", backoff, "waiting a moment after a fault or a change of orchestrator"),
        ]
    }

    /// The count that a task in this state adds to. Why a ready task waits depends on the workers of the moment.
    pub(super) fn count_of(&mut self, state: State) -> Option<&mut u32> {
        match state {
            State::Waiting => Some(&mut self.dependency),
            State::Ready => None,
            State::Running { .. } => Some(&mut self.running),
            State::BackingOff { .. } => Some(&mut self.backoff),
        }
    }
}

/// What a worker offers, and how much of it is taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub capacity: Capacity,
    pub used: Capacity,
    /// The tasks that it has been given and has not reported on.
    pub tasks: u32,
    pub draining: bool,
}

impl Load {
    pub fn state(&self) -> &'static str {
        match self {
            Self { draining: true, .. } => "draining",
            Self { tasks: 0, .. } => "idle",
            _ => "working",
        }
    }
}

impl Scheduler {
    /// All zero for a job that has ended.
    pub fn waiting(&self, id: JobId) -> Waiting {
        let Some(job) = self.jobs.get(&id) else { return Waiting::default() };
        let has_workers = self.pool.workers.values().any(|worker| worker.presence == Presence::Working);
        let mut waiting = job.unready;
        for (lane, tasks) in self.queues.lanes_of(&job.share, id) {
            let reason = match self.fit(lane).and_then(|fit| self.pool.able(fit).next()) {
                None if has_workers => &mut waiting.too_large,
                None => &mut waiting.no_worker,
                Some(_) if self.is_in_grace() => &mut waiting.backoff,
                Some(_) => &mut waiting.busy,
            };
            *reason += tasks as u32;
        }
        waiting
    }

    pub fn load(&self, worker: WorkerId) -> Option<Load> {
        let worker = self.pool.workers.get(&worker)?;
        Some(Load {
            capacity: worker.capacity.clone(),
            used: worker.capacity.less(&worker.free),
            tasks: worker.grants.values().map(|grant| grant.outstanding.len() as u32).sum(),
            draining: worker.presence == Presence::Draining,
        })
    }
}

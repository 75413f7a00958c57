//! Decides which worker runs which task. It is a state machine: events in, effects out, no I/O and no clock.
//!
//! It holds unfinished tasks only, so a dependency that it does not know is taken to be done.

mod census;
mod class;
mod dispatch;
mod fault;
mod health;
#[cfg(test)]
mod invariants;
mod locality;
mod pool;
mod presence;
mod queues;
mod resources;
#[cfg(test)]
mod simulation;
mod tasks;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use census::{Load, Waiting};
pub use class::Class;
use class::{ClassId, Classes};
pub use evgraft_core::fleet::{Attempt, JobId, WorkerId};
use evgraft_core::id::TaskId;
pub use fault::{Fault, Policy};
use pool::{Fit, Pool};
pub use presence::{Claim, Offer};
use queues::Queues;
pub use resources::{Amount, Capacity, Needs, Place};
use rustc_hash::FxHashMap;
use tasks::{Job, Task};

/// Whose work a job is. A higher priority goes first, and within a priority owners get equal numbers of slots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub priority: i32,
    pub owner: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct NewTask {
    pub id: TaskId,
    pub class: Arc<Class>,
    pub dependencies: Vec<TaskId>,
}

#[derive(Debug)]
pub enum Event {
    /// Starts a job, or appends to one. Each unfinished dependency of a task must be among the job's earlier tasks.
    TasksAdded {
        job: JobId,
        share: Share,
        tasks: Vec<NewTask>,
    },
    /// The job was cancelled or has ended. Its tasks live on if another job needs them.
    JobClosed(JobId),
    /// The tasks so far come from another orchestrator, whose workers get a grace in which to claim them.
    TookOver,
    /// Ends any earlier session of the same process. Claimed tasks that the worker may not keep are cancelled.
    WorkerJoined {
        worker: WorkerId,
        offer: Offer,
    },
    Heartbeat(WorkerId),
    /// The worker is to get no more tasks.
    WorkerDraining(WorkerId),
    Reported {
        worker: WorkerId,
        attempt: Attempt,
        reports: Vec<Report>,
    },
    /// The worker's connection has ended.
    WorkerLost(WorkerId),
    /// Time has passed.
    Tick,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub task: TaskId,
    /// How long the task took, or why it gave no result.
    pub outcome: Result<Duration, Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub fault: Fault,
    pub message: Arc<str>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// The worker runs the tasks one after another, and owes a report on each.
    Assign {
        worker: WorkerId,
        attempt: Attempt,
        place: Place,
        tasks: Vec<TaskId>,
    },
    Cancel {
        worker: WorkerId,
        attempt: Attempt,
        task: TaskId,
    },
    /// The result just reported is the task's one result. A report without this effect was stale.
    Succeeded(TaskId),
    /// For good: adding the task again gives it a fresh start.
    Failed {
        task: TaskId,
        failure: Failure,
    },
    /// No job needs the task any more.
    Dropped(TaskId),
    /// The worker's lease ran out, and its tasks go elsewhere.
    Expired(WorkerId),
    /// The worker keeps failing where others do not, and is given no tasks for a while.
    Rested {
        worker: WorkerId,
        cause: Arc<str>,
    },
}

pub struct Scheduler {
    policy: Policy,
    now: Duration,
    /// Nothing is assigned until then.
    grace_ends: Duration,
    jobs: FxHashMap<JobId, Job>,
    /// Boxed, so that the table's spare room costs little.
    tasks: FxHashMap<TaskId, Box<Task>>,
    classes: Classes,
    queues: Queues,
    /// How many tasks of each fit are ready, so that a dispatch that can place nothing looks at no queue.
    ready: BTreeMap<Fit, usize>,
    backing_off: BTreeSet<(Duration, TaskId)>,
    pool: Pool,
    /// When each resting worker gets another try.
    resting: BTreeSet<(Duration, WorkerId)>,
    arrivals: u64,
    attempts: u64,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            now: Duration::ZERO,
            grace_ends: Duration::ZERO,
            jobs: FxHashMap::default(),
            tasks: FxHashMap::default(),
            classes: Classes::default(),
            queues: Queues::default(),
            ready: BTreeMap::new(),
            backing_off: BTreeSet::new(),
            pool: Pool::default(),
            resting: BTreeSet::new(),
            arrivals: 0,
            attempts: 0,
            effects: Vec::new(),
        }
    }

    /// `now` counts from any fixed moment. An event about an unknown worker, attempt or job is ignored.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Effect> {
        self.now = now;
        let lease_ends = now + self.policy.lease;
        match event {
            Event::TasksAdded { job, share, tasks } => self.add_tasks(job, share, tasks),
            Event::JobClosed(job) => self.close_job(job),
            Event::TookOver if self.tasks.is_empty() => {}
            Event::TookOver => self.grace_ends = now + self.policy.grace,
            Event::WorkerJoined { worker, offer } => self.join(worker, offer),
            Event::WorkerDraining(worker) => self.drain(worker),
            Event::Heartbeat(worker) => self.pool.renew(worker, lease_ends),
            Event::Reported { worker, attempt, reports } => {
                self.pool.renew(worker, lease_ends);
                reports.into_iter().for_each(|report| self.take_report(worker, attempt, report));
            }
            Event::WorkerLost(worker) => self.disconnect(worker),
            Event::Tick => self.pass_time(),
        }
        while self.assign_next().is_some() {}
        std::mem::take(&mut self.effects)
    }

    fn take_report(&mut self, worker: WorkerId, attempt: Attempt, report: Report) {
        if let Some(grant) = self.pool.release(worker, attempt, report.task) {
            self.queues.refund(&grant.share);
        }
        if self.is_running(report.task, worker, attempt) {
            match self.weigh(worker, report.task, report.outcome) {
                Ok(took) => self.succeed(report.task, worker, took),
                Err(failure) => self.suffer(report.task, failure),
            }
        }
    }

    fn pass_time(&mut self) {
        self.expire_leases();
        self.end_rests();
        while let Some(&(_, task)) = self.backing_off.first().filter(|&&(until, _)| until <= self.now) {
            self.backing_off.pop_first();
            self.make_ready(task);
        }
    }
}

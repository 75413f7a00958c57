//! The running orchestrator: it feeds the scheduler, carries out its effects, and keeps the store in step.
//!
//! All state is behind one lock. A task is either in `State::live` or its result is durable, so whoever holds the lock
//! sees every task in exactly one of the two places.

mod admit;
mod graph;
mod job;
mod queries;
mod save;
mod workers;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

pub use admit::Submission;
use bytes::Bytes;
use evgraft_core::id::{ArtifactId, TaskId};
use job::Job;
pub use job::{CellOutcome, CellReport, JobStatus};
pub use queries::{Changes, Cursor};
use rustc_hash::FxHashMap;
use save::Unsaved;
use tokio::sync::{Mutex, Notify};
use workers::Session;
pub use workers::{AssignedTask, Greeting, Order, Output, Payload, TaskReport, WorkerStatus};

use crate::{
    artifacts::{ArtifactError, Artifacts},
    schedule::{Event, JobId, Policy, Scheduler, WorkerId},
    store::{JobState, Records, StoreError},
};

const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no sweep {0}")]
    UnknownJob(JobId),
    #[error("this idempotency key was used for sweep {0}, which is another sweep")]
    KeyReused(JobId),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Artifact(#[from] ArtifactError),
    #[error("internal error: {0}")]
    Internal(#[from] tokio::task::JoinError),
}

/// What to do with the jobs that were running when the last orchestrator stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    Resume,
    Cancel,
}

pub struct Fleet {
    state: Mutex<State>,
    records: Records,
    artifacts: Artifacts,
    policy: Policy,
    /// Wakes [`Fleet::run`] when there is something to save or a job to conclude.
    chores: Arc<Notify>,
}

struct State {
    scheduler: Scheduler,
    clock: Clock,
    jobs: BTreeMap<JobId, Job>,
    last_job: JobId,
    /// By owner and idempotency key.
    submitted: HashMap<(String, String), JobId>,
    /// Jobs that have ended and whose cells are in memory, oldest first.
    cached: VecDeque<JobId>,
    live: FxHashMap<TaskId, Live>,
    sessions: FxHashMap<WorkerId, Session>,
    last_worker: WorkerId,
    unsaved: Unsaved,
    /// Jobs that may have no task left.
    idle_jobs: Vec<JobId>,
    chores: Arc<Notify>,
}

/// The artifact that a task makes, once it is known. Its dependants hold it too.
type Product = Arc<OnceLock<ArtifactId>>;

/// A task that some job needs and whose result is not yet durable.
struct Live {
    encoded: Bytes,
    dependencies: Vec<(TaskId, Product)>,
    product: Product,
    is_cell: bool,
    cost: u32,
    /// Its result is on its way to the store, and the scheduler is done with it.
    saving: bool,
    waiters: Vec<Waiter>,
}

/// A job that needs a task, and the cells of that job that the task is.
struct Waiter {
    job: JobId,
    cells: Vec<u32>,
}

/// Skips the time for which this process was frozen or busy, so that workers are not blamed for its own silence.
struct Clock {
    now: Duration,
    read_at: Instant,
}

impl Clock {
    fn read(&mut self) -> Duration {
        let previous = std::mem::replace(&mut self.read_at, Instant::now());
        self.now += (self.read_at - previous).min(2 * TICK);
        self.now
    }
}

impl Fleet {
    /// Loads the jobs. Nothing is saved or retried until [`Fleet::run`] is polled.
    pub async fn open(
        records: Records,
        artifacts: Artifacts,
        policy: Policy,
        unfinished: Unfinished,
    ) -> Result<Arc<Self>, FleetError> {
        let chores = Arc::new(Notify::new());
        let state = Mutex::new(State {
            scheduler: Scheduler::new(policy),
            clock: Clock { now: Duration::ZERO, read_at: Instant::now() },
            jobs: BTreeMap::new(),
            last_job: records.last_job().await?,
            submitted: HashMap::new(),
            cached: VecDeque::new(),
            live: FxHashMap::default(),
            sessions: FxHashMap::default(),
            last_worker: WorkerId(0),
            unsaved: Unsaved::default(),
            idle_jobs: Vec::new(),
            chores: chores.clone(),
        });
        let fleet = Self { state, records, artifacts, policy, chores };
        let mut state = fleet.state.lock().await;
        for record in fleet.records.jobs().await? {
            let running = record.state == JobState::Running;
            let id = state.insert_job(record);
            match unfinished {
                _ if !running => {}
                Unfinished::Cancel => fleet.end(&mut state, id, JobState::Cancelled).await?,
                Unfinished::Resume => match fleet.replan(&mut state, id).await {
                    Ok(()) => tracing::info!("resuming sweep {id}"),
                    Err(FleetError::Invalid(cause)) => {
                        tracing::error!("sweep {id} cannot be resumed: {cause}");
                        fleet.end(&mut state, id, JobState::Failed).await?;
                    }
                    Err(error) => return Err(error),
                },
            }
        }
        state.tell(Event::TookOver);
        drop(state);
        Ok(Arc::new(fleet))
    }

    /// Keeps time and saves results. It returns only when a write fails, and the fleet must then be dropped: what is in
    /// memory is ahead of the store.
    pub async fn run(&self) -> Result<Infallible, FleetError> {
        let keep_time = async {
            loop {
                tokio::time::sleep(TICK).await;
                self.state.lock().await.tell(Event::Tick);
            }
        };
        tokio::select! {
            never = keep_time => never,
            failed = self.do_chores() => failed,
        }
    }

    pub fn artifacts(&self) -> &Artifacts {
        &self.artifacts
    }

    pub fn lease(&self) -> Duration {
        self.policy.lease
    }
}

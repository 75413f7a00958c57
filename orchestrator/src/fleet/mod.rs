//! The running orchestrator: it feeds the scheduler, carries out its effects, and keeps the store in step.
//!
//! All state is behind one lock. A task is either in `State::live` or its result is durable, so whoever holds the lock
//! sees every task in exactly one of the two places. The lock is never held while the store is read or written.

mod admit;
mod check;
mod claims;
mod collect;
mod corpora;
mod export;
mod graph;
mod job;
mod lifecycle;
mod monitor;
mod outline;
mod queries;
mod save;
mod searches;
mod submit;
mod workers;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use claims::Claims;
use collect::Collector;
use evgraft_core::id::{ArtifactId, TaskId};
pub use export::Prediction;
use job::Job;
pub use job::{CellOutcome, CellReport, JobStatus};
use monitor::Monitor;
pub use monitor::{Attempts, Incident, Totals};
pub use queries::{Changes, Cursor, JobFilter, MOST_A_PAGE};
use rustc_hash::FxHashMap;
use save::Unsaved;
use searches::Searches;
pub use searches::{SearchStatus, SearchSubmission};
pub use submit::{Estimate, Submission};
use tokio::sync::{Mutex, Notify, mpsc};
use workers::Session;
pub use workers::{AssignedTask, Greeting, Order, Output, Payload, TaskReport, WorkerStatus};

use crate::{
    artifacts::{ArtifactError, Artifacts},
    schedule::{Event, JobId, Policy, Scheduler, WorkerId},
    store::{JobState, Records, StoreError, TaskRecord},
};

const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("there is no sweep {0}")]
    UnknownJob(JobId),
    #[error("sweep {id} has no cell {cell}")]
    UnknownCell { id: JobId, cell: u32 },
    #[error("cell {cell} of sweep {id} has no result")]
    NotDone { id: JobId, cell: u32 },
    #[error("sweep {0} is still running: cancel it first")]
    StillRunning(JobId),
    #[error(
        "sweep {id} is a part of search {search}: `evgraft search delete {search}` deletes the search with its sweeps"
    )]
    PartOfSearch { id: JobId, search: u64 },
    #[error("sweep {id} is deleted, but its results are not freed yet: {cause}")]
    NotFreed { id: JobId, cause: String },
    #[error("a stored result cannot be read: {0}")]
    BadResult(String),
    #[error("this idempotency key was used for sweep {0}, which is another sweep or has another priority")]
    KeyReused(JobId),
    #[error("there is no search {0}")]
    UnknownSearch(u64),
    #[error("search {0} is still running: cancel it first")]
    SearchRunning(u64),
    #[error("this idempotency key was used for search {0}, which is another search or has another priority")]
    SearchKeyReused(u64),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Artifact(#[from] ArtifactError),
    #[error("internal error: {0}")]
    Internal(#[from] tokio::task::JoinError),
}

impl FleetError {
    fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

/// What to do with the jobs that were running when the last orchestrator stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    Resume,
    /// For the orchestrator of one local command. It cancels the jobs of earlier commands, and starts no others.
    Cancel,
}

pub struct Fleet {
    state: Mutex<State>,
    records: Records,
    artifacts: Artifacts,
    policy: Policy,
    /// Wakes [`Fleet::run`] when there is something to save.
    chores: Arc<Notify>,
    unfinished: Unfinished,
    /// Held while a new job is stored.
    last_job: Mutex<JobId>,
    idle_jobs: Mutex<mpsc::UnboundedReceiver<JobId>>,
    saving_turn: Mutex<()>,
    /// These two bound the corpora in memory: those of one check, import or query, and those of one report.
    corpus_turn: Mutex<()>,
    export_turn: Mutex<()>,
    claims: Mutex<Claims>,
    collector: Collector,
    searches: Searches,
}

struct State {
    scheduler: Scheduler,
    clock: Clock,
    jobs: BTreeMap<JobId, Job>,
    /// By owner and idempotency key.
    submitted: HashMap<(String, String), JobId>,
    /// Jobs that have ended and whose cells are in memory, oldest first.
    cached: VecDeque<JobId>,
    live: FxHashMap<TaskId, Live>,
    sessions: FxHashMap<WorkerId, Session>,
    last_worker: WorkerId,
    monitor: Monitor,
    unsaved: Unsaved,
    /// Jobs that may have no task left.
    idle_jobs: mpsc::UnboundedSender<JobId>,
    /// Tell the plans under way of each result that is saved.
    journals: Vec<mpsc::UnboundedSender<(TaskId, TaskRecord)>>,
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
    round: u32,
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
        let last_job = records.last_job().await?;
        let (idle_sender, idle_jobs) = mpsc::unbounded_channel();
        let state = Mutex::new(State {
            scheduler: Scheduler::new(policy),
            clock: Clock { now: Duration::ZERO, read_at: Instant::now() },
            jobs: BTreeMap::new(),
            submitted: HashMap::new(),
            cached: VecDeque::new(),
            live: FxHashMap::default(),
            sessions: FxHashMap::default(),
            last_worker: WorkerId(0),
            monitor: Monitor::default(),
            unsaved: Unsaved::default(),
            idle_jobs: idle_sender,
            journals: Vec::new(),
            chores: chores.clone(),
        });
        let fleet = Self {
            collector: Collector::new(records.deleted_jobs().await?),
            state,
            records,
            artifacts,
            policy,
            chores,
            unfinished,
            last_job: Mutex::new(last_job),
            idle_jobs: Mutex::new(idle_jobs),
            saving_turn: Mutex::default(),
            corpus_turn: Mutex::default(),
            export_turn: Mutex::default(),
            claims: Mutex::default(),
            searches: Searches::new(),
        };
        for record in fleet.records.jobs().await? {
            let (id, running, local) = (JobId(record.id), record.state == JobState::Running, record.local);
            fleet.state.lock().await.insert_job(record);
            if running {
                fleet.resume(id, local).await?;
            }
        }
        fleet.state.lock().await.tell(Event::TookOver);
        fleet.open_searches().await?;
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
            failed = self.conclude_idle_jobs() => failed,
            failed = self.collect_garbage() => failed,
            failed = self.drive_searches() => failed,
        }
    }

    pub fn artifacts(&self) -> &Artifacts {
        &self.artifacts
    }

    pub fn lease(&self) -> Duration {
        self.policy.lease
    }
}

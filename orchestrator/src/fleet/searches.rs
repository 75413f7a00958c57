//! The fleet's searches: their records, and the calls that start, stop and forget them.

mod driver;
mod queries;

use std::{collections::BTreeMap, sync::Arc};

use evgraft_core::{
    id::ArtifactId,
    search::{Study, Trial},
    spec::{Point, Tuning},
};
pub use queries::SearchStatus;
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::spawn_blocking,
};

use super::{Fleet, FleetError, JobFilter, Unfinished, submit::check_texts};
use crate::{
    schedule::JobId,
    store::{JobState, SearchRecord},
};

#[derive(Clone, Debug, Default)]
pub struct SearchSubmission {
    /// A [`Tuning`] as JSON.
    pub tuning: String,
    pub owner: String,
    pub priority: i32,
    /// Empty when there is none.
    pub idempotency_key: String,
}

pub(super) struct Searches {
    entries: Mutex<BTreeMap<u64, Arc<Entry>>>,
    /// Held while a new search is stored.
    last: Mutex<u64>,
    to_drive: mpsc::UnboundedSender<Arc<Entry>>,
    undriven: Mutex<mpsc::UnboundedReceiver<Arc<Entry>>>,
}

struct Entry {
    id: u64,
    tuning: Tuning,
    /// It shows only what is durable.
    progress: watch::Sender<Progress>,
    /// Held while the search is changed.
    turn: Mutex<()>,
}

struct Progress {
    record: SearchRecord,
    trials: Vec<Trial>,
}

impl Searches {
    pub fn new() -> Self {
        let (to_drive, undriven) = mpsc::unbounded_channel();
        Self { entries: Mutex::default(), last: Mutex::default(), to_drive, undriven: Mutex::new(undriven) }
    }

    async fn get(&self, id: u64) -> Result<Arc<Entry>, FleetError> {
        self.entries.lock().await.get(&id).cloned().ok_or(FleetError::UnknownSearch(id))
    }

    async fn insert(&self, record: SearchRecord, tuning: Tuning, trials: Vec<Trial>) -> Arc<Entry> {
        let (id, progress) = (record.id, watch::Sender::new(Progress { record, trials }));
        let entry = Arc::new(Entry { id, tuning, progress, turn: Mutex::default() });
        self.entries.lock().await.insert(id, entry.clone());
        entry
    }

    /// What the searches read. No sweep names a search's test set until there is a winner.
    pub async fn inputs(&self) -> Vec<ArtifactId> {
        self.entries.lock().await.values().flat_map(|entry| entry.tuning.artifacts()).collect()
    }
}

impl Entry {
    fn record(&self) -> SearchRecord {
        self.progress.borrow().record.clone()
    }

    fn is_running(&self) -> bool {
        self.progress.borrow().record.state == JobState::Running
    }

    fn study<T>(&self, ask: impl FnOnce(Study) -> T) -> T {
        ask(Study { search: self.tuning.search(), trials: &self.progress.borrow().trials })
    }
}

async fn parse(json: String) -> Result<Tuning, FleetError> {
    let parsed = spawn_blocking(move || serde_json::from_str(&json)).await?;
    parsed.map_err(|error| FleetError::invalid(format!("this is not a valid search: {error}")))
}

impl Fleet {
    /// Loads the searches, and deals with those that were running as [`Fleet::open`] does with jobs.
    pub(super) async fn open_searches(&self) -> Result<(), FleetError> {
        *self.searches.last.lock().await = self.records.last_search().await?;
        for record in self.records.searches().await? {
            let (id, local) = (record.id, record.local);
            let tuning = match parse(record.tuning.clone()).await {
                Ok(tuning) => tuning,
                Err(error) => {
                    tracing::error!("search {id} is left out: {error}");
                    continue;
                }
            };
            let entry = self.searches.insert(record, tuning, self.records.trials(id).await?).await;
            match self.unfinished {
                Unfinished::Resume if entry.is_running() => {
                    tracing::info!("resuming search {id}");
                    self.searches.to_drive.send(entry).ok();
                }
                Unfinished::Cancel if local => self.end_search(&entry, JobState::Cancelled, None).await?,
                _ => {}
            }
        }
        Ok(())
    }

    pub async fn submit_search(self: Arc<Self>, submission: SearchSubmission) -> Result<SearchStatus, FleetError> {
        // On a task of its own, so that a client that hangs up cannot leave a search stored but not started.
        tokio::spawn(async move { self.search(self.start_search(submission).await?).await }).await?
    }

    async fn start_search(&self, submission: SearchSubmission) -> Result<u64, FleetError> {
        let SearchSubmission { tuning, owner, priority, idempotency_key } = submission;
        check_texts("the search", &tuning, &owner, &idempotency_key)?;
        let tuning = parse(tuning).await?;
        let json = serde_json::to_string(&tuning).map_err(FleetError::invalid)?;
        self.check(tuning.base()).await?;
        self.check(&tuning.trial(0, &Point::new(), 0).map_err(FleetError::invalid)?).await?;

        let mut last = self.searches.last.lock().await;
        let has_key = |entry: &&Arc<Entry>| {
            let earlier = &entry.progress.borrow().record;
            !idempotency_key.is_empty() && (&earlier.owner, &earlier.idempotency_key) == (&owner, &idempotency_key)
        };
        if let Some(earlier) = self.searches.entries.lock().await.values().find(has_key) {
            return if (earlier.record().tuning, earlier.record().priority) == (json, priority) {
                Ok(earlier.id)
            } else {
                Err(FleetError::SearchKeyReused(earlier.id))
            };
        }
        *last += 1;
        let record = SearchRecord {
            id: *last,
            tuning: json,
            owner,
            priority,
            idempotency_key,
            local: self.unfinished == Unfinished::Cancel,
            state: JobState::Running,
            winner_sweep: None,
            cause: None,
        };
        self.records.add_search(&record).await?;
        tracing::info!(trials = tuning.search().trials(), "search {last} submitted");
        self.searches.to_drive.send(self.searches.insert(record, tuning, Vec::new()).await).ok();
        Ok(*last)
    }

    /// Stops the search and its sweeps. A search that has ended stays as it is.
    pub async fn cancel_search(self: Arc<Self>, id: u64) -> Result<SearchStatus, FleetError> {
        let cancel = async move {
            let entry = self.searches.get(id).await?;
            let _turn = entry.turn.lock().await;
            // The search goes first, or after a crash it would take its cancelled sweeps for failed trials.
            self.end_search(&entry, JobState::Cancelled, None).await?;
            for sweep in self.sweeps_of(id, Some(JobState::Running)).await {
                unless_gone(self.clone().cancel(sweep).await)?;
            }
            self.search(id).await
        };
        tokio::spawn(cancel).await?
    }

    /// Forgets a search that has ended, and deletes its sweeps. What only they used is freed afterwards.
    pub async fn delete_search(self: Arc<Self>, id: u64) -> Result<(), FleetError> {
        let delete = async move {
            let entry = self.searches.get(id).await?;
            let _turn = entry.turn.lock().await;
            if entry.is_running() {
                return Err(FleetError::SearchRunning(id));
            }
            for sweep in self.sweeps_of(id, None).await {
                unless_gone(self.clone().cancel(sweep).await)?;
                unless_gone(self.clone().delete(sweep).await)?;
            }
            self.records.delete_search(id, entry.study(|study| study.trials.len())).await?;
            self.searches.entries.lock().await.remove(&id);
            tracing::info!("search {id} deleted");
            Ok(())
        };
        tokio::spawn(delete).await?
    }

    /// By the jobs' own records, since a crash may have kept a trial from noting its sweep.
    async fn sweeps_of(&self, search: u64, state: Option<JobState>) -> Vec<JobId> {
        let filter = JobFilter { search: Some(search), state, ..JobFilter::default() };
        self.jobs_where(&filter, None, usize::MAX).await.into_iter().map(|job| job.id).collect()
    }

    /// The caller has the search's turn.
    async fn end_search(&self, entry: &Entry, state: JobState, cause: Option<String>) -> Result<(), FleetError> {
        if entry.is_running() {
            self.update_search(entry, SearchRecord { state, cause, ..entry.record() }).await?;
            tracing::info!("search {} ended: {state:?}", entry.id);
        }
        Ok(())
    }

    async fn update_search(&self, entry: &Entry, record: SearchRecord) -> Result<(), FleetError> {
        self.records.update_search(&record).await?;
        entry.progress.send_modify(|progress| progress.record = record);
        Ok(())
    }
}

/// Another client may delete a search's sweep at any time.
fn unless_gone<T>(result: Result<T, FleetError>) -> Result<(), FleetError> {
    match result {
        Ok(_) | Err(FleetError::UnknownJob(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

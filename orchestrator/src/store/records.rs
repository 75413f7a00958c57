//! What is kept under which key.
//!
//! | key | value |
//! |---|---|
//! | `header` | the format's version, and the last job id given out |
//! | `job/JOB` | [`JobRecord`] |
//! | `origin/JOB` | [`Origin`] |
//! | `deleted/JOB` | the [`JobRecord`] of a deleted job, until what it used is freed |
//! | `result/TASK` | [`TaskRecord`], shared by every job |
//! | `failure/JOB/CELL` | [`CellFailure`] |

use std::{ops::Range, sync::Arc, time::SystemTime};

use evgraft_core::{
    fleet::JobId,
    id::{ArtifactId, TaskId},
    outcome::Scores,
    stored::Stored,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Reply, Store, StoreError, Write};

const HEADER: &str = "header";
const RESULTS: &str = "result/";
/// A job may be large, but a farm gathers thousands, and nobody leads until all are read.
const JOBS_A_PAGE: usize = 128;
const FAILURES_A_PAGE: usize = 512;
const RESULTS_A_PAGE: usize = 4096;
/// Calls to the store that may be in flight at once, to hide a remote store's round trips.
const CONCURRENT_CALLS: usize = 16;

/// Its version is that of the layout of keys.
#[derive(Default, Serialize, Deserialize)]
struct Header {
    last_job: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: u64,
    pub name: String,
    /// JSON, so that a record outlives the addition of a setting.
    pub sweep: String,
    pub owner: String,
    pub priority: i32,
    /// Empty when there is none.
    pub idempotency_key: String,
    /// The search that it is a trial of.
    pub search: Option<u64>,
    /// Whether a command made it on an orchestrator of its own.
    pub local: bool,
    pub state: JobState,
    pub submitted: SystemTime,
    pub ended: Option<SystemTime>,
    /// As of the job's submission or its end. In between, the results themselves are the record.
    pub tally: Tally,
}

/// Where a job came from, for its report. Either may be empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub spec_text: String,
    pub command: String,
}

/// `Running` leads to one of the others, and a retry leads back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub const ALL: [Self; 4] = [Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

/// Counts of a job's cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub cells: u32,
    /// The reused ones included.
    pub done: u32,
    pub reused: u32,
    pub failed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub output: Slice,
    /// Present for a cell.
    pub scores: Option<Scores>,
}

/// Where an output is. Small outputs share an artifact; one that a task depends on never does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub artifact: ArtifactId,
    pub bytes: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CellFailure {
    pub job: u64,
    pub cell: u32,
    pub cause: String,
}

macro_rules! stored_as {
    ($($record:ty => $kind:literal $version:literal),*) => {$(
        impl Stored for $record {
            const KIND: &'static str = $kind;
            const VERSION: u32 = $version;
        }
    )*};
}
pub(super) use stored_as;

stored_as!(Header => "state" 1, JobRecord => "job" 2, Origin => "origin" 1);
stored_as!(TaskRecord => "result" 1, CellFailure => "failure" 1);

fn result_key(task: TaskId) -> String {
    format!("{RESULTS}{task}")
}

fn job_key(kind: &str, job: u64) -> String {
    format!("{kind}/{job:020}")
}

fn failure_key(job: u64, cell: u32) -> String {
    format!("{}{cell}", failure_prefix(job))
}

fn failure_prefix(job: u64) -> String {
    format!("failure/{job:020}/")
}

pub(super) fn put(key: String, record: &impl Stored) -> Write {
    Write::Put { key, value: record.to_bytes() }
}

fn put_job(job: &JobRecord) -> Write {
    put(job_key("job", job.id), job)
}

pub(crate) fn decode<T: Stored>(key: &str, value: &[u8]) -> Result<T, StoreError> {
    T::from_bytes(value).map_err(|cause| StoreError::Record { key: key.into(), cause })
}

/// Typed access to a store, in calls that keep to its limits.
#[derive(Clone)]
pub struct Records(pub Arc<dyn Store>);

impl Records {
    /// Also refuses a store of another format.
    pub async fn last_job(&self) -> Result<JobId, StoreError> {
        Ok(JobId(self.get::<Header>(HEADER.into()).await?.unwrap_or_default().last_job))
    }

    pub async fn jobs(&self) -> Result<Vec<JobRecord>, StoreError> {
        self.load("job/".into(), JOBS_A_PAGE).await
    }

    pub async fn deleted_jobs(&self) -> Result<Vec<JobRecord>, StoreError> {
        self.load("deleted/".into(), JOBS_A_PAGE).await
    }

    pub async fn add_job(&self, job: &JobRecord, origin: &Origin) -> Result<(), StoreError> {
        let header = put(HEADER.into(), &Header { last_job: job.id });
        self.0.commit(vec![header, put_job(job), put(job_key("origin", job.id), origin)]).await
    }

    pub async fn origin(&self, job: JobId) -> Result<Option<Origin>, StoreError> {
        self.get(job_key("origin", job.0)).await
    }

    pub async fn delete_job(&self, job: &JobRecord) -> Result<(), StoreError> {
        self.0.commit(vec![Write::Delete { key: job_key("job", job.id) }, put(job_key("deleted", job.id), job)]).await
    }

    /// Removes every record of a job, deleted or not, but no result.
    pub async fn forget_job(&self, job: JobId) -> Result<(), StoreError> {
        self.forget_all_failures(job).await?;
        self.0.commit(["job", "deleted", "origin"].map(|kind| Write::Delete { key: job_key(kind, job.0) }).into()).await
    }

    pub async fn update_job(&self, job: &JobRecord) -> Result<(), StoreError> {
        self.0.commit(vec![put_job(job)]).await
    }

    pub async fn failures(&self, job: JobId) -> Result<Vec<CellFailure>, StoreError> {
        self.load(failure_prefix(job.0), FAILURES_A_PAGE).await
    }

    pub async fn forget_failures(&self, job: JobId, cells: &[u32]) -> Result<(), StoreError> {
        self.commit_all(cells.iter().map(|&cell| Write::Delete { key: failure_key(job.0, cell) })).await
    }

    pub async fn forget_all_failures(&self, job: JobId) -> Result<(), StoreError> {
        let cells: Vec<u32> = self.failures(job).await?.iter().map(|failure| failure.cell).collect();
        self.forget_failures(job, &cells).await
    }

    /// Shows `visit` every result's task and artifact.
    pub async fn visit_results(&self, mut visit: impl FnMut(TaskId, ArtifactId)) -> Result<(), StoreError> {
        let visit = |key: &str, record: TaskRecord| {
            if let Some(Ok(task)) = key.strip_prefix(RESULTS).map(str::parse) {
                visit(task, record.output.artifact);
            }
        };
        self.visit(RESULTS.into(), RESULTS_A_PAGE, visit).await
    }

    pub async fn forget_results(&self, tasks: Vec<TaskId>) -> Result<(), StoreError> {
        self.commit_all(tasks.into_iter().map(|task| Write::Delete { key: result_key(task) })).await
    }

    /// Each task's result, in order.
    pub async fn results(&self, tasks: &[TaskId]) -> Result<Vec<Option<TaskRecord>>, StoreError> {
        let get = async |tasks: &[TaskId]| -> Result<Vec<_>, StoreError> {
            let keys: Vec<String> = tasks.iter().copied().map(result_key).collect();
            let values = self.0.get(keys.clone()).await?;
            keys.iter().zip(values).map(|(key, value)| value.map(|value| decode(key, &value)).transpose()).collect()
        };
        let calls: Vec<_> = tasks.chunks(self.0.limits().operations).map(get).collect();
        stream::iter(calls).buffered(CONCURRENT_CALLS).try_concat().await
    }

    /// In as few commits as the store allows. Each record stands alone, so they need not be one transaction.
    pub async fn save(&self, results: &[(TaskId, TaskRecord)], failures: &[CellFailure]) -> Result<(), StoreError> {
        let results = results.iter().map(|(task, record)| put(result_key(*task), record));
        let failures = failures.iter().map(|failure| put(failure_key(failure.job, failure.cell), failure));
        self.commit_all(results.chain(failures)).await
    }

    fn commit_all(&self, writes: impl Iterator<Item = Write>) -> Reply<'_, ()> {
        let commits: Vec<_> = self.batches(writes).into_iter().map(|batch| self.0.commit(batch)).collect();
        Box::pin(stream::iter(commits).buffer_unordered(CONCURRENT_CALLS).try_collect())
    }

    pub(super) fn batches(&self, writes: impl Iterator<Item = Write>) -> Vec<Vec<Write>> {
        let limits = self.0.limits();
        let (mut batches, mut bytes) = (Vec::<Vec<Write>>::new(), 0);
        for write in writes {
            let size = match &write {
                Write::Put { key, value } => key.len() + value.len(),
                Write::Delete { key } => key.len(),
            };
            bytes += size;
            match batches.last_mut() {
                Some(batch) if batch.len() < limits.operations && bytes <= limits.bytes => batch.push(write),
                _ => {
                    batches.push(vec![write]);
                    bytes = size;
                }
            }
        }
        batches
    }

    pub(super) async fn get<T: Stored>(&self, key: String) -> Result<Option<T>, StoreError> {
        let value = self.0.get(vec![key.clone()]).await?.pop().flatten();
        value.map(|value| decode(&key, &value)).transpose()
    }

    pub(super) async fn load<T: Stored>(&self, prefix: String, page: usize) -> Result<Vec<T>, StoreError> {
        let mut records = Vec::new();
        self.visit(prefix, page, |_, record| records.push(record)).await?;
        Ok(records)
    }

    async fn visit<T: Stored>(
        &self,
        prefix: String,
        page: usize,
        mut visit: impl FnMut(&str, T),
    ) -> Result<(), StoreError> {
        let mut after = None;
        loop {
            let entries = self.0.scan(prefix.clone(), after.take(), page).await?;
            let last_page = entries.len() < page;
            for (key, value) in entries {
                visit(&key, decode(&key, &value)?);
                after = Some(key);
            }
            if last_page {
                return Ok(());
            }
        }
    }
}

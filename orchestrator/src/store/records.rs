//! What is kept under which key.
//!
//! | key | value |
//! |---|---|
//! | `header` | the format's version, and the last job id given out |
//! | `job/JOB` | [`JobRecord`] |
//! | `result/TASK` | [`TaskRecord`], shared by every job |
//! | `failure/JOB/CELL` | [`CellFailure`] |

use std::{ops::Range, sync::Arc};

use evgraft_core::{
    fleet::JobId,
    id::{ArtifactId, TaskId},
    outcome::Scores,
    stored::Stored,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, Write};

const HEADER: &str = "header";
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
    /// JSON, so that a record outlives the addition of a setting.
    pub sweep: String,
    pub owner: String,
    pub priority: i32,
    /// Empty when there is none.
    pub idempotency_key: String,
    pub state: JobState,
    /// As of the job's submission or its end. In between, the results themselves are the record.
    pub tally: Tally,
}

/// `Running` leads to one of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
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

stored_as!(Header => "state" 1, JobRecord => "job" 1, TaskRecord => "result" 1, CellFailure => "failure" 1);

fn result_key(task: TaskId) -> String {
    format!("result/{task}")
}

fn failure_prefix(job: u64) -> String {
    format!("failure/{job:020}/")
}

fn put(key: String, record: &impl Stored) -> Write {
    Write::Put { key, value: record.to_bytes() }
}

fn put_job(job: &JobRecord) -> Write {
    put(format!("job/{:020}", job.id), job)
}

fn decode<T: Stored>(key: &str, value: &[u8]) -> Result<T, StoreError> {
    T::from_bytes(value).map_err(|cause| StoreError::Record { key: key.into(), cause })
}

/// Typed access to a store, in calls that keep to its limits.
#[derive(Clone)]
pub struct Records(pub Arc<dyn Store>);

impl Records {
    /// Also refuses a store of another format.
    pub async fn last_job(&self) -> Result<JobId, StoreError> {
        let value = self.0.get(vec![HEADER.into()]).await?.pop().flatten();
        let header: Header = value.map(|value| decode(HEADER, &value)).transpose()?.unwrap_or_default();
        Ok(JobId(header.last_job))
    }

    pub async fn jobs(&self) -> Result<Vec<JobRecord>, StoreError> {
        // Few at a time, since a job may be large.
        self.load("job/".into(), 8).await
    }

    pub async fn add_job(&self, job: &JobRecord) -> Result<(), StoreError> {
        self.0.commit(vec![put(HEADER.into(), &Header { last_job: job.id }), put_job(job)]).await
    }

    pub async fn update_job(&self, job: &JobRecord) -> Result<(), StoreError> {
        self.0.commit(vec![put_job(job)]).await
    }

    pub async fn failures(&self, job: JobId) -> Result<Vec<CellFailure>, StoreError> {
        self.load(failure_prefix(job.0), 512).await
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
        let failures =
            failures.iter().map(|failure| put(format!("{}{}", failure_prefix(failure.job), failure.cell), failure));
        let commits: Vec<_> =
            self.batches(results.chain(failures)).into_iter().map(|batch| self.0.commit(batch)).collect();
        stream::iter(commits).buffer_unordered(CONCURRENT_CALLS).try_collect().await
    }

    fn batches(&self, writes: impl Iterator<Item = Write>) -> Vec<Vec<Write>> {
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

    async fn load<T: Stored>(&self, prefix: String, page: usize) -> Result<Vec<T>, StoreError> {
        let (mut records, mut after) = (Vec::new(), None);
        loop {
            let entries = self.0.scan(prefix.clone(), after.take(), page).await?;
            let last_page = entries.len() < page;
            for (key, value) in entries {
                records.push(decode(&key, &value)?);
                after = Some(key);
            }
            if last_page {
                return Ok(records);
            }
        }
    }
}

//! Durable state: an ordered key-value store, and the records that are kept in it.

#[cfg(test)]
mod conformance;
mod embedded;
#[cfg(feature = "etcd")]
mod etcd;
mod records;
mod searches;

use std::path::PathBuf;

pub use embedded::Embedded;
#[cfg(feature = "etcd")]
pub use etcd::{Etcd, EtcdError, EtcdOptionsError, EtcdStore};
use evgraft_core::stored::StoredError;
use futures::future::BoxFuture;
pub(crate) use records::decode;
pub use records::{CellFailure, JobRecord, JobState, Origin, Records, Slice, Tally, TaskRecord};
pub use searches::SearchRecord;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the state folder {} is in use by another evgraft: wait for it, submit to it with --server, or use another --state",
        .0.display()
    )]
    InUse(PathBuf),
    #[error("the store at {place} failed: {cause}")]
    Failed { place: String, cause: Box<dyn std::error::Error + Send + Sync> },
    /// The orchestrator is stepping down for this cause, so the call can be made again to the next leader.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot read the record `{key}` of the store: {cause}")]
    Record { key: String, cause: StoredError },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Put { key: String, value: Vec<u8> },
    Delete { key: String },
}

/// The most that one call to a store may carry.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub operations: usize,
    /// Of keys and values together.
    pub bytes: usize,
}

pub type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// One orchestrator writes to a store at a time. Callers stay within [`Store::limits`].
pub trait Store: Send + Sync {
    fn limits(&self) -> Limits;

    /// The value of each key, in order.
    fn get(&self, keys: Vec<String>) -> Reply<'_, Vec<Option<Vec<u8>>>>;

    /// The first `limit` entries, in key order, whose keys start with `prefix` and come after `after`.
    fn scan(&self, prefix: String, after: Option<String>, limit: usize) -> Reply<'_, Vec<(String, Vec<u8>)>>;

    /// Makes all of the writes or none, durably. No two of them have the same key.
    fn commit(&self, writes: Vec<Write>) -> Reply<'_, ()>;
}

//! The store in etcd. It belongs to one term of one leader, and every call is fenced on that.
//!
//! | key, after the prefix | value |
//! |---|---|
//! | `leader` | the leader's URL, held by its lease |
//! | `fleet`, `artifacts` | the fleet's id and the place of its artifacts, each written once |
//! | `state/KEY` | the store's keys |

mod compaction;
mod election;
mod members;
mod options;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse};
pub use members::EtcdError;
use members::{Members, Retries};
pub use options::EtcdOptionsError;

use super::{Limits, Reply, Store, StoreError, Write};

/// etcd's defaults are 128 operations and 1.5 MiB, which leaves room for the prefixes.
const LIMITS: Limits = Limits { operations: 128, bytes: 1 << 20 };

/// One fleet's keys in an etcd cluster.
pub struct Etcd {
    members: Members,
    prefix: String,
    lease: Duration,
    /// The last lease that this process took; 0 if there is none.
    held: AtomicI64,
}

impl Etcd {
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn leader_key(&self) -> String {
        self.key("leader")
    }

    /// The value of a key outside the store.
    pub async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, EtcdError> {
        let read = self.members.txn(Txn::new().and_then([TxnOp::get(self.key(name), None)])).await?;
        Ok(first(&read).map(|entry| entry.into_key_value().1))
    }

    /// The value of a key of the store, for an orchestrator that does not lead.
    pub async fn peek(&self, key: &str) -> Result<Option<Vec<u8>>, EtcdError> {
        self.read(&in_store(key)).await
    }

    /// Gives a key outside the store this value unless it has one, and returns the value that it then has.
    pub async fn write_once(&self, name: &str, value: Vec<u8>) -> Result<Vec<u8>, EtcdError> {
        // An etcd that is full refuses any transaction with a write in it.
        if let Some(value) = self.read(name).await? {
            return Ok(value);
        }
        let entry = self.create(self.key(name), value, PutOptions::new()).await?;
        Ok(entry.map(|entry| entry.into_key_value().1).unwrap_or_default())
    }

    /// Puts a key unless it exists, and returns it as it then is.
    async fn create(&self, key: String, value: Vec<u8>, options: PutOptions) -> Result<Option<KeyValue>, EtcdError> {
        let get = TxnOp::get(key.as_str(), None);
        let create = Txn::new()
            .when([Compare::create_revision(key.as_str(), CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key, value, Some(options)), get.clone()])
            .or_else([get]);
        Ok(first(&self.members.txn(create).await?))
    }
}

fn in_store(key: &str) -> String {
    format!("state/{key}")
}

impl From<EtcdError> for StoreError {
    fn from(error: EtcdError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub struct EtcdStore {
    etcd: Arc<Etcd>,
    lease: i64,
    /// When the leader's key was last put, as far as this process knows.
    revision: AtomicI64,
}

impl EtcdStore {
    fn key(&self, key: &str) -> String {
        self.etcd.key(&in_store(key))
    }

    fn while_leader(&self, operations: Vec<TxnOp>) -> Txn {
        let key = self.etcd.leader_key();
        // The read makes etcd ask its quorum. A member answers a transaction with no operations by itself, even when it
        // is cut off and its copy of the key is stale.
        let read = TxnOp::get(key.as_str(), None);
        Txn::new().when([Compare::lease(key, CompareOp::Equal, self.lease)]).and_then(operations).or_else([read])
    }

    async fn fenced(&self, operations: Vec<TxnOp>) -> Result<TxnResponse, EtcdError> {
        let response = self.etcd.members.txn(self.while_leader(operations)).await?;
        if response.succeeded() { Ok(response) } else { Err(EtcdError::Deposed) }
    }

    /// A write that got no answer may still be on its way, and must not land on top of a later one. So writes are fenced
    /// on the revision of the leader's key, which is put again before a write is repeated.
    async fn write(&self, operations: Vec<TxnOp>) -> Result<(), EtcdError> {
        let (members, key) = (&self.etcd.members, self.etcd.leader_key());
        let mut retries = Retries::new();
        loop {
            let revision = self.revision.load(Ordering::Relaxed);
            let write = Txn::new()
                .when([Compare::mod_revision(key.as_str(), CompareOp::Equal, revision)])
                .and_then(operations.clone())
                .or_else([TxnOp::get(key.as_str(), None)]);
            match members.txn_once(write).await {
                Ok(response) if response.succeeded() => return Ok(()),
                Ok(response) => {
                    let ours = first(&response).filter(|entry| entry.lease() == self.lease);
                    self.revision.fetch_max(ours.ok_or(EtcdError::Deposed)?.mod_revision(), Ordering::Relaxed);
                }
                Err(error) => {
                    retries.after(error).await?;
                    let unchanged = PutOptions::new().with_ignore_value().with_ignore_lease();
                    self.fenced(vec![TxnOp::put(key.as_str(), "", Some(unchanged))]).await?;
                }
            }
        }
    }
}

impl Store for EtcdStore {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn get(&self, keys: Vec<String>) -> Reply<'_, Vec<Option<Vec<u8>>>> {
        Box::pin(async move {
            let response = self.fenced(keys.iter().map(|key| TxnOp::get(self.key(key), None)).collect()).await?;
            Ok(found(&response).map(|mut entries| entries.pop().map(|entry| entry.into_key_value().1)).collect())
        })
    }

    fn scan(&self, prefix: String, after: Option<String>, limit: usize) -> Reply<'_, Vec<(String, Vec<u8>)>> {
        Box::pin(async move {
            // To etcd, a limit of 0 is no limit.
            if limit == 0 {
                return Ok(Vec::new());
            }
            let start = after.map_or_else(|| self.key(&prefix), |after| self.key(&after) + "\0");
            let range = GetOptions::new().with_range(end_of(&self.key(&prefix)));
            let range = range.with_limit(limit.try_into().unwrap_or(i64::MAX));
            let response = self.fenced(vec![TxnOp::get(start, Some(range))]).await?;
            let skipped = self.key("").len();
            let entries = found(&response).flatten().map(KeyValue::into_key_value);
            Ok(entries.map(|(key, value)| (String::from_utf8_lossy(&key[skipped..]).into(), value)).collect())
        })
    }

    fn commit(&self, writes: Vec<Write>) -> Reply<'_, ()> {
        let operation = |write| match write {
            Write::Put { key, value } => TxnOp::put(self.key(&key), value, None),
            Write::Delete { key } => TxnOp::delete(self.key(&key), None),
        };
        let operations = writes.into_iter().map(operation).collect();
        Box::pin(async move { Ok(self.write(operations).await?) })
    }
}

/// What each read of a transaction found.
fn found(response: &TxnResponse) -> impl Iterator<Item = Vec<KeyValue>> + use<> {
    response.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Get(mut read) => Some(read.take_kvs()),
        _ => None,
    })
}

fn first(response: &TxnResponse) -> Option<KeyValue> {
    found(response).flatten().next()
}

/// The first key after all that start with `prefix`. No byte of UTF-8 is 255.
fn end_of(prefix: &str) -> Vec<u8> {
    let mut end = prefix.as_bytes().to_vec();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

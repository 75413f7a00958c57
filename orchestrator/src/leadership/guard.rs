//! Stands between a fleet and its two stores: ends the term when one fails, and keeps an ended term from changing them.

use std::{
    sync::{Arc, Weak},
    time::SystemTime,
};

use bytes::Bytes;
use evgraft_core::id::ArtifactId;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use super::LeadError;
use crate::{
    artifacts::{self, ArtifactError, Blobs, Chunks},
    store::{self, Limits, Store, StoreError, Write},
};

const PROBE: &[u8] = b"evgraft checks that it can write here\n";

pub(super) struct Guard {
    /// The term owns it, so that calls that outlive the term cannot keep it open.
    pub store: Weak<dyn Store>,
    pub limits: Limits,
    pub blobs: Arc<dyn Blobs>,
    pub report: mpsc::Sender<LeadError>,
}

/// Whether artifacts can be written and deleted.
pub(super) async fn probe(blobs: &dyn Blobs) -> Result<(), ArtifactError> {
    let id = ArtifactId::of(PROBE);
    blobs.put(id, stream::iter([Ok(Bytes::from_static(PROBE))]).boxed()).await?;
    blobs.delete(id).await
}

impl Guard {
    fn store(&self) -> Result<Arc<dyn Store>, StoreError> {
        self.store.upgrade().ok_or_else(|| StoreError::Unavailable("this orchestrator has stepped down".into()))
    }

    /// A write that failed may have been made all the same, and a store may be of no use after a failed read.
    fn end_term(&self, error: StoreError) -> StoreError {
        let told = StoreError::Unavailable(error.to_string());
        self.report.try_send(error.into()).ok();
        told
    }

    /// One call may fail by itself, as an upload too large for the disk does. The term ends only if a probe fails too.
    fn watch<'a, T: Send + 'a>(&'a self, call: artifacts::Reply<'a, T>) -> artifacts::Reply<'a, T> {
        Box::pin(async move {
            let result = call.await;
            if matches!(result, Err(ArtifactError::Io(_)))
                && let Err(error) = probe(&*self.blobs).await
            {
                let told = ArtifactError::Unavailable(error.to_string());
                self.report.try_send(error.into()).ok();
                return Err(told);
            }
            result
        })
    }
}

impl Store for Guard {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn get(&self, keys: Vec<String>) -> store::Reply<'_, Vec<Option<Vec<u8>>>> {
        Box::pin(async move { self.store()?.get(keys).await.map_err(|error| self.end_term(error)) })
    }

    fn scan(&self, prefix: String, after: Option<String>, limit: usize) -> store::Reply<'_, Vec<(String, Vec<u8>)>> {
        Box::pin(async move { self.store()?.scan(prefix, after, limit).await.map_err(|error| self.end_term(error)) })
    }

    fn commit(&self, writes: Vec<Write>) -> store::Reply<'_, ()> {
        Box::pin(async move { self.store()?.commit(writes).await.map_err(|error| self.end_term(error)) })
    }
}

impl Blobs for Guard {
    fn has(&self, id: ArtifactId) -> artifacts::Reply<'_, bool> {
        self.watch(self.blobs.has(id))
    }

    fn get(&self, id: ArtifactId) -> artifacts::Reply<'_, Chunks> {
        self.watch(self.blobs.get(id))
    }

    fn put(&self, id: ArtifactId, chunks: Chunks) -> artifacts::Reply<'_, ()> {
        self.watch(self.blobs.put(id, chunks))
    }

    fn delete(&self, id: ArtifactId) -> artifacts::Reply<'_, ()> {
        Box::pin(async move {
            // An artifact store has no fence, so the state's is asked: the next leader may need this artifact.
            Store::get(self, Vec::new()).await.map_err(|error| ArtifactError::Unavailable(error.to_string()))?;
            self.watch(self.blobs.delete(id)).await
        })
    }

    fn list(&self) -> artifacts::Reply<'_, Vec<(ArtifactId, SystemTime)>> {
        self.watch(self.blobs.list())
    }
}

//! The orchestrator's artifacts: streamed, and checked by hash on the way in and on the way out.

mod bucket;
mod folder;
mod place;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::SystemTime};

pub use bucket::Bucket;
use bytes::Bytes;
use evgraft_core::id::ArtifactId;
use futures::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
pub use place::{Marker, Place, PlaceError};

#[derive(Debug, thiserror::Error)]
pub enum ArtifactError {
    #[error("artifact {0} is not stored: upload it first")]
    Missing(ArtifactId),
    #[error("the bytes of artifact {0} do not have its hash")]
    Damaged(ArtifactId),
    #[error("the artifact store failed: {0}")]
    Io(#[from] io::Error),
    /// The orchestrator is stepping down for this cause, so the call can be made again to the next leader.
    #[error("{0}")]
    Unavailable(String),
}

pub type Chunks = BoxStream<'static, Result<Bytes, ArtifactError>>;
pub type Reply<'a, T> = BoxFuture<'a, Result<T, ArtifactError>>;

/// A place for bytes. It need not check them.
pub trait Blobs: Send + Sync {
    fn has(&self, id: ArtifactId) -> Reply<'_, bool>;

    fn get(&self, id: ArtifactId) -> Reply<'_, Chunks>;

    /// Stores the chunks durably, or nothing at all if one of them is an error.
    fn put(&self, id: ArtifactId, chunks: Chunks) -> Reply<'_, ()>;

    fn delete(&self, id: ArtifactId) -> Reply<'_, ()>;

    /// Every artifact, in no order, with the time at which it was last put.
    fn list(&self) -> Reply<'_, Vec<(ArtifactId, SystemTime)>>;
}

#[derive(Clone)]
pub struct Artifacts(pub Arc<dyn Blobs>);

impl Artifacts {
    pub async fn has(&self, id: ArtifactId) -> Result<bool, ArtifactError> {
        self.0.has(id).await
    }

    pub async fn write(&self, id: ArtifactId, chunks: Chunks) -> Result<(), ArtifactError> {
        self.0.put(id, checked(id, chunks, None)).await
    }

    pub async fn write_bytes(&self, bytes: Bytes) -> Result<ArtifactId, ArtifactError> {
        let id = ArtifactId::of(&bytes);
        self.0.put(id, stream::iter([Ok(bytes)]).boxed()).await.map(|()| id)
    }

    /// A damaged artifact ends in an error and is deleted, so that it will be uploaded or computed again.
    pub async fn read(&self, id: ArtifactId) -> Result<Chunks, ArtifactError> {
        Ok(checked(id, self.0.get(id).await?, Some(self.0.clone())))
    }

    pub async fn read_bytes(&self, id: ArtifactId) -> Result<Vec<u8>, ArtifactError> {
        self.read(id).await?.map_ok(Vec::from).try_concat().await
    }
}

/// Ends with an error if the chunks do not have the hash `id`, after deleting the artifact from `source`.
fn checked(id: ArtifactId, chunks: Chunks, source: Option<Arc<dyn Blobs>>) -> Chunks {
    let next = move |(mut chunks, mut hasher, source): (Chunks, blake3::Hasher, Option<Arc<dyn Blobs>>)| async move {
        if let Some(chunk) = chunks.try_next().await? {
            hasher.update(&chunk);
            return Ok(Some((chunk, (chunks, hasher, source))));
        }
        if ArtifactId::from(hasher.finalize()) == id {
            return Ok(None);
        }
        if let Some(source) = source {
            tracing::warn!("deleting the damaged artifact {id}");
            source.delete(id).await?;
        }
        Err(ArtifactError::Damaged(id))
    };
    stream::try_unfold((chunks, blake3::Hasher::new(), source), next).boxed()
}

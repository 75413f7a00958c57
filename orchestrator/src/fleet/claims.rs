//! Keeps an artifact from being collected between its arrival and the record that names it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use evgraft_core::id::ArtifactId;

use super::Fleet;
use crate::artifacts::{ArtifactError, Chunks};

/// How long an artifact is kept after it was last uploaded, asked for or named by a submission.
pub(super) const UPLOAD_LIFE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Claims {
    /// How many claims there are, and when the last was made.
    held: HashMap<ArtifactId, (u64, Instant)>,
    /// A collection may have read the store before a record was written, so released claims stay until it ends.
    collecting: bool,
}

impl Claims {
    fn add(&mut self, id: ArtifactId) {
        let count = self.held.get(&id).map_or(0, |&(count, _)| count);
        self.held.insert(id, (count + 1, Instant::now()));
    }

    pub fn release(&mut self, id: ArtifactId) {
        let Some((count, _)) = self.held.get_mut(&id) else { return };
        *count = count.saturating_sub(1);
        if *count == 0 && !self.collecting {
            self.held.remove(&id);
        }
    }

    pub fn holds(&self, id: &ArtifactId) -> bool {
        self.held.contains_key(id)
    }

    pub fn begin_collection(&mut self) {
        self.held.retain(|_, (_, made)| made.elapsed() < UPLOAD_LIFE);
        self.collecting = true;
    }

    pub fn end_collection(&mut self) {
        self.held.retain(|_, (count, _)| *count > 0);
        self.collecting = false;
    }
}

impl Fleet {
    /// Whether the artifact is stored. If it is, it stays for at least an hour, or until a result names it.
    pub async fn claim_if_stored(&self, id: ArtifactId) -> Result<bool, ArtifactError> {
        self.claims.lock().await.add(id);
        let stored = self.artifacts.has(id).await;
        if !matches!(stored, Ok(true)) {
            self.claims.lock().await.release(id);
        }
        stored
    }

    /// Stores an artifact, and claims it as [`Fleet::claim_if_stored`] does.
    pub async fn upload(&self, id: ArtifactId, chunks: Chunks) -> Result<(), ArtifactError> {
        self.claims.lock().await.add(id);
        let written = self.artifacts.write(id, chunks).await;
        let mut claims = self.claims.lock().await;
        claims.release(id);
        written.inspect(|()| claims.add(id))
    }

    pub(super) async fn upload_bytes(&self, bytes: Bytes) -> Result<ArtifactId, ArtifactError> {
        let id = ArtifactId::of(&bytes);
        self.claims.lock().await.add(id);
        self.artifacts.write_bytes(bytes).await
    }
}

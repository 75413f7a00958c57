//! Fetched artifacts, in a folder that the workers of a host share.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use evgraft_core::{folder::ArtifactFolder, id::ArtifactId};
use evgraft_proto::{ArtifactClient, TransferError};
use tokio::task::spawn_blocking;

/// A file's size and time of change. A file is hashed once a process, and again whenever these differ.
type Stamp = (u64, SystemTime);

pub struct Cache {
    folder: ArtifactFolder,
    /// A lock for each artifact, so that tasks that need the same one fetch it once.
    checked: Mutex<HashMap<ArtifactId, Arc<tokio::sync::Mutex<Option<Stamp>>>>>,
}

impl Cache {
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { folder: ArtifactFolder::open(root)?, checked: Mutex::default() })
    }

    /// The path of a sound copy of the artifact.
    pub async fn fetch(&self, id: ArtifactId, server: &ArtifactClient) -> Result<PathBuf, TransferError> {
        let entry = self.checked.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_default().clone();
        let mut checked = entry.lock().await;
        let path = self.folder.path(id);
        if let Ok(found) = stamp(&path) {
            if *checked == Some(found) || hash(path.clone()).await.is_ok_and(|hash| hash == id) {
                *checked = Some(found);
                return Ok(path);
            }
            tracing::warn!("{} is damaged, and is fetched again", path.display());
        }
        let mut draft = self.folder.draft()?;
        server.download(id, &mut draft).await?;
        self.folder.keep(draft, id)?;
        *checked = Some(stamp(&path)?);
        Ok(path)
    }

    /// Keeps an output, so that the tasks that depend on it need not fetch it.
    pub fn insert(&self, id: ArtifactId, bytes: &[u8]) -> io::Result<()> {
        let mut draft = self.folder.draft()?;
        draft.write_all(bytes)?;
        self.folder.keep(draft, id)
    }
}

fn stamp(path: &Path) -> io::Result<Stamp> {
    let metadata = fs::metadata(path)?;
    Ok((metadata.len(), metadata.modified()?))
}

async fn hash(path: PathBuf) -> io::Result<ArtifactId> {
    spawn_blocking(move || ArtifactId::of_reader(File::open(path)?)).await?
}

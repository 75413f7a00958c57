//! Fetched artifacts, in a folder that the workers of a host share and keep within a size limit.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs::{self, File, FileTimes, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use evgraft_core::{folder::ArtifactFolder, id::ArtifactId};
use evgraft_proto::{ArtifactClient, TransferError};
use tokio::{task::spawn_blocking, time::sleep};

use crate::uplink::Uplink;

/// Files that were in use when the cache last grew are evicted by a later trim.
const TRIM_INTERVAL: Duration = Duration::from_secs(60);
const EVICTION_WAIT: Duration = Duration::from_millis(10);

/// A file's size and time of change. A file is hashed once a process, and again whenever these differ.
type Stamp = (u64, SystemTime);

pub struct Cache {
    shelf: Shelf,
    /// A lock for each artifact, so that tasks that need the same one fetch it once.
    checked: Mutex<HashMap<ArtifactId, Arc<tokio::sync::Mutex<Option<Stamp>>>>>,
}

/// A sound copy of an artifact. No process evicts it until this is dropped.
pub struct Pinned {
    pub path: PathBuf,
    _lock: File,
}

impl Cache {
    pub fn open(root: &Path, limit_bytes: u64) -> io::Result<Self> {
        let shelf = Shelf { folder: ArtifactFolder::open(root)?, locks: root.join("locks"), limit_bytes };
        fs::create_dir_all(&shelf.locks)?;
        Ok(Self { shelf, checked: Mutex::default() })
    }

    pub async fn fetch(&self, id: ArtifactId, uplink: &Uplink) -> Result<Pinned, TransferError> {
        let pinned = self.pin(id).await?;
        let path = &pinned.path;
        let entry = self.checked.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_default().clone();
        let mut checked = entry.lock().await;
        if let Ok(found) = mark_as_used(path) {
            if *checked == Some(found) || hash(path.clone()).await.is_ok_and(|hash| hash == id) {
                *checked = Some(found);
                return Ok(pinned);
            }
            tracing::warn!("{} is damaged, and is fetched again", path.display());
        }
        let folder = &self.shelf.folder;
        let download = |server: ArtifactClient| async move {
            let mut draft = folder.draft()?;
            server.download(id, &mut draft).await?;
            Ok(folder.keep(draft, id)?)
        };
        uplink.transfer(download).await?;
        *checked = Some(mark_as_used(path)?);
        self.trim().await;
        Ok(pinned)
    }

    /// Keeps an output, so that the tasks that depend on it need not fetch it.
    pub async fn insert(&self, id: ArtifactId, bytes: impl AsRef<[u8]> + Send + 'static) -> io::Result<()> {
        let folder = self.shelf.folder.clone();
        let write = move || {
            let mut draft = folder.draft()?;
            draft.write_all(bytes.as_ref())?;
            folder.keep(draft, id)
        };
        spawn_blocking(write).await??;
        self.trim().await;
        Ok(())
    }

    pub async fn keep_trim(&self) -> Infallible {
        loop {
            self.trim().await;
            self.checked
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .retain(|&id, entry| Arc::strong_count(entry) > 1 || self.shelf.folder.path(id).exists());
            sleep(TRIM_INTERVAL).await;
        }
    }

    async fn pin(&self, id: ArtifactId) -> io::Result<Pinned> {
        let lock = self.shelf.lock_file(id)?;
        // Another error means that files cannot be locked here, and then no process evicts any.
        while let Err(TryLockError::WouldBlock) = lock.try_lock_shared() {
            sleep(EVICTION_WAIT).await;
        }
        Ok(Pinned { path: self.shelf.folder.path(id), _lock: lock })
    }

    /// A cache that cannot be trimmed is no reason to fail a task.
    async fn trim(&self) {
        let shelf = self.shelf.clone();
        if let Err(error) = spawn_blocking(move || shelf.trim()).await.unwrap_or_else(|error| Err(error.into())) {
            tracing::warn!("cannot trim the artifact cache: {error}");
        }
    }
}

#[derive(Clone)]
struct Shelf {
    folder: ArtifactFolder,
    locks: PathBuf,
    limit_bytes: u64,
}

impl Shelf {
    /// Users of an artifact share this lock, and an eviction takes it alone. It is apart from the artifact, whose file
    /// may be replaced, and serves all ids of one prefix, so that there are few and none need ever be deleted.
    fn lock_file(&self, id: ArtifactId) -> io::Result<File> {
        File::options().read(true).append(true).create(true).open(self.locks.join(format!("{id:.3}")))
    }

    /// Evicts the artifacts that were used longest ago, but none that is in use.
    fn trim(&self) -> io::Result<()> {
        self.folder.remove_abandoned_drafts()?;
        let mut files = self.folder.files()?;
        files.sort_by_key(|(_, metadata)| metadata.accessed().ok());
        let mut bytes: u64 = files.iter().map(|(_, metadata)| metadata.len()).sum();
        for (id, metadata) in files {
            if bytes <= self.limit_bytes {
                break;
            }
            let lock = self.lock_file(id)?;
            match lock.try_lock() {
                Ok(()) => self.folder.remove(id)?,
                Err(TryLockError::WouldBlock) => continue,
                Err(TryLockError::Error(error)) => return Err(error),
            }
            bytes -= metadata.len();
        }
        Ok(())
    }
}

fn mark_as_used(path: &Path) -> io::Result<Stamp> {
    let file = File::open(path)?;
    // Only a file's owner may do this, and it merely orders evictions.
    file.set_times(FileTimes::new().set_accessed(SystemTime::now())).ok();
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

async fn hash(path: PathBuf) -> io::Result<ArtifactId> {
    spawn_blocking(move || ArtifactId::of_reader(File::open(path)?)).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is of 10 bytes, and was last used long ago.
    async fn insert(cache: &Cache, byte: u8) -> ArtifactId {
        let id = ArtifactId::of(&[byte; 10]);
        cache.insert(id, [byte; 10]).await.unwrap();
        let used = SystemTime::UNIX_EPOCH + Duration::from_secs(byte.into());
        File::open(cache.shelf.folder.path(id)).unwrap().set_times(FileTimes::new().set_accessed(used)).unwrap();
        id
    }

    fn holds<const N: usize>(cache: &Cache, ids: [ArtifactId; N]) -> [bool; N] {
        ids.map(|id| cache.shelf.folder.path(id).exists())
    }

    #[tokio::test]
    async fn the_least_recently_used_goes_first() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(root.path(), 25).unwrap();
        let (first, second) = (insert(&cache, 1).await, insert(&cache, 2).await);
        cache.fetch(first, &Uplink::default()).await.unwrap();
        let third = insert(&cache, 3).await;
        assert_eq!(holds(&cache, [first, second, third]), [true, false, true]);
    }

    #[tokio::test]
    async fn what_another_worker_uses_stays_until_it_is_done() {
        let root = tempfile::tempdir().unwrap();
        let [roomy, tight] = [100, 0].map(|limit| Cache::open(root.path(), limit).unwrap());
        let (used, unused) = (insert(&roomy, 1).await, insert(&roomy, 2).await);
        let pinned = roomy.fetch(used, &Uplink::default()).await.unwrap();
        tight.trim().await;
        assert_eq!(holds(&tight, [used, unused]), [true, false]);
        drop(pinned);
        tight.trim().await;
        assert_eq!(holds(&tight, [used]), [false]);
    }

    #[tokio::test]
    async fn an_abandoned_draft_is_removed_and_one_in_progress_is_not() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::open(root.path(), 0).unwrap();
        let drafts = [(); 2].map(|()| cache.shelf.folder.draft().unwrap());
        drafts[0].as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        cache.trim().await;
        assert_eq!(drafts.map(|draft| draft.path().exists()), [false, true]);
    }
}

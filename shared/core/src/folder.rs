//! A folder of artifacts named by their ids, which several processes can share. A file appears whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::NamedTempFile;

use crate::id::ArtifactId;

const DRAFTS: &str = "drafts";
/// A draft that nobody has written to for this long was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct ArtifactFolder(PathBuf);

impl ArtifactFolder {
    pub fn open(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(root.join(DRAFTS))?;
        let folder = Self(root.into());
        folder.remove_abandoned_drafts()?;
        Ok(folder)
    }

    pub fn remove_abandoned_drafts(&self) -> io::Result<()> {
        for draft in fs::read_dir(self.0.join(DRAFTS))?.flatten() {
            let modified = draft.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
                remove_if_there(&draft.path())?;
            }
        }
        Ok(())
    }

    /// The artifacts, and no other file that is in the folder.
    pub fn files(&self) -> io::Result<Vec<(ArtifactId, fs::Metadata)>> {
        let artifact = |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?));
        fs::read_dir(&self.0)?.filter_map(|entry| entry.map(artifact).transpose()).collect()
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, id: ArtifactId) -> PathBuf {
        self.0.join(id.to_string())
    }

    /// A file to fill and then [`keep`](Self::keep). Dropping it deletes it.
    pub fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.0.join(DRAFTS))
    }

    pub fn keep(&self, draft: NamedTempFile, id: ArtifactId) -> io::Result<()> {
        draft.persist(self.path(id)).map(drop).map_err(|failed| failed.error)
    }

    /// As [`keep`](Self::keep), and the artifact survives a power cut.
    pub fn keep_durably(&self, draft: NamedTempFile, id: ArtifactId) -> io::Result<()> {
        draft.as_file().sync_all()?;
        self.keep(draft, id)?;
        if cfg!(unix) { File::open(&self.0)?.sync_all() } else { Ok(()) }
    }

    /// Adds a file that is already on this file system, without copying it.
    pub fn link(&self, id: ArtifactId, file: &Path) -> io::Result<()> {
        fs::hard_link(file, self.path(id))
    }

    pub fn remove(&self, id: ArtifactId) -> io::Result<()> {
        remove_if_there(&self.path(id))
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

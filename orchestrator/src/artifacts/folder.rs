//! Artifacts in a folder.

use std::{io, time::SystemTime};

use evgraft_core::{folder::ArtifactFolder, id::ArtifactId};
use evgraft_proto::CHUNK_BYTES;
use futures::{StreamExt, TryStreamExt};
use tokio::{fs::File, io::AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{ArtifactError, Blobs, Chunks, Reply};

impl Blobs for ArtifactFolder {
    fn has(&self, id: ArtifactId) -> Reply<'_, bool> {
        Box::pin(async move { Ok(tokio::fs::try_exists(self.path(id)).await?) })
    }

    fn get(&self, id: ArtifactId) -> Reply<'_, Chunks> {
        Box::pin(async move {
            match File::open(self.path(id)).await {
                Ok(file) => Ok(ReaderStream::with_capacity(file, CHUNK_BYTES).err_into().boxed()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ArtifactError::Missing(id)),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn put(&self, id: ArtifactId, mut chunks: Chunks) -> Reply<'_, ()> {
        Box::pin(async move {
            let draft = self.draft()?;
            let mut file = File::from_std(draft.as_file().try_clone()?);
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk).await?;
            }
            file.flush().await?;
            let folder = self.clone();
            Ok(tokio::task::spawn_blocking(move || folder.keep_durably(draft, id)).await.map_err(io::Error::from)??)
        })
    }

    fn delete(&self, id: ArtifactId) -> Reply<'_, ()> {
        Box::pin(async move { Ok(self.remove(id)?) })
    }

    fn list(&self) -> Reply<'_, Vec<(ArtifactId, SystemTime)>> {
        let folder = self.clone();
        let list = move || -> io::Result<Vec<(ArtifactId, SystemTime)>> {
            // The collector lists every hour, and a restart comes too soon for the drafts of a crash to look abandoned.
            folder.remove_abandoned_drafts()?;
            folder.files()?.into_iter().map(|(id, metadata)| Ok((id, metadata.modified()?))).collect()
        };
        Box::pin(async move { Ok(tokio::task::spawn_blocking(list).await.map_err(io::Error::from)??) })
    }
}

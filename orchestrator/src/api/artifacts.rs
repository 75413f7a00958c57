//! The artifact service.

use std::io::{self, SeekFrom};

use evgraft_core::id::ArtifactId;
use evgraft_corpus::Stats;
use evgraft_proto::{
    CHUNK_BYTES,
    v1::{self, artifact_service_server::ArtifactService},
};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::{
    fs::File,
    io::{AsyncSeekExt, AsyncWriteExt},
    sync::oneshot,
};
use tokio_util::io::ReaderStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api, Replies, Reply,
    wire::{parse, required},
};
use crate::{
    artifacts::{ArtifactError, Chunks},
    fleet::{FleetError, MOST_A_PAGE},
};

const MOST_UPLOAD_BYTES: u64 = 64 << 30;
/// An upload without an id waits in the temporary folder until its hash is known.
const MOST_UNNAMED_BYTES: u64 = 1 << 30;

#[tonic::async_trait]
impl ArtifactService for Api {
    async fn has_artifacts(&self, request: Request<v1::HasArtifactsRequest>) -> Reply<v1::HasArtifactsResponse> {
        let (ids, mut stored) = (request.into_inner().ids, Vec::new());
        if ids.len() > MOST_A_PAGE {
            return Err(Status::invalid_argument(format!("`ids` has {}, and the limit is {MOST_A_PAGE}", ids.len())));
        }
        for id in ids {
            stored.push(self.0.claim_if_stored(parse("ids", &id)?).await?);
        }
        Ok(Response::new(v1::HasArtifactsResponse { stored }))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<v1::UploadArtifactRequest>>,
    ) -> Reply<v1::UploadArtifactResponse> {
        let mut messages = request.into_inner();
        let first = required("chunk", messages.message().await?)?;
        let id = if first.id.is_empty() { None } else { Some(parse("id", &first.id)?) };
        let most = if id.is_some() { MOST_UPLOAD_BYTES } else { MOST_UNNAMED_BYTES };
        let (chunks, mut refusal) = limited(stream::iter([Ok(first)]).chain(messages).boxed(), most);
        let upload = async {
            let (id, chunks) = match id {
                Some(id) => (id, chunks),
                None => spool(chunks).await?,
            };
            self.0.upload(id, chunks).await.map(|()| id)
        };
        let id = upload.await.map_err(|error| refusal.try_recv().unwrap_or_else(|_| error.into()))?;
        Ok(Response::new(v1::UploadArtifactResponse { id: id.to_string() }))
    }

    async fn import_corpus(&self, request: Request<v1::ImportCorpusRequest>) -> Reply<v1::ImportCorpusResponse> {
        let v1::ImportCorpusRequest { file_id, file_name } = request.into_inner();
        let (fleet, file) = (self.0.clone(), parse("file_id", &file_id)?);
        // On a task of its own, which keeps its turn to the end, so that clients that hang up cannot pile up corpora.
        let import = tokio::spawn(async move { fleet.import_corpus(file, &file_name).await });
        let (id, Stats { documents, sentences, tokens, triggers, .. }) = import.await.map_err(FleetError::from)??;
        let [documents, sentences, tokens, triggers] =
            [documents, sentences, tokens, triggers].map(|count| count as u64);
        Ok(Response::new(v1::ImportCorpusResponse {
            corpus_id: id.to_string(),
            documents,
            sentences,
            tokens,
            triggers,
        }))
    }

    type DownloadArtifactStream = Replies<v1::DownloadArtifactResponse>;

    async fn download_artifact(
        &self,
        request: Request<v1::DownloadArtifactRequest>,
    ) -> Reply<Self::DownloadArtifactStream> {
        let chunks = self.0.artifacts().read(parse("id", &request.get_ref().id)?).await?;
        Ok(Response::new(chunks.map_ok(|chunk| v1::DownloadArtifactResponse { chunk }).err_into().boxed()))
    }
}

/// An upload's chunks, and why they ended in an error if they did.
fn limited(messages: Replies<v1::UploadArtifactRequest>, most: u64) -> (Chunks, oneshot::Receiver<Status>) {
    let (refuse, refusal) = oneshot::channel();
    let (mut refuse, mut size) = (Some(refuse), 0);
    let counted = messages.and_then(move |message| {
        size += message.chunk.len() as u64;
        let too_large = || Status::resource_exhausted(format!("this upload passed its limit of {} GiB", most >> 30));
        future::ready(if size > most { Err(too_large()) } else { Ok(message.chunk) })
    });
    let chunks = counted.map_err(move |status| {
        refuse.take().map(|refuse| refuse.send(status));
        io::Error::from(io::ErrorKind::UnexpectedEof).into()
    });
    (chunks.boxed(), refusal)
}

async fn spool(mut chunks: Chunks) -> Result<(ArtifactId, Chunks), ArtifactError> {
    let (mut file, mut hasher) = (File::from_std(tempfile::tempfile()?), blake3::Hasher::new());
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    file.seek(SeekFrom::Start(0)).await?;
    Ok((hasher.finalize().into(), ReaderStream::with_capacity(file, CHUNK_BYTES).err_into().boxed()))
}

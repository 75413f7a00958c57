//! Moves artifacts to and from an orchestrator, in chunks and checked by hash.

use std::io::{self, Write};

use bytes::Bytes;
use evgraft_core::id::ArtifactId;
use tokio::{io::AsyncRead, sync::oneshot};
use tokio_stream::StreamExt;
use tokio_util::io::ReaderStream;
use tonic::{Code, Status};

use crate::{
    Connection, describe,
    v1::{self, artifact_service_client::ArtifactServiceClient as Service},
};

pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the orchestrator does not have artifact {0:?}")]
    Missing(ArtifactId),
    #[error("artifact {0:?} is damaged: its bytes do not have its hash")]
    Damaged(ArtifactId),
    #[error("{}", describe(.0))]
    Call(Status),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl TransferError {
    fn of(id: ArtifactId, status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::Missing(id),
            Code::DataLoss => Self::Damaged(id),
            _ => Self::Call(status),
        }
    }
}

#[derive(Clone)]
pub struct ArtifactClient(Connection);

impl ArtifactClient {
    pub fn new(connection: Connection) -> Self {
        Self(connection)
    }

    /// A transfer may be as slow as it likes, while the server answers calls.
    async fn attend<T>(&self, transfer: impl Future<Output = Result<T, TransferError>>) -> Result<T, TransferError> {
        tokio::select! {
            biased;
            ended = transfer => ended,
            status = self.0.lost() => Err(TransferError::Call(status)),
        }
    }

    pub async fn has(&self, id: ArtifactId) -> Result<bool, TransferError> {
        let request = v1::HasArtifactsRequest { ids: vec![id.to_string()] };
        let response = Service::new(self.0.clone()).has_artifacts(request).await.map_err(TransferError::Call)?;
        Ok(response.into_inner().stored == [true])
    }

    pub async fn upload(&self, id: ArtifactId, source: impl AsyncRead + Send + 'static) -> Result<(), TransferError> {
        // A request stream cannot fail. It ends early instead, and the server refuses the short artifact by its hash.
        let (report, mut read_error) = oneshot::channel();
        let mut report = Some(report);
        let chunks = ReaderStream::with_capacity(source, CHUNK_BYTES).map_while(move |chunk| {
            let chunk = chunk.map_err(|error| report.take().map(|report| report.send(error))).ok()?;
            Some(v1::UploadArtifactRequest { id: String::new(), chunk })
        });
        let first = v1::UploadArtifactRequest { id: id.to_string(), chunk: Bytes::new() };
        let (mut service, messages) = (Service::new(self.0.artifacts.clone()), tokio_stream::once(first).chain(chunks));
        let upload = async { service.upload_artifact(messages).await.map_err(|status| TransferError::of(id, status)) };
        let response = self.attend(upload).await;
        if let Ok(error) = read_error.try_recv() {
            return Err(error.into());
        }
        response.map(drop)
    }

    /// After an error, what `sink` holds must be thrown away.
    pub async fn download(&self, id: ArtifactId, sink: &mut (impl Write + Send)) -> Result<(), TransferError> {
        self.attend(self.receive(id, sink)).await
    }

    async fn receive(&self, id: ArtifactId, sink: &mut (impl Write + Send)) -> Result<(), TransferError> {
        let failed = |status| TransferError::of(id, status);
        let request = v1::DownloadArtifactRequest { id: id.to_string() };
        let mut chunks =
            Service::new(self.0.artifacts.clone()).download_artifact(request).await.map_err(failed)?.into_inner();
        let mut hasher = blake3::Hasher::new();
        while let Some(message) = chunks.message().await.map_err(failed)? {
            hasher.update(&message.chunk);
            sink.write_all(&message.chunk)?;
        }
        if ArtifactId::from(hasher.finalize()) == id { Ok(()) } else { Err(TransferError::Damaged(id)) }
    }
}

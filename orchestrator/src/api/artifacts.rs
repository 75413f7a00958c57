//! The artifact service.

use evgraft_proto::v1::{self, artifact_service_server::ArtifactService};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Streaming};

use super::{
    Api, Replies, Reply,
    wire::{parse, required},
};
use crate::artifacts::ArtifactError;

const MOST_UPLOAD_BYTES: u64 = 64 << 30;

#[tonic::async_trait]
impl ArtifactService for Api {
    async fn has_artifacts(&self, request: Request<v1::HasArtifactsRequest>) -> Reply<v1::HasArtifactsResponse> {
        let mut stored = Vec::new();
        for id in request.into_inner().ids {
            stored.push(self.0.artifacts().has(parse("ids", &id)?).await?);
        }
        Ok(Response::new(v1::HasArtifactsResponse { stored }))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<v1::UploadArtifactRequest>>,
    ) -> Reply<v1::UploadArtifactResponse> {
        let mut messages = request.into_inner();
        let first = required("id", messages.message().await?)?;
        let id = parse("id", &first.id)?;
        let mut size = 0;
        let chunks = stream::iter([Ok(first)]).chain(messages).map(move |message| {
            let aborted = |cause: &str| ArtifactError::Aborted { id, cause: cause.into() };
            let chunk = message.map_err(|status| aborted(status.message()))?.chunk;
            size += chunk.len() as u64;
            if size > MOST_UPLOAD_BYTES { Err(aborted("it passed the limit of 64 GiB")) } else { Ok(chunk) }
        });
        self.0.artifacts().write(id, chunks.boxed()).await?;
        Ok(Response::new(v1::UploadArtifactResponse {}))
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

//! Artifacts in an S3 bucket.

use std::{
    io,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use evgraft_core::id::ArtifactId;
use evgraft_proto::CHUNK_BYTES;
use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::{
    BackoffConfig, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
    WriteMultipart,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key},
    path::Path,
};

use super::{ArtifactError, Blobs, Chunks, PlaceError, Reply};

/// S3 takes 10,000 parts, so this is enough for the largest upload.
const PART_BYTES: usize = 8 << 20;
const CONCURRENT_PARTS: usize = 4;
const SILENCE: Duration = Duration::from_secs(30);

/// Each set of variables names a source of credentials. With none of them, the client would ask the machine's metadata
/// service.
const CREDENTIALS: [&[Key]; 4] = [
    &[Key::AccessKeyId, Key::SecretAccessKey],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
];

#[derive(Clone)]
pub struct Bucket {
    client: AmazonS3,
    prefix: Path,
}

impl From<object_store::Error> for ArtifactError {
    fn from(error: object_store::Error) -> Self {
        Self::Io(error.into())
    }
}

impl Bucket {
    /// `location` is `BUCKET/PREFIX`, and the `AWS_*` ones of `variables` say the rest. It makes no request.
    pub fn open(
        location: &str,
        variables: impl IntoIterator<Item = (String, String)>,
        instance_credentials: bool,
    ) -> Result<Self, PlaceError> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let in_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let prefix = Path::parse(prefix).ok().filter(|_| !bucket.is_empty() && bucket.chars().all(in_name));
        let prefix = prefix.ok_or(PlaceError::BadUrl)?;

        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let mut builder = AmazonS3Builder::new()
            // A large download takes as long as it takes, so only silence is a fault.
            .with_client_options(ClientOptions::new().with_timeout_disabled().with_read_timeout(SILENCE))
            .with_retry(RetryConfig { backoff, max_retries: 6, retry_timeout: SILENCE });
        for (name, value) in variables {
            let value = value.trim();
            let given = name.starts_with("AWS_") && !value.is_empty();
            let Some(key) = name.to_lowercase().parse().ok().filter(|_| given) else { continue };
            if matches!(key, Key::Endpoint | Key::S3Endpoint) {
                let url = url::Url::parse(value).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
                if url.ok_or(PlaceError::BadEndpoint(name))?.scheme() == "http" {
                    builder = builder.with_allow_http(true);
                }
            }
            builder = builder.with_config(key, value);
        }
        let complete = |keys: &&[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
        if !instance_credentials && !CREDENTIALS.iter().any(complete) {
            return Err(PlaceError::NoCredentials);
        }
        Ok(Self { client: builder.with_bucket_name(bucket).build().map_err(Box::new)?, prefix })
    }

    fn path(&self, name: impl ToString) -> Path {
        self.prefix.clone().join(name.to_string())
    }

    pub(super) async fn read_file(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(self.client.get(&self.path(name)).await?.bytes().await?.into())
    }

    /// Leaves a file that is already there as it is.
    pub(super) async fn create_file(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        match self.client.put_opts(&self.path(name), bytes.into(), PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn upload(self, id: ArtifactId, mut chunks: Chunks) -> Result<(), ArtifactError> {
        let (mut start, mut size) = (Vec::new(), 0);
        while size <= PART_BYTES {
            let Some(chunk) = chunks.try_next().await? else {
                self.client.put(&self.path(id), PutPayload::from_iter(start)).await?;
                return Ok(());
            };
            size += chunk.len();
            start.push(chunk);
        }
        let upload = self.client.put_multipart(&self.path(id)).await?;
        let mut parts = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        if let Err(error) = send(&mut parts, stream::iter(start).map(Ok).chain(chunks).boxed()).await {
            if let Err(error) = parts.abort().await {
                tracing::warn!("the parts of the failed upload of artifact {id} are left in the bucket: {error}");
            }
            return Err(error);
        }
        parts.finish().await?;
        Ok(())
    }
}

async fn send(parts: &mut WriteMultipart, mut chunks: Chunks) -> Result<(), ArtifactError> {
    while let Some(chunk) = chunks.try_next().await? {
        parts.wait_for_capacity(CONCURRENT_PARTS).await?;
        parts.put(chunk);
    }
    Ok(())
}

/// Cuts what the network delivered into chunks that fit a message.
fn cut(bytes: Bytes) -> Chunks {
    let starts = stream::iter((0..bytes.len()).step_by(CHUNK_BYTES));
    starts.map(move |start| Ok(bytes.slice(start..bytes.len().min(start + CHUNK_BYTES)))).boxed()
}

impl Blobs for Bucket {
    fn has(&self, id: ArtifactId) -> Reply<'_, bool> {
        Box::pin(async move {
            match self.client.head(&self.path(id)).await {
                Ok(_) => Ok(true),
                Err(object_store::Error::NotFound { .. }) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn get(&self, id: ArtifactId) -> Reply<'_, Chunks> {
        Box::pin(async move {
            match self.client.get(&self.path(id)).await {
                Ok(object) => Ok(object.into_stream().err_into::<ArtifactError>().map_ok(cut).try_flatten().boxed()),
                Err(object_store::Error::NotFound { .. }) => Err(ArtifactError::Missing(id)),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn put(&self, id: ArtifactId, chunks: Chunks) -> Reply<'_, ()> {
        // On a task of its own, so that the parts are cleared away even if the caller has gone.
        Box::pin(async move { tokio::spawn(self.clone().upload(id, chunks)).await.map_err(io::Error::from)? })
    }

    fn delete(&self, id: ArtifactId) -> Reply<'_, ()> {
        Box::pin(async move {
            match self.client.delete(&self.path(id)).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn list(&self) -> Reply<'_, Vec<(ArtifactId, SystemTime)>> {
        // Objects further down may be another fleet's.
        let artifact = |object: ObjectMeta| {
            let id: ArtifactId = object.location.filename()?.parse().ok()?;
            (object.location == self.path(id)).then(|| (id, SystemTime::from(object.last_modified)))
        };
        let objects = self.client.list(Some(&self.prefix)).err_into::<ArtifactError>();
        Box::pin(objects.try_filter_map(move |object| future::ok(artifact(object))).try_collect())
    }
}

//! Where a fleet keeps its artifacts, and the marker that ties that place to the fleet.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use evgraft_core::{
    folder::ArtifactFolder,
    stored::{Stored, StoredError},
};
use serde::{Deserialize, Serialize};

use super::{Blobs, Bucket};

const MARKER: &str = "evgraft-fleet";

#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    #[error("--artifacts must be a folder, file:///FOLDER or s3://BUCKET/PREFIX")]
    BadUrl,
    #[error("{0} must be an http:// or https:// URL")]
    BadEndpoint(String),
    #[error(
        "there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or set \
         `s3_instance_credentials = true` to ask this machine's metadata service for them"
    )]
    NoCredentials,
    #[error("the AWS_* variables are not valid: {0}")]
    Variables(#[from] Box<object_store::Error>),
    #[error("cannot keep artifacts in {place}: {error}")]
    Io { place: String, error: io::Error },
    #[error("cannot read {place}/{MARKER}: {error}")]
    Marker { place: String, error: StoredError },
    #[error(
        "{0} holds the artifacts of another fleet, and each would delete the other's: use another --artifacts, or \
         remove {0}/{MARKER} if that fleet is gone"
    )]
    Taken(String),
    #[error(
        "{ours} is not where this fleet keeps its artifacts, which its first orchestrator knew as {theirs}: give every \
         orchestrator the same bucket or shared folder. If those artifacts are lost, delete the key {key} in etcd"
    )]
    Elsewhere { ours: String, theirs: String, key: String },
}

/// A small file beside the artifacts. Both numbers are random.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub fleet: u128,
    /// Tells apart two folders that have the same path on different hosts.
    pub place: u128,
}

impl Stored for Marker {
    const KIND: &'static str = "marker";
    const VERSION: u32 = 1;
}

pub struct Place {
    name: String,
    kind: Kind,
}

enum Kind {
    Folder(ArtifactFolder),
    Bucket(Bucket),
}

impl Place {
    /// `url` is a path, `file://PATH` or `s3://BUCKET/PREFIX`.
    pub fn open(url: &str, instance_credentials: bool) -> Result<Self, PlaceError> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
        match scheme.to_lowercase().as_str() {
            "file" if !rest.is_empty() => Self::folder(rest.into()),
            "s3" => {
                let variables = std::env::vars_os()
                    .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
                let kind = Kind::Bucket(Bucket::open(rest, variables, instance_credentials)?);
                Ok(Self { name: url.trim_end_matches('/').into(), kind })
            }
            _ => Err(PlaceError::BadUrl),
        }
    }

    pub fn folder(path: PathBuf) -> Result<Self, PlaceError> {
        let name = path.display().to_string();
        match ArtifactFolder::open(&path) {
            Ok(folder) => Ok(Self { name, kind: Kind::Folder(folder) }),
            Err(error) => Err(PlaceError::Io { place: name, error }),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn blobs(&self) -> Arc<dyn Blobs> {
        match &self.kind {
            Kind::Folder(folder) => Arc::new(folder.clone()),
            Kind::Bucket(bucket) => Arc::new(bucket.clone()),
        }
    }

    pub async fn marker(&self) -> Result<Option<Marker>, PlaceError> {
        match self.read_marker().await {
            Err(PlaceError::Io { error, .. }) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    /// Marks the place as the fleet's, unless it already is. It fails if it is another fleet's.
    pub async fn claim(&self, fleet: u128) -> Result<Marker, PlaceError> {
        let marker = match self.marker().await? {
            Some(marker) => marker,
            None => {
                let marker = Marker { fleet, place: rand::random() };
                self.create_marker(marker.to_bytes()).await.map_err(|error| self.failed(error))?;
                // Another orchestrator may have been first.
                self.read_marker().await?
            }
        };
        if marker.fleet == fleet { Ok(marker) } else { Err(PlaceError::Taken(self.name.clone())) }
    }

    async fn read_marker(&self) -> Result<Marker, PlaceError> {
        let bytes = match &self.kind {
            Kind::Folder(folder) => tokio::fs::read(folder.root().join(MARKER)).await,
            Kind::Bucket(bucket) => bucket.read_file(MARKER).await,
        };
        Marker::from_bytes(&bytes.map_err(|error| self.failed(error))?)
            .map_err(|error| PlaceError::Marker { place: self.name.clone(), error })
    }

    async fn create_marker(&self, bytes: Vec<u8>) -> io::Result<()> {
        let folder = match &self.kind {
            Kind::Folder(folder) => folder,
            Kind::Bucket(bucket) => return bucket.create_file(MARKER, bytes).await,
        };
        let mut draft = folder.draft()?;
        draft.write_all(&bytes)?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(folder.root().join(MARKER)) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
            _ => Ok(()),
        }
    }

    fn failed(&self, error: io::Error) -> PlaceError {
        PlaceError::Io { place: self.name.clone(), error }
    }
}

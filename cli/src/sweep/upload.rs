//! `evgraft upload`: makes an artifact of a corpus or of word vectors, for a sweep that is submitted through the API.

use std::{
    io::{self, Cursor, Write},
    path::PathBuf,
};

use bytes::Bytes;
use evgraft_core::{id::ArtifactId, settings::Settings, stored::Stored};
use evgraft_language::{Imported, import_file, import_model};
use evgraft_proto::{ArtifactClient, TransferError};

use super::{
    progress::spinner,
    session::{Remote, block_on},
};

/// Upload a corpus or word vectors, and print the id by which a sweep names them in the API
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft upload vectors glove.6B.300d.txt --server http://127.0.0.1:7070")]
pub struct Arguments {
    kind: Kind,
    /// A corpus file or folder; or a word2vec, GloVe or fastText file, or an encoder's folder
    path: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Corpus,
    Vectors,
}

/// An artifact that an orchestrator may lack.
pub enum Upload {
    Bytes(ArtifactId, Bytes),
    File(Imported),
}

impl Upload {
    pub fn of(value: &impl Stored) -> Self {
        let bytes = value.to_bytes();
        Self::Bytes(ArtifactId::of(&bytes), bytes.into())
    }

    pub fn id(&self) -> ArtifactId {
        let (Self::Bytes(id, _) | Self::File(Imported { id, .. })) = self;
        *id
    }

    pub async fn send(&self, server: &ArtifactClient) -> Result<(), TransferError> {
        match self {
            _ if server.has(self.id()).await? => Ok(()),
            Self::Bytes(id, bytes) => server.upload(*id, Cursor::new(bytes.clone())).await,
            Self::File(Imported { id, path }) => server.upload(*id, tokio::fs::File::open(path).await?).await,
        }
    }
}

pub fn run(Arguments { kind, path, remote }: Arguments, settings: &Settings) -> anyhow::Result<()> {
    let (reading, cache) = (spinner("reading"), settings.cache.join("vectors"));
    let upload = match kind {
        Kind::Corpus => Upload::of(&evgraft_corpus::read(&path)?),
        Kind::Vectors if path.is_dir() => Upload::File(import_model(&path.to_string_lossy(), &cache)?),
        Kind::Vectors => Upload::File(import_file(&path, &cache)?),
    };
    drop(reading);
    block_on(async {
        let (mut client, _spinner) = (remote.connect(settings).await?, spinner("uploading"));
        Ok(client.call(async |connection| upload.send(&ArtifactClient::new(connection)).await).await?)
    })?;
    Ok(writeln!(io::stdout(), "{}", upload.id())?)
}

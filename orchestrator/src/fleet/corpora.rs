//! Reads the corpora that clients send, within a bound on memory.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
};

use evgraft_core::{id::ArtifactId, spec::Sweep, stored::Stored};
use evgraft_corpus::{Corpus, Stats};
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use super::{Fleet, FleetError, outline::Outline};
use crate::artifacts::ArtifactError;

/// Of a file to import, packed or unpacked.
const MOST_TEXT_BYTES: usize = 128 << 20;
const MOST_ARTIFACT_BYTES: usize = 256 << 20;
const MOST_MEMORY_BYTES: usize = 512 << 20;
/// No corpus grows by more than this factor when it is decoded.
const WORST_GROWTH: usize = 32;

impl Fleet {
    /// Turns an uploaded file into a corpus. `name` tells its format, and stands for it in errors.
    pub async fn import_corpus(&self, file: ArtifactId, name: &str) -> Result<(ArtifactId, Stats), FleetError> {
        if Path::new(name).file_name().is_none_or(|plain| plain != name)
            || name.contains(char::is_control)
            || name.len() > 200
        {
            return Err(FleetError::invalid(
                "the file's name must be a plain one such as train.jsonl, without folders",
            ));
        }
        let _turn = self.corpus_turn.lock().await;
        let (bytes, name) = (self.read_at_most(file, MOST_TEXT_BYTES, name).await?, name.to_owned());
        let (bytes, stats) = spawn_blocking(move || {
            let corpus = read_file(bytes, &name)?;
            Ok::<_, FleetError>((corpus.to_bytes(), Stats::of(&corpus)))
        })
        .await??;
        Ok((self.upload_bytes(bytes.into()).await?, stats))
    }

    /// The training corpus and the scored one. The caller holds a lock that keeps others from reading more.
    pub(super) async fn corpora(&self, sweep: &Sweep) -> Result<(Corpus, Corpus), FleetError> {
        Ok((self.corpus(sweep.train(), "the training set".into()).await?, self.scored_corpus(sweep).await?))
    }

    pub(super) async fn scored_corpus(&self, sweep: &Sweep) -> Result<Corpus, FleetError> {
        self.corpus(sweep.scored(), format!("the {} set", sweep.experiment().score_on)).await
    }

    async fn corpus(&self, id: ArtifactId, role: String) -> Result<Corpus, FleetError> {
        let bytes = self.read_at_most(id, MOST_ARTIFACT_BYTES, &role).await?;
        spawn_blocking(move || decode(&bytes, &role, MOST_MEMORY_BYTES)).await?
    }

    async fn read_at_most(&self, id: ArtifactId, most: usize, what: &str) -> Result<Vec<u8>, FleetError> {
        let (mut chunks, mut bytes) = (self.artifacts.read(id).await?, Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            if bytes.len() + chunk.len() > most {
                return Err(too_large(what, "has", most));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

fn too_large(what: &str, verb: &str, most: usize) -> FleetError {
    FleetError::TooLarge(format!("{what} {verb} more than {} MiB, which is the limit", most >> 20))
}

/// The readers take a path, so the text gets one in a folder of its own.
fn read_file(bytes: Vec<u8>, name: &str) -> Result<Corpus, FleetError> {
    let folder = tempfile::tempdir().map_err(ArtifactError::from)?;
    let path = folder.path().join(name);
    let unpacked = evgraft_corpus::decoded(&*bytes)
        .and_then(|text| io::copy(&mut text.take(MOST_TEXT_BYTES as u64 + 1), &mut io::sink()))
        .map_err(|error| FleetError::invalid(format!("cannot read {name}: {error}")))?;
    if unpacked > MOST_TEXT_BYTES as u64 {
        return Err(too_large(name, "unpacks to", MOST_TEXT_BYTES));
    }
    File::create(&path).and_then(|mut file| io::Write::write_all(&mut file, &bytes)).map_err(ArtifactError::from)?;
    drop(bytes);
    let prefix = folder.path().join("").display().to_string();
    evgraft_corpus::read(&path).map_err(|error| FleetError::invalid(error.to_string().replace(&prefix, "")))
}

fn decode(bytes: &[u8], role: &str, most_memory: usize) -> Result<Corpus, FleetError> {
    let refuse = |cause: &dyn fmt::Display| FleetError::invalid(format!("{role} is not a valid corpus: {cause}"));
    if bytes.len() > most_memory / WORST_GROWTH
        && Outline::from_bytes(bytes).map_err(|error| refuse(&error))?.memory_bytes() > most_memory
    {
        return Err(too_large(role, "would take in memory", most_memory));
    }
    let corpus = Corpus::from_bytes(bytes).map_err(|error| refuse(&error))?;
    corpus.check().map_err(|error| refuse(&error))?;
    Ok(corpus)
}

#[cfg(test)]
mod tests {
    use evgraft_corpus::{Argument, Document, Entity, Event};

    use super::*;

    #[test]
    fn the_outline_reads_the_whole_of_a_real_corpus() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/quickstart/test.jsonl");
        let mut corpus = evgraft_corpus::read(&path).unwrap();
        let document = &mut corpus.documents[0];
        let span = document.tokens[0];
        document.entities.push(Entity { label: "Place".into(), span, head: span, given: true });
        let arguments = vec![Argument { role: "Where".into(), span }];
        document.events.push(Event { label: "Go".into(), trigger: span, arguments });
        let bytes = corpus.to_bytes();
        let (outline, rest) = Outline::from_prefix(&bytes).unwrap();
        assert!(rest.is_empty() && outline.memory_bytes() > bytes.len());
        assert_eq!(decode(&bytes, "it", outline.memory_bytes()).unwrap(), corpus);
    }

    #[test]
    fn a_small_artifact_that_would_fill_the_memory_is_refused() {
        let bytes = Corpus { documents: vec![Document::default(); 10_000] }.to_bytes();
        assert!(bytes.len() < 1 << 16);
        assert!(matches!(decode(&bytes, "it", 1 << 20), Err(FleetError::TooLarge(_))));
    }
}

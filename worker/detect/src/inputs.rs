//! A task's input files, and the parsed forms that are kept for the next task.

use std::{
    collections::HashMap,
    fmt::Display,
    hash::Hash,
    path::{Path, PathBuf},
    sync::Arc,
};

use candle_core::Device;
use evgraft_core::{
    id::{ArtifactId, TaskId},
    stored::Stored,
    task::Vectors,
};
use evgraft_corpus::Corpus;
use evgraft_language::WordVectors;

use crate::{
    Error,
    cnn::{EmbeddedText, Model},
    protocol::Labelled,
};

/// A training and a test corpus, for each of two sweeps that take turns on a worker.
const KEPT: usize = 4;

/// The local files of what a task reads.
#[derive(Debug, Default)]
pub struct Inputs {
    /// One for each of [`evgraft_core::task::Task::artifacts`].
    pub artifacts: HashMap<ArtifactId, PathBuf>,
    /// The artifact of each of [`evgraft_core::task::Task::dependencies`].
    pub dependencies: HashMap<TaskId, PathBuf>,
}

impl Inputs {
    pub(crate) fn model(&self, task: TaskId, device: &Device) -> Result<Model, Error> {
        Model::from_bytes(&read(path(&self.dependencies, task)?)?, device)
    }
}

fn path<Id: Eq + Hash + Display>(paths: &HashMap<Id, PathBuf>, id: Id) -> Result<&Path, Error> {
    paths.get(&id).map(PathBuf::as_path).ok_or_else(|| Error::MissingInput(id.to_string()))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|source| Error::Read { path: path.into(), source })
}

#[derive(Default)]
pub struct Parsed {
    corpora: Recent<ArtifactId, Labelled>,
    embedded: Recent<(ArtifactId, Vectors), EmbeddedText>,
}

impl Parsed {
    pub fn corpus(&mut self, inputs: &Inputs, id: ArtifactId) -> Result<Arc<Labelled>, Error> {
        self.corpora.get(id, || Ok(Labelled::new(Corpus::from_bytes(&read(path(&inputs.artifacts, id)?)?)?)))
    }

    pub fn embedded(
        &mut self,
        inputs: &Inputs,
        corpus: ArtifactId,
        vectors: Vectors,
        device: &Device,
    ) -> Result<Arc<EmbeddedText>, Error> {
        let text = self.corpus(inputs, corpus)?.text.clone();
        self.embedded.get((corpus, vectors), || {
            let vectors = match vectors {
                Vectors::Artifact(id) => WordVectors::open(path(&inputs.artifacts, id)?)?,
                Vectors::Random { dim } => WordVectors::random(dim),
            };
            EmbeddedText::new(text, &vectors, device)
        })
    }
}

/// The values used last, oldest first.
struct Recent<K, V>(Vec<(K, Arc<V>)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    fn get(&mut self, key: K, make: impl FnOnce() -> Result<V, Error>) -> Result<Arc<V>, Error> {
        let value = match self.0.iter().position(|(kept, _)| *kept == key) {
            Some(at) => self.0.remove(at).1,
            None => Arc::new(make()?),
        };
        self.0.drain(..self.0.len().saturating_sub(KEPT - 1));
        self.0.push((key, value.clone()));
        Ok(value)
    }
}

//! A sweep as a client submits it and the store keeps it: an experiment on uploaded artifacts.

use serde::{Deserialize, Serialize};

use super::{Experiment, Invalid, Method};
use crate::{
    id::ArtifactId,
    task::{CnnRecipe, Detector, Vectors},
};

const MAX_RANDOM_DIM: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Parts")]
pub struct Sweep(Parts);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Parts {
    experiment: Experiment,
    train: ArtifactId,
    scored: ArtifactId,
    vectors: Option<Vectors>,
}

impl Sweep {
    /// `vectors` is needed when a method uses them, and dropped otherwise.
    pub fn new(
        experiment: Experiment,
        train: ArtifactId,
        scored: ArtifactId,
        vectors: Option<Vectors>,
    ) -> Result<Self, Invalid> {
        let vectors = vectors.filter(|_| experiment.uses_cnn());
        match vectors {
            None if experiment.uses_cnn() => {
                return Err(Invalid::at(&["vectors"], "the CNN methods need `vectors`, and there are none"));
            }
            Some(Vectors::Random { dim }) => check_dim(dim)?,
            _ => {}
        }
        Ok(Self(Parts { experiment, train, scored, vectors }))
    }

    pub fn experiment(&self) -> &Experiment {
        &self.0.experiment
    }

    /// The training corpus.
    pub fn train(&self) -> ArtifactId {
        self.0.train
    }

    /// The test corpus, or the dev corpus under `score_on = "dev"`.
    pub fn scored(&self) -> ArtifactId {
        self.0.scored
    }

    pub fn vectors(&self) -> Option<Vectors> {
        self.0.vectors
    }

    /// Every artifact that must be uploaded before the sweep can run.
    pub fn artifacts(&self) -> Vec<ArtifactId> {
        let mut artifacts = vec![self.train(), self.scored()];
        if let Some(Vectors::Artifact(vectors)) = self.vectors() {
            artifacts.push(vectors);
        }
        artifacts
    }

    /// Each of the experiment's methods, with its settings.
    pub fn detectors(&self) -> impl Iterator<Item = (Method, Detector)> {
        let experiment = self.experiment();
        let recipe = self.vectors().map(|vectors| CnnRecipe { vectors, settings: experiment.cnn.clone() });
        experiment.methods.iter().filter_map(move |&method| Some((method, method.detector(recipe.clone())?)))
    }
}

impl TryFrom<Parts> for Sweep {
    type Error = Invalid;

    fn try_from(Parts { experiment, train, scored, vectors }: Parts) -> Result<Self, Invalid> {
        Self::new(experiment, train, scored, vectors)
    }
}

pub(super) fn check_dim(dim: usize) -> Result<(), Invalid> {
    if (1..=MAX_RANDOM_DIM).contains(&dim) {
        return Ok(());
    }
    Err(Invalid::at(&["vectors", "dim"], format!("`vectors.dim` is {dim}, but must be from 1 to {MAX_RANDOM_DIM}")))
}

//! Tasks: pure functions of their inputs, named by the hash of those inputs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    cnn::{CnnSettings, StageOne},
    id::{ArtifactId, TaskId},
};

/// Raise a version whenever that kind of task would give another result from the same inputs.
const STAGE_ONE_VERSION: u32 = 1;
const CELL_VERSION: u32 = 1;
/// A worker and its orchestrator must agree on these.
pub const TASK_VERSIONS: [(&str, u32); 2] = [("stage-one", STAGE_ONE_VERSION), ("cell", CELL_VERSION)];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// Trains the CNN on the auxiliary types. Its artifact is a model.
    StageOne(StageOneTask),
    /// Trains one detector and scores it. Its artifact is a [`crate::outcome::CellDetails`].
    Cell(CellTask),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageOneTask {
    pub problem: Problem,
    /// The seeds to leave out of the negatives: none, unless stage I is trained per draw.
    pub seeds: SeedDraw,
    pub cnn: CnnRecipe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CellTask {
    pub problem: Problem,
    pub seeds: SeedDraw,
    pub detector: Detector,
    /// The corpus that the detector is scored on.
    pub test: ArtifactId,
}

/// One target type's turn in the experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub train: ArtifactId,
    pub target: EventType,
    /// Sorted, so that the order of a spec's types changes no id.
    pub auxiliary: BTreeSet<EventType>,
    pub random_seed: u64,
}

/// A named group of corpus labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventType {
    pub name: String,
    pub labels: BTreeSet<String>,
}

/// The first `size` triggers of one shuffle of the target's triggers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeedDraw {
    pub size: u32,
    pub draw: u32,
}

impl SeedDraw {
    pub const NONE: Self = Self { size: 0, draw: 0 };

    /// All draws of no seeds are the same draw, and so the same task.
    pub fn new(size: u32, draw: u32) -> Self {
        if size == 0 { Self::NONE } else { Self { size, draw } }
    }
}

/// A method, with just the settings that its result depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Detector {
    Lookup,
    CnnTarget(CnnRecipe),
    CnnUnion(CnnRecipe),
    CnnTwoStage(CnnRecipe),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CnnRecipe {
    pub vectors: Vectors,
    pub settings: CnnSettings,
}

/// Where the word table starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Vectors {
    Artifact(ArtifactId),
    Random { dim: usize },
}

impl Task {
    pub fn id(&self) -> TaskId {
        let version = match self {
            Self::StageOne(_) => STAGE_ONE_VERSION,
            Self::Cell(_) => CELL_VERSION,
        };
        let dependencies: Vec<TaskId> = self.dependencies().iter().map(Self::id).collect();
        TaskId::of(&postcard::to_stdvec(&(version, self, dependencies)).expect("a task serialises into memory"))
    }

    /// The tasks whose artifacts this one reads.
    pub fn dependencies(&self) -> Vec<Task> {
        match self {
            Self::StageOne(_) => Vec::new(),
            Self::Cell(cell) => cell.stage_one().map(Self::StageOne).into_iter().collect(),
        }
    }

    /// The uploaded artifacts that this task reads.
    pub fn artifacts(&self) -> Vec<ArtifactId> {
        let (mut artifacts, cnn) = match self {
            Self::StageOne(task) => (vec![task.problem.train], Some(&task.cnn)),
            Self::Cell(task) => (vec![task.problem.train, task.test], task.detector.cnn()),
        };
        if let Some(CnnRecipe { vectors: Vectors::Artifact(vectors), .. }) = cnn {
            artifacts.push(*vectors);
        }
        artifacts
    }
}

impl CellTask {
    /// The stage I model that this cell starts from. With no seeds, UNION's training set is stage I's too.
    pub fn stage_one(&self) -> Option<StageOneTask> {
        let cnn = match &self.detector {
            Detector::CnnTwoStage(cnn) => cnn,
            Detector::CnnUnion(cnn) if self.seeds.size == 0 => cnn,
            _ => return None,
        };
        let seeds = match cnn.settings.schedule().stage_one {
            StageOne::Shared => SeedDraw::NONE,
            StageOne::PerDraw => self.seeds,
        };
        Some(StageOneTask { problem: self.problem.clone(), seeds, cnn: cnn.clone() })
    }
}

impl Detector {
    pub fn cnn(&self) -> Option<&CnnRecipe> {
        match self {
            Self::Lookup => None,
            Self::CnnTarget(cnn) | Self::CnnUnion(cnn) | Self::CnnTwoStage(cnn) => Some(cnn),
        }
    }
}

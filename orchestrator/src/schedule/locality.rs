//! Which workers have which inputs, as far as their finished tasks tell.

use std::collections::BTreeSet;

use evgraft_core::id::{ArtifactId, TaskId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::WorkerId;

/// A worker's cache forgets too, so the record of it is dropped at this size.
const MOST_INPUTS_REMEMBERED: usize = 4096;

/// Something that a worker must fetch before it can run a task.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Artifact(ArtifactId),
    OutputOf(TaskId),
}

#[derive(Default)]
pub(super) struct Locality {
    inputs: FxHashMap<WorkerId, FxHashSet<Input>>,
    holders: FxHashMap<Input, BTreeSet<WorkerId>>,
}

impl Locality {
    pub fn remember(&mut self, worker: WorkerId, inputs: impl IntoIterator<Item = Input>) {
        if self.inputs.get(&worker).is_some_and(|held| held.len() >= MOST_INPUTS_REMEMBERED) {
            self.forget(worker);
        }
        let held = self.inputs.entry(worker).or_default();
        for input in inputs.into_iter().filter(|&input| held.insert(input)) {
            self.holders.entry(input).or_default().insert(worker);
        }
    }

    pub fn forget(&mut self, worker: WorkerId) {
        for input in self.inputs.remove(&worker).unwrap_or_default() {
            if self.holders.get_mut(&input).is_some_and(|holders| holders.remove(&worker) && holders.is_empty()) {
                self.holders.remove(&input);
            }
        }
    }

    pub fn holders(&self, input: Input) -> impl Iterator<Item = WorkerId> {
        self.holders.get(&input).into_iter().flatten().copied()
    }

    /// How many of `inputs` the worker would have to fetch.
    pub fn missing(&self, worker: WorkerId, inputs: &[Input]) -> usize {
        let held = self.inputs.get(&worker);
        inputs.iter().filter(|input| held.is_none_or(|held| !held.contains(input))).count()
    }
}

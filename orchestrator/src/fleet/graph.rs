//! A sweep as a graph of distinct tasks, with what the scheduler should know of each.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use evgraft_core::{
    id::TaskId,
    spec::Sweep,
    stored::Stored,
    task::{Detector, Task},
};
use evgraft_proto::FULL_MESSAGE_BYTES;
use indexmap::IndexMap;

use super::{Estimate, FleetError, job::CellName};
use crate::{
    plan,
    schedule::{Amount, Class, Needs},
};

/// The most memory that the encoded tasks of one sweep may take.
const MOST_TASK_BYTES: usize = 2 << 30;
const LARGEST_GROUP: usize = 256;

pub(super) struct Graph {
    pub cells: Vec<CellName>,
    /// Each task comes after its dependencies.
    pub tasks: IndexMap<TaskId, Node>,
    classes: HashSet<Arc<Class>>,
    bytes: usize,
}

pub(super) struct Node {
    pub encoded: Bytes,
    pub class: Arc<Class>,
    pub cost: u32,
    pub dependencies: Vec<TaskId>,
    /// The cells that this task is.
    pub cells: Vec<u32>,
}

impl Graph {
    pub fn of(sweep: &Sweep) -> Result<Self, FleetError> {
        let mut graph = Self { cells: Vec::new(), tasks: IndexMap::new(), classes: HashSet::new(), bytes: 0 };
        for (index, cell) in (0..).zip(plan::cells(sweep)) {
            let id = graph.add(&cell.task);
            graph.tasks[&id].cells.push(index);
            let same_target = graph.cells.last().map(|last| last.target.clone()).filter(|last| **last == cell.target);
            let target = same_target.unwrap_or_else(|| cell.target.into());
            graph.cells.push(CellName { method: cell.method.name(), target, seeds: cell.seeds, draw: cell.draw });
            if graph.bytes > MOST_TASK_BYTES {
                let cause = "this sweep's tasks take more than 2 GiB to describe: use fewer cells or fewer labels";
                return Err(FleetError::TooLarge(cause.into()));
            }
        }
        Ok(graph)
    }

    /// The ids alone, some of them more than once.
    pub fn task_ids(sweep: &Sweep) -> impl Iterator<Item = TaskId> {
        plan::cells(sweep).flat_map(|cell| {
            let mut tasks = vec![cell.task];
            std::iter::from_fn(move || {
                let task = tasks.pop()?;
                tasks.extend(task.dependencies());
                Some(task.id())
            })
        })
    }

    pub fn estimate(&self, is_stored: impl Fn(&TaskId) -> bool) -> Estimate {
        let (mut needed, mut stored_cells, mut tasks_to_run) = (HashSet::new(), 0, 0);
        for (task, node) in self.tasks.iter().rev() {
            if is_stored(task) {
                stored_cells += node.cells.len() as u32;
            } else if !node.cells.is_empty() || needed.contains(task) {
                tasks_to_run += 1;
                needed.extend(node.dependencies.iter().copied());
            }
        }
        Estimate { cells: self.cells.len() as u32, stored_cells, tasks: self.tasks.len() as u32, tasks_to_run }
    }

    fn add(&mut self, task: &Task) -> TaskId {
        let id = task.id();
        if self.tasks.contains_key(&id) {
            return id;
        }
        let dependencies = task.dependencies().iter().map(|dependency| self.add(dependency)).collect();
        let encoded = Bytes::from(task.to_bytes().into_boxed_slice());
        self.bytes += encoded.len();
        let Profile { name, rank, cost, memory_mib } = Profile::of(task);
        let class = Class {
            name,
            needs: Needs { host: Amount { compute: 1000, memory_mib }, device: None },
            rank,
            artifacts: task.artifacts(),
            largest_group: (FULL_MESSAGE_BYTES / encoded.len().next_power_of_two()).min(LARGEST_GROUP) as u32,
        };
        let class = self.classes.get(&class).cloned().unwrap_or_else(|| Arc::new(class));
        self.classes.insert(class.clone());
        self.tasks.insert(id, Node { encoded, class, cost, dependencies, cells: Vec::new() });
        id
    }
}

/// What a kind of task is expected to take. It orders tasks and estimates the time left, and changes no result.
struct Profile {
    name: &'static str,
    /// Near-empty tasks go first, as they delay nothing; then the longest, so that the last tasks are short.
    rank: u8,
    /// Relative to the other kinds.
    cost: u32,
    memory_mib: u32,
}

impl Profile {
    fn of(task: &Task) -> Self {
        let cnn = |name, rank, cost| Self { name, rank, cost, memory_mib: 1024 };
        let Task::Cell(cell) = task else { return cnn("stage-one", 1, 400) };
        match cell.detector {
            Detector::Lookup => Self { name: "lookup", rank: 0, cost: 1, memory_mib: 256 },
            Detector::CnnTarget(_) if cell.seeds.size == 0 => cnn("no-model", 0, 1),
            Detector::CnnUnion(_) | Detector::CnnTwoStage(_) if cell.seeds.size == 0 => cnn("stage-one-as-is", 4, 100),
            Detector::CnnUnion(_) => cnn("cnn-union", 1, 1000),
            Detector::CnnTwoStage(_) => cnn("cnn-two-stage", 2, 1000),
            Detector::CnnTarget(_) => cnn("cnn-target", 3, 1000),
        }
    }
}

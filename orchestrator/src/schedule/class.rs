//! Classes of like tasks, and how many of a class make a worthwhile group.

use std::{sync::Arc, time::Duration};

use evgraft_core::id::ArtifactId;
use rustc_hash::FxHashMap;

use super::Needs;

/// A group should take about this long: far longer than a round trip, and too short for anyone to wait for it.
const GROUP_TIME: Duration = Duration::from_millis(40);

/// What like tasks have in common. Tasks of one class should take about the same time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    /// Tells apart classes that are otherwise equal.
    pub name: &'static str,
    pub needs: Needs,
    /// Within a job, a lower rank starts first.
    pub rank: u8,
    pub artifacts: Vec<ArtifactId>,
    /// The most tasks that one assignment may hold.
    pub largest_group: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ClassId(u64);

pub(super) struct Measured {
    pub class: Arc<Class>,
    tasks: usize,
    runs: u32,
    typical: Duration,
}

impl Measured {
    pub fn observe(&mut self, took: Duration) {
        // Quick to rise and slow to fall, since a group that is too large costs more than one that is too small.
        let weight = if took > self.typical { 2 } else { 4 };
        self.typical = if self.runs == 0 { took } else { self.typical - self.typical / weight + took / weight };
        self.runs = self.runs.saturating_add(1);
    }

    /// Never more than have been timed, so groups start at one task and at most double.
    pub fn group_size(&self) -> usize {
        let in_time = GROUP_TIME.as_micros() / self.typical.as_micros().max(1);
        (in_time as u32).min(self.runs).min(self.class.largest_group).max(1) as usize
    }
}

/// The classes that have unfinished tasks.
#[derive(Default)]
pub(super) struct Classes {
    ids: FxHashMap<Arc<Class>, ClassId>,
    pub by_id: FxHashMap<ClassId, Measured>,
    last_id: u64,
}

impl Classes {
    pub fn add_task(&mut self, class: Arc<Class>) -> ClassId {
        let id = *self.ids.entry(class.clone()).or_insert_with(|| {
            self.last_id += 1;
            ClassId(self.last_id)
        });
        self.by_id.entry(id).or_insert(Measured { class, tasks: 0, runs: 0, typical: Duration::ZERO }).tasks += 1;
        id
    }

    pub fn remove_task(&mut self, id: ClassId) {
        let Some(measured) = self.by_id.get_mut(&id) else { return };
        measured.tasks -= 1;
        if measured.tasks == 0 {
            self.ids.remove(&measured.class);
            self.by_id.remove(&id);
        }
    }
}

//! The workers: their leases, their free resources, and which of them can take a task now.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use evgraft_core::id::{ArtifactId, TaskId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Attempt, Capacity, Needs, Place, Share, WorkerId};

/// How many of the emptiest workers are searched for one that has a task's inputs.
const LOCALITY_SEARCH: usize = 16;
/// A worker's cache forgets too, so the record of it is dropped at this size.
const MOST_INPUTS_REMEMBERED: usize = 4096;

/// Something that a worker must fetch before it can run a task.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Artifact(ArtifactId),
    OutputOf(TaskId),
}

/// What decides whether a worker can take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fit {
    pub needs: Needs,
    pub suspect: bool,
}

/// The resources held by one assignment.
pub(super) struct Grant {
    pub share: Share,
    pub fit: Fit,
    pub place: Place,
    pub in_group: bool,
    /// The tasks that the worker has not reported on, cancelled ones included.
    pub outstanding: BTreeSet<TaskId>,
}

pub(super) struct Worker {
    pub free: Capacity,
    pub grants: BTreeMap<Attempt, Grant>,
    has_suspect: bool,
    inputs: FxHashSet<Input>,
    lease_ends: Duration,
}

impl Worker {
    pub fn takes(&self, fit: Fit) -> Option<Place> {
        self.free.place(fit.needs).filter(|_| !(fit.suspect && self.has_suspect))
    }

    fn opening(&self, id: WorkerId) -> Opening {
        (Reverse(self.free.host.compute), id)
    }
}

/// Sorts the emptiest worker first.
type Opening = (Reverse<u32>, WorkerId);

#[derive(Default)]
pub(super) struct Pool {
    pub workers: FxHashMap<WorkerId, Worker>,
    /// For each of the few fits in use, the workers that can take it.
    open: BTreeMap<Fit, BTreeSet<Opening>>,
    leases: BTreeSet<(Duration, WorkerId)>,
    /// Of all workers, busy or not.
    pub compute: u64,
}

impl Pool {
    pub fn join(&mut self, id: WorkerId, free: Capacity, lease_ends: Duration) {
        if self.workers.contains_key(&id) {
            return;
        }
        self.compute += u64::from(free.host.compute);
        self.leases.insert((lease_ends, id));
        let inputs = FxHashSet::default();
        self.workers.insert(id, Worker { free, grants: BTreeMap::new(), has_suspect: false, inputs, lease_ends });
        self.update(id, |_| ());
    }

    /// Returns the grants that the worker held.
    pub fn leave(&mut self, id: WorkerId) -> BTreeMap<Attempt, Grant> {
        let Some(worker) = self.workers.remove(&id) else { return BTreeMap::new() };
        for openings in self.open.values_mut() {
            openings.remove(&worker.opening(id));
        }
        self.leases.remove(&(worker.lease_ends, id));
        let granted: u32 = worker.grants.values().map(|grant| grant.fit.needs.host.compute).sum();
        self.compute -= u64::from(worker.free.host.compute + granted);
        worker.grants
    }

    pub fn renew(&mut self, id: WorkerId, lease_ends: Duration) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        self.leases.remove(&(worker.lease_ends, id));
        self.leases.insert((lease_ends, id));
        worker.lease_ends = lease_ends;
    }

    pub fn expired(&self, now: Duration) -> Option<WorkerId> {
        self.leases.first().filter(|&&(ends, _)| ends <= now).map(|&(_, id)| id)
    }

    /// Starts to keep the workers that can take `fit`.
    pub fn track(&mut self, fit: Fit) {
        self.open.entry(fit).or_insert_with(|| {
            let fitting = self.workers.iter().filter(|(_, worker)| worker.takes(fit).is_some());
            fitting.map(|(&id, worker)| worker.opening(id)).collect()
        });
    }

    pub fn has_room(&self, fit: Fit) -> bool {
        self.open.get(&fit).is_some_and(|openings| !openings.is_empty())
    }

    /// The worker with the most of `inputs`, and of those the emptiest.
    pub fn choose(&self, fit: Fit, inputs: &[Input]) -> Option<(WorkerId, Place)> {
        let openings = self.open.get(&fit)?.iter().take(LOCALITY_SEARCH);
        let (id, worker) = openings
            .filter_map(|&(_, id)| Some((id, self.workers.get(&id)?)))
            .min_by_key(|(_, worker)| inputs.iter().filter(|input| !worker.inputs.contains(input)).count())?;
        Some((id, worker.takes(fit)?))
    }

    pub fn grant(&mut self, id: WorkerId, attempt: Attempt, grant: Grant) {
        self.update(id, |worker| {
            worker.free.take(grant.fit.needs, grant.place);
            worker.has_suspect |= grant.fit.suspect;
            worker.grants.insert(attempt, grant);
        });
    }

    /// Notes that the worker is done with `task`. Returns the grant if that was its last task.
    pub fn release(&mut self, id: WorkerId, attempt: Attempt, task: TaskId) -> Option<Grant> {
        let grants = &mut self.workers.get_mut(&id)?.grants;
        let outstanding = &mut grants.get_mut(&attempt)?.outstanding;
        outstanding.remove(&task);
        if !outstanding.is_empty() {
            return None;
        }
        let grant = grants.remove(&attempt)?;
        self.update(id, |worker| {
            worker.free.give_back(grant.fit.needs, grant.place);
            worker.has_suspect &= !grant.fit.suspect;
        });
        Some(grant)
    }

    pub fn remember(&mut self, id: WorkerId, inputs: impl IntoIterator<Item = Input>) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if worker.inputs.len() >= MOST_INPUTS_REMEMBERED {
            worker.inputs.clear();
        }
        worker.inputs.extend(inputs);
    }

    fn update(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker)) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let before = worker.opening(id);
        change(worker);
        for (&fit, openings) in &mut self.open {
            openings.remove(&before);
            if worker.takes(fit).is_some() {
                openings.insert(worker.opening(id));
            }
        }
    }
}

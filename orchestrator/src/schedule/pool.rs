//! The workers: their leases, their free resources, and which of them can take a task now.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use evgraft_core::id::TaskId;
use rustc_hash::FxHashMap;

use super::{
    Attempt, Capacity, Needs, Place, Share, WorkerId,
    locality::{Input, Locality},
};

/// How many of the emptiest workers, and of those that have each input, are considered for a task.
const CANDIDATES: usize = 16;

/// What decides whether a worker can take a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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

/// Only a working worker is given tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Working,
    Draining,
    /// Its connection is gone, and it may yet come back for its tasks.
    Away,
}

pub(super) struct Worker {
    pub instance: Option<u64>,
    pub presence: Presence,
    pub capacity: Capacity,
    pub free: Capacity,
    pub grants: BTreeMap<Attempt, Grant>,
    /// Its transient faults since its last success.
    pub strikes: u32,
    /// It is given no tasks for a while.
    pub resting: bool,
    suspects: u32,
    lease_ends: Duration,
}

impl Worker {
    pub fn takes(&self, fit: Fit) -> Option<Place> {
        self.free.place(fit.needs).filter(|_| self.presence == Presence::Working && !self.resting && !self.shuns(fit))
    }

    fn shuns(&self, fit: Fit) -> bool {
        fit.suspect && self.suspects > 0
    }

    fn opening(&self, id: WorkerId) -> Opening {
        (Reverse(self.free.host.compute), id)
    }
}

/// Sorts the emptiest worker first.
type Opening = (Reverse<u32>, WorkerId);

/// The workers for one fit.
#[derive(Default)]
struct Takers {
    /// Those that have room for it now.
    open: BTreeSet<Opening>,
    /// Those that would have room if they were idle.
    able: BTreeSet<WorkerId>,
}

impl Takers {
    fn add(&mut self, fit: Fit, id: WorkerId, worker: &Worker) {
        if worker.takes(fit).is_some() {
            self.open.insert(worker.opening(id));
        }
        if worker.presence == Presence::Working && worker.capacity.place(fit.needs).is_some() {
            self.able.insert(id);
        }
    }

    fn remove(&mut self, opening: Opening) {
        self.open.remove(&opening);
        self.able.remove(&opening.1);
    }
}

#[derive(Default)]
pub(super) struct Pool {
    pub workers: FxHashMap<WorkerId, Worker>,
    pub locality: Locality,
    /// For each of the few fits in use.
    takers: BTreeMap<Fit, Takers>,
    leases: BTreeSet<(Duration, WorkerId)>,
    /// Of all workers, busy or not.
    pub compute: u64,
}

impl Pool {
    pub fn join(&mut self, id: WorkerId, instance: Option<u64>, capacity: Capacity, lease_ends: Duration) {
        self.compute += u64::from(capacity.host.compute);
        self.leases.insert((lease_ends, id));
        let (presence, free, grants) = (Presence::Working, capacity.clone(), BTreeMap::new());
        let worker =
            Worker { instance, presence, capacity, free, grants, strikes: 0, resting: false, suspects: 0, lease_ends };
        self.workers.insert(id, worker);
        self.update(id, |_| ());
    }

    pub fn leave(&mut self, id: WorkerId) -> Option<Worker> {
        let worker = self.workers.remove(&id)?;
        self.takers.values_mut().for_each(|takers| takers.remove(worker.opening(id)));
        self.leases.remove(&(worker.lease_ends, id));
        self.locality.forget(id);
        self.compute -= u64::from(worker.capacity.host.compute);
        Some(worker)
    }

    pub fn renew(&mut self, id: WorkerId, lease_ends: Duration) {
        let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.presence != Presence::Away) else { return };
        self.leases.remove(&(worker.lease_ends, id));
        self.leases.insert((lease_ends, id));
        worker.lease_ends = lease_ends;
    }

    pub fn expired(&self, now: Duration) -> Option<WorkerId> {
        self.leases.first().filter(|&&(ends, _)| ends <= now).map(|&(_, id)| id)
    }

    /// Starts to keep the workers that can take `fit`.
    pub fn track(&mut self, fit: Fit) {
        self.takers.entry(fit).or_insert_with(|| {
            let mut takers = Takers::default();
            self.workers.iter().for_each(|(&id, worker)| takers.add(fit, id, worker));
            takers
        });
    }

    /// The workers with room for `fit`, emptiest first.
    pub fn open(&self, fit: Fit) -> impl Iterator<Item = WorkerId> {
        self.takers.get(&fit).into_iter().flat_map(|takers| &takers.open).map(|&(_, id)| id)
    }

    /// The workers that are large enough for `fit`, oldest first.
    pub fn able(&self, fit: Fit) -> impl Iterator<Item = WorkerId> {
        self.takers.get(&fit).into_iter().flat_map(|takers| &takers.able).copied()
    }

    /// The worker to keep clear while `fit` waits for room. It is always the same one, so that it does empty.
    pub fn reservation(&self, fit: Fit) -> Option<WorkerId> {
        let (id, worker) =
            self.able(fit).find_map(|id| Some(id).zip(self.workers.get(&id).filter(|worker| !worker.resting)))?;
        (!worker.shuns(fit)).then_some(id)
    }

    /// The worker with the most of `inputs`, and of those the emptiest.
    pub fn choose(&self, fit: Fit, inputs: &[Input], reserved: &[WorkerId]) -> Option<(WorkerId, Place)> {
        let emptiest = self.open(fit).take(CANDIDATES + reserved.len());
        let holders = inputs.iter().flat_map(|&input| self.locality.holders(input).take(CANDIDATES));
        let offer = |id| {
            let worker = self.workers.get(&id)?;
            let place = worker.takes(fit)?;
            Some(((self.locality.missing(id, inputs), worker.opening(id)), id, place))
        };
        let offers = emptiest.chain(holders).filter(|id| !reserved.contains(id)).filter_map(offer);
        offers.min_by_key(|&(rank, ..)| rank).map(|(_, id, place)| (id, place))
    }

    pub fn grant(&mut self, id: WorkerId, attempt: Attempt, grant: Grant) {
        self.update(id, |worker| {
            worker.free.take(grant.fit.needs, grant.place);
            worker.suspects += u32::from(grant.fit.suspect);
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
            worker.suspects -= u32::from(grant.fit.suspect);
        });
        Some(grant)
    }

    pub fn update(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker)) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let before = worker.opening(id);
        change(worker);
        for (&fit, takers) in &mut self.takers {
            takers.remove(before);
            takers.add(fit, id, worker);
        }
    }
}

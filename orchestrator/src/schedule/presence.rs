//! Workers that come, go and come back, and what becomes of the tasks that they hold.

use evgraft_core::id::TaskId;

use super::{
    Attempt, Capacity, Effect, Failure, Fault, Place, Scheduler, WorkerId,
    fault::Standing,
    pool::{Fit, Presence},
    tasks::State,
};

/// What a worker brings to a new session.
#[derive(Clone, Debug)]
pub struct Offer {
    /// Names the process across its sessions.
    pub instance: Option<u64>,
    pub capacity: Capacity,
    pub claims: Vec<Claim>,
}

/// An assignment from an earlier session, perhaps of another orchestrator. The worker will report on each task.
#[derive(Clone, Debug)]
pub struct Claim {
    pub attempt: Attempt,
    /// `None` when all its results are in hand, so that it takes up no room.
    pub place: Option<Place>,
    pub tasks: Vec<TaskId>,
}

impl Scheduler {
    pub(super) fn join(&mut self, worker: WorkerId, Offer { instance, capacity, claims }: Offer) {
        if self.pool.workers.contains_key(&worker) {
            return;
        }
        let earlier = self.pool.workers.iter().find(|(_, other)| instance.is_some() && other.instance == instance);
        match earlier {
            Some((&earlier, _)) => self.remove_worker(earlier, |_| Fault::Returned, ""),
            // It may have been given up for dead, and its tasks blamed for that.
            None => claims.iter().flat_map(|claim| &claim.tasks).for_each(|&task| {
                self.update(task, |task| task.history.forgive_crash());
            }),
        }
        self.pool.join(worker, instance, capacity, self.now + self.policy.lease);
        for claim in claims {
            self.attempts = self.attempts.max(claim.attempt.0);
            self.adopt(worker, &claim);
            let attempt = claim.attempt;
            for task in claim.tasks {
                if claim.place.is_some() && !self.is_running(task, worker, attempt) {
                    self.effects.push(Effect::Cancel { worker, attempt, task });
                }
            }
        }
    }

    /// Lets the worker keep those tasks of its claim that are still needed and that no other worker has taken.
    fn adopt(&mut self, id: WorkerId, claim: &Claim) -> Option<()> {
        let is_free = |id: &TaskId| self.tasks.get(id).is_some_and(|task| task.state == State::Ready);
        let tasks: Vec<TaskId> = claim.tasks.iter().copied().filter(is_free).collect();
        let first = self.tasks.get(tasks.first()?)?;
        let share = self.jobs.get(first.jobs.first()?)?.share.clone();
        let needs = self.classes.by_id.get(&first.class)?.class.needs;
        let (fit, place) = match claim.place {
            Some(place) => (Fit { needs, suspect: first.history.standing == Standing::Suspect }, place),
            None => (Fit::default(), Place::Cpu),
        };
        let worker = self.pool.workers.get(&id)?;
        if worker.free.holds_at(fit.needs, place) && !worker.grants.contains_key(&claim.attempt) {
            self.start(id, claim.attempt, share, fit, place, &tasks);
        }
        Some(())
    }

    pub(super) fn drain(&mut self, worker: WorkerId) {
        if self.pool.workers.get(&worker).is_some_and(|worker| worker.presence == Presence::Working) {
            self.pool.update(worker, |worker| worker.presence = Presence::Draining);
        }
    }

    /// A dead worker looks like a broken connection, so its tasks wait out a grace before they are blamed.
    pub(super) fn disconnect(&mut self, worker: WorkerId) {
        if self.pool.workers.get(&worker).is_some_and(|worker| worker.grants.is_empty()) {
            self.pool.leave(worker);
        }
        self.pool.renew(worker, self.now + self.policy.grace);
        self.pool.update(worker, |worker| worker.presence = Presence::Away);
    }

    pub(super) fn expire_leases(&mut self) {
        while let Some(worker) = self.pool.expired(self.now) {
            let message = if self.pool.workers.get(&worker).is_some_and(|worker| worker.presence == Presence::Away) {
                "its worker died or lost its connection"
            } else {
                self.effects.push(Effect::Expired(worker));
                "its worker stopped answering"
            };
            self.remove_worker(worker, |in_group| Fault::WorkerLost { in_group }, message);
        }
    }

    fn remove_worker(&mut self, worker: WorkerId, fault: fn(bool) -> Fault, message: &str) {
        for (attempt, grant) in self.pool.leave(worker).into_iter().flat_map(|worker| worker.grants) {
            self.queues.refund(&grant.share);
            let failure = Failure { fault: fault(grant.in_group), message: message.into() };
            for task in grant.outstanding {
                if self.is_running(task, worker, attempt) {
                    self.suffer(task, failure.clone());
                }
            }
        }
    }
}

//! Matches the most deserving ready tasks with a worker that has room.

use evgraft_core::id::TaskId;

use super::{
    Attempt, Effect, Place, Scheduler, Share, WorkerId,
    fault::Standing,
    pool::{Fit, Grant},
    queues::Lane,
    tasks::State,
};

impl Scheduler {
    /// Makes one assignment, if any can be made.
    pub(super) fn assign_next(&mut self) -> Option<()> {
        if self.is_in_grace() {
            return None;
        }
        self.ready.iter().find(|&(&fit, &ready)| ready > 0 && self.pool.open(fit).next().is_some())?;
        // A lane that finds no room keeps one worker from the lanes behind it. Otherwise small tasks would take every
        // opening as it appears, and a large one would never start.
        let mut reserved = Vec::new();
        let (share, fit, tasks) = self.queues.lanes().find_map(|(share, lane, tasks)| {
            let fit = self.fit(lane)?;
            if self.pool.open(fit).all(|worker| reserved.contains(&worker)) {
                let worker = self.pool.reservation(fit).filter(|worker| !reserved.contains(worker));
                reserved.extend(worker);
                return None;
            }
            // No group takes more than its slot's part of the lane, so the last tasks are spread over the fleet.
            let slots = (self.pool.compute / u64::from(fit.needs.host.compute.max(1))).max(1) as usize;
            let size = match lane.standing {
                Standing::Clean => self.classes.by_id.get(&lane.class)?.group_size().min(tasks.len().div_ceil(slots)),
                Standing::Solo | Standing::Suspect => 1,
            };
            Some((share.clone(), fit, tasks.values().take(size).copied().collect::<Vec<TaskId>>()))
        })?;
        let (worker, place) = self.pool.choose(fit, &self.inputs(*tasks.first()?), &reserved)?;

        self.attempts += 1;
        let attempt = Attempt(self.attempts);
        self.start(worker, attempt, share, fit, place, &tasks);
        self.effects.push(Effect::Assign { worker, attempt, place, tasks });
        Some(())
    }

    pub(super) fn start(
        &mut self,
        worker: WorkerId,
        attempt: Attempt,
        share: Share,
        fit: Fit,
        place: Place,
        tasks: &[TaskId],
    ) {
        self.queues.charge(&share);
        for &task in tasks {
            self.update(task, |task| task.state = State::Running { worker, attempt });
        }
        let outstanding = tasks.iter().copied().collect();
        self.pool.grant(worker, attempt, Grant { share, fit, place, in_group: tasks.len() > 1, outstanding });
    }

    pub(super) fn fit(&self, lane: Lane) -> Option<Fit> {
        let needs = self.classes.by_id.get(&lane.class)?.class.needs;
        Some(Fit { needs, suspect: lane.standing == Standing::Suspect })
    }

    pub(super) fn is_in_grace(&self) -> bool {
        self.now < self.grace_ends
    }
}

//! Matches the most deserving ready tasks with a worker that has room.

use evgraft_core::id::TaskId;

use super::{
    Attempt, Effect, Scheduler,
    fault::Standing,
    pool::{Fit, Grant},
    tasks::State,
};

impl Scheduler {
    /// Makes one assignment, if any can be made.
    pub(super) fn assign_next(&mut self) -> Option<()> {
        self.ready.iter().find(|&(&fit, &ready)| ready > 0 && self.pool.has_room(fit))?;
        let (share, fit, tasks) = self.queues.lanes().find_map(|(share, lane, tasks)| {
            let measured = self.classes.by_id.get(&lane.class)?;
            let fit = Fit { needs: measured.class.needs, suspect: lane.standing == Standing::Suspect };
            // No group takes more than its slot's part of the lane, so the last tasks are spread over the fleet.
            let slots = (self.pool.compute / u64::from(fit.needs.host.compute.max(1))).max(1) as usize;
            let size = match lane.standing {
                Standing::Clean => measured.group_size().min(tasks.len().div_ceil(slots)),
                Standing::Solo | Standing::Suspect => 1,
            };
            let group = || tasks.values().take(size).copied().collect::<Vec<TaskId>>();
            self.pool.has_room(fit).then(|| (share.clone(), fit, group()))
        })?;
        let (worker, place) = self.pool.choose(fit, &self.inputs(*tasks.first()?))?;

        self.attempts += 1;
        let attempt = Attempt(self.attempts);
        self.queues.charge(&share);
        for &task in &tasks {
            self.update(task, |task| task.state = State::Running { worker, attempt });
        }
        let outstanding = tasks.iter().copied().collect();
        self.pool.grant(worker, attempt, Grant { share, fit, place, in_group: tasks.len() > 1, outstanding });
        self.effects.push(Effect::Assign { worker, attempt, place, tasks });
        Some(())
    }
}

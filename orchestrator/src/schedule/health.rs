//! Finds the workers that fail every task, as one with a full disk does. Such a worker is always the first with room,
//! and would otherwise use up the retries of a whole sweep.

use std::time::Duration;

use evgraft_core::id::TaskId;

use super::{Effect, Failure, Fault, Scheduler, WorkerId, pool::Fit};

/// After this many transient faults in a row, the worker is the likelier cause.
const STRIKES: u32 = 3;
const REST: Duration = Duration::from_secs(60);

impl Scheduler {
    /// Notes what an outcome says of its worker, and returns the outcome that the task is to be judged by.
    pub(super) fn weigh(
        &mut self,
        id: WorkerId,
        task: TaskId,
        outcome: Result<Duration, Failure>,
    ) -> Result<Duration, Failure> {
        let Some(worker) = self.pool.workers.get_mut(&id) else { return outcome };
        match outcome {
            Ok(_) => worker.strikes = 0,
            Err(Failure { fault: Fault::Transient, ref message }) => {
                worker.strikes = worker.strikes.saturating_add(1);
                let was_resting = worker.resting;
                // With no sound worker to go to, tasks use up their retries, so that the sweep ends and shows the cause.
                if worker.strikes >= STRIKES && self.has_sound_worker(task) {
                    if !was_resting {
                        self.pool.update(id, |worker| worker.resting = true);
                        self.resting.insert((self.now + REST, id));
                        self.effects.push(Effect::Rested { worker: id, cause: message.clone() });
                    }
                    return Err(Failure { fault: Fault::Returned, message: message.clone() });
                }
            }
            Err(_) => {}
        }
        outcome
    }

    fn has_sound_worker(&self, task: TaskId) -> bool {
        let Some(measured) = self.tasks.get(&task).and_then(|task| self.classes.by_id.get(&task.class)) else {
            return false;
        };
        let mut able = self.pool.able(Fit { needs: measured.class.needs, suspect: false });
        able.any(|id| self.pool.workers.get(&id).is_some_and(|worker| worker.strikes < STRIKES))
    }

    pub(super) fn end_rests(&mut self) {
        while let Some(&(_, worker)) = self.resting.first().filter(|&&(until, _)| until <= self.now) {
            self.resting.pop_first();
            self.pool.update(worker, |worker| worker.resting = false);
        }
    }
}

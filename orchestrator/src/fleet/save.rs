//! Group commit: whatever ends while one batch is being written goes into the next. Clients hear of it afterwards.

use std::{convert::Infallible, mem, sync::Arc};

use evgraft_core::id::TaskId;

use super::{CellOutcome, Fleet, FleetError, Output, Payload, State, Waiter};
use crate::{
    schedule::{Failure, Fault, JobId},
    store::{CellFailure, JobState, Slice, Tally, TaskRecord},
};

#[derive(Default)]
pub(super) struct Unsaved {
    results: Vec<(TaskId, Output)>,
    failures: Vec<FailedTask>,
}

struct FailedTask {
    cost: u32,
    /// Without the cells that are left pending for a repair.
    waiters: Vec<Waiter>,
    cause: Arc<str>,
}

impl Fleet {
    pub(super) async fn do_chores(&self) -> Result<Infallible, FleetError> {
        loop {
            self.chores.notified().await;
            let Unsaved { results, failures } = mem::take(&mut self.state.lock().await.unsaved);
            let results = self.pack(results).await?;
            self.records.save(&results, &failures.iter().flat_map(FailedTask::records).collect::<Vec<_>>()).await?;

            let mut state = self.state.lock().await;
            for (task, record) in results {
                if let Some(live) = state.live.remove(&task) {
                    tracing::debug!(?task, "saved {}", if live.is_cell { "cell" } else { "output" });
                    state.publish(live.waiters, live.cost, &(&record).into());
                }
            }
            for FailedTask { cost, waiters, cause } in failures {
                state.publish(waiters, cost, &CellOutcome::Failed { cause });
            }
            for job in mem::take(&mut state.idle_jobs) {
                self.conclude(&mut state, job).await?;
            }
        }
    }

    /// Writes the batch's small outputs as one artifact, which costs one sync in place of one each.
    async fn pack(&self, results: Vec<(TaskId, Output)>) -> Result<Vec<(TaskId, TaskRecord)>, FleetError> {
        let (mut records, mut packed, mut pack) = (Vec::with_capacity(results.len()), Vec::new(), Vec::new());
        for (task, Output { payload, scores }) in results {
            match payload {
                Payload::Uploaded { artifact, size } => {
                    records.push((task, TaskRecord { output: Slice { artifact, bytes: 0..size }, scores }));
                }
                Payload::Inline(bytes) => {
                    let start = pack.len() as u64;
                    pack.extend_from_slice(&bytes);
                    packed.push((task, scores, start..pack.len() as u64));
                }
            }
        }
        if !packed.is_empty() {
            let artifact = self.artifacts.write_bytes(pack.into()).await?;
            let record = |(task, scores, bytes)| (task, TaskRecord { output: Slice { artifact, bytes }, scores });
            records.extend(packed.into_iter().map(record));
        }
        Ok(records)
    }

    /// Ends a job that has no task left, or plans it again if cells are pending for want of a lost input.
    async fn conclude(&self, state: &mut State, id: JobId) -> Result<(), FleetError> {
        let job = state.job(id)?;
        if !job.is_running() || job.live_tasks > 0 {
            return Ok(());
        }
        let Tally { cells, done, failed, .. } = job.record.tally;
        if done + failed < cells && job.repairs_left > 0 {
            tracing::warn!("sweep {id} lost an input, and is planned again");
            job.repairs_left -= 1;
            return self.replan(state, id).await;
        }
        self.end(state, id, if done == cells { JobState::Succeeded } else { JobState::Failed }).await
    }
}

impl FailedTask {
    fn records(&self) -> impl Iterator<Item = CellFailure> {
        self.waiters.iter().flat_map(|Waiter { job, cells }| {
            cells.iter().map(|&cell| CellFailure { job: job.0, cell, cause: self.cause.to_string() })
        })
    }
}

impl State {
    pub(super) fn save_result(&mut self, task: TaskId, output: Output) {
        let Some(live) = self.live.get_mut(&task) else { return };
        live.saving = true;
        if let Payload::Uploaded { artifact, .. } = output.payload {
            live.product.get_or_init(|| artifact);
        }
        self.unsaved.results.push((task, output));
        self.chores.notify_one();
    }

    pub(super) fn save_failure(&mut self, task: TaskId, failure: Failure) {
        let Some(live) = self.live.remove(&task) else { return };
        tracing::info!(?task, "task failed: {}", failure.message);
        let mut waiters = live.waiters;
        waiters.retain_mut(|waiter| {
            let Some(job) = self.jobs.get(&waiter.job).filter(|job| job.is_running()) else { return false };
            let repairable = failure.fault == Fault::InputLost && job.repairs_left > 0;
            waiter.cells.retain(|&cell| !repairable && job.is_pending(cell));
            true
        });
        self.unsaved.failures.push(FailedTask { cost: live.cost, waiters, cause: failure.message });
        self.chores.notify_one();
    }

    fn publish(&mut self, waiters: Vec<Waiter>, cost: u32, outcome: &CellOutcome) {
        for Waiter { job: id, cells } in waiters {
            let Some(job) = self.jobs.get_mut(&id).filter(|job| job.is_running()) else { continue };
            cells.into_iter().for_each(|cell| job.settle(cell, outcome.clone()));
            job.work_done += u64::from(cost);
            job.work_left = job.work_left.saturating_sub(cost.into());
            job.live_tasks = job.live_tasks.saturating_sub(1);
            if job.live_tasks == 0 {
                self.idle_jobs.push(id);
            }
            job.changed.send_replace(());
        }
    }
}

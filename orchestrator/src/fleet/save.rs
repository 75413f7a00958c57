//! Group commit: whatever ends while one batch is being written goes into the next. Clients hear of it afterwards.

use std::{convert::Infallible, mem};

use evgraft_core::id::{ArtifactId, TaskId};

use super::{CellOutcome, Fleet, FleetError, Output, Payload, State, Waiter};
use crate::{
    schedule::{Failure, Fault},
    store::{CellFailure, Slice, TaskRecord},
};

#[derive(Default)]
pub(super) struct Unsaved {
    results: Vec<(TaskId, Output)>,
    failures: Vec<FailedTask>,
}

struct FailedTask {
    cost: u32,
    waiters: Vec<Waiter>,
    failure: Failure,
}

impl Fleet {
    pub(super) async fn do_chores(&self) -> Result<Infallible, FleetError> {
        loop {
            self.chores.notified().await;
            self.save_batch().await?;
        }
    }

    /// When it returns, whatever had ended before the call is durable.
    pub(super) async fn save_batch(&self) -> Result<(), FleetError> {
        let _turn = self.saving_turn.lock().await;
        let Unsaved { results, failures } = self.state.lock().await.take_unsaved();
        let (results, claimed) = self.pack(results).await?;
        self.records.save(&results, &failures.iter().flat_map(FailedTask::records).collect::<Vec<_>>()).await?;

        let mut state = self.state.lock().await;
        state.journals.retain(|journal| !journal.is_closed());
        for (task, record) in results {
            for journal in &state.journals {
                journal.send((task, record.clone())).ok();
            }
            if let Some(live) = state.live.remove(&task) {
                tracing::debug!(?task, "saved {}", if live.is_cell { "cell" } else { "output" });
                state.publish(live.waiters, live.cost, &(&record).into());
            }
        }
        for FailedTask { cost, waiters, failure } in failures {
            state.publish(waiters, cost, &CellOutcome::Failed { cause: failure.message });
        }
        drop(state);
        let mut claims = self.claims.lock().await;
        claimed.into_iter().for_each(|artifact| claims.release(artifact));
        Ok(())
    }

    /// Waits for the batch that is being written. No later one holds a failure of a job that has ended by now.
    pub(super) async fn let_batch_land(&self) {
        drop(self.saving_turn.lock().await);
    }

    /// Writes the batch's small outputs as one artifact, which costs one sync in place of one each. Returns the
    /// records, and the artifacts that are claimed until those are stored.
    async fn pack(
        &self,
        results: Vec<(TaskId, Output)>,
    ) -> Result<(Vec<(TaskId, TaskRecord)>, Vec<ArtifactId>), FleetError> {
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
        let mut claimed: Vec<_> = records.iter().map(|(_, record)| record.output.artifact).collect();
        if !packed.is_empty() {
            let artifact = self.upload_bytes(pack.into()).await?;
            claimed.push(artifact);
            let record = |(task, scores, bytes)| (task, TaskRecord { output: Slice { artifact, bytes }, scores });
            records.extend(packed.into_iter().map(record));
        }
        Ok((records, claimed))
    }
}

impl FailedTask {
    fn records(&self) -> impl Iterator<Item = CellFailure> {
        self.waiters.iter().flat_map(|Waiter { job, cells, .. }| {
            cells.iter().map(|&cell| CellFailure { job: job.0, cell, cause: self.failure.message.to_string() })
        })
    }
}

impl State {
    /// Leaves out the failures that their jobs no longer wait for, which would outlive a retry in the store.
    fn take_unsaved(&mut self) -> Unsaved {
        let mut unsaved = mem::take(&mut self.unsaved);
        for FailedTask { waiters, failure, .. } in &mut unsaved.failures {
            waiters.retain_mut(|waiter| {
                let Some(job) = self.jobs.get(&waiter.job).filter(|job| job.round == waiter.round) else {
                    return false;
                };
                // Its cells stay pending for the repair.
                let repairable = failure.fault == Fault::InputLost && job.repairs_left > 0;
                waiter.cells.retain(|&cell| !repairable && job.is_pending(cell));
                true
            });
        }
        unsaved
    }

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
        self.unsaved.failures.push(FailedTask { cost: live.cost, waiters: live.waiters, failure });
        self.chores.notify_one();
    }

    fn publish(&mut self, waiters: Vec<Waiter>, cost: u32, outcome: &CellOutcome) {
        for Waiter { job: id, round, cells } in waiters {
            let Some(job) = self.jobs.get_mut(&id).filter(|job| job.round == round) else { continue };
            cells.into_iter().for_each(|cell| job.settle(cell, outcome.clone()));
            job.work_done += u64::from(cost);
            job.work_left = job.work_left.saturating_sub(cost.into());
            job.live_tasks = job.live_tasks.saturating_sub(1);
            if job.live_tasks == 0 {
                self.idle_jobs.send(id).ok();
            }
            job.changed.send_replace(());
        }
    }
}

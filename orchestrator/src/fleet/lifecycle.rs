//! What happens to a job after its start. Each change is stored first, in the job's turn and without the state's lock.

use std::{convert::Infallible, sync::Arc, time::SystemTime};

use futures::{StreamExt, TryStreamExt, future, stream};

use super::{Fleet, FleetError, JobStatus, Unfinished, job::Reopening};
use crate::{
    schedule::{Event, JobId},
    store::{JobRecord, JobState, Tally},
};

const CONCURRENT_ENDINGS: usize = 16;

impl Fleet {
    /// Deals with a job that was running when the last orchestrator stopped.
    pub(super) async fn resume(&self, id: JobId, local: bool) -> Result<(), FleetError> {
        if self.unfinished == Unfinished::Cancel {
            // A farm's job is left for the farm to resume.
            return if local { self.end(id, JobState::Cancelled).await } else { Ok(()) };
        }
        // Nobody leads meanwhile, so a lost artifact is left for a repair or a retry to find, as under the last leader.
        let load = async { self.load_with(id, self.recall(self.sweep(id).await?).await?).await };
        match load.await {
            Ok(plan) => {
                tracing::info!("resuming sweep {id}");
                self.start(id, plan).await
            }
            Err(FleetError::Invalid(cause) | FleetError::TooLarge(cause)) => {
                tracing::error!("sweep {id} cannot be resumed: {cause}");
                self.end(id, JobState::Failed).await
            }
            Err(error) => Err(error),
        }
    }

    /// Does nothing to a job that has already ended.
    pub async fn cancel(self: Arc<Self>, id: JobId) -> Result<JobStatus, FleetError> {
        let cancel = async move {
            let _turn = self.turn(id).await?;
            self.end(id, JobState::Cancelled).await?;
            self.state.lock().await.status(id)
        };
        tokio::spawn(cancel).await?
    }

    /// Runs the failed cells again, and those whose results were lost or that a cancelled job never got to.
    pub async fn retry(self: Arc<Self>, id: JobId) -> Result<JobStatus, FleetError> {
        let retry = async move {
            let _turn = self.turn(id).await?;
            self.reopen(id).await?;
            self.state.lock().await.status(id)
        };
        tokio::spawn(retry).await?
    }

    async fn reopen(&self, id: JobId) -> Result<(), FleetError> {
        self.claim_inputs(&self.sweep(id).await?).await?;
        let plan = self.load(id).await?;
        let (record, failed) = {
            let mut state = self.state.lock().await;
            let job = state.job(id)?;
            let failed =
                job.cells.as_ref().filter(|_| job.is_running()).map(|cells| cells.failed().collect::<Vec<_>>());
            (job.record.clone(), failed)
        };
        let reopening = match failed {
            Some(failed) if failed.is_empty() => return Ok(()),
            // More of a running job's cells may be failing right now, so only the known failures are taken back.
            Some(failed) => {
                self.records.forget_failures(id, &failed).await?;
                Reopening::Failed(failed)
            }
            // By the store and not by the tally, since a result may have been lost.
            None if record.state == JobState::Succeeded && plan.estimate().tasks_to_run == 0 => return Ok(()),
            None => {
                self.let_batch_land().await;
                self.records.forget_all_failures(id).await?;
                Reopening::Afresh(plan.cells(Vec::new()))
            }
        };
        let record = JobRecord { state: JobState::Running, ended: None, ..record };
        self.records.update_job(&record).await?;
        tracing::info!("retrying sweep {id}");

        let mut state = self.state.lock().await;
        state.cached.retain(|&other| other != id);
        state.job(id)?.reopen(reopening);
        drop(state);
        self.start(id, plan).await
    }

    /// Deletes a job for a client. A search needs its sweeps for as long as it exists.
    pub async fn delete_sweep(self: Arc<Self>, id: JobId) -> Result<(), FleetError> {
        let search = self.state.lock().await.job(id)?.record.search;
        match search {
            Some(search) if self.search(search).await.is_ok() => Err(FleetError::PartOfSearch { id, search }),
            _ => self.delete(id).await,
        }
    }

    /// Takes an ended job off the list at once. What only it used is freed afterwards: see [`Fleet::freed`].
    pub(super) async fn delete(self: Arc<Self>, id: JobId) -> Result<(), FleetError> {
        let delete = async move {
            let _turn = self.turn(id).await?;
            let record = self.state.lock().await.job(id)?.record.clone();
            if record.state == JobState::Running {
                return Err(FleetError::StillRunning(id));
            }
            self.records.delete_job(&record).await?;
            tracing::info!("sweep {id} deleted");
            self.state.lock().await.remove_job(id);
            self.collector.add(record);
            Ok(())
        };
        tokio::spawn(delete).await?
    }

    pub(super) async fn conclude_idle_jobs(&self) -> Result<Infallible, FleetError> {
        let mut idle = self.idle_jobs.lock().await;
        let conclude = async |id| match self.conclude(id).await {
            // It was cancelled and deleted meanwhile.
            Err(FleetError::UnknownJob(_)) => Ok(()),
            other => other,
        };
        let idle = stream::poll_fn(move |context| idle.poll_recv(context));
        idle.map(Ok).try_for_each_concurrent(CONCURRENT_ENDINGS, conclude).await?;
        future::pending().await
    }

    /// Ends a job that has no task left, or plans it again if cells are pending for want of a lost input.
    async fn conclude(&self, id: JobId) -> Result<(), FleetError> {
        let _turn = self.turn(id).await?;
        let mut state = self.state.lock().await;
        let job = state.job(id)?;
        if !job.is_running() || job.live_tasks > 0 {
            return Ok(());
        }
        let Tally { cells, done, failed, .. } = job.record.tally;
        let repair = done + failed < cells && job.repairs_left > 0;
        job.repairs_left -= u8::from(repair);
        drop(state);
        if repair {
            tracing::warn!("sweep {id} lost an input, and is planned again");
            return self.start(id, self.load(id).await?).await;
        }
        self.end(id, if done == cells { JobState::Succeeded } else { JobState::Failed }).await
    }

    /// The caller has the job's turn.
    async fn end(&self, id: JobId, ending: JobState) -> Result<(), FleetError> {
        let record = self.state.lock().await.job(id)?.record.clone();
        if record.state != JobState::Running {
            return Ok(());
        }
        let record = JobRecord { state: ending, ended: Some(SystemTime::now()), ..record };
        self.records.update_job(&record).await?;
        tracing::info!(done = record.tally.done, failed = record.tally.failed, "sweep {id} ended: {ending:?}");

        let mut state = self.state.lock().await;
        state.job(id)?.close(ending, record.ended);
        state.tell(Event::JobClosed(id));
        state.cache(id);
        Ok(())
    }
}

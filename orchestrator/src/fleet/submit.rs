//! Checks a sweep and makes a job of it.

use std::{sync::Arc, time::SystemTime};

use evgraft_core::spec::Sweep;

use super::{Fleet, FleetError, Job, JobStatus, State, Unfinished, admit::parse, graph::Graph};
use crate::{
    schedule::JobId,
    store::{JobRecord, JobState, Origin, Tally},
};

const MOST_TEXT_BYTES: usize = 256 << 10;
const MOST_COMMAND_BYTES: usize = 16 << 10;
const MOST_NAME_BYTES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Submission {
    /// A [`Sweep`] as JSON.
    pub sweep: String,
    pub owner: String,
    pub priority: i32,
    /// Empty when there is none.
    pub idempotency_key: String,
    /// The search that this sweep is a trial of.
    pub search: Option<u64>,
    pub origin: Origin,
}

/// What submitting a sweep would set going.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Estimate {
    pub cells: u32,
    pub stored_cells: u32,
    /// Cells may share a task, and a task may need others.
    pub tasks: u32,
    pub tasks_to_run: u32,
}

impl Estimate {
    /// For a fleet that has no results yet.
    pub fn from_scratch(sweep: &Sweep) -> Result<Self, FleetError> {
        Ok(Graph::of(sweep)?.estimate(|_| false))
    }
}

fn check_size(field: &str, text: &str, most: usize) -> Result<(), FleetError> {
    if text.len() > most {
        return Err(FleetError::invalid(format!("{field} has {} bytes, and the limit is {most}", text.len())));
    }
    Ok(())
}

/// The texts that every submission has. `what` names its JSON.
pub(super) fn check_texts(what: &str, json: &str, owner: &str, idempotency_key: &str) -> Result<(), FleetError> {
    check_size(what, json, MOST_TEXT_BYTES)?;
    check_size("the owner", owner, MOST_NAME_BYTES)?;
    check_size("the idempotency key", idempotency_key, MOST_NAME_BYTES)
}

impl Fleet {
    /// Stores and starts nothing, and checks those of the sweep's artifacts that are stored.
    pub async fn estimate(&self, sweep: &str) -> Result<Estimate, FleetError> {
        check_size("the sweep", sweep, MOST_TEXT_BYTES)?;
        let sweep = parse(sweep)?;
        self.check_stored(&sweep).await?;
        Ok(self.plan(sweep).await?.estimate())
    }

    pub async fn submit(self: Arc<Self>, submission: Submission) -> Result<JobStatus, FleetError> {
        // On a task of its own, so that a client that hangs up cannot leave a job stored but not started.
        tokio::spawn(async move { self.check_and_start(submission).await }).await?
    }

    pub(super) async fn check_and_start(&self, submission: Submission) -> Result<JobStatus, FleetError> {
        let Submission { sweep, owner, priority, idempotency_key, search, origin } = submission;
        check_texts("the sweep", &sweep, &owner, &idempotency_key)?;
        check_size("the spec's text", &origin.spec_text, MOST_TEXT_BYTES)?;
        check_size("the command", &origin.command, MOST_COMMAND_BYTES)?;
        let sweep = parse(&sweep)?;
        let mut record = JobRecord {
            id: 0,
            name: sweep.experiment().name.clone(),
            sweep: serde_json::to_string(&sweep).map_err(FleetError::invalid)?,
            owner,
            priority,
            idempotency_key,
            search,
            local: self.unfinished == Unfinished::Cancel,
            state: JobState::Running,
            submitted: SystemTime::now(),
            ended: None,
            tally: Tally::default(),
        };
        if let Some(earlier) = self.state.lock().await.earlier_submission(&record)? {
            return Ok(earlier);
        }

        // Until the job is listed, only this keeps the results that it has found from being collected.
        let not_collecting = self.collector.pause.read().await;
        self.check(&sweep).await?;
        let plan = self.plan(sweep).await?;
        let cells = plan.cells(Vec::new());
        record.tally = cells.tally(0);
        record.tally.reused = record.tally.done;

        let mut last_job = self.last_job.lock().await;
        if let Some(earlier) = self.state.lock().await.earlier_submission(&record)? {
            return Ok(earlier);
        }
        last_job.0 += 1;
        let id = *last_job;
        record.id = id.0;
        self.records.add_job(&record, &origin).await?;
        tracing::info!(cells = record.tally.cells, reused = record.tally.reused, "sweep {id} submitted");
        let turn = {
            let mut state = self.state.lock().await;
            let job = state.insert_job(record);
            job.set_cells(cells);
            job.turn.clone().lock_owned().await
        };
        drop((last_job, not_collecting));

        self.start(id, plan).await?;
        let status = self.state.lock().await.status(id)?;
        drop(turn);
        self.forget_earlier_runs(id).await?;
        Ok(status)
    }

    /// A local run takes the place of the earlier runs of the same sweep. It holds all of their results.
    async fn forget_earlier_runs(&self, id: JobId) -> Result<(), FleetError> {
        let is_local_run = |job: &Job| job.record.local && job.record.search.is_none();
        let earlier: Vec<JobId> = {
            let state = self.state.lock().await;
            let Some(latest) = state.jobs.get(&id).filter(|job| is_local_run(job)) else { return Ok(()) };
            let repeated =
                |job: &Job| is_local_run(job) && !job.is_running() && job.record.sweep == latest.record.sweep;
            state.jobs.range(..id).filter(|(_, job)| repeated(job)).map(|(&id, _)| id).collect()
        };
        for id in earlier {
            let _turn = self.turn(id).await?;
            self.records.forget_job(id).await?;
            self.state.lock().await.remove_job(id);
        }
        Ok(())
    }
}

impl State {
    /// The job that was submitted with the same owner and idempotency key.
    fn earlier_submission(&mut self, record: &JobRecord) -> Result<Option<JobStatus>, FleetError> {
        let Some(&id) = self.submitted.get(&(record.owner.clone(), record.idempotency_key.clone())) else {
            return Ok(None);
        };
        let earlier = &self.job(id)?.record;
        if earlier.sweep == record.sweep && earlier.priority == record.priority {
            self.status(id).map(Some)
        } else {
            Err(FleetError::KeyReused(id))
        }
    }

    pub(super) fn insert_job(&mut self, record: JobRecord) -> &mut Job {
        let id = JobId(record.id);
        if !record.idempotency_key.is_empty() {
            self.submitted.insert((record.owner.clone(), record.idempotency_key.clone()), id);
        }
        self.jobs.entry(id).or_insert(Job::new(record))
    }

    pub(super) fn remove_job(&mut self, id: JobId) {
        if let Some(Job { record, .. }) = self.jobs.remove(&id) {
            self.submitted.remove(&(record.owner, record.idempotency_key));
        }
        self.cached.retain(|&other| other != id);
    }
}

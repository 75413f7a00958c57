//! Starts and ends jobs. Submitting, resuming and repairing a job all end in `State::admit`.

use std::{collections::HashSet, sync::Arc};

use evgraft_core::{
    id::{ArtifactId, TaskId},
    spec::Sweep,
    stored::Stored,
};
use evgraft_corpus::Corpus;
use futures::{StreamExt, TryStreamExt, stream};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::task::spawn_blocking;

use super::{CellOutcome, Fleet, FleetError, Job, JobStatus, Live, Product, State, Waiter, graph::Graph};
use crate::{
    artifacts::ArtifactError,
    plan,
    schedule::{Event, JobId, NewTask},
    store::{JobRecord, JobState, Tally, TaskRecord},
};

const MOST_SWEEP_BYTES: usize = 256 << 10;
const MOST_NAME_BYTES: usize = 200;
/// How many jobs that have ended keep their cells in memory.
const CACHED_JOBS: usize = 16;
const CONCURRENT_CHECKS: usize = 32;

#[derive(Clone, Debug)]
pub struct Submission {
    /// A [`Sweep`] as JSON.
    pub sweep: String,
    pub owner: String,
    pub priority: i32,
    /// Empty when there is none.
    pub idempotency_key: String,
}

type Found = FxHashMap<TaskId, TaskRecord>;

impl Fleet {
    pub async fn submit(self: Arc<Self>, submission: Submission) -> Result<JobStatus, FleetError> {
        // On a task of its own, so that a client that hangs up cannot leave a job stored but not started.
        tokio::spawn(async move { self.check_and_start(submission).await }).await?
    }

    async fn check_and_start(&self, submission: Submission) -> Result<JobStatus, FleetError> {
        let Submission { sweep, owner, priority, idempotency_key } = submission;
        for (field, text, most) in [
            ("the sweep", &sweep, MOST_SWEEP_BYTES),
            ("the owner", &owner, MOST_NAME_BYTES),
            ("the idempotency key", &idempotency_key, MOST_NAME_BYTES),
        ] {
            if text.len() > most {
                return Err(FleetError::Invalid(format!("{field} has {} bytes, and the limit is {most}", text.len())));
            }
        }
        let sweep = parse(&sweep)?;
        let json = serde_json::to_string(&sweep).map_err(invalid)?;
        let graph = self.check(sweep).await?;

        let mut state = self.state.lock().await;
        if let Some(&id) = state.submitted.get(&(owner.clone(), idempotency_key.clone())) {
            return if state.job(id)?.record.sweep == json { state.status(id) } else { Err(FleetError::KeyReused(id)) };
        }
        let found = self.find_results(&graph).await?;
        let reused = graph.tasks.iter().filter(|(id, _)| found.contains_key(id)).map(|(_, node)| node.cells.len());
        let tally = Tally { cells: graph.cells.len() as u32, reused: reused.sum::<usize>() as u32, ..Tally::default() };
        state.last_job.0 += 1;
        let id = state.last_job.0;
        let record = JobRecord { id, sweep: json, owner, priority, idempotency_key, state: JobState::Running, tally };
        self.records.add_job(&record).await?;
        tracing::info!(cells = tally.cells, reused = tally.reused, "sweep {id} submitted");
        let id = state.insert_job(record);
        state.job(id)?.set_cells(graph.cells.clone());
        state.admit(id, graph, &found)?;
        state.status(id)
    }

    /// Makes the client's checks again, since anything may call the API.
    async fn check(&self, sweep: Sweep) -> Result<Graph, FleetError> {
        for id in sweep.artifacts() {
            if !self.artifacts.has(id).await? {
                return Err(ArtifactError::Missing(id).into());
            }
        }
        let train = self.artifacts.read_bytes(sweep.train()).await?;
        let scored = self.artifacts.read_bytes(sweep.scored()).await?;
        spawn_blocking(move || {
            let split = sweep.experiment().score_on;
            let (train, scored) = (corpus(&train, "training")?, corpus(&scored, &split.to_string())?);
            plan::check(sweep.experiment(), &train, &scored).map_err(invalid)?;
            Graph::of(&sweep)
        })
        .await?
    }

    /// Works out from the store where a job stands, and if it is running, starts the tasks that it still needs.
    pub(super) async fn replan(&self, state: &mut State, id: JobId) -> Result<(), FleetError> {
        let sweep = parse(&state.job(id)?.record.sweep)?;
        let graph = spawn_blocking(move || Graph::of(&sweep)).await??;
        let (found, failures) = (self.find_results(&graph).await?, self.records.failures(id).await?);
        let job = state.job(id)?;
        if job.cells.is_none() {
            job.set_cells(graph.cells.clone());
        }
        for failure in failures {
            job.settle(failure.cell, CellOutcome::Failed { cause: failure.cause.into() });
        }
        state.admit(id, graph, &found)
    }

    /// The stored results of a graph's tasks. One whose artifact is gone does not count, and so is computed again.
    async fn find_results(&self, graph: &Graph) -> Result<Found, FleetError> {
        let ids: Vec<TaskId> = graph.tasks.keys().copied().collect();
        let records = self.records.results(&ids).await?;
        let mut found: Found = ids.into_iter().zip(records).filter_map(|(id, record)| Some((id, record?))).collect();
        let artifacts: HashSet<ArtifactId> = found.values().map(|record| record.output.artifact).collect();
        let gone: HashSet<ArtifactId> = stream::iter(artifacts)
            .map(|id| async move { self.artifacts.has(id).await.map(|stored| (!stored).then_some(id)) })
            .buffer_unordered(CONCURRENT_CHECKS)
            .filter_map(|gone| std::future::ready(gone.transpose()))
            .try_collect()
            .await?;
        found.retain(|_, record| !gone.contains(&record.output.artifact));
        Ok(found)
    }

    pub async fn cancel(self: Arc<Self>, id: JobId) -> Result<JobStatus, FleetError> {
        let cancel = async move {
            let mut state = self.state.lock().await;
            self.end(&mut state, id, JobState::Cancelled).await?;
            state.status(id)
        };
        tokio::spawn(cancel).await?
    }

    /// Does nothing to a job that has already ended.
    pub(super) async fn end(&self, state: &mut State, id: JobId, ending: JobState) -> Result<(), FleetError> {
        let job = state.job(id)?;
        if !job.is_running() {
            return Ok(());
        }
        let record = JobRecord { state: ending, ..job.record.clone() };
        self.records.update_job(&record).await?;
        tracing::info!(done = record.tally.done, failed = record.tally.failed, "sweep {id} ended: {ending:?}");
        (job.record, job.live_tasks, job.work_left) = (record, 0, 0);
        job.changed.send_replace(());
        state.tell(Event::JobClosed(id));
        state.cache(id);
        Ok(())
    }
}

impl State {
    pub(super) fn insert_job(&mut self, record: JobRecord) -> JobId {
        let id = JobId(record.id);
        if !record.idempotency_key.is_empty() {
            self.submitted.insert((record.owner.clone(), record.idempotency_key.clone()), id);
        }
        self.jobs.insert(id, Job::new(record));
        id
    }

    /// Settles the job's pending cells that have results, and starts or joins the tasks that the others need.
    fn admit(&mut self, id: JobId, graph: Graph, found: &Found) -> Result<(), FleetError> {
        let job = self.jobs.get_mut(&id).ok_or(FleetError::UnknownJob(id))?;
        let mut needed = FxHashSet::default();
        for (task, node) in graph.tasks.iter().rev() {
            let wanted = needed.remove(task) || node.cells.iter().any(|&cell| job.is_pending(cell));
            // A running job joins a live task even if it has an older result, since live dependants wait for it.
            match found.get(task).filter(|_| !(job.is_running() && self.live.contains_key(task))) {
                Some(record) => node.cells.iter().for_each(|&cell| job.settle(cell, record.into())),
                None if wanted => needed.extend(node.dependencies.iter().chain([task]).copied()),
                None => {}
            }
        }
        if !job.is_running() {
            self.cache(id);
            return Ok(());
        }

        let mut tasks = Vec::new();
        for (task, node) in graph.tasks.into_iter().filter(|(task, _)| needed.contains(task)) {
            let product = |dependency: &TaskId| match (self.live.get(dependency), found.get(dependency)) {
                (Some(live), _) => live.product.clone(),
                (None, record) => Product::new(record.map(|record| record.output.artifact.into()).unwrap_or_default()),
            };
            let dependencies = node.dependencies.iter().map(|dependency| (*dependency, product(dependency))).collect();
            let live = self.live.entry(task).or_insert_with(|| Live {
                encoded: node.encoded,
                dependencies,
                product: Product::default(),
                is_cell: !node.cells.is_empty(),
                cost: node.cost,
                saving: false,
                waiters: Vec::with_capacity(1),
            });
            live.waiters.push(Waiter { job: id, cells: node.cells });
            job.live_tasks += 1;
            job.work_left += u64::from(node.cost);
            if !live.saving {
                tasks.push(NewTask { id: task, class: node.class, dependencies: node.dependencies });
            }
        }
        job.changed.send_replace(());
        let share = job.share();
        self.tell(Event::TasksAdded { job: id, share, tasks });
        self.idle_jobs.push(id);
        self.chores.notify_one();
        Ok(())
    }

    fn cache(&mut self, id: JobId) {
        self.cached.retain(|&other| other != id);
        self.cached.push_back(id);
        if self.cached.len() > CACHED_JOBS
            && let Some(job) = self.cached.pop_front().and_then(|oldest| self.jobs.get_mut(&oldest))
        {
            job.cells = None;
        }
    }
}

fn invalid(cause: impl ToString) -> FleetError {
    FleetError::Invalid(cause.to_string())
}

fn parse(json: &str) -> Result<Sweep, FleetError> {
    serde_json::from_str(json).map_err(|error| invalid(format!("this is not a valid sweep: {error}")))
}

fn corpus(bytes: &[u8], role: &str) -> Result<Corpus, FleetError> {
    let refuse = |cause: String| invalid(format!("the {role} set is not a valid corpus: {cause}"));
    let corpus = Corpus::from_bytes(bytes).map_err(|error| refuse(error.to_string()))?;
    corpus.check().map_err(|error| refuse(error.to_string()))?;
    Ok(corpus)
}

//! Plans a job and starts its tasks. Submitting, resuming, retrying and repairing a job all end in `Fleet::start`.
//!
//! Whatever grows with the job is done without the state's lock, or in short steps.

use std::collections::HashSet;

use evgraft_core::{
    id::{ArtifactId, TaskId},
    spec::Sweep,
};
use futures::{StreamExt, TryStreamExt, stream};
use rustc_hash::FxHashMap;
use tokio::{
    sync::{OwnedMutexGuard, mpsc},
    task::spawn_blocking,
};

use super::{CellOutcome, Estimate, Fleet, FleetError, Live, Product, State, Waiter, graph::Graph, job::Cells};
use crate::{
    schedule::{Event, JobId, NewTask},
    store::{CellFailure, TaskRecord},
};

const CONCURRENT_CHECKS: usize = 32;
/// How many tasks are started for each taking of the lock.
const STEP: usize = 2048;

/// A job's tasks, and those of their results that are stored.
pub(super) struct Plan {
    graph: Graph,
    found: FxHashMap<TaskId, TaskRecord>,
    /// Every result that was saved since the store was asked.
    saved_since: mpsc::UnboundedReceiver<(TaskId, TaskRecord)>,
}

impl Plan {
    pub fn estimate(&self) -> Estimate {
        self.graph.estimate(|task| self.found.contains_key(task))
    }

    /// A cell that failed stays so until it is retried, even if another job has since got its result.
    pub fn cells(&self, failures: Vec<CellFailure>) -> Cells {
        let mut cells = Cells::new(self.graph.cells.clone());
        for failure in failures {
            cells.settle(failure.cell, CellOutcome::Failed { cause: failure.cause.into() });
        }
        for (task, node) in &self.graph.tasks {
            if let Some(record) = self.found.get(task) {
                node.cells.iter().for_each(|&cell| cells.settle(cell, record.into()));
            }
        }
        cells
    }
}

pub(super) fn parse(json: &str) -> Result<Sweep, FleetError> {
    serde_json::from_str(json).map_err(|error| FleetError::invalid(format!("this is not a valid sweep: {error}")))
}

impl Fleet {
    /// Waits until nothing else is loading, starting, ending or deleting the job.
    pub(super) async fn turn(&self, id: JobId) -> Result<OwnedMutexGuard<()>, FleetError> {
        let turn = self.state.lock().await.job(id)?.turn.clone();
        Ok(turn.lock_owned().await)
    }

    pub(super) async fn sweep(&self, id: JobId) -> Result<Sweep, FleetError> {
        let json = self.state.lock().await.job(id)?.record.sweep.clone();
        parse(&json)
    }

    /// Takes the records at their word, since looking for their artifacts costs a request each.
    pub(super) async fn recall(&self, sweep: Sweep) -> Result<Plan, FleetError> {
        let graph = spawn_blocking(move || Graph::of(&sweep)).await??;
        let (journal, saved_since) = mpsc::unbounded_channel();
        self.state.lock().await.journals.push(journal);

        let ids: Vec<TaskId> = graph.tasks.keys().copied().collect();
        let records = self.records.results(&ids).await?;
        let found = ids.into_iter().zip(records).filter_map(|(id, record)| Some((id, record?))).collect();
        Ok(Plan { graph, found, saved_since })
    }

    /// A result whose artifact is gone does not count, and so is computed again.
    pub(super) async fn plan(&self, sweep: Sweep) -> Result<Plan, FleetError> {
        let mut plan = self.recall(sweep).await?;
        let artifacts: HashSet<ArtifactId> = plan.found.values().map(|record| record.output.artifact).collect();
        let gone: HashSet<ArtifactId> = stream::iter(artifacts)
            .map(|id| async move { self.artifacts.has(id).await.map(|stored| (!stored).then_some(id)) })
            .buffer_unordered(CONCURRENT_CHECKS)
            .filter_map(|gone| std::future::ready(gone.transpose()))
            .try_collect()
            .await?;
        plan.found.retain(|_, record| !gone.contains(&record.output.artifact));
        Ok(plan)
    }

    /// Plans a job from the store, and puts its cells into memory if they are not there. The caller has its turn.
    pub(super) async fn load(&self, id: JobId) -> Result<Plan, FleetError> {
        self.load_with(id, self.plan(self.sweep(id).await?).await?).await
    }

    pub(super) async fn load_with(&self, id: JobId, plan: Plan) -> Result<Plan, FleetError> {
        if self.state.lock().await.job(id)?.cells.is_none() {
            let cells = plan.cells(self.records.failures(id).await?);
            let mut state = self.state.lock().await;
            state.job(id)?.set_cells(cells);
            state.cache(id);
        }
        Ok(plan)
    }

    /// Starts or joins the tasks that the job's pending cells need. The caller has its turn.
    pub(super) async fn start(&self, id: JobId, mut plan: Plan) -> Result<(), FleetError> {
        for first in (0..plan.graph.tasks.len()).step_by(STEP) {
            let mut state = self.state.lock().await;
            while let Ok((task, record)) = plan.saved_since.try_recv() {
                plan.found.insert(task, record);
            }
            state.start_step(id, &plan, first)?;
            drop(state);
            tokio::task::yield_now().await;
        }
        self.state.lock().await.idle_jobs.send(id).ok();
        Ok(())
    }
}

impl State {
    fn start_step(&mut self, id: JobId, plan: &Plan, first: usize) -> Result<(), FleetError> {
        let mut tasks = Vec::new();
        for (task, node) in &plan.graph.tasks[first..plan.graph.tasks.len().min(first + STEP)] {
            let job = self.job(id)?;
            if !node.cells.iter().any(|&cell| job.is_pending(cell)) {
                continue;
            }
            match plan.found.get(task) {
                Some(record) => node.cells.iter().for_each(|&cell| job.settle(cell, record.into())),
                None => drop(self.require(id, plan, *task, &mut tasks)?),
            }
        }
        let job = self.job(id)?;
        job.changed.send_replace(());
        let share = job.share();
        self.tell(Event::TasksAdded { job: id, share, tasks });
        Ok(())
    }

    /// Makes the job wait for a task and its dependencies, and adds to `tasks` those that the scheduler must hear of.
    fn require(
        &mut self,
        id: JobId,
        plan: &Plan,
        task: TaskId,
        tasks: &mut Vec<NewTask>,
    ) -> Result<Product, FleetError> {
        let (node, round) = (&plan.graph.tasks[&task], self.job(id)?.round);
        // A live task is joined even if it has an older result, since its live dependants wait for it.
        match (self.live.get(&task), plan.found.get(&task)) {
            (Some(live), _) if live.waiters.iter().any(|waiter| (waiter.job, waiter.round) == (id, round)) => {
                return Ok(live.product.clone());
            }
            (None, Some(record)) => return Ok(Product::new(record.output.artifact.into())),
            _ => {}
        }
        let require = |&dependency: &TaskId| Ok((dependency, self.require(id, plan, dependency, tasks)?));
        let dependencies = node.dependencies.iter().map(require).collect::<Result<_, FleetError>>()?;

        let job = self.job(id)?;
        job.live_tasks += 1;
        job.work_left += u64::from(node.cost);
        let live = self.live.entry(task).or_insert_with(|| Live {
            encoded: node.encoded.clone(),
            dependencies,
            product: Product::default(),
            is_cell: !node.cells.is_empty(),
            cost: node.cost,
            saving: false,
            waiters: Vec::with_capacity(1),
        });
        live.waiters.push(Waiter { job: id, round, cells: node.cells.clone() });
        if !live.saving {
            tasks.push(NewTask { id: task, class: node.class.clone(), dependencies: node.dependencies.clone() });
        }
        Ok(live.product.clone())
    }
}

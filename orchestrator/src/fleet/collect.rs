//! Frees what no job uses: the results of deleted jobs, and uploads that came to nothing.
//!
//! Nothing is counted in the store. A deleted job leaves its record behind, and that goes last, so a collection that
//! was cut short is simply done again. Artifacts go before the results in them, since a result without its artifact
//! is just a missing result.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    time::{Duration, Instant},
};

use evgraft_core::{
    id::{ArtifactId, TaskId},
    spec::Sweep,
};
use futures::future::try_join_all;
use rustc_hash::FxHashSet;
use tokio::{
    sync::{RwLock, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{Fleet, FleetError, Unfinished, admit::parse, claims::UPLOAD_LIFE, graph::Graph};
use crate::{schedule::JobId, store::JobRecord};

const REMOVED_AT_ONCE: usize = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(super) struct Collector {
    backlog: watch::Sender<Backlog>,
    /// A submission holds it for reading, from looking up results until its job is listed.
    pub pause: RwLock<()>,
    started: Instant,
}

#[derive(Default)]
struct Backlog {
    /// The sweeps of the deleted jobs, as JSON.
    jobs: BTreeMap<JobId, String>,
    /// Why the last collection failed.
    failure: Option<String>,
}

impl Collector {
    pub fn new(deleted: Vec<JobRecord>) -> Self {
        let collector = Self { backlog: watch::Sender::default(), pause: RwLock::new(()), started: Instant::now() };
        deleted.into_iter().for_each(|record| collector.add(record));
        collector
    }

    pub fn add(&self, deleted: JobRecord) {
        self.backlog.send_modify(|backlog| {
            backlog.jobs.insert(JobId(deleted.id), deleted.sweep);
            backlog.failure = None;
        });
    }
}

/// What is left to free once each job that has been seen has taken out its share.
#[derive(Default)]
struct Garbage {
    tasks: FxHashSet<TaskId>,
    /// Tasks can be equal only where these are: the training corpus and the random seed.
    families: HashSet<(ArtifactId, u64)>,
    /// Of the jobs that stay.
    inputs: HashSet<ArtifactId>,
    seen: HashSet<JobId>,
}

impl Garbage {
    fn of(deleted: impl Iterator<Item = String>) -> Self {
        let mut garbage = Self::default();
        // A job that can no longer be planned has no results that could be found.
        for sweep in deleted.filter_map(|json| parse(&json).ok()) {
            garbage.families.insert(family(&sweep));
            garbage.tasks.extend(Graph::task_ids(&sweep));
        }
        garbage
    }

    fn spare(mut self, jobs: Vec<(JobId, String)>) -> Result<Self, FleetError> {
        let mut spared = HashSet::new();
        for (id, json) in &jobs {
            self.seen.insert(*id);
            let sweep = parse(json).map_err(|error| FleetError::invalid(format!("sweep {id}: {error}")))?;
            self.inputs.extend(sweep.artifacts());
            if !self.tasks.is_empty() && self.families.contains(&family(&sweep)) && spared.insert(json) {
                for task in Graph::task_ids(&sweep) {
                    self.tasks.remove(&task);
                }
            }
        }
        Ok(self)
    }
}

fn family(sweep: &Sweep) -> (ArtifactId, u64) {
    (sweep.train(), sweep.experiment().random_seed)
}

impl Fleet {
    /// Waits until what a deleted job alone used is freed.
    pub async fn freed(&self, id: JobId) -> Result<(), FleetError> {
        let mut backlog = self.collector.backlog.subscribe();
        let tried = backlog.wait_for(|backlog| !backlog.jobs.contains_key(&id) || backlog.failure.is_some()).await;
        match tried.ok().filter(|backlog| backlog.jobs.contains_key(&id)).and_then(|backlog| backlog.failure.clone()) {
            Some(cause) => Err(FleetError::NotFreed { id, cause }),
            None => Ok(()),
        }
    }

    /// Collects after each deletion, and otherwise as often as an upload's life. With nothing to free, it writes nothing.
    pub(super) async fn collect_garbage(&self) -> Result<Infallible, FleetError> {
        let mut backlog = self.collector.backlog.subscribe();
        loop {
            timeout(UPLOAD_LIFE, async { backlog.wait_for(|backlog| !backlog.jobs.is_empty()).await.is_ok() })
                .await
                .ok();
            let deleted = backlog.borrow().jobs.clone();
            // The last results of a job that was just cancelled must be in the store to be found there.
            self.save_batch().await?;
            // A local orchestrator's only client is its own command, and that client's uploads are claimed.
            let life = if self.unfinished == Unfinished::Cancel { Duration::ZERO } else { UPLOAD_LIFE };
            if let Err(error) = self.collect(deleted, life).await {
                tracing::error!("cannot free unused results and artifacts, and will try again: {error}");
                self.collector.backlog.send_modify(|backlog| backlog.failure = Some(error.to_string()));
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// An artifact that holds no result is kept until it is `life` old.
    pub(super) async fn collect(&self, deleted: BTreeMap<JobId, String>, life: Duration) -> Result<(), FleetError> {
        self.claims.lock().await.begin_collection();
        let collected = self.free(&deleted, life).await;
        self.claims.lock().await.end_collection();
        collected?;
        for id in deleted.into_keys() {
            self.records.forget_job(id).await?;
            tracing::info!("freed what only sweep {id} used");
            self.collector.backlog.send_modify(|backlog| drop(backlog.jobs.remove(&id)));
        }
        Ok(())
    }

    async fn free(&self, deleted: &BTreeMap<JobId, String>, life: Duration) -> Result<(), FleetError> {
        let sweeps = deleted.clone().into_values();
        let garbage = self.spare_jobs(spawn_blocking(move || Garbage::of(sweeps)).await?).await?;
        let stored = self.artifacts.0.list().await?;
        // Results that may be garbage, and the artifacts of all the others. Those saved from now on are claimed.
        let (mut results, mut used) = (Vec::new(), HashSet::new());
        let sort = |task, artifact| {
            if garbage.tasks.contains(&task) {
                results.push((task, artifact));
            } else {
                used.insert(artifact);
            }
        };
        self.records.visit_results(sort).await?;

        let _no_submissions = self.collector.pause.write().await;
        let garbage = self.spare_jobs(garbage).await?;
        used.extend(garbage.inputs);
        used.extend(self.searches.inputs().await);
        used.extend(results.extract_if(.., |(task, _)| !garbage.tasks.contains(task)).map(|(_, artifact)| artifact));
        let mut unused: HashSet<ArtifactId> = results.iter().map(|&(_, artifact)| artifact).collect();
        // Before that, a client may still rely on what an earlier leader told it.
        if self.collector.started.elapsed() >= life {
            let old = stored.into_iter().filter(|(_, modified)| modified.elapsed().unwrap_or_default() >= life);
            unused.extend(old.map(|(id, _)| id));
        }
        self.remove_artifacts(&unused.difference(&used).copied().collect::<Vec<_>>()).await?;
        Ok(self.records.forget_results(results.into_iter().map(|(task, _)| task).collect()).await?)
    }

    /// Takes out what the jobs that `garbage` has not yet seen use.
    async fn spare_jobs(&self, garbage: Garbage) -> Result<Garbage, FleetError> {
        let jobs: Vec<(JobId, String)> = {
            let state = self.state.lock().await;
            let unseen = state.jobs.iter().filter(|(id, _)| !garbage.seen.contains(id));
            unseen.map(|(&id, job)| (id, job.record.sweep.clone())).collect()
        };
        spawn_blocking(move || garbage.spare(jobs)).await?
    }

    async fn remove_artifacts(&self, ids: &[ArtifactId]) -> Result<(), FleetError> {
        for batch in ids.chunks(REMOVED_AT_ONCE) {
            let claims = self.claims.lock().await;
            let unclaimed = batch.iter().filter(|&id| !claims.holds(id));
            try_join_all(unclaimed.map(|&id| self.artifacts.0.delete(id)).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}

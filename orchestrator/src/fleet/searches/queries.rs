//! Answers about searches.

use std::{collections::HashMap, time::Duration};

use evgraft_core::{
    search::{Outcome, Ranked, Study, Trial},
    spec::Tuning,
};
use tokio::time::timeout;

use super::{Entry, Progress};
use crate::{
    fleet::{Fleet, FleetError},
    schedule::JobId,
    store::JobState,
};

/// How often a watcher looks for what changes between runs: the workers, and how far the sweeps are.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The units of work in a run that has one of its resource.
const WORK_UNITS: f64 = 1000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct SearchStatus {
    pub id: u64,
    pub name: String,
    pub owner: String,
    pub state: JobState,
    /// As planned. A run is one trial at one rung.
    pub runs: u32,
    pub runs_ended: u32,
    pub runs_failed: u32,
    pub best: Option<Ranked>,
    /// The sweep that scores the winner on test.
    pub winner_sweep: Option<JobId>,
    /// Why the search failed, or else why the first of its failed trials did.
    pub cause: Option<String>,
    pub workers: u32,
    /// Rough costs, to estimate the time left.
    pub work_done: u64,
    pub work_left: u64,
}

impl Entry {
    /// Why the first of the failed trials failed.
    pub(super) fn first_failure(&self) -> Option<String> {
        let failure = |(number, trial): (usize, &Trial)| Some(format!("trial {number} failed: {}", trial.failure()?));
        self.study(|study| study.trials.iter().enumerate().find_map(failure))
    }

    /// The trials that are running, each with its sweep.
    pub(super) fn running(&self) -> Vec<(usize, JobId)> {
        self.study(|study| {
            let running = study.trials.iter().enumerate().filter(|(_, trial)| trial.is_running());
            running.filter_map(|(number, trial)| Some((number, JobId(trial.last()?.sweep?)))).collect()
        })
    }
}

impl Fleet {
    async fn search_status(&self, entry: &Entry) -> SearchStatus {
        let state = self.state.lock().await;
        let share = |(_, sweep): (usize, JobId)| {
            let job = state.jobs.get(&sweep)?;
            Some((sweep.0, job.work_done as f64 / (job.work_done + job.work_left).max(1) as f64))
        };
        let shares: HashMap<u64, f64> = entry.running().into_iter().filter_map(share).collect();
        let workers = state.sessions.len() as u32;
        drop(state);

        let first_failure = entry.first_failure();
        let progress = entry.progress.borrow();
        let (Progress { record, trials }, search) = (&*progress, entry.tuning.search());
        let study = Study { search, trials };
        let ended = trials.iter().flat_map(|trial| &trial.runs).filter(|run| run.outcome != Outcome::Running);
        let (done, planned) = study.work(|sweep| shares.get(&sweep).copied().unwrap_or(0.0));
        SearchStatus {
            id: entry.id,
            name: search.base().name.clone(),
            owner: record.owner.clone(),
            state: record.state,
            runs: search.rungs().iter().map(|rung| rung.trials as u32).sum(),
            runs_ended: ended.count() as u32,
            runs_failed: trials.iter().filter_map(Trial::failure).count() as u32,
            best: study.ranking().first().copied(),
            winner_sweep: record.winner_sweep.map(JobId),
            cause: record.cause.clone().or(first_failure),
            workers,
            work_done: (done * WORK_UNITS) as u64,
            work_left: if record.state == JobState::Running { ((planned - done) * WORK_UNITS) as u64 } else { 0 },
        }
    }

    /// At most `limit` of the searches older than `after`, newest first; only the running ones if so asked.
    pub async fn searches(&self, after: Option<u64>, limit: usize, only_running: bool) -> Vec<SearchStatus> {
        let entries: Vec<_> = {
            let entries = self.searches.entries.lock().await;
            let older = entries.range(..after.unwrap_or(u64::MAX)).rev().map(|(_, entry)| entry);
            older.filter(|entry| !only_running || entry.is_running()).take(limit).cloned().collect()
        };
        let mut statuses = Vec::new();
        for entry in entries {
            statuses.push(self.search_status(&entry).await);
        }
        statuses
    }

    pub async fn search(&self, id: u64) -> Result<SearchStatus, FleetError> {
        let entry = self.searches.get(id).await?;
        Ok(self.search_status(&entry).await)
    }

    /// Waits for a status that differs from `known`.
    pub async fn search_after(&self, known: &SearchStatus) -> Result<SearchStatus, FleetError> {
        let entry = self.searches.get(known.id).await?;
        let mut progress = entry.progress.subscribe();
        loop {
            let status = self.search_status(&entry).await;
            if status != *known {
                return Ok(status);
            }
            timeout(LOOK_INTERVAL, progress.changed()).await.ok();
        }
    }

    pub async fn tuning(&self, id: u64) -> Result<Tuning, FleetError> {
        Ok(self.searches.get(id).await?.tuning.clone())
    }

    /// At most `limit` trials, from the one numbered `first`.
    pub async fn trials(&self, id: u64, first: usize, limit: usize) -> Result<Vec<Trial>, FleetError> {
        let entry = self.searches.get(id).await?;
        Ok(entry.study(|study| study.trials.iter().skip(first).take(limit).cloned().collect()))
    }
}

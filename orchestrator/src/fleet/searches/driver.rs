//! Carries out what a search's state machine asks for. Each run is an ordinary sweep under an idempotency key that
//! names it, so a new leader that repeats a step meets the sweep that the old one made.

use std::{convert::Infallible, sync::Arc, time::Duration};

use evgraft_core::{
    search::{Outcome, Run, Step, Trial},
    spec::Sweep,
};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tokio::sync::watch;

use super::Entry;
use crate::{
    artifacts::ArtifactError,
    fleet::{CellOutcome, CellReport, Fleet, FleetError, Submission},
    schedule::JobId,
    store::{JobState, Origin, SearchRecord},
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const WINNER_COMMAND: &str = "evgraft sweep run best.toml --out DIR";

impl Fleet {
    /// Returns only when the store fails.
    pub(in crate::fleet) async fn drive_searches(&self) -> Result<Infallible, FleetError> {
        let mut undriven = self.searches.undriven.lock().await;
        let undriven = stream::poll_fn(move |context| undriven.poll_recv(context));
        undriven.map(Ok).try_for_each_concurrent(None, |entry| self.drive(entry)).await?;
        future::pending().await
    }

    async fn drive(&self, entry: Arc<Entry>) -> Result<(), FleetError> {
        loop {
            let turn = entry.turn.lock().await;
            if !entry.is_running() {
                return Ok(());
            }
            match self.advance(&entry).await {
                Ok(mut sweeps) if !sweeps.is_empty() => {
                    let mut progress = entry.progress.subscribe();
                    drop(turn);
                    let changes = sweeps.iter_mut().map(|sweep| sweep.changed().boxed());
                    future::select_all(changes.chain([progress.changed().boxed()])).await.0.ok();
                }
                // A search whose results are all stored never waits, and must not keep the fleet from its chores.
                Ok(_) => tokio::task::yield_now().await,
                Err(error @ FleetError::Store(_)) => return Err(error),
                Err(error @ FleetError::Artifact(ArtifactError::Missing(_) | ArtifactError::Damaged(_))) => {
                    self.end_search(&entry, JobState::Failed, Some(error.to_string())).await?;
                }
                Err(error) => {
                    tracing::warn!("search {} is held up, and will try again: {error}", entry.id);
                    drop(turn);
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Takes one step, or else returns the sweeps to wait for.
    async fn advance(&self, entry: &Entry) -> Result<Vec<watch::Receiver<()>>, FleetError> {
        if let Some(step) = entry.study(|study| study.next()) {
            return self.start_run(entry, step).await.map(|()| Vec::new());
        }
        let running = entry.running();
        if running.is_empty() {
            return self.score_winner(entry).await;
        }
        let mut waits = Vec::new();
        for (number, sweep) in running {
            match self.changes_if_running(sweep).await {
                Some(changes) => waits.push(changes),
                None => return self.finish_run(entry, number, sweep).await.map(|()| Vec::new()),
            }
        }
        Ok(waits)
    }

    async fn changes_if_running(&self, sweep: JobId) -> Option<watch::Receiver<()>> {
        self.state.lock().await.jobs.get(&sweep).filter(|job| job.is_running()).map(|job| job.changed.subscribe())
    }

    async fn start_run(&self, entry: &Entry, Step { trial: number, rung, point }: Step) -> Result<(), FleetError> {
        let submitted = match entry.tuning.trial(number, &point, rung) {
            Ok(sweep) => self.submit_part(entry, &format!("{number}/{rung}"), &sweep, Origin::default()).await?,
            Err(invalid) => Err(invalid.to_string()),
        };
        let mut runs =
            entry.study(|study| study.trials.get(number).map(|trial| trial.runs.clone())).unwrap_or_default();
        runs.push(match submitted {
            Ok(sweep) => Run { sweep: Some(sweep.0), outcome: Outcome::Running },
            Err(cause) => Run { sweep: None, outcome: Outcome::Failed { cause } },
        });
        self.save_trial(entry, number, Trial { point, runs }).await
    }

    async fn finish_run(&self, entry: &Entry, number: usize, sweep: JobId) -> Result<(), FleetError> {
        let outcome = self.outcome(sweep).await?;
        let Some(mut trial) = entry.study(|study| study.trials.get(number).cloned()) else { return Ok(()) };
        if let Some(run) = trial.runs.last_mut() {
            run.outcome = outcome;
        }
        self.save_trial(entry, number, trial).await?;
        tracing::debug!("search {} finished a run of trial {number}", entry.id);
        Ok(())
    }

    async fn save_trial(&self, entry: &Entry, number: usize, trial: Trial) -> Result<(), FleetError> {
        self.records.save_trial(entry.id, number, trial.clone()).await?;
        entry.progress.send_modify(|progress| match progress.trials.get_mut(number) {
            Some(earlier) => *earlier = trial,
            None => progress.trials.push(trial),
        });
        Ok(())
    }

    /// The inner error says why the fleet refuses the sweep, which is the sweep's fault and not the search's.
    async fn submit_part(
        &self,
        entry: &Entry,
        part: &str,
        sweep: &Sweep,
        origin: Origin,
    ) -> Result<Result<JobId, String>, FleetError> {
        let SearchRecord { id, owner, priority, .. } = entry.record();
        let submission = Submission {
            sweep: serde_json::to_string(sweep).map_err(FleetError::invalid)?,
            owner,
            priority,
            idempotency_key: format!("search/{id}/{part}"),
            search: Some(id),
            origin,
        };
        match self.check_and_start(submission).await {
            Ok(status) => Ok(Ok(status.id)),
            Err(error @ (FleetError::Invalid(_) | FleetError::TooLarge(_) | FleetError::KeyReused(_))) => {
                Ok(Err(error.to_string()))
            }
            Err(error) => Err(error),
        }
    }

    /// The score of a sweep that has ended. It has none unless every cell has one.
    async fn outcome(&self, sweep: JobId) -> Result<Outcome, FleetError> {
        let failed = |cause: String| Ok(Outcome::Failed { cause });
        let (mut scores, mut next) = (Vec::new(), Some(0));
        while let Some(first) = next {
            let page;
            (page, next) = match self.cells(sweep, first, usize::MAX).await {
                Err(FleetError::UnknownJob(_)) => return failed("its sweep was deleted".into()),
                other => other?,
            };
            for CellReport { method, target, seeds, draw, outcome, .. } in page {
                match outcome {
                    CellOutcome::Done { scores: cell, .. } => scores.push((draw, cell.f1)),
                    CellOutcome::Pending => {
                        return failed("its sweep was stopped before every cell had a result".into());
                    }
                    CellOutcome::Failed { cause } => {
                        return failed(format!("{method} on {target}, {seeds} seeds, draw {draw}: {cause}"));
                    }
                }
            }
        }
        Ok(Outcome::of_cells(&scores))
    }

    /// The steps after the last trial: starts the winner's sweep, and ends the search once that has ended.
    async fn score_winner(&self, entry: &Entry) -> Result<Vec<watch::Receiver<()>>, FleetError> {
        let record = entry.record();
        let cause = match record.winner_sweep.map(JobId) {
            None => match self.submit_winner(entry).await? {
                Ok(sweep) => {
                    self.update_search(entry, SearchRecord { winner_sweep: Some(sweep.0), ..record }).await?;
                    return Ok(Vec::new());
                }
                Err(cause) => Some(cause),
            },
            Some(sweep) => match self.changes_if_running(sweep).await {
                Some(changes) => return Ok(vec![changes]),
                None => match self.outcome(sweep).await? {
                    Outcome::Failed { cause } => Some(format!("the winner has no score on test: {cause}")),
                    _ => None,
                },
            },
        };
        let ending = if cause.is_none() { JobState::Succeeded } else { JobState::Failed };
        self.end_search(entry, ending, cause).await.map(|()| Vec::new())
    }

    async fn submit_winner(&self, entry: &Entry) -> Result<Result<JobId, String>, FleetError> {
        let Some(point) = entry.study(|study| Some(study.trials[study.winner()?].point.clone())) else {
            let first = entry.first_failure().unwrap_or_default();
            return Ok(Err(format!("no trial has a score at the last rung; {first}")));
        };
        match entry.tuning.winner(&point).and_then(|sweep| Ok((sweep, entry.tuning.winner_spec(&point)?))) {
            Ok((sweep, spec_text)) => {
                self.submit_part(entry, "winner", &sweep, Origin { spec_text, command: WINNER_COMMAND.into() }).await
            }
            Err(invalid) => Ok(Err(invalid.to_string())),
        }
    }
}

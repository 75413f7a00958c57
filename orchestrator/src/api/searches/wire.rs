//! Searches and trials to and from their public messages.

use evgraft_core::search::{Outcome, Ranked, Run, Trial};
use evgraft_proto::v1::{self, trial_run};
use tonic::Status;

use crate::{
    api::wire::{read_state, required, write_state},
    fleet::SearchStatus,
    schedule::JobId,
};

impl From<SearchStatus> for v1::SearchStatus {
    fn from(status: SearchStatus) -> Self {
        let best = |Ranked { trial, rung, f1 }| v1::BestTrial { number: trial as u32, rung: rung as u32, dev_f1: f1 };
        Self {
            search_id: status.id,
            name: status.name,
            owner: status.owner,
            state: write_state(status.state).into(),
            runs: status.runs,
            runs_ended: status.runs_ended,
            runs_failed: status.runs_failed,
            best: status.best.map(best),
            winner_sweep_id: status.winner_sweep.map(|sweep| sweep.0),
            error: status.cause.unwrap_or_default(),
            workers: status.workers,
            work_done: status.work_done,
            work_left: status.work_left,
        }
    }
}

pub(super) fn read_status(status: Option<v1::SearchStatus>) -> Result<SearchStatus, Status> {
    let status = required("status", status)?;
    let best = |best: v1::BestTrial| Ranked { trial: best.number as usize, rung: best.rung as usize, f1: best.dev_f1 };
    Ok(SearchStatus {
        state: required("state", read_state(status.state()))?,
        id: status.search_id,
        name: status.name,
        owner: status.owner,
        runs: status.runs,
        runs_ended: status.runs_ended,
        runs_failed: status.runs_failed,
        best: status.best.map(best),
        winner_sweep: status.winner_sweep_id.map(JobId),
        cause: Some(status.error).filter(|error| !error.is_empty()),
        workers: status.workers,
        work_done: status.work_done,
        work_left: status.work_left,
    })
}

fn bad_settings(error: serde_json::Error) -> Status {
    Status::internal(format!("`settings_json`: {error}"))
}

pub(super) fn write_trial((Trial { point, runs }, number): (Trial, usize)) -> Result<v1::Trial, Status> {
    let run = |Run { sweep, outcome }| {
        let (outcome, dev_f1_deviation) = match outcome {
            Outcome::Running => (None, None),
            Outcome::Scored { f1, deviation } => (Some(trial_run::Outcome::DevF1(f1)), deviation),
            Outcome::Failed { cause } => (Some(trial_run::Outcome::Error(cause)), None),
        };
        v1::TrialRun { sweep_id: sweep, outcome, dev_f1_deviation }
    };
    let settings_json = serde_json::to_string(&point).map_err(bad_settings)?;
    Ok(v1::Trial { number: number as u32, settings_json, runs: runs.into_iter().map(run).collect() })
}

pub(super) fn read_trial(trial: v1::Trial) -> Result<Trial, Status> {
    let run = |run: v1::TrialRun| Run {
        sweep: run.sweep_id,
        outcome: match run.outcome {
            None => Outcome::Running,
            Some(trial_run::Outcome::DevF1(f1)) => Outcome::Scored { f1, deviation: run.dev_f1_deviation },
            Some(trial_run::Outcome::Error(cause)) => Outcome::Failed { cause },
        },
    };
    let point = serde_json::from_str(&trial.settings_json).map_err(bad_settings)?;
    Ok(Trial { point, runs: trial.runs.into_iter().map(run).collect() })
}

//! `evgraft search`: manages the hyperparameter searches that `sweep run` and `sweep submit` start.

mod outputs;
mod start;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use evgraft_core::{
    search::Ranked,
    settings::Settings,
    suggest::{printable, quoted},
};
use evgraft_orchestrator::{
    api::{Client, SearchWatch},
    fleet::SearchStatus,
    store::{JobState, Tally},
};
use outputs::Outputs;
use serde_json::{Value, json};
pub(super) use start::{Run, print_plan, submit, trial_corpora};

use super::{
    export::{self, check_writable},
    progress::{Gauge, Progress},
    session::{Remote, Target, block_on},
    show::{counted, print_json},
};
use crate::{options::Options, signals::Interrupts, terminal::say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List searches, newest first
    #[command(after_help = "Example:\n  evgraft search list --server http://127.0.0.1:7070")]
    List {
        #[command(flatten)]
        target: Target,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show how far a search is, and its best trials
    #[command(after_help = "Example:\n  evgraft search status 1 --server http://127.0.0.1:7070")]
    Status {
        id: u64,
        #[command(flatten)]
        target: Target,
        /// Print one JSON object, with every trial
        #[arg(long)]
        json: bool,
    },
    /// Follow a search until it ends; Ctrl-C stops the watching, and never the search
    #[command(after_help = "Example:\n  evgraft search watch 1 --server http://127.0.0.1:7070")]
    Watch {
        id: u64,
        #[command(flatten)]
        remote: Remote,
    },
    /// Stop a search and its sweeps; their results so far are kept
    #[command(after_help = "Example:\n  evgraft search cancel 1 --server http://127.0.0.1:7070")]
    Cancel {
        id: u64,
        #[command(flatten)]
        remote: Remote,
    },
    /// Write a search's trials.csv and search.html as they stand, and the winner's spec and results
    #[command(after_help = "Example:\n  evgraft search export 1 --out out --server http://127.0.0.1:7070")]
    Export(export::Arguments),
    /// Remove a search and its sweeps for good
    #[command(after_help = "Example:\n  evgraft search delete 1 --server http://127.0.0.1:7070")]
    Delete {
        id: u64,
        #[command(flatten)]
        target: Target,
        /// Cancel a search that is still running, which is otherwise refused
        #[arg(long)]
        force: bool,
    },
}

pub fn run(command: Command, options: &Options, settings: &Settings) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { target, json } => {
            let searches = ask(&target, options, settings, async |client| Ok(client.searches().await?))?;
            if json {
                print_json(&searches.iter().map(to_json).collect())?;
            } else if searches.is_empty() {
                say("there are no searches");
            } else {
                searches.iter().try_for_each(|status| writeln!(io::stdout(), "{}", describe(status)))?;
            }
        }
        Command::Status { id, target, json } => {
            ask(&target, options, settings, async |client| Outputs::of_trials(client, id).await)?.print(json)?;
        }
        Command::Watch { id, remote } => return block_on(async { watch(remote.connect(settings).await?, id).await }),
        Command::Cancel { id, remote } => {
            let status = block_on(async { Ok(remote.connect(settings).await?.cancel_search(id).await?) })?;
            writeln!(io::stdout(), "{}", describe(&status))?;
        }
        Command::Export(export::Arguments { id, out, no_cells, target }) => {
            let (outputs, fetched) = ask(&target, options, settings, async |client| Outputs::fetch(client, id).await)?;
            check_writable(&out)?;
            outputs.write(&out, !no_cells).and(fetched)?;
        }
        Command::Delete { id, target, force } => {
            let delete = async |client: &mut Client| {
                if force {
                    client.cancel_search(id).await?;
                }
                Ok(client.delete_search(id).await?)
            };
            ask(&target, options, settings, delete)?;
            say(format_args!("deleted search {id}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn ask<T>(
    target: &Target,
    options: &Options,
    settings: &Settings,
    work: impl AsyncFnOnce(&mut Client) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    block_on(async { target.open(options, settings).await?.with(work).await })
}

async fn watch(mut client: Client, id: u64) -> anyhow::Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    tokio::select! {
        status = follow(&mut client, id, false) => {
            let status = status?;
            writeln!(io::stdout(), "{}", describe(&status))?;
            Ok(exit_code(&status))
        }
        exit_code = interrupts.next() => {
            say(format_args!("stopped watching; search {id} goes on"));
            Ok(exit_code.into())
        }
    }
}

/// Shows progress until the search has ended, and the first failure at once.
async fn follow(client: &mut Client, id: u64, expects_workers: bool) -> anyhow::Result<SearchStatus> {
    let mut watch = SearchWatch::new(id);
    let mut status = client.next_status(&mut watch).await?;
    let (mut progress, mut told_failure, mut told_winner) = (Progress::new(&status, expects_workers), false, false);
    while status.state == JobState::Running {
        progress.update(&status);
        if let Some(cause) = status.cause.as_ref().filter(|_| !told_failure) {
            say(printable(cause));
            told_failure = true;
        }
        if let Some(best) = status.best.filter(|_| status.winner_sweep.is_some() && !told_winner) {
            say(format_args!("trial {} wins, and is being scored on the test set", best.trial));
            told_winner = true;
        }
        status = client.next_status(&mut watch).await?;
    }
    Ok(status)
}

impl From<&SearchStatus> for Gauge {
    fn from(status: &SearchStatus) -> Self {
        let (cells, failed) = (status.runs, status.runs_failed);
        let tally = Tally { cells, done: status.runs_ended.saturating_sub(failed), reused: 0, failed };
        Self {
            unit: "trial runs",
            tally,
            work_done: status.work_done,
            work_left: status.work_left,
            workers: status.workers,
        }
    }
}

fn exit_code(status: &SearchStatus) -> ExitCode {
    if status.state == JobState::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A search in one line.
fn describe(status: &SearchStatus) -> String {
    let SearchStatus { id, runs_ended, runs_failed, .. } = status;
    let (name, state, runs) = (quoted(&status.name), status.state.name(), counted(status.runs, "trial run"));
    let best = status.best.map(|Ranked { trial, f1, .. }| format!("; trial {trial} is best, with dev F1 {f1:.1}"));
    let cause = status.cause.as_ref().filter(|_| status.state == JobState::Failed).map(|cause| format!("; {cause}"));
    let notes = printable(&best.into_iter().chain(cause).collect::<String>());
    format!("search {id} {name}, {state}: {runs_ended} of {runs} ended, {runs_failed} failed{notes}")
}

fn to_json(status: &SearchStatus) -> Value {
    json!({
        "id": status.id,
        "name": status.name,
        "owner": status.owner,
        "state": status.state.name(),
        "runs": status.runs,
        "runs_ended": status.runs_ended,
        "runs_failed": status.runs_failed,
        "best": status.best.map(|Ranked { trial, rung, f1 }| json!({"trial": trial, "rung": rung, "dev_f1": f1})),
        "winner_sweep": status.winner_sweep.map(|sweep| sweep.0),
        "cause": status.cause,
        "workers": status.workers,
    })
}

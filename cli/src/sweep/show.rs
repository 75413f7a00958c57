//! `evgraft sweep list` and `status`, and the words and JSON for a sweep that other commands share.

use std::{
    io::{self, BufWriter, Write},
    time::SystemTime,
};

use evgraft_core::{
    settings::Settings,
    suggest::{printable, quoted},
};
use evgraft_orchestrator::{
    api::{Client, Description},
    fleet::{CellOutcome, CellReport, JobFilter, JobStatus},
    schedule::JobId,
    store::{JobState, Tally},
};
use evgraft_proto::Timestamp;
use indicatif::HumanDuration;
use serde_json::{Value, json};

use super::session::Target;
use crate::{options::Options, terminal::say};

/// List sweeps, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft sweep list --only running --server http://127.0.0.1:7070")]
pub struct List {
    #[command(flatten)]
    target: Target,
    /// Only this owner's sweeps
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only the sweeps in this state
    #[arg(long, value_name = "STATE", value_parser = JobState::ALL.map(JobState::name), ignore_case = true)]
    only: Option<String>,
    /// List the trials of this search, which are otherwise left out
    #[arg(long, value_name = "ID")]
    search: Option<u64>,
    /// At most this many sweeps [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

/// Show how far a sweep is, why its tasks wait, and what failed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft sweep status 7 --server http://127.0.0.1:7070")]
pub struct Status {
    id: u64,
    #[command(flatten)]
    target: Target,
    /// Show at most this many failed cells
    #[arg(long, value_name = "N", default_value_t = 20)]
    failures: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn list(arguments: List, options: &Options, settings: &Settings) -> anyhow::Result<()> {
    let List { target, owner, only, search, limit, json } = arguments;
    let state = only.and_then(|only| JobState::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(&only)));
    let filter = JobFilter { owner, state, search };
    let list = async |client: &mut Client| Ok(client.jobs(filter, limit.unwrap_or(usize::MAX)).await?);
    let jobs = target.open(options, settings).await?.with(list).await?;
    if json {
        return print_json(&jobs.iter().map(to_json).collect());
    }
    if jobs.is_empty() {
        say("there are no such sweeps");
        return Ok(());
    }
    let row = |job: &JobStatus| {
        let Tally { cells, done, failed, .. } = job.tally;
        let (id, state, done) = (job.id.to_string(), job.state.name().into(), format!("{done}/{cells}"));
        let (owner, name) = (printable(&job.owner), printable(&job.name));
        [id, state, done, failed.to_string(), job.priority.to_string(), ago(job.submitted), owner, name]
    };
    let header = ["id", "state", "done", "failed", "priority", "submitted", "owner", "name"].map(String::from);
    let rows: Vec<_> = [header].into_iter().chain(jobs.iter().map(row)).collect();
    let widths: [usize; 7] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let mut out = BufWriter::new(io::stdout().lock());
    for [fields @ .., name] in &rows {
        fields.iter().zip(widths).try_for_each(|(field, width)| write!(out, "{field:width$}  "))?;
        writeln!(out, "{name}")?;
    }
    Ok(out.flush()?)
}

pub async fn status(arguments: Status, options: &Options, settings: &Settings) -> anyhow::Result<()> {
    let ask = async |client: &mut Client| {
        let Description { status, waiting, .. } = client.describe(JobId(arguments.id)).await?;
        let limit = arguments.failures.min(status.tally.failed as usize);
        Ok((client.cells(status.id, Some(limit)).await?, status, waiting))
    };
    let (failures, status, waiting) = arguments.target.open(options, settings).await?.with(ask).await?;
    let tasks = [("running", waiting.running, "running")].into_iter().chain(waiting.reasons());
    if arguments.json {
        let mut value = to_json(&status);
        value["tasks"] = tasks.map(|(key, count, _)| (key, count)).collect();
        value["failures"] = failures.iter().map(cell_json).collect();
        return print_json(&value);
    }
    let mut out = io::stdout().lock();
    writeln!(out, "{}", describe(&status))?;
    let owner = if status.owner.is_empty() { String::new() } else { format!(" by {}", quoted(&status.owner)) };
    let ended = status.ended.map(|time| format!(", ended {}", ago(time))).unwrap_or_default();
    writeln!(out, "submitted {}{owner} at priority {}{ended}", ago(status.submitted), status.priority)?;
    for (_, count, words) in tasks.filter(|&(_, count, _)| count > 0) {
        writeln!(out, "{} {words}", counted(count, "task"))?;
    }
    failures.iter().filter_map(failure).try_for_each(|line| writeln!(out, "{line}"))?;
    match status.tally.failed.saturating_sub(failures.len() as u32) {
        0 => Ok(()),
        more => Ok(writeln!(out, "{} not shown: raise --failures", counted(more, "failure"))?),
    }
}

fn ago(time: SystemTime) -> String {
    format!("{} ago", HumanDuration(time.elapsed().unwrap_or_default()))
}

pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A sweep in one line.
pub fn describe(JobStatus { id, name, state, tally: Tally { cells, done, reused, failed }, .. }: &JobStatus) -> String {
    let (name, state, cells) = (quoted(name), state.name(), counted(*cells, "cell"));
    format!("sweep {id} {name}, {state}: {done} of {cells} done ({reused} reused), {failed} failed")
}

/// A line on the cell, if it failed.
pub fn failure(CellReport { method, target, seeds, draw, outcome, .. }: &CellReport) -> Option<String> {
    let CellOutcome::Failed { cause } = outcome else { return None };
    Some(printable(&format!("failed: {method} on {target}, {seeds} seeds, draw {draw}: {cause}")))
}

pub fn to_json(status: &JobStatus) -> Value {
    let time = |time: SystemTime| Timestamp::from(time).to_string();
    json!({
        "id": status.id.0,
        "name": status.name,
        "owner": status.owner,
        "priority": status.priority,
        "search": status.search,
        "state": status.state.name(),
        "submitted": time(status.submitted),
        "ended": status.ended.map(time),
        "cells": status.tally.cells,
        "done": status.tally.done,
        "reused": status.tally.reused,
        "failed": status.tally.failed,
        "workers": status.workers,
    })
}

pub fn cell_json(CellReport { index, method, target, seeds, draw, outcome }: &CellReport) -> Value {
    let mut value = json!({"index": index, "method": method, "target": target, "seeds": seeds, "draw": draw});
    match outcome {
        CellOutcome::Pending => {}
        CellOutcome::Done { scores, .. } => value["scores"] = json!(scores),
        CellOutcome::Failed { cause } => value["cause"] = json!(**cause),
    }
    value
}

pub fn print_json(value: &Value) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(format!("{value}\n").as_bytes())?)
}

//! `evgraft sweep submit`, and what `sweep run` shares with it: the submission and the dry run.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use evgraft_core::{security::hide_tokens, settings::Settings};
use evgraft_orchestrator::{
    api::{Client, ClientError},
    fleet::{Estimate, JobStatus, Submission},
    store::Origin,
};
use evgraft_proto::ArtifactClient;

use super::{
    inputs::Inputs,
    search,
    session::{Remote, block_on},
    show::{counted, describe, print_json, to_json},
};
use crate::terminal::say;

/// How often a sweep is submitted, if the orchestrator finds that it has lost or damaged artifacts. It finds them one
/// by one: the vectors, the training set, the test set, and then the results.
pub const SUBMISSIONS: usize = 5;

#[derive(clap::Args)]
pub struct Request {
    /// The sweep's TOML file
    pub spec: PathBuf,
    /// Whose share of the fleet to use [default: the token's name, or else $USER]
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Tasks of a higher priority start first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Check the spec, count its cells and tasks and those that are already stored, and run nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// Start a sweep on a fleet, print its id, and do not wait for it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft sweep submit maven6.toml --server http://127.0.0.1:7070")]
pub struct Arguments {
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    remote: Remote,
    /// Submitting again with the same key gives the first sweep's id, and makes no second sweep
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print the sweep's status, or the dry run's counts, as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn submit(
    Arguments { request, remote, idempotency_key, json }: Arguments,
    settings: &Settings,
) -> anyhow::Result<()> {
    let inputs = Inputs::prepare(&request.spec, settings)?;
    if let Some(tuning) = inputs.tuning.as_ref().filter(|_| request.dry_run) {
        return search::print_plan(tuning.search(), json);
    }
    if request.dry_run && remote.addresses(settings).is_empty() {
        return print_estimate(Estimate::from_scratch(&inputs.sweep)?, json);
    }
    block_on(async {
        let mut client = remote.connect(settings).await?;
        if request.dry_run {
            return print_estimate(client.estimate(serde_json::to_string(&inputs.sweep)?).await?, json);
        }
        let idempotency_key = idempotency_key.unwrap_or_default();
        let submission = Submission { idempotency_key, ..request.submission(&inputs, settings)? };
        if let Some(tuning) = &inputs.tuning {
            return search::submit(&mut client, &inputs, tuning, submission, json).await;
        }
        let mut attempts = 1..SUBMISSIONS;
        let status = loop {
            match send(&mut client, &inputs, submission.clone()).await {
                Err(error) if error.is_lost_artifact() && attempts.next().is_some() => tracing::warn!("{error}"),
                other => break other?,
            }
        };
        say(describe(&status));
        if json { print_json(&to_json(&status)) } else { Ok(writeln!(io::stdout(), "{}", status.id)?) }
    })
}

impl Request {
    pub fn submission(&self, inputs: &Inputs, settings: &Settings) -> anyhow::Result<Submission> {
        let has_token = settings.security.token.is_some() || settings.security.token_file.is_some();
        let user = std::env::var("USER").ok().filter(|_| !has_token);
        Ok(Submission {
            sweep: serde_json::to_string(&inputs.sweep)?,
            owner: self.owner.clone().or(user).unwrap_or_default(),
            priority: self.priority,
            origin: Origin { spec_text: inputs.spec_text.clone(), command: command_line() },
            ..Submission::default()
        })
    }
}

pub async fn send(client: &mut Client, inputs: &Inputs, submission: Submission) -> Result<JobStatus, ClientError> {
    client.call(async |connection| inputs.upload(&ArtifactClient::new(connection)).await).await?;
    client.submit(submission).await
}

pub fn print_estimate(estimate: Estimate, json: bool) -> anyhow::Result<()> {
    if json {
        return print_json(&serde_json::to_value(estimate)?);
    }
    let Estimate { cells, stored_cells, tasks, tasks_to_run } = estimate;
    let (cells, tasks) = (counted(cells, "cell"), counted(tasks, "task"));
    Ok(writeln!(io::stdout(), "{cells}, {stored_cells} already stored\n{tasks}, {tasks_to_run} to run")?)
}

/// This command, as a shell would take it. Reports show it, so a token that was typed into it is hidden.
pub fn command_line() -> String {
    let quote = |word: std::ffi::OsString| {
        let word = word.to_string_lossy();
        let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,".contains(c));
        if plain { format!(" {word}") } else { format!(" '{}'", word.replace('\'', r"'\''")) }
    };
    hide_tokens(&format!("evgraft{}", std::env::args_os().skip(1).map(quote).collect::<String>()))
}

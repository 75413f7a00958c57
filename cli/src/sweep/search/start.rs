//! What `sweep run` and `sweep submit` do with a spec that has a `[search]` table.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{anyhow, bail, ensure};
use evgraft_core::{
    settings::Settings,
    spec::{Point, Search, SweepSpec, Tuning},
};
use evgraft_corpus::Corpus;
use evgraft_orchestrator::{
    api::Client,
    fleet::{SearchStatus, SearchSubmission, Submission},
    plan,
};
use evgraft_proto::ArtifactClient;
use serde_json::json;
use tokio::time::timeout;

use super::{Outputs, describe, exit_code, follow, to_json};
use crate::{
    local::Workers,
    signals::{Interrupts, exit_on_interrupt},
    sweep::{
        doubts,
        inputs::{Inputs, WITH_DEV_CUT, read_corpus},
        session::{CANCEL_PATIENCE, Session, block_on},
        show::{counted, print_json},
        submit::SUBMISSIONS,
        upload::Upload,
    },
    terminal::say,
    worker::cores,
};

/// The corpora that trials train on and are scored on.
pub fn trial_corpora(spec: &SweepSpec, search: &Search, train: &Corpus, test: &Corpus) -> anyhow::Result<[Upload; 2]> {
    let (train, dev) = match &spec.corpus.dev {
        Some(dev) => (train.clone(), read_corpus(spec, dev)?),
        None => plan::cut_dev(train.clone(), spec.experiment.random_seed)?,
    };
    doubts::warn_of_overlap(("training", &train), ("dev", &dev));
    let shared = doubts::warn_of_overlap(("dev", &dev), ("test", test));
    ensure!(shared <= 50, "the dev set is the test set, or most of it, so test labels would choose the settings");
    let cut = if spec.corpus.dev.is_none() { WITH_DEV_CUT } else { "" };
    plan::check(&search.trial(0, &Point::new(), 0)?, &train, &dev).map_err(|error| anyhow!("{cut}{error}"))?;
    Ok([&train, &dev].map(Upload::of))
}

/// The dry run. Which cells are stored is not known, since the trials are not.
pub fn print_plan(search: &Search, json: bool) -> anyhow::Result<()> {
    let rungs = search.rungs().iter().map(|rung| (rung.trials, rung.amount, search.cells_of(rung)));
    if json {
        let rungs = rungs.map(|(trials, amount, cells)| json!({"trials": trials, "amount": amount, "cells": cells}));
        return print_json(&json!({"resource": search.resource(), "rungs": rungs.collect::<Vec<_>>()}));
    }
    for (trials, amount, cells) in rungs {
        let at = search.resource().zip(amount).map(|(key, amount)| format!(" at {key} = {amount}")).unwrap_or_default();
        writeln!(io::stdout(), "{}{at}: {}", counted(trials as u32, "trial"), counted(cells as u32, "cell"))?;
    }
    Ok(())
}

/// `sweep` gives the owner, the priority and the idempotency key.
async fn send(
    client: &mut Client,
    inputs: &Inputs,
    tuning: &Tuning,
    sweep: Submission,
) -> anyhow::Result<SearchStatus> {
    let Submission { owner, priority, idempotency_key, .. } = sweep;
    let submission = SearchSubmission { tuning: serde_json::to_string(tuning)?, owner, priority, idempotency_key };
    // The orchestrator finds damaged corpora one by one, and a search has twice as many as a sweep.
    let mut attempts = 1..2 * SUBMISSIONS;
    loop {
        client.call(async |connection| inputs.upload(&ArtifactClient::new(connection)).await).await?;
        match client.submit_search(submission.clone()).await {
            Err(error) if error.is_lost_artifact() && attempts.next().is_some() => tracing::warn!("{error}"),
            other => return Ok(other?),
        }
    }
}

pub async fn submit(
    client: &mut Client,
    inputs: &Inputs,
    tuning: &Tuning,
    sweep: Submission,
    json: bool,
) -> anyhow::Result<()> {
    let status = send(client, inputs, tuning, sweep).await?;
    say(format_args!("{}\nfollow it with `evgraft search watch {}`", describe(&status), status.id));
    if json { print_json(&to_json(&status)) } else { Ok(writeln!(io::stdout(), "{}", status.id)?) }
}

pub struct Run<'a> {
    pub inputs: &'a Inputs,
    pub tuning: &'a Tuning,
    /// It gives the owner and the priority.
    pub sweep: Submission,
    /// How many workers the user asked for.
    pub workers: Option<u16>,
    pub settings: &'a Settings,
}

impl Run<'_> {
    /// Runs the search, and writes what there is however it ends.
    pub fn execute(
        self,
        session: impl Future<Output = anyhow::Result<Session>>,
        out: &Path,
        with_cells: bool,
    ) -> anyhow::Result<ExitCode> {
        let (outputs, ending) = block_on(async {
            let (mut session, mut workers) = (session.await?, Workers::default());
            let result = self.supervise(&mut session, &mut workers).await;
            workers.stop().await;
            session.orchestrator.stop().await;
            result
        })?;
        exit_on_interrupt()?;
        outputs.write(out, with_cells)?;
        ending
    }

    async fn supervise(
        self,
        Session { client, servers, launcher, orchestrator }: &mut Session,
        workers: &mut Workers,
    ) -> anyhow::Result<(Outputs, anyhow::Result<ExitCode>)> {
        let mut interrupts = Interrupts::catch()?;
        let id = tokio::select! {
            status = send(client, self.inputs, self.tuning, self.sweep) => status?.id,
            error = orchestrator.stopped() => return Err(error),
            _ = interrupts.next() => bail!("interrupted while submitting the search"),
        };
        if !orchestrator.is_local() {
            say(format_args!("submitted as search {id}"));
        }
        let count = self.workers.unwrap_or(if orchestrator.is_local() { cores().get() } else { 0 });
        if count > 0 {
            self.inputs.link_into(&self.settings.artifact_cache());
        }
        workers.fill(launcher, servers, count.into(), self.settings.worker_restarts)?;

        let (ending, has_ended) = tokio::select! {
            status = follow(client, id, count > 0) => (Ok(exit_code(&status?)), true),
            error = orchestrator.stopped() => return Err(error),
            error = workers.supervise(launcher, servers) => (Err(error), false),
            exit_code = interrupts.next() => (Ok(exit_code.into()), false),
        };
        let wind_up = async {
            if !has_ended {
                say("stopping");
                let cancelled = timeout(CANCEL_PATIENCE, client.cancel_search(id)).await;
                cancelled.map_err(|_| anyhow!("the orchestrator does not answer, so search {id} may run on"))??;
            }
            Outputs::fetch(client, id).await
        };
        tokio::select! {
            fetched = wind_up => fetched.map(|(outputs, fetched)| (outputs, fetched.and(ending))),
            error = orchestrator.stopped() => Err(error),
            _ = interrupts.next() => bail!("interrupted before the results of search {id} were written"),
        }
    }
}

//! Takes a sweep through a fleet, local or remote, by the same calls.

use std::time::Duration;

use anyhow::{anyhow, bail};
use evgraft_core::settings::Settings;
use evgraft_orchestrator::{
    api::{Client, ClientError, Watch},
    fleet::{JobStatus, Submission},
    store::JobState,
};
use futures::future;

use super::{Arguments, cells::Cells, inputs::Inputs, progress::Progress};
use crate::{
    local::{Launcher, Process, Workers},
    options::Options,
    serve::default_artifacts,
    signals::Interrupts,
    terminal::say,
    worker::cores,
};

/// How often a sweep is submitted, if the orchestrator finds that it has lost or damaged artifacts. It finds them one
/// by one: the training set, the test set, and then the results.
const SUBMISSIONS: usize = 4;
/// How long a run that is stopping waits for the orchestrator to cancel the sweep.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);

pub enum Ending {
    Finished,
    Interrupted { exit_code: u8 },
    Broken(anyhow::Error),
}

pub struct Run<'a> {
    arguments: &'a Arguments,
    settings: &'a Settings,
    inputs: &'a Inputs,
    launcher: Launcher,
    servers: Vec<String>,
    orchestrator: Option<Process>,
    workers: Workers,
    client: Client,
    interrupts: Interrupts,
    /// The fewest cells that any submission found done.
    reused: u32,
}

impl<'a> Run<'a> {
    /// An error means that the sweep never started. Once it has, the cells so far come back however it ends.
    pub async fn execute(
        arguments: &'a Arguments,
        options: &Options,
        settings: &'a Settings,
        inputs: &'a Inputs,
    ) -> anyhow::Result<(Cells, Ending)> {
        let launcher = Launcher::new(options)?;
        let (orchestrator, servers) = if arguments.server.is_empty() {
            let state = arguments.state.clone().unwrap_or_else(|| arguments.out.join("state"));
            let (process, url) = launcher.orchestrator(&state).await?;
            inputs.link_into(&default_artifacts(&state));
            (Some(process), vec![url])
        } else {
            (None, arguments.server.clone())
        };
        let client = Client::connect(&servers, &launcher.client_settings(settings)).await?;
        let (workers, interrupts, reused) = (Workers::default(), Interrupts::catch()?, u32::MAX);
        let mut run =
            Self { arguments, settings, inputs, launcher, servers, orchestrator, workers, client, interrupts, reused };

        let mut result = run.once().await;
        for _ in 1..SUBMISSIONS {
            let (Err(error) | Ok((_, Ending::Broken(error)))) = &result else { break };
            if !error.downcast_ref().is_some_and(ClientError::is_lost_artifact) {
                break;
            }
            tracing::warn!("{error}; submitting the sweep again to restore it");
            result = run.once().await;
        }
        run.workers.stop().await;
        if let Some(orchestrator) = run.orchestrator {
            orchestrator.stop().await;
        }
        result
    }

    async fn once(&mut self) -> anyhow::Result<(Cells, Ending)> {
        let status = self.submit().await?;
        self.reused = self.reused.min(status.tally.reused);
        let mut cells = Cells::new(self.inputs.sweep.experiment().cell_count(), self.reused);
        let expects_workers = self.start_workers(&status)?;
        let (mut watch, mut progress) = (Watch::new(status.id), Progress::new(&status, expects_workers));

        let ending = tokio::select! {
            followed = follow(&mut self.client, &mut watch, &mut cells, |status| progress.update(status)) => match followed {
                Ok(JobState::Cancelled) => Ending::Broken(anyhow!("sweep {} was cancelled by another client", status.id)),
                Ok(_) => Ending::Finished,
                Err(error) => return Ok((cells, Ending::Broken(error.into()))),
            },
            error = orchestrator_stopped(&mut self.orchestrator) => return Ok((cells, Ending::Broken(error))),
            error = self.workers.supervise(&self.launcher, &self.servers) => Ending::Broken(error),
            exit_code = self.interrupts.next() => Ending::Interrupted { exit_code },
        };
        drop(progress);
        self.workers.stop().await;

        let wind_up = async {
            if !matches!(ending, Ending::Finished) {
                say("stopping");
                let cancel = async {
                    self.client.cancel(status.id).await?;
                    follow(&mut self.client, &mut watch, &mut cells, |_| ()).await
                };
                let cancelled = tokio::time::timeout(CANCEL_PATIENCE, cancel).await;
                cancelled
                    .map_err(|_| anyhow!("the orchestrator does not answer, so sweep {} may run on", status.id))??;
            }
            cells.fetch_details(&self.client).await
        };
        let ending = tokio::select! {
            wound_up = wind_up => match (wound_up, ending) {
                (Ok(()), ending) => ending,
                (Err(error), Ending::Finished) => Ending::Broken(error),
                (Err(error), ending) => {
                    tracing::warn!("{error}");
                    ending
                }
            },
            exit_code = self.interrupts.next() => Ending::Interrupted { exit_code },
        };
        Ok((cells, ending))
    }

    async fn submit(&mut self) -> anyhow::Result<JobStatus> {
        let submission = Submission {
            sweep: serde_json::to_string(&self.inputs.sweep)?,
            owner: self.arguments.owner.clone().or_else(|| std::env::var("USER").ok()).unwrap_or_default(),
            priority: self.arguments.priority,
            idempotency_key: String::new(),
        };
        let submit = async {
            self.inputs.upload(&self.client.artifacts()).await?;
            self.client.submit(submission).await
        };
        tokio::select! {
            status = submit => Ok(status?),
            error = orchestrator_stopped(&mut self.orchestrator) => Err(error),
            _ = self.interrupts.next() => bail!("interrupted while submitting the sweep"),
        }
    }

    /// Starts no more workers than there are cells to run. Returns whether it started any.
    fn start_workers(&mut self, status: &JobStatus) -> anyhow::Result<bool> {
        let is_local = self.orchestrator.is_some();
        let asked = self.arguments.workers.unwrap_or(if is_local { cores().get() } else { 0 });
        let count = u32::from(asked).min(status.tally.cells.saturating_sub(status.tally.done)) as usize;
        if count > 0 {
            self.inputs.link_into(&self.settings.artifact_cache());
        }
        self.workers.fill(&self.launcher, &self.servers, count, self.settings.worker_restarts)?;
        Ok(count > 0)
    }
}

/// Records cells until the sweep has ended, and returns how it did.
async fn follow(
    client: &mut Client,
    watch: &mut Watch,
    cells: &mut Cells,
    mut show: impl FnMut(&JobStatus),
) -> Result<JobState, ClientError> {
    let mut state = JobState::Running;
    while let Some(update) = client.next(watch).await? {
        update.cells.into_iter().for_each(|cell| cells.record(cell));
        show(&update.status);
        state = update.status.state;
    }
    Ok(state)
}

async fn orchestrator_stopped(orchestrator: &mut Option<Process>) -> anyhow::Error {
    let Some(orchestrator) = orchestrator else { return future::pending().await };
    match orchestrator.exited().await {
        Ok(status) => anyhow!("the orchestrator stopped ({status})"),
        Err(error) => error.into(),
    }
}

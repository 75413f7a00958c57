//! `evgraft sweep run`: takes a sweep through a fleet, local or remote, by the same calls.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{anyhow, bail, ensure};
use evgraft_core::settings::Settings;
use evgraft_orchestrator::{
    api::{Client, ClientError},
    fleet::{Estimate, JobStatus, Submission},
    gather::Gathered,
    store::{JobState, Tally},
};

use super::{
    export::{Harvest, SEARCH_FILES, check_writable, name_leftovers},
    inputs::Inputs,
    progress::Progress,
    search,
    session::{CANCEL_PATIENCE, Session, Target, block_on, is_state},
    show::counted,
    submit::{Request, SUBMISSIONS, print_estimate, send},
    watch::Follower,
};
use crate::{
    local::Workers,
    options::Options,
    serve::default_artifacts,
    signals::{Interrupts, exit_on_interrupt},
    terminal::say,
    worker::cores,
};

/// Run every cell of a spec that has no result yet, and write results.csv and report.html
#[derive(clap::Args)]
#[command(after_help = "Examples:
  evgraft sweep run examples/quickstart/sweep.toml --out out
  evgraft sweep run maven6.toml --out out --server http://127.0.0.1:7070")]
pub struct Arguments {
    #[command(flatten)]
    request: Request,
    /// The folder for the results
    #[arg(long, value_name = "DIR", required_unless_present = "dry_run")]
    out: Option<PathBuf>,
    /// Leave out each cell's files of predictions and losses
    #[arg(long)]
    no_cells: bool,
    /// How many workers to start [default: one for each core, or none with a server]
    #[arg(long, value_name = "N")]
    workers: Option<u16>,
    #[command(flatten)]
    target: Target,
    /// Print the dry run's counts as one JSON object
    #[arg(long, requires = "dry_run")]
    json: bool,
}

pub fn run(arguments: &Arguments, options: &Options, settings: &Settings) -> anyhow::Result<ExitCode> {
    let Arguments { request, out, target, workers, .. } = arguments;
    let state = target.state(settings, out.as_ref().map(|out| out.join("state")));
    let has_workers = *workers != Some(0) || state.is_none();
    ensure!(has_workers, "`--workers 0` leaves nothing to run the cells: ask for at least 1, or give --server");
    let inputs = Inputs::prepare(&request.spec, settings)?;
    let submission = request.submission(&inputs, settings)?;
    let open = target.open_on(state.as_deref(), options, settings);

    let Some(out) = out.as_ref().filter(|_| !request.dry_run) else {
        if let Some(tuning) = &inputs.tuning {
            return search::print_plan(tuning.search(), arguments.json).map(|()| ExitCode::SUCCESS);
        }
        let estimate = if state.as_deref().map_or(target.has_server(settings), is_state) {
            let estimate = async |client: &mut Client| Ok(client.estimate(submission.sweep).await?);
            block_on(async { open.await?.with(estimate).await })?
        } else {
            Estimate::from_scratch(&inputs.sweep)?
        };
        return print_estimate(estimate, arguments.json).map(|()| ExitCode::SUCCESS);
    };
    check_writable(out)?;
    let open = async {
        let session = open.await?;
        state.iter().for_each(|state| inputs.link_into(&default_artifacts(state)));
        anyhow::Ok(session)
    };
    if let Some(tuning) = &inputs.tuning {
        let run = search::Run { inputs: &inputs, tuning, sweep: submission, workers: *workers, settings };
        return run.execute(open, out, !arguments.no_cells);
    }
    let (cells, ending, reused) = block_on(async {
        let session = open.await?;
        let (workers, interrupts, inputs, submission) =
            (Workers::default(), Interrupts::catch()?, &inputs, &submission);
        Run { arguments, settings, inputs, submission, session, workers, interrupts, reused: u32::MAX }.execute().await
    })?;
    exit_on_interrupt()?;
    let (tally, Inputs { sweep, train, scored, .. }) = (cells.tally(reused), inputs);
    // A run that broke before it heard of any cell has nothing to put in the place of an earlier run's files.
    if tally.done + tally.failed > 0 || !matches!(ending, Ending::Broken(_)) {
        Harvest { sweep, cells, train, scored, origin: submission.origin }.write(out, !arguments.no_cells)?;
        name_leftovers(out, SEARCH_FILES);
        say(summary(tally));
    }
    match ending {
        Ending::Finished => Ok(if tally.done == tally.cells { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        Ending::Interrupted { exit_code } => Ok(exit_code.into()),
        Ending::Broken(error) => Err(error),
    }
}

fn summary(Tally { cells, done, reused, failed }: Tally) -> String {
    let mut line = format!("{}: {} run, {reused} reused", counted(cells, "cell"), done - reused);
    for (count, what) in [(failed, "failed"), (cells - done - failed, "not run")] {
        if count > 0 {
            line += &format!(", {count} {what}");
        }
    }
    if done < cells { line + "; run the command again to do the rest" } else { line }
}

enum Ending {
    Finished,
    Interrupted { exit_code: u8 },
    Broken(anyhow::Error),
}

struct Run<'a> {
    arguments: &'a Arguments,
    settings: &'a Settings,
    inputs: &'a Inputs,
    submission: &'a Submission,
    session: Session,
    workers: Workers,
    interrupts: Interrupts,
    /// The fewest cells that any submission found done.
    reused: u32,
}

impl Run<'_> {
    /// An error means that the sweep never started. Once it has, the cells so far come back however it ends, with the
    /// number of them that were reused.
    async fn execute(mut self) -> anyhow::Result<(Gathered, Ending, u32)> {
        let mut result = self.once().await;
        for _ in 1..SUBMISSIONS {
            let (Err(error) | Ok((_, Ending::Broken(error)))) = &result else { break };
            if !error.downcast_ref().is_some_and(ClientError::is_lost_artifact) {
                break;
            }
            tracing::warn!("{error}; submitting the sweep again to restore it");
            result = self.once().await;
        }
        self.workers.stop().await;
        self.session.orchestrator.stop().await;
        result.map(|(cells, ending)| (cells, ending, self.reused))
    }

    async fn once(&mut self) -> anyhow::Result<(Gathered, Ending)> {
        let status = tokio::select! {
            status = send(&mut self.session.client, self.inputs, self.submission.clone()) => status?,
            error = self.session.orchestrator.stopped() => return Err(error),
            _ = self.interrupts.next() => bail!("interrupted while submitting the sweep"),
        };
        self.reused = self.reused.min(status.tally.reused);
        let expects_workers = self.start_workers(&status)?;
        let (id, mut progress, mut follower) =
            (status.id, Progress::new(&status, expects_workers), Follower::new(status));
        let Session { client, servers, launcher, orchestrator } = &mut self.session;
        if !orchestrator.is_local() {
            say(format_args!("submitted as sweep {id}"));
        }

        let ending = tokio::select! {
            followed = follower.follow(client, |status| progress.update(status), |_| Ok(())) => match followed {
                Ok(()) if follower.status.state == JobState::Cancelled => {
                    Ending::Broken(anyhow!("sweep {id} was cancelled by another client"))
                }
                Ok(()) => Ending::Finished,
                Err(error) => return Ok((follower.cells, Ending::Broken(error))),
            },
            error = orchestrator.stopped() => return Ok((follower.cells, Ending::Broken(error))),
            error = self.workers.supervise(launcher, servers) => Ending::Broken(error),
            exit_code = self.interrupts.next() => Ending::Interrupted { exit_code },
        };
        drop(progress);
        self.workers.stop().await;

        let wind_up = async {
            if !matches!(ending, Ending::Finished) {
                say("stopping");
                let cancel = async {
                    client.cancel(id).await?;
                    follower.follow(client, |_| (), |_| Ok(())).await
                };
                let cancelled = tokio::time::timeout(CANCEL_PATIENCE, cancel).await;
                cancelled.map_err(|_| anyhow!("the orchestrator does not answer, so sweep {id} may run on"))??;
            }
            anyhow::Ok(client.fetch_details(&mut follower.cells).await?)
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
            error = orchestrator.stopped() => Ending::Broken(error),
            exit_code = self.interrupts.next() => Ending::Interrupted { exit_code },
        };
        Ok((follower.cells, ending))
    }

    /// Starts no more workers than there are cells to run. Returns whether it started any.
    fn start_workers(&mut self, status: &JobStatus) -> anyhow::Result<bool> {
        let Session { servers, launcher, orchestrator, .. } = &self.session;
        let asked = self.arguments.workers.unwrap_or(if orchestrator.is_local() { cores().get() } else { 0 });
        let count = u32::from(asked).min(status.tally.cells.saturating_sub(status.tally.done)) as usize;
        if count > 0 {
            self.inputs.link_into(&self.settings.artifact_cache());
        }
        self.workers.fill(launcher, servers, count, self.settings.worker_restarts)?;
        Ok(count > 0)
    }
}

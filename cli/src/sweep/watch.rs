//! `evgraft sweep watch`, and the following of a sweep that `sweep run` shares with it.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use evgraft_core::settings::Settings;
use evgraft_orchestrator::{
    api::{Client, Watch},
    fleet::{CellReport, JobStatus},
    gather::Gathered,
    schedule::JobId,
    store::JobState,
};

use super::{
    progress::Progress,
    session::Remote,
    show::{cell_json, describe, failure, print_json, to_json},
};
use crate::{signals::Interrupts, terminal::say};

/// Past this many, failures are only counted: one cause tends to fail many cells.
const MOST_FAILURES_SHOWN: usize = 50;

/// Follow a sweep until it ends; Ctrl-C stops the watching, and never the sweep
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft sweep watch 7 --server http://127.0.0.1:7070")]
pub struct Arguments {
    id: u64,
    #[command(flatten)]
    remote: Remote,
    /// Print a line of JSON for each cell as it ends, and then one for the sweep
    #[arg(long)]
    json: bool,
}

pub async fn watch(Arguments { id, remote, json }: Arguments, settings: &Settings) -> anyhow::Result<ExitCode> {
    let mut client = remote.connect(settings).await?;
    let status = client.describe(JobId(id)).await?.status;
    let mut interrupts = Interrupts::catch()?;
    let (mut progress, mut follower) = (Progress::new(&status, false), Follower::new(status));
    let on_cell = |cell: &CellReport| if json { print_json(&cell_json(cell)) } else { Ok(()) };
    tokio::select! {
        followed = follower.follow(&mut client, |status| progress.update(status), on_cell) => followed?,
        exit_code = interrupts.next() => {
            say(format_args!("stopped watching; sweep {id} goes on"));
            return Ok(exit_code.into());
        }
    }
    drop(progress);
    let status = follower.status;
    writeln!(io::stdout(), "{}", if json { to_json(&status).to_string() } else { describe(&status) })?;
    Ok(if status.state == JobState::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What the client knows of a sweep.
pub struct Follower {
    pub status: JobStatus,
    pub cells: Gathered,
    watch: Watch,
    failures: usize,
}

impl Follower {
    pub fn new(status: JobStatus) -> Self {
        Self { cells: Gathered::new(status.tally.cells as usize), watch: Watch::new(status.id), status, failures: 0 }
    }

    /// Records cells until the sweep has ended, and shows failures at once. It may be dropped and called again.
    pub async fn follow(
        &mut self,
        client: &mut Client,
        mut on_status: impl FnMut(&JobStatus),
        mut on_cell: impl FnMut(&CellReport) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(update) = client.next(&mut self.watch).await? {
            for cell in &update.cells {
                if self.cells.record(cell) {
                    failure(cell).into_iter().for_each(|line| self.show_failure(line));
                    on_cell(cell)?;
                }
            }
            on_status(&update.status);
            self.status = update.status;
        }
        Ok(())
    }

    fn show_failure(&mut self, line: String) {
        self.failures += 1;
        if self.failures <= MOST_FAILURES_SHOWN {
            say(line);
        } else if self.failures == MOST_FAILURES_SHOWN + 1 {
            say("more cells failed: results.csv will have their causes");
        }
    }
}

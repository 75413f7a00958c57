//! `evgraft sweep`: runs an experiment on a fleet, and writes its results.

mod cells;
mod inputs;
mod progress;
mod run;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{anyhow, ensure};
use evgraft_core::settings::Settings;
use evgraft_orchestrator::{
    report::{Results, Scoreboard},
    store::Tally,
};
use inputs::Inputs;
use run::{Ending, Run};
use tokio::runtime::Builder;

use crate::{block_on, options::Options, signals::exit_on_interrupt, terminal::say};

#[derive(clap::Subcommand)]
pub enum Command {
    Run(Arguments),
}

/// Run every cell of a spec that has no result yet, and write results.csv and report.html
#[derive(clap::Args)]
#[command(after_help = "Examples:
  evgraft sweep run examples/quickstart/sweep.toml --out out
  evgraft sweep run maven6.toml --out out --server http://127.0.0.1:7070")]
pub struct Arguments {
    /// The sweep's TOML file
    spec: PathBuf,
    /// The folder for the results
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many workers to start [default: one for each core, or none with --server]
    #[arg(long, value_name = "N")]
    workers: Option<u16>,
    /// Use this orchestrator and start none; repeat it to name others to try
    #[arg(long, value_name = "URL")]
    server: Vec<String>,
    /// The folder of stored results, which sweeps can share [default: OUT/state]
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    state: Option<PathBuf>,
    /// Whose share of the fleet to use [default: $USER]
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Tasks of a higher priority start first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
}

pub fn run(Command::Run(arguments): Command, options: &Options, settings: &Settings) -> anyhow::Result<ExitCode> {
    let has_workers = arguments.workers != Some(0) || !arguments.server.is_empty();
    ensure!(has_workers, "`--workers 0` leaves nothing to run the cells: ask for at least 1, or give --server");
    let inputs = Inputs::prepare(&arguments.spec, settings)?;
    let out = &arguments.out;
    // Now, so that a folder that cannot be written is not found out after the training.
    let writable = std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
    writable.map_err(|error| anyhow!("cannot write to {}: {error}", out.display()))?;

    let (cells, ending) =
        block_on(Builder::new_current_thread(), Run::execute(&arguments, options, settings, &inputs))?;
    exit_on_interrupt()?;
    let tally = cells.tally();
    let board = Scoreboard::new(inputs.sweep, cells.into_states())?;
    let results = Results {
        board: &board,
        train: &inputs.train,
        scored: &inputs.scored,
        spec_text: &inputs.spec_text,
        command: &command_line(),
        version: env!("CARGO_PKG_VERSION"),
    };
    results.write(out)?;
    match io::stdout().write_all(board.table().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    say(format_args!("wrote {} and {}", out.join("results.csv").display(), out.join("report.html").display()));
    say(summary(tally));
    match ending {
        Ending::Finished => Ok(if tally.done == tally.cells { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        Ending::Interrupted { exit_code } => Ok(exit_code.into()),
        Ending::Broken(error) => Err(error),
    }
}

fn summary(Tally { cells, done, reused, failed }: Tally) -> String {
    let mut line = format!("{cells} cell{}: {} run, {reused} reused", if cells == 1 { "" } else { "s" }, done - reused);
    for (count, what) in [(failed, "failed"), (cells - done - failed, "not run")] {
        if count > 0 {
            line += &format!(", {count} {what}");
        }
    }
    if done < cells { line + "; run the command again to do the rest" } else { line }
}

/// This command, as a shell would take it.
fn command_line() -> String {
    let quote = |word: std::ffi::OsString| {
        let word = word.to_string_lossy();
        let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,".contains(c));
        if plain { format!(" {word}") } else { format!(" '{}'", word.replace('\'', r"'\''")) }
    };
    std::iter::once("evgraft".into()).chain(std::env::args_os().skip(1).map(quote)).collect()
}

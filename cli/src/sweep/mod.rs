//! `evgraft sweep`: runs experiments on a fleet, and manages them there.

mod doubts;
mod export;
mod inputs;
mod manage;
mod progress;
mod run;
pub mod search;
mod session;
mod show;
mod submit;
pub mod upload;
mod watch;

pub use session::Remote;
use std::process::ExitCode;

use evgraft_core::settings::Settings;

use crate::options::Options;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(run::Arguments),
    Submit(submit::Arguments),
    List(show::List),
    Status(show::Status),
    Watch(watch::Arguments),
    /// Stop sweeps; their results so far are kept
    #[command(after_help = "Example:\n  evgraft sweep cancel 7 --server http://127.0.0.1:7070")]
    Cancel(manage::Sweeps),
    /// Run the failed cells of sweeps again, and those that a cancelled sweep never got to
    #[command(after_help = "Example:\n  evgraft sweep retry 7 --server http://127.0.0.1:7070")]
    Retry(manage::Sweeps),
    Export(export::Arguments),
    Delete(manage::Delete),
}

pub fn run(command: Command, options: &Options, settings: &Settings) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(arguments) => return run::run(&arguments, options, settings),
        Command::Watch(arguments) => return session::block_on(watch::watch(arguments, settings)),
        Command::Submit(arguments) => submit::submit(arguments, settings),
        Command::List(arguments) => session::block_on(show::list(arguments, options, settings)),
        Command::Status(arguments) => session::block_on(show::status(arguments, options, settings)),
        Command::Cancel(arguments) => session::block_on(manage::cancel(arguments, settings)),
        Command::Retry(arguments) => session::block_on(manage::retry(arguments, settings)),
        Command::Export(arguments) => export::export(arguments, options, settings),
        Command::Delete(arguments) => session::block_on(manage::delete(arguments, options, settings)),
    }
    .map(|()| ExitCode::SUCCESS)
}

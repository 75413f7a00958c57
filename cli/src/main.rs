//! The `evgraft` binary: arguments in, calls out, progress on the terminal.

mod corpus;
mod credentials;
mod local;
mod options;
mod serve;
mod signals;
mod sweep;
mod terminal;
mod worker;
mod workers;

use std::{io, process::ExitCode};

use clap::Parser;
use evgraft_core::security::hide_tokens;
use options::Options;

#[derive(Parser)]
#[command(version, about, after_help = "Example:\n  evgraft sweep run examples/quickstart/sweep.toml --out out")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compare methods and numbers of seeds on an annotated corpus
    #[command(subcommand)]
    Sweep(sweep::Command),
    /// Manage searches for the best settings, which `sweep run` starts from a spec with a `[search]` table
    #[command(subcommand)]
    Search(sweep::search::Command),
    /// Look into corpus files
    #[command(subcommand)]
    Corpus(corpus::Command),
    /// Make the certificates and tokens that a farm needs to serve other hosts
    #[command(subcommand)]
    Credentials(credentials::Command),
    Serve(serve::Arguments),
    Worker(worker::Arguments),
    Workers(workers::Arguments),
    Upload(sweep::upload::Arguments),
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::say(hide_tokens(&format!("error: {error}")));
        ExitCode::FAILURE
    })
}

fn run(Arguments { command, options }: Arguments) -> anyhow::Result<ExitCode> {
    let settings = options.settings()?;
    let is_service = matches!(command, Command::Serve(_) | Command::Worker(_)) && !options.supervised;
    terminal::start_logging(settings.log.as_deref(), is_service)?;
    match command {
        Command::Sweep(command) => return sweep::run(command, &options, &settings),
        Command::Search(command) => return sweep::search::run(command, &options, &settings),
        Command::Upload(arguments) => sweep::upload::run(arguments, &settings)?,
        Command::Corpus(command) => corpus::run(command)?,
        Command::Credentials(command) => credentials::run(command)?,
        Command::Serve(arguments) => serve::run(arguments, &options, &settings)?,
        Command::Worker(arguments) => worker::run(arguments, &options, &settings)?,
        Command::Workers(arguments) => workers::run(arguments, &settings)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `work` to its end. Blocking calls that it left behind are not waited for.
fn block_on<T>(
    mut runtime: tokio::runtime::Builder,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

//! `evgraft serve`: runs an orchestrator.

use std::{
    convert::Infallible,
    io::{self, Write},
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::anyhow;
use evgraft_core::{folder::ArtifactFolder, settings::Settings};
use evgraft_orchestrator::{
    api::{Access, Listener, Role},
    artifacts::Artifacts,
    fleet::{Fleet, Unfinished},
    schedule::Policy,
    store::{Embedded, Records},
};
use futures::FutureExt;
use tokio::runtime::Builder;

use crate::{block_on, options::Options, signals::run_service};

/// Run an orchestrator, and print its address
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft serve --listen 127.0.0.1:7070 --state farm")]
pub struct Arguments {
    /// A loopback address; port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7070", value_parser = socket_address)]
    listen: SocketAddr,
    /// The folder of jobs and results; unfinished sweeps in it are resumed
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// The folder of corpora, vectors, models and predictions, as a path or a file:// URL [default: STATE/artifacts]
    #[arg(long, value_name = "URL", value_parser = folder)]
    artifacts: Option<PathBuf>,
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT ({error})"))?;
    addresses.next().ok_or_else(|| "this host has no address".into())
}

fn folder(url: &str) -> Result<PathBuf, &'static str> {
    match url.split_once("://") {
        None => Ok(url.into()),
        Some(("file", path)) => Ok(path.into()),
        Some(_) => Err("artifacts are kept in a folder: give a path or a file:// URL"),
    }
}

pub fn default_artifacts(state: &Path) -> PathBuf {
    state.join("artifacts")
}

pub fn run(arguments: Arguments, options: &Options, settings: &Settings) -> anyhow::Result<()> {
    // A local run submits its own sweep, and must not carry on with that of an earlier spec.
    let unfinished = if options.supervised { Unfinished::Cancel } else { Unfinished::Resume };
    let service = serve(arguments, settings, options.access(settings)?, unfinished).map(|Err(error)| error);
    block_on(Builder::new_multi_thread(), run_service(options.supervised, service))
}

async fn serve(
    arguments: Arguments,
    settings: &Settings,
    access: Access,
    unfinished: Unfinished,
) -> anyhow::Result<Infallible> {
    let listener = Listener::bind(arguments.listen, access)?;
    let records = Records(Arc::new(Embedded::open(&arguments.state)?));
    let path = arguments.artifacts.unwrap_or_else(|| default_artifacts(&arguments.state));
    let folder = ArtifactFolder::open(&path).map_err(|error| anyhow!("cannot use {}: {error}", path.display()))?;
    let Settings { lease, retries, backoff, crash_limit, .. } = *settings;
    let policy = Policy { lease, retries, backoff, crash_limit };
    let fleet = Fleet::open(records, Artifacts(Arc::new(folder)), policy, unfinished).await?;
    writeln!(io::stdout(), "{}", listener.url())?;
    Ok(listener.serve(Role::Leader(fleet)).await?)
}

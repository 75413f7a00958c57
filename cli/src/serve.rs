//! `evgraft serve`: runs an orchestrator.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    io::{self, Write},
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use evgraft_core::{id::ArtifactId, settings::Settings};
use evgraft_orchestrator::{
    api::{Listener, Role},
    artifacts::{Artifacts, Place},
    fleet::{Fleet, Unfinished},
    leadership::{Alone, Orchestrator, Protection, Safeguard, Seat},
    schedule::Policy,
    store::{Embedded, Records},
};
use futures::FutureExt;
use tokio::runtime::Builder;
use url::Url;

use crate::{block_on, options::Options, signals::run_service};

/// Long enough for a worker to find another leader, or to get over a broken link.
const GRACE: Duration = Duration::from_secs(2);
/// On loopback, a worker that is alive is back at its first try.
const LOCAL_GRACE: Duration = Duration::from_millis(250);

const EXAMPLES: &str = "Examples:
  evgraft serve --listen 127.0.0.1:7070 --state farm
  evgraft serve --listen 127.0.0.1:7070 --etcd http://127.0.0.1:2379 --artifacts s3://bucket/farm";

/// Run an orchestrator, and print its address
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("store").required(true))]
pub struct Arguments {
    /// Any but a loopback address needs TLS and tokens; port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7070", value_parser = socket_address)]
    listen: SocketAddr,
    /// The folder of jobs and results; unfinished sweeps in it are resumed
    #[arg(long, value_name = "DIR", group = "store")]
    state: Option<PathBuf>,
    /// Keep jobs and results in etcd, and elect a leader through it; repeat it or use commas to name each member
    #[arg(long, value_name = "URL", group = "store", value_delimiter = ',')]
    etcd: Vec<String>,
    /// Where corpora, vectors, models and predictions are kept: a folder or s3://BUCKET/PREFIX [default: STATE/artifacts,
    /// or with --etcd a folder among the user's data]
    #[arg(long, value_name = "URL")]
    artifacts: Option<String>,
    /// Where standbys send workers and clients while this orchestrator leads [default: the address that it listens on]
    #[arg(long, value_name = "URL", conflicts_with = "state", value_parser = origin)]
    advertise: Option<String>,
    /// Serve a fleet that has used TLS or tokens without them, and record that it no longer needs them
    #[arg(long)]
    lower_protection: bool,
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT ({error})"))?;
    addresses.next().ok_or_else(|| "this host has no address".into())
}

fn origin(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.map(|url| url.origin().ascii_serialization()).ok_or("expected https://HOST:PORT or http://HOST:PORT")
}

pub fn default_artifacts(state: &Path) -> PathBuf {
    state.join("artifacts")
}

/// It serves the orchestrators of one host. The fleet's marker turns away one that has another such folder.
fn default_etcd_artifacts(etcd: &[String], settings: &Settings) -> anyhow::Result<PathBuf> {
    let data = dirs::data_dir().context("this user has no data folder: name a place with --artifacts")?;
    let fleet = serde_json::to_vec(&(BTreeSet::from_iter(etcd), &settings.cluster.etcd_prefix))?;
    Ok(data.join("evgraft").join(format!("artifacts-{:.12}", ArtifactId::of(&fleet))))
}

pub fn run(arguments: Arguments, options: &Options, settings: &Settings) -> anyhow::Result<()> {
    let Settings { lease, retries, backoff, crash_limit, .. } = *settings;
    let grace = lease.min(if options.supervised { LOCAL_GRACE } else { GRACE });
    let policy = Policy { lease, grace, retries, backoff, crash_limit };
    block_on(Builder::new_multi_thread(), async {
        let listener = Listener::bind(arguments.listen, options.access(settings)?)?;
        let seat: Arc<dyn Seat> = match arguments.state.clone() {
            Some(state) if options.supervised => {
                return run_service(true, serve_once(&state, policy, &listener).map(|Err(error)| error)).await;
            }
            Some(state) => Arc::new(Alone { state, artifacts_apart: arguments.artifacts.is_some() }),
            None => elected(&arguments.etcd, advertised(&arguments, &listener)?, settings)?,
        };
        let place = match (&arguments.artifacts, &arguments.state) {
            (Some(url), _) => Place::open(url, settings.cluster.s3_instance_credentials)?,
            (None, Some(state)) => Place::folder(default_artifacts(state))?,
            (None, None) => Place::folder(default_etcd_artifacts(&arguments.etcd, settings)?)?,
        };
        let security = &settings.security;
        let own = Protection { tls: security.tls_cert.is_some(), tokens: security.tokens_file.is_some() };
        let safeguard = Safeguard { own, may_lower: arguments.lower_protection };
        let service = serve(seat.clone(), place, policy, safeguard, &listener).map(|Err(error)| error);
        let stopped = run_service(options.supervised, service).await;
        seat.resign().await;
        stopped
    })
}

async fn serve(
    seat: Arc<dyn Seat>,
    place: Place,
    policy: Policy,
    safeguard: Safeguard,
    listener: &Listener,
) -> anyhow::Result<Infallible> {
    let orchestrator = Orchestrator::start(seat, place, policy, safeguard).await?;
    writeln!(io::stdout(), "{}", listener.url())?;
    Ok(orchestrator.run(listener).await?)
}

/// For a local run, which stops at the first fault since its user is waiting. It submits its own sweep, and must not carry
/// on with that of an earlier spec.
async fn serve_once(state: &Path, policy: Policy, listener: &Listener) -> anyhow::Result<Infallible> {
    let records = Records(Arc::new(Embedded::open(state)?));
    let artifacts = Artifacts(Place::folder(default_artifacts(state))?.blobs());
    let fleet = Fleet::open(records, artifacts, policy, Unfinished::Cancel).await?;
    writeln!(io::stdout(), "{}", listener.url())?;
    Ok(listener.serve(Role::Leader(fleet)).await?)
}

/// Refuses a URL that no worker could use.
fn advertised(arguments: &Arguments, listener: &Listener) -> anyhow::Result<String> {
    let own = listener.url();
    match &arguments.advertise {
        Some(url) if url.starts_with("https:") != own.starts_with("https:") => {
            bail!("--advertise is {url}, but this orchestrator serves {own}: the two need the same scheme")
        }
        Some(url) => Ok(url.clone()),
        None if arguments.listen.ip().is_unspecified() => {
            bail!("--listen {} needs --advertise, the URL at which others reach this orchestrator", arguments.listen)
        }
        None => Ok(own),
    }
}

#[cfg(feature = "etcd")]
fn elected(etcd: &[String], url: String, settings: &Settings) -> anyhow::Result<Arc<dyn Seat>> {
    Ok(Arc::new(evgraft_orchestrator::leadership::Elected::new(etcd, url, &settings.cluster)?))
}

#[cfg(not(feature = "etcd"))]
fn elected(_: &[String], _: String, _: &Settings) -> anyhow::Result<Arc<dyn Seat>> {
    bail!("this build has no etcd: install `protoc`, and build with `cargo build --release --features etcd`")
}

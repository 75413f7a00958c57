//! Reaches the orchestrator that a command is meant for: a running one, or one of its own on a state folder.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use evgraft_core::settings::Settings;
use evgraft_orchestrator::api::Client;
use futures::future;
use tokio::runtime::Builder;

use crate::{
    local::{Launcher, Process},
    options::Options,
};

/// How long a run that is stopping waits for its job to be cancelled. Another Ctrl-C ends the wait.
pub const CANCEL_PATIENCE: Duration = Duration::from_secs(20);

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    crate::block_on(Builder::new_current_thread(), work)
}

#[derive(clap::Args)]
pub struct Remote {
    /// The orchestrator's address; repeat it to name others to try [default: the setting `server`]
    #[arg(long, value_name = "URL")]
    server: Vec<String>,
}

impl Remote {
    pub fn addresses<'a>(&'a self, settings: &'a Settings) -> &'a [String] {
        if self.server.is_empty() { &settings.server } else { &self.server }
    }

    pub fn required<'a>(&'a self, settings: &'a Settings) -> anyhow::Result<&'a [String]> {
        let addresses = self.addresses(settings);
        ensure!(!addresses.is_empty(), "name the orchestrator with --server URL, or with the setting `server`");
        Ok(addresses)
    }

    pub async fn connect(&self, settings: &Settings) -> anyhow::Result<Client> {
        Ok(Client::connect(self.required(settings)?, settings).await?)
    }
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    remote: Remote,
    /// Use this folder of stored results, and no server; `sweep run` keeps one in OUT/state
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    state: Option<PathBuf>,
}

impl Target {
    /// The state folder to use, or `None` for a server. `fallback` is for when neither was named.
    pub fn state(&self, settings: &Settings, fallback: Option<PathBuf>) -> Option<PathBuf> {
        self.state.clone().or(fallback.filter(|_| !self.has_server(settings)))
    }

    pub fn has_server(&self, settings: &Settings) -> bool {
        !self.remote.addresses(settings).is_empty()
    }

    /// It makes no state folder.
    pub async fn open(&self, options: &Options, settings: &Settings) -> anyhow::Result<Session> {
        if let Some(state) = &self.state {
            ensure!(is_state(state), "{} is not a state folder: `sweep run` keeps one in OUT/state", state.display());
        }
        self.open_on(self.state.as_deref(), options, settings).await
    }

    pub async fn open_on(
        &self,
        state: Option<&Path>,
        options: &Options,
        settings: &Settings,
    ) -> anyhow::Result<Session> {
        let launcher = Launcher::new(options)?;
        let Some(state) = state else {
            let (client, servers) = (self.remote.connect(settings).await?, self.remote.addresses(settings).to_vec());
            return Ok(Session { client, servers, launcher, orchestrator: Orchestrator(None) });
        };
        let (process, url) = launcher.orchestrator(state).await?;
        let servers = vec![url];
        let client = Client::connect(&servers, &launcher.client_settings(settings)).await?;
        Ok(Session { client, servers, launcher, orchestrator: Orchestrator(Some(process)) })
    }
}

pub fn is_state(folder: &Path) -> bool {
    folder.join("state.redb").is_file()
}

pub struct Session {
    pub client: Client,
    pub servers: Vec<String>,
    pub launcher: Launcher,
    pub orchestrator: Orchestrator,
}

impl Session {
    /// Does `work`, and then stops the command's own orchestrator.
    pub async fn with<T>(mut self, work: impl AsyncFnOnce(&mut Client) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let result = tokio::select! {
            result = work(&mut self.client) => result,
            error = self.orchestrator.stopped() => Err(error),
        };
        self.orchestrator.stop().await;
        result
    }
}

/// The command's own, if it has one.
pub struct Orchestrator(Option<Process>);

impl Orchestrator {
    pub fn is_local(&self) -> bool {
        self.0.is_some()
    }

    pub async fn stopped(&mut self) -> anyhow::Error {
        let Some(process) = &mut self.0 else { return future::pending().await };
        match process.exited().await {
            Ok(status) => anyhow!("the orchestrator stopped ({status})"),
            Err(error) => error.into(),
        }
    }

    pub async fn stop(self) {
        if let Some(process) = self.0 {
            process.stop().await;
        }
    }
}

//! The orchestrator and workers that a command starts for itself. They end when they are dropped or the command dies.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::OnceLock,
};

use anyhow::{anyhow, bail};
use evgraft_core::{security::Token, settings::Settings};
use futures::future;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdin, Command},
};

use crate::options::Options;

pub struct Launcher {
    program: PathBuf,
    flags: Vec<OsString>,
    /// Set once it starts an orchestrator, to keep the host's other users out of it.
    token: OnceLock<Token>,
}

pub struct Process {
    child: Child,
    /// The child exits when this closes. It is kept apart, since waiting for a child closes its standard input.
    _lifeline: Option<ChildStdin>,
}

impl Process {
    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Why a worker that has exited was turned away for good, which is all that a worker prints.
    async fn refusal(&mut self) -> Option<String> {
        let mut cause = String::new();
        self.child.stdout.take()?.read_to_string(&mut cause).await.ok()?;
        (!cause.is_empty()).then_some(cause)
    }

    /// Safe at any moment: whatever a client was told is already durable.
    pub async fn stop(mut self) {
        self.child.kill().await.ok();
    }
}

impl Launcher {
    pub fn new(options: &Options) -> io::Result<Self> {
        Ok(Self { program: std::env::current_exe()?, flags: options.for_child(), token: OnceLock::new() })
    }

    /// The settings for a client: with the token of the local orchestrator, if one was started.
    pub fn client_settings(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        settings.security.token = self.token.get().cloned().or(settings.security.token);
        settings
    }

    fn start(&self, configure: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<Process> {
        let mut command = Command::new(&self.program);
        configure(&mut command).args(&self.flags).stdin(Stdio::piped()).kill_on_drop(true);
        command.envs(self.token.get().map(|token| ("EVGRAFT_TOKEN", token.expose())));
        let mut child = command.spawn().map_err(|error| anyhow!("cannot start {}: {error}", self.program.display()))?;
        Ok(Process { _lifeline: child.stdin.take(), child })
    }

    /// Returns once it is ready, with its address.
    pub async fn orchestrator(&self, state: &Path) -> anyhow::Result<(Process, String)> {
        self.token.get_or_init(Token::generate);
        let mut process = self.start(|command| {
            command.args(["serve", "--listen", "127.0.0.1:0", "--state"]).arg(state).stdout(Stdio::piped())
        })?;
        let stdout = process.child.stdout.take().ok_or_else(|| anyhow!("the orchestrator has no output"))?;
        match BufReader::new(stdout).lines().next_line().await? {
            Some(url) => Ok((process, url)),
            None => bail!("the orchestrator did not start ({})", process.exited().await?),
        }
    }

    fn worker(&self, servers: &[String]) -> anyhow::Result<Process> {
        let servers = servers.iter().map(|server| format!("--server={server}"));
        self.start(|command| command.args(["worker", "--slots", "1"]).args(servers).stdout(Stdio::piped()))
    }
}

/// Workers of one slot each.
#[derive(Default)]
pub struct Workers {
    /// With how often each may still be replaced.
    running: Vec<(Process, u32)>,
}

impl Workers {
    /// Starts as many as are missing from `count`.
    pub fn fill(&mut self, launcher: &Launcher, servers: &[String], count: usize, restarts: u32) -> anyhow::Result<()> {
        while self.running.len() < count {
            self.running.push((launcher.worker(servers)?, restarts));
        }
        Ok(())
    }

    /// Replaces workers that exit, unless they were turned away. It returns when the last one is gone for good, and
    /// never if none was started.
    pub async fn supervise(&mut self, launcher: &Launcher, servers: &[String]) -> anyhow::Error {
        while !self.running.is_empty() {
            let exits = self.running.iter_mut().map(|(process, _)| Box::pin(process.exited()));
            let (status, index, _) = future::select_all(exits).await;
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let (mut process, restarts) = self.running.swap_remove(index);
            match (process.refusal().await, restarts) {
                (Some(cause), _) if self.running.is_empty() => return anyhow!("no worker is left: {cause}"),
                (Some(_), _) => tracing::warn!("a worker was turned away, and is not replaced"),
                (None, 0) if self.running.is_empty() => {
                    return anyhow!(
                        "no worker is left: the last one stopped ({status}), and `worker_restarts` is used up"
                    );
                }
                (None, 0) => tracing::warn!("a worker stopped ({status}), too often to be replaced again"),
                (None, restarts) => {
                    tracing::warn!("a worker stopped ({status}), and is replaced");
                    match launcher.worker(servers) {
                        Ok(process) => self.running.push((process, restarts - 1)),
                        Err(error) => return error,
                    }
                }
            }
        }
        future::pending().await
    }

    pub async fn stop(&mut self) {
        future::join_all(self.running.drain(..).map(|(process, _)| process.stop())).await;
    }
}

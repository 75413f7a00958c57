//! `evgraft sweep cancel`, `retry` and `delete`. With several ids, each stops at the first that is refused.

use std::io::{self, Write};

use evgraft_core::settings::Settings;
use evgraft_orchestrator::{
    api::{Client, ClientError},
    fleet::{FleetError, JobStatus},
    schedule::JobId,
};

use super::{
    session::{Remote, Target},
    show::{describe, to_json},
};
use crate::{options::Options, terminal::say};

#[derive(clap::Args)]
pub struct Sweeps {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<u64>,
    #[command(flatten)]
    remote: Remote,
    /// Print each sweep's status as a line of JSON
    #[arg(long)]
    json: bool,
}

/// Remove sweeps for good, and free the results that only they used
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft sweep delete 7 8 --server http://127.0.0.1:7070")]
pub struct Delete {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<u64>,
    #[command(flatten)]
    target: Target,
    /// Cancel a sweep that is still running, which is otherwise refused
    #[arg(long)]
    force: bool,
}

impl Sweeps {
    async fn change(
        self,
        settings: &Settings,
        change: impl AsyncFn(&mut Client, JobId) -> Result<JobStatus, ClientError>,
    ) -> anyhow::Result<()> {
        let (mut client, mut lines) = (self.remote.connect(settings).await?, Ok(()));
        for id in self.ids {
            let status = change(&mut client, JobId(id)).await?;
            let line = if self.json { to_json(&status).to_string() } else { describe(&status) };
            // A closed pipe must not leave the other sweeps as they were.
            lines = lines.and_then(|()| writeln!(io::stdout(), "{line}"));
        }
        Ok(lines?)
    }
}

pub async fn cancel(sweeps: Sweeps, settings: &Settings) -> anyhow::Result<()> {
    sweeps.change(settings, Client::cancel).await
}

pub async fn retry(sweeps: Sweeps, settings: &Settings) -> anyhow::Result<()> {
    sweeps.change(settings, Client::retry).await
}

pub async fn delete(
    Delete { ids, target, force }: Delete,
    options: &Options,
    settings: &Settings,
) -> anyhow::Result<()> {
    let delete = async |client: &mut Client| {
        for id in ids.into_iter().map(JobId) {
            match client.delete(id).await {
                // A sweep that is refused for another cause must not be cancelled on the way.
                Err(error) if force && error.to_string().contains(&FleetError::StillRunning(id).to_string()) => {
                    client.cancel(id).await?;
                    client.delete(id).await?;
                }
                deleted => deleted?,
            }
            say(format_args!("deleted sweep {id}"));
        }
        Ok(())
    };
    target.open(options, settings).await?.with(delete).await
}

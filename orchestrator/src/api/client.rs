//! The client of the sweep and artifact services. It rides out a restart of the orchestrator.

use std::time::Duration;

use evgraft_core::settings::Settings;
use evgraft_proto::{
    ArtifactClient, ConnectError, Connection, Servers, TransferError, describe,
    v1::{self, sweep_service_client::SweepServiceClient},
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status, Streaming};

use super::wire::read_status;
use crate::{
    fleet::{CellReport, JobStatus, Submission},
    schedule::JobId,
};

/// How long an orchestrator may be away before the client gives up.
const PATIENCE: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error("{}", describe(.0))]
    Call(Status),
}

impl From<Status> for ClientError {
    fn from(status: Status) -> Self {
        Self::Call(status)
    }
}

impl ClientError {
    /// Whether the orchestrator lacks an artifact that it was thought to have.
    pub fn is_lost_artifact(&self) -> bool {
        match self {
            Self::Transfer(error) => matches!(error, TransferError::Missing(_) | TransferError::Damaged(_)),
            Self::Call(status) => status.code() == Code::FailedPrecondition,
            Self::Connect(_) => false,
        }
    }
}

pub struct Client {
    servers: Servers,
    channel: Connection,
    /// Since when no call has got through.
    away_since: Option<Instant>,
}

/// A place in the stream of a job's changes.
pub struct Watch {
    job: JobId,
    cursor: String,
    stream: Option<Streaming<v1::WatchSweepResponse>>,
}

impl Watch {
    pub fn new(job: JobId) -> Self {
        Self { job, cursor: String::new(), stream: None }
    }
}

pub struct Update {
    pub status: JobStatus,
    /// Cells that have ended. A cell may come again after the orchestrator restarts.
    pub cells: Vec<CellReport>,
}

impl Client {
    /// Fails at once if no address answers.
    pub async fn connect(addresses: &[String], settings: &Settings) -> Result<Self, ClientError> {
        let mut servers = Servers::parse(addresses, settings)?;
        Ok(Self { channel: servers.connect().await?, servers, away_since: None })
    }

    pub fn artifacts(&self) -> ArtifactClient {
        ArtifactClient::new(self.channel.clone())
    }

    fn sweeps(&self) -> SweepServiceClient<Connection> {
        SweepServiceClient::new(self.channel.clone())
    }

    /// A submission without an idempotency key gets a random one, so that it is safe to send again.
    pub async fn submit(&mut self, submission: Submission) -> Result<JobStatus, ClientError> {
        let Submission { sweep, owner, priority, mut idempotency_key } = submission;
        if idempotency_key.is_empty() {
            idempotency_key = format!("{:032x}", rand::random::<u128>());
        }
        let request = v1::SubmitSweepRequest { sweep_json: sweep, owner, priority, idempotency_key };
        loop {
            match self.sweeps().submit_sweep(request.clone()).await {
                Ok(response) => {
                    self.away_since = None;
                    return Ok(read_status(response.into_inner().status)?);
                }
                Err(status) => self.recover(status).await?,
            }
        }
    }

    pub async fn cancel(&self, job: JobId) -> Result<JobStatus, ClientError> {
        let response = self.sweeps().cancel_sweep(v1::CancelSweepRequest { sweep_id: job.0 }).await?;
        Ok(read_status(response.into_inner().status)?)
    }

    /// The job's next change, or `None` once it has ended and every cell was sent.
    pub async fn next(&mut self, watch: &mut Watch) -> Result<Option<Update>, ClientError> {
        loop {
            match self.next_message(watch).await {
                Ok(None) => return Ok(None),
                Ok(Some(v1::WatchSweepResponse { status, cells, cursor })) => {
                    (self.away_since, watch.cursor) = (None, cursor);
                    let cells = cells.into_iter().map(CellReport::try_from).collect::<Result<_, _>>()?;
                    return Ok(Some(Update { status: read_status(status)?, cells }));
                }
                Err(status) => {
                    watch.stream = None;
                    self.recover(status).await?;
                }
            }
        }
    }

    async fn next_message(&self, watch: &mut Watch) -> Result<Option<v1::WatchSweepResponse>, Status> {
        let stream = match &mut watch.stream {
            Some(stream) => stream,
            none => {
                let request = v1::WatchSweepRequest { sweep_id: watch.job.0, cursor: watch.cursor.clone() };
                none.insert(self.sweeps().watch_sweep(request).await?.into_inner())
            }
        };
        stream.message().await
    }

    /// Gets ready to make a call again if it failed for want of a connection, and otherwise returns its error.
    async fn recover(&mut self, status: Status) -> Result<(), ClientError> {
        // A status that the server sent has no source.
        let disconnected = status.code() == Code::Unavailable || std::error::Error::source(&status).is_some();
        if !disconnected || self.away_since.is_some_and(|since| since.elapsed() > PATIENCE) {
            return Err(status.into());
        }
        sleep(RECONNECT_PAUSE).await;
        if self.away_since.is_none() {
            tracing::warn!("{}; trying again for {} seconds", describe(&status), PATIENCE.as_secs());
            self.away_since = Some(Instant::now());
        }
        if let Ok(channel) = self.servers.connect().await {
            self.channel = channel;
        }
        Ok(())
    }
}

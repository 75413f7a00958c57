//! The client of the sweep and artifact services. It rides out a restart of the orchestrator, or a change of leader.

use std::time::Duration;

use evgraft_core::{id::ArtifactId, settings::Settings};
use evgraft_proto::{
    ArtifactClient, ConnectError, Connection, Servers, TransferError, describe,
    v1::{self, sweep_service_client::SweepServiceClient as Sweeps},
};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tonic::{Code, Response, Status, Streaming};

use super::wire::{read_status, required, write_state};
use crate::{
    fleet::{CellReport, Estimate, JobFilter, JobStatus, Submission},
    gather::{GatherError, Gathered},
    schedule::{JobId, Waiting},
    store::{JobState, Origin},
};

/// How long an orchestrator may be away before the client gives up.
const PATIENCE: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// A call that lasted this long before it broke had reached an orchestrator, so patience starts anew.
const PROOF_OF_LIFE: Duration = Duration::from_secs(30);
const CONCURRENT_DOWNLOADS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error(transparent)]
    Details(#[from] GatherError),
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
            Self::Connect(_) | Self::Details(_) => false,
        }
    }

    fn is_disconnection(&self) -> bool {
        let (Self::Call(status) | Self::Transfer(TransferError::Call(status))) = self else { return false };
        // A status that the server sent has no source.
        status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
    }
}

pub struct Client {
    servers: Servers,
    connection: Connection,
}

/// A place in the stream of a job's changes.
pub struct Watch {
    job: JobId,
    cursor: String,
    stream: Option<Streaming<v1::WatchSweepResponse>>,
    ended: bool,
}

pub struct Update {
    pub status: JobStatus,
    /// Cells that have ended. A cell may come again after a retry, or after the orchestrator restarts.
    pub cells: Vec<CellReport>,
}

pub struct Description {
    pub status: JobStatus,
    pub waiting: Waiting,
    /// As JSON.
    pub sweep: String,
    pub origin: Origin,
}

impl Watch {
    pub fn new(job: JobId) -> Self {
        Self { job, cursor: String::new(), stream: None, ended: false }
    }

    async fn next(&mut self, connection: Connection) -> Result<Option<Update>, Status> {
        // The stream is put back only after a message, so that an error or a dropped call leads to a new one.
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let request = v1::WatchSweepRequest { sweep_id: self.job.0, cursor: self.cursor.clone() };
                Sweeps::new(connection).watch_sweep(request).await?.into_inner()
            }
        };
        let Some(v1::WatchSweepResponse { status, cells, cursor }) = stream.message().await? else {
            return if self.ended { Ok(None) } else { Err(Status::unavailable("the orchestrator closed the watch")) };
        };
        let update = Update { status: read_status(status)?, cells: read_cells(cells)? };
        (self.stream, self.cursor, self.ended) = (Some(stream), cursor, update.status.state != JobState::Running);
        Ok(Some(update))
    }
}

fn read_cells(cells: Vec<v1::Cell>) -> Result<Vec<CellReport>, Status> {
    cells.into_iter().map(CellReport::try_from).collect()
}

impl Client {
    /// Fails at once if no address answers.
    pub async fn connect(addresses: &[String], settings: &Settings) -> Result<Self, ClientError> {
        let mut servers = Servers::parse(addresses, settings)?;
        Ok(Self { connection: servers.connect().await?, servers })
    }

    /// Makes a call, and makes it again on the leader of the moment for as long as it fails for want of one.
    pub async fn call<T, E: Into<ClientError>>(
        &mut self,
        mut call: impl AsyncFnMut(Connection) -> Result<T, E>,
    ) -> Result<T, ClientError> {
        let mut away_since = None;
        loop {
            let started = Instant::now();
            let error = match call(self.connection.clone()).await.map_err(Into::into) {
                Err(error) if error.is_disconnection() => error,
                other => return other,
            };
            away_since.take_if(|_| started.elapsed() > PROOF_OF_LIFE);
            // First, so that a command that ends along with its own orchestrator promises nothing.
            sleep(RECONNECT_PAUSE).await;
            let since = away_since.get_or_insert_with(|| {
                tracing::warn!("{error}; trying again for {} seconds", PATIENCE.as_secs());
                Instant::now()
            });
            if since.elapsed() > PATIENCE {
                return Err(error);
            }
            if let Ok(connection) = self.servers.connect().await {
                self.connection = connection;
            }
        }
    }

    async fn ask<T>(
        &mut self,
        mut call: impl AsyncFnMut(Sweeps<Connection>) -> Result<Response<T>, Status>,
    ) -> Result<T, ClientError> {
        Ok(self.call(async move |connection| call(Sweeps::new(connection)).await).await?.into_inner())
    }

    /// A submission without an idempotency key gets a random one, so that it is safe to send again.
    pub async fn submit(&mut self, submission: Submission) -> Result<JobStatus, ClientError> {
        let Submission { sweep, owner, priority, mut idempotency_key, origin: Origin { spec_text, command }, .. } =
            submission;
        if idempotency_key.is_empty() {
            idempotency_key = format!("{:032x}", rand::random::<u128>());
        }
        let request =
            v1::SubmitSweepRequest { sweep_json: sweep, owner, priority, idempotency_key, spec_text, command };
        Ok(read_status(self.ask(async move |mut sweeps| sweeps.submit_sweep(request.clone()).await).await?.status)?)
    }

    pub async fn estimate(&mut self, sweep_json: String) -> Result<Estimate, ClientError> {
        let request = v1::PlanSweepRequest { sweep_json };
        let v1::PlanSweepResponse { cells, stored_cells, tasks, tasks_to_run } =
            self.ask(async move |mut sweeps| sweeps.plan_sweep(request.clone()).await).await?;
        Ok(Estimate { cells, stored_cells, tasks, tasks_to_run })
    }

    pub async fn describe(&mut self, JobId(sweep_id): JobId) -> Result<Description, ClientError> {
        let v1::GetSweepResponse { status, sweep_json, tasks, spec_text, command } =
            self.ask(async move |mut sweeps| sweeps.get_sweep(v1::GetSweepRequest { sweep_id }).await).await?;
        let (status, waiting) = (read_status(status)?, required("tasks", tasks)?.into());
        Ok(Description { status, waiting, sweep: sweep_json, origin: Origin { spec_text, command } })
    }

    /// The newest `limit` jobs.
    pub async fn jobs(&mut self, filter: JobFilter, limit: usize) -> Result<Vec<JobStatus>, ClientError> {
        let state = filter.state.map(write_state).unwrap_or_default().into();
        let mut request =
            v1::ListSweepsRequest { owner: filter.owner, state, search_id: filter.search, ..Default::default() };
        let mut jobs = Vec::new();
        while jobs.len() < limit {
            request.page_size = u32::try_from(limit - jobs.len()).unwrap_or(0);
            let page = self.ask(async |mut sweeps| sweeps.list_sweeps(request.clone()).await).await?;
            jobs.extend(page.sweeps.into_iter().map(Some).map(read_status).collect::<Result<Vec<_>, _>>()?);
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
        Ok(jobs)
    }

    /// The job's cells in order, or its first `limit` failed ones.
    pub async fn cells(&mut self, job: JobId, failed_limit: Option<usize>) -> Result<Vec<CellReport>, ClientError> {
        let state = if failed_limit.is_some() { v1::CellState::Failed } else { v1::CellState::Unspecified };
        let mut request = v1::ListCellsRequest { sweep_id: job.0, state: state.into(), ..Default::default() };
        let (mut cells, limit) = (Vec::new(), failed_limit.unwrap_or(usize::MAX));
        while cells.len() < limit {
            request.page_size = u32::try_from(limit - cells.len()).unwrap_or(0);
            let page = self.ask(async |mut sweeps| sweeps.list_cells(request.clone()).await).await?;
            cells.extend(read_cells(page.cells)?);
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
        Ok(cells)
    }

    pub async fn cancel(&mut self, JobId(sweep_id): JobId) -> Result<JobStatus, ClientError> {
        let request = v1::CancelSweepRequest { sweep_id };
        Ok(read_status(self.ask(async move |mut sweeps| sweeps.cancel_sweep(request).await).await?.status)?)
    }

    pub async fn retry(&mut self, JobId(sweep_id): JobId) -> Result<JobStatus, ClientError> {
        let request = v1::RetrySweepRequest { sweep_id };
        Ok(read_status(self.ask(async move |mut sweeps| sweeps.retry_sweep(request).await).await?.status)?)
    }

    /// Returns once what only that job used is freed.
    pub async fn delete(&mut self, JobId(sweep_id): JobId) -> Result<(), ClientError> {
        let mut repeated = false;
        let delete = async move |connection| {
            let allow_missing = std::mem::replace(&mut repeated, true);
            Sweeps::new(connection).delete_sweep(v1::DeleteSweepRequest { sweep_id, wait: true, allow_missing }).await
        };
        self.call(delete).await.map(drop)
    }

    /// The job's next change, or `None` once it has ended and every cell was sent.
    pub async fn next(&mut self, watch: &mut Watch) -> Result<Option<Update>, ClientError> {
        self.call(async |connection| watch.next(connection).await).await
    }

    pub async fn download(&mut self, id: ArtifactId) -> Result<Vec<u8>, ClientError> {
        self.call(async move |connection| download(connection, id).await).await
    }

    /// Tries every artifact even after one is lost, so that the orchestrator finds all the damaged ones in one pass.
    pub async fn fetch_details(&mut self, cells: &mut Gathered) -> Result<(), ClientError> {
        let fetch = async |connection: Connection| {
            let download = async |id| (id, download(connection.clone(), id).await);
            let mut downloads = stream::iter(cells.unfetched()).map(download).buffer_unordered(CONCURRENT_DOWNLOADS);
            let mut outcome = Ok(());
            while let Some((id, downloaded)) = downloads.next().await {
                match downloaded {
                    Ok(bytes) => cells.fill(id, &bytes)?,
                    Err(error) if error.is_lost_artifact() => outcome = Err(error),
                    Err(error) => return Err(error),
                }
            }
            outcome
        };
        self.call(fetch).await
    }
}

async fn download(connection: Connection, id: ArtifactId) -> Result<Vec<u8>, ClientError> {
    let mut bytes = Vec::new();
    ArtifactClient::new(connection).download(id, &mut bytes).await?;
    Ok(bytes)
}

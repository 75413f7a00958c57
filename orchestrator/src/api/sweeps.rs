//! The sweep service.

use std::sync::Arc;

use evgraft_proto::v1::{self, sweep_service_server::SweepService};
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::{
    Api, Replies, Reply,
    wire::{parse, read_cursor, write_cursor},
};
use crate::{
    fleet::{Changes, Cursor, Fleet, Submission},
    schedule::JobId,
    store::JobState,
};

#[tonic::async_trait]
impl SweepService for Api {
    async fn submit_sweep(&self, request: Request<v1::SubmitSweepRequest>) -> Reply<v1::SubmitSweepResponse> {
        let v1::SubmitSweepRequest { sweep_json, owner, priority, idempotency_key } = request.into_inner();
        let status = self.0.clone().submit(Submission { sweep: sweep_json, owner, priority, idempotency_key }).await?;
        Ok(Response::new(v1::SubmitSweepResponse { status: Some(status.into()) }))
    }

    async fn get_sweep(&self, request: Request<v1::GetSweepRequest>) -> Reply<v1::GetSweepResponse> {
        let (status, sweep_json) = self.0.job(JobId(request.get_ref().sweep_id)).await?;
        Ok(Response::new(v1::GetSweepResponse { status: Some(status.into()), sweep_json }))
    }

    type WatchSweepStream = Replies<v1::WatchSweepResponse>;

    async fn watch_sweep(&self, request: Request<v1::WatchSweepRequest>) -> Reply<Self::WatchSweepStream> {
        let request = request.into_inner();
        let (job, cursor) = (JobId(request.sweep_id), read_cursor(&request.cursor)?);
        let watcher = Watcher { fleet: self.0.clone(), job, cursor, wait: None, finished: false };
        Ok(Response::new(stream::try_unfold(watcher, Watcher::next).boxed()))
    }

    async fn list_cells(&self, request: Request<v1::ListCellsRequest>) -> Reply<v1::ListCellsResponse> {
        let v1::ListCellsRequest { sweep_id, page_size, page_token } = request.into_inner();
        let first = if page_token.is_empty() { 0 } else { parse("page_token", &page_token)? };
        let limit = if page_size == 0 { usize::MAX } else { page_size as usize };
        let (cells, next) = self.0.cells(JobId(sweep_id), first, limit).await?;
        Ok(Response::new(v1::ListCellsResponse {
            cells: cells.into_iter().map(Into::into).collect(),
            next_page_token: next.map(|next| next.to_string()).unwrap_or_default(),
        }))
    }

    async fn cancel_sweep(&self, request: Request<v1::CancelSweepRequest>) -> Reply<v1::CancelSweepResponse> {
        let status = self.0.clone().cancel(JobId(request.get_ref().sweep_id)).await?;
        Ok(Response::new(v1::CancelSweepResponse { status: Some(status.into()) }))
    }
}

struct Watcher {
    fleet: Arc<Fleet>,
    job: JobId,
    cursor: Cursor,
    wait: Option<watch::Receiver<()>>,
    finished: bool,
}

impl Watcher {
    async fn next(mut self) -> Result<Option<(v1::WatchSweepResponse, Self)>, Status> {
        if self.finished {
            return Ok(None);
        }
        if let Some(wait) = &mut self.wait {
            // If the job is gone, asking about it says so.
            wait.changed().await.ok();
        }
        let Changes { status, cells, cursor, next } = self.fleet.changes(self.job, self.cursor).await?;
        let finished = status.state != JobState::Running && next.is_some();
        let cells = cells.into_iter().map(Into::into).collect();
        let response = v1::WatchSweepResponse { status: Some(status.into()), cells, cursor: write_cursor(cursor) };
        Ok(Some((response, Self { cursor, wait: next, finished, ..self })))
    }
}

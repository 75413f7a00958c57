//! The sweep service.

use std::sync::Arc;

use evgraft_proto::v1::{self, sweep_service_server::SweepService};
use futures::{StreamExt, stream};
use tokio::sync::watch;
use tonic::{Code, Request, Response, Status};

use super::{
    Api, Caller, Replies, Reply,
    wire::{Page, read_cursor, read_state, write_cell_state, write_cursor, write_token},
};
use crate::{
    fleet::{Changes, Cursor, Estimate, Fleet, JobFilter, Submission},
    schedule::JobId,
    store::{JobState, Origin},
};

impl Api {
    async fn own_job(&self, caller: Caller, id: u64) -> Result<JobId, Status> {
        caller.require_own("sweep", id, &self.0.status(JobId(id)).await?.owner).map(|()| JobId(id))
    }
}

#[tonic::async_trait]
impl SweepService for Api {
    async fn submit_sweep(&self, request: Request<v1::SubmitSweepRequest>) -> Reply<v1::SubmitSweepResponse> {
        let caller = Caller::of(&request)?;
        let v1::SubmitSweepRequest { sweep_json, owner, priority, idempotency_key, spec_text, command } =
            request.into_inner();
        let (owner, origin) = (caller.owner_for(owner)?, Origin { spec_text, command });
        let submission = Submission { sweep: sweep_json, owner, priority, idempotency_key, search: None, origin };
        Ok(Response::new(v1::SubmitSweepResponse { status: Some(self.0.clone().submit(submission).await?.into()) }))
    }

    async fn plan_sweep(&self, request: Request<v1::PlanSweepRequest>) -> Reply<v1::PlanSweepResponse> {
        let Estimate { cells, stored_cells, tasks, tasks_to_run } =
            self.0.estimate(&request.get_ref().sweep_json).await?;
        Ok(Response::new(v1::PlanSweepResponse { cells, stored_cells, tasks, tasks_to_run }))
    }

    async fn get_sweep(&self, request: Request<v1::GetSweepRequest>) -> Reply<v1::GetSweepResponse> {
        let id = JobId(request.get_ref().sweep_id);
        let Origin { spec_text, command } = self.0.origin(id).await?;
        let (status, sweep_json) = self.0.job(id).await?;
        let (status, tasks) = (Some(status.into()), Some(self.0.waiting(id).await.into()));
        Ok(Response::new(v1::GetSweepResponse { status, sweep_json, tasks, spec_text, command }))
    }

    async fn list_sweeps(&self, request: Request<v1::ListSweepsRequest>) -> Reply<v1::ListSweepsResponse> {
        let request = request.into_inner();
        let Page { token, limit } = Page::read(request.page_size, &request.page_token)?;
        let filter = JobFilter { state: read_state(request.state()), owner: request.owner, search: request.search_id };
        // A status takes about 1 KiB at most, so a full page is small enough.
        let mut jobs = self.0.jobs_where(&filter, token.map(JobId), limit + 1).await;
        let next_page_token = write_token((jobs.len() > limit).then(|| jobs[limit - 1].id));
        jobs.truncate(limit);
        Ok(Response::new(v1::ListSweepsResponse {
            sweeps: jobs.into_iter().map(Into::into).collect(),
            next_page_token,
        }))
    }

    type WatchSweepStream = Replies<v1::WatchSweepResponse>;

    async fn watch_sweep(&self, request: Request<v1::WatchSweepRequest>) -> Reply<Self::WatchSweepStream> {
        let request = request.into_inner();
        let (job, cursor) = (JobId(request.sweep_id), read_cursor(&request.cursor)?);
        let watcher = Watcher { fleet: self.0.clone(), job, cursor, wait: None, finished: false };
        Ok(Response::new(stream::try_unfold(watcher, Watcher::next).boxed()))
    }

    async fn list_cells(&self, request: Request<v1::ListCellsRequest>) -> Reply<v1::ListCellsResponse> {
        let request = request.into_inner();
        let (Page { token, limit }, state) = (Page::read(request.page_size, &request.page_token)?, request.state());
        let wanted = |outcome: &_| state == v1::CellState::Unspecified || state == write_cell_state(outcome);
        let (cells, next) = self.0.cells_where(JobId(request.sweep_id), token.unwrap_or(0), limit, wanted).await?;
        let cells = cells.into_iter().map(Into::into).collect();
        Ok(Response::new(v1::ListCellsResponse { cells, next_page_token: write_token(next) }))
    }

    async fn cancel_sweep(&self, request: Request<v1::CancelSweepRequest>) -> Reply<v1::CancelSweepResponse> {
        let id = self.own_job(Caller::of(&request)?, request.get_ref().sweep_id).await?;
        Ok(Response::new(v1::CancelSweepResponse { status: Some(self.0.clone().cancel(id).await?.into()) }))
    }

    async fn retry_sweep(&self, request: Request<v1::RetrySweepRequest>) -> Reply<v1::RetrySweepResponse> {
        let id = self.own_job(Caller::of(&request)?, request.get_ref().sweep_id).await?;
        Ok(Response::new(v1::RetrySweepResponse { status: Some(self.0.clone().retry(id).await?.into()) }))
    }

    async fn delete_sweep(&self, request: Request<v1::DeleteSweepRequest>) -> Reply<v1::DeleteSweepResponse> {
        let (caller, v1::DeleteSweepRequest { sweep_id, wait, allow_missing }) =
            (Caller::of(&request)?, request.into_inner());
        let delete =
            async { Ok::<_, Status>(self.0.clone().delete_sweep(self.own_job(caller, sweep_id).await?).await?) };
        match delete.await {
            Err(status) if allow_missing && status.code() == Code::NotFound => {}
            deleted => deleted?,
        }
        if wait {
            self.0.freed(JobId(sweep_id)).await?;
        }
        Ok(Response::new(v1::DeleteSweepResponse {}))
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

//! The search service.

mod client;
mod wire;

use std::sync::Arc;

pub use client::{SearchDescription, SearchWatch};
use evgraft_proto::v1::{self, search_service_server::SearchService};
use futures::{StreamExt, stream};
use tonic::{Request, Response, Status};

use super::{
    Api, Caller, Replies, Reply,
    wire::{Page, write_token},
};
use crate::{
    fleet::{Fleet, SearchStatus, SearchSubmission},
    store::JobState,
};

/// With the longest names and causes, such a page takes about 1 MiB.
const MOST_A_PAGE: usize = 200;

impl Api {
    async fn own_search(&self, caller: Caller, id: u64) -> Result<u64, Status> {
        caller.require_own("search", id, &self.0.search(id).await?.owner).map(|()| id)
    }
}

#[tonic::async_trait]
impl SearchService for Api {
    async fn submit_search(&self, request: Request<v1::SubmitSearchRequest>) -> Reply<v1::SubmitSearchResponse> {
        let caller = Caller::of(&request)?;
        let v1::SubmitSearchRequest { search_json, owner, priority, idempotency_key } = request.into_inner();
        let submission =
            SearchSubmission { tuning: search_json, owner: caller.owner_for(owner)?, priority, idempotency_key };
        let status = self.0.clone().submit_search(submission).await?;
        Ok(Response::new(v1::SubmitSearchResponse { status: Some(status.into()) }))
    }

    async fn get_search(&self, request: Request<v1::GetSearchRequest>) -> Reply<v1::GetSearchResponse> {
        let id = request.get_ref().search_id;
        let (status, tuning) = (self.0.search(id).await?, self.0.tuning(id).await?);
        let search_json = serde_json::to_string(&tuning).map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(v1::GetSearchResponse { status: Some(status.into()), search_json }))
    }

    async fn list_searches(&self, request: Request<v1::ListSearchesRequest>) -> Reply<v1::ListSearchesResponse> {
        let Page { token, limit } = Page::read(request.get_ref().page_size, &request.get_ref().page_token)?;
        let limit = limit.min(MOST_A_PAGE);
        let searches = self.0.searches(token, limit + 1, false).await;
        let next_page_token = write_token((searches.len() > limit).then(|| searches[limit - 1].id));
        let searches = searches.into_iter().take(limit).map(Into::into).collect();
        Ok(Response::new(v1::ListSearchesResponse { searches, next_page_token }))
    }

    type WatchSearchStream = Replies<v1::WatchSearchResponse>;

    async fn watch_search(&self, request: Request<v1::WatchSearchRequest>) -> Reply<Self::WatchSearchStream> {
        let (fleet, id) = (self.0.clone(), request.get_ref().search_id);
        Ok(Response::new(stream::try_unfold(None, move |sent| next_status(fleet.clone(), id, sent)).boxed()))
    }

    async fn list_trials(&self, request: Request<v1::ListTrialsRequest>) -> Reply<v1::ListTrialsResponse> {
        let v1::ListTrialsRequest { search_id, page_size, page_token } = request.into_inner();
        let Page { token, limit } = Page::<usize>::read(page_size, &page_token)?;
        let (first, limit) = (token.unwrap_or(0), limit.min(MOST_A_PAGE));
        let trials = self.0.trials(search_id, first, limit + 1).await?;
        let next_page_token = write_token((trials.len() > limit).then(|| first + limit));
        let trials = trials.into_iter().take(limit).zip(first..).map(wire::write_trial).collect::<Result<_, _>>()?;
        Ok(Response::new(v1::ListTrialsResponse { trials, next_page_token }))
    }

    async fn cancel_search(&self, request: Request<v1::CancelSearchRequest>) -> Reply<v1::CancelSearchResponse> {
        let id = self.own_search(Caller::of(&request)?, request.get_ref().search_id).await?;
        Ok(Response::new(v1::CancelSearchResponse { status: Some(self.0.clone().cancel_search(id).await?.into()) }))
    }

    async fn delete_search(&self, request: Request<v1::DeleteSearchRequest>) -> Reply<v1::DeleteSearchResponse> {
        let id = self.own_search(Caller::of(&request)?, request.get_ref().search_id).await?;
        self.0.clone().delete_search(id).await?;
        Ok(Response::new(v1::DeleteSearchResponse {}))
    }
}

async fn next_status(
    fleet: Arc<Fleet>,
    id: u64,
    sent: Option<SearchStatus>,
) -> Result<Option<(v1::WatchSearchResponse, Option<SearchStatus>)>, Status> {
    let status = match sent {
        None => fleet.search(id).await?,
        Some(sent) if sent.state == JobState::Running => fleet.search_after(&sent).await?,
        Some(_) => return Ok(None),
    };
    Ok(Some((v1::WatchSearchResponse { status: Some(status.clone().into()) }, Some(status))))
}

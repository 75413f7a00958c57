//! The client's calls to the search service.

use evgraft_core::search::Trial;
use evgraft_proto::{
    Connection,
    v1::{self, search_service_client::SearchServiceClient as Searches},
};
use tonic::{Code, Response, Status, Streaming};

use super::wire::{read_status, read_trial};
use crate::{
    api::{Client, ClientError},
    fleet::{SearchStatus, SearchSubmission},
};

pub struct SearchDescription {
    pub status: SearchStatus,
    /// As JSON.
    pub tuning: String,
    /// At least as recent as the status.
    pub trials: Vec<Trial>,
}

/// The stream of a search's statuses.
pub struct SearchWatch {
    search_id: u64,
    stream: Option<Streaming<v1::WatchSearchResponse>>,
}

impl SearchWatch {
    pub fn new(search_id: u64) -> Self {
        Self { search_id, stream: None }
    }

    async fn next(&mut self, connection: Connection) -> Result<SearchStatus, Status> {
        let request = v1::WatchSearchRequest { search_id: self.search_id };
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => Searches::new(connection).watch_search(request).await?.into_inner(),
        };
        let message =
            stream.message().await?.ok_or_else(|| Status::unavailable("the orchestrator closed the watch"))?;
        self.stream = Some(stream);
        read_status(message.status)
    }
}

impl Client {
    async fn ask_searches<T>(
        &mut self,
        mut call: impl AsyncFnMut(Searches<Connection>) -> Result<Response<T>, Status>,
    ) -> Result<T, ClientError> {
        self.call(async move |connection| call(Searches::new(connection)).await.map(Response::into_inner)).await
    }

    /// A submission without an idempotency key gets a random one, so that it is safe to send again.
    pub async fn submit_search(&mut self, submission: SearchSubmission) -> Result<SearchStatus, ClientError> {
        let SearchSubmission { tuning, owner, priority, idempotency_key: key } = submission;
        let idempotency_key = if key.is_empty() { format!("{:032x}", rand::random::<u128>()) } else { key };
        let request = v1::SubmitSearchRequest { search_json: tuning, owner, priority, idempotency_key };
        let response = self.ask_searches(async |mut searches| searches.submit_search(request.clone()).await).await?;
        Ok(read_status(response.status)?)
    }

    pub async fn describe_search(&mut self, search_id: u64) -> Result<SearchDescription, ClientError> {
        let request = v1::GetSearchRequest { search_id };
        let search = self.ask_searches(async |mut searches| searches.get_search(request).await).await?;
        let (mut request, mut trials) = (v1::ListTrialsRequest { search_id, ..Default::default() }, Vec::new());
        loop {
            let page = self.ask_searches(async |mut searches| searches.list_trials(request.clone()).await).await?;
            trials.extend(page.trials.into_iter().map(read_trial).collect::<Result<Vec<_>, _>>()?);
            if page.next_page_token.is_empty() {
                return Ok(SearchDescription {
                    status: read_status(search.status)?,
                    tuning: search.search_json,
                    trials,
                });
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Newest first.
    pub async fn searches(&mut self) -> Result<Vec<SearchStatus>, ClientError> {
        let (mut request, mut statuses) = (v1::ListSearchesRequest::default(), Vec::new());
        loop {
            let page = self.ask_searches(async |mut searches| searches.list_searches(request.clone()).await).await?;
            statuses.extend(page.searches.into_iter().map(Some).map(read_status).collect::<Result<Vec<_>, _>>()?);
            if page.next_page_token.is_empty() {
                return Ok(statuses);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// The search's status now, and then at each change. There is none after the one that says that it has ended.
    pub async fn next_status(&mut self, watch: &mut SearchWatch) -> Result<SearchStatus, ClientError> {
        self.call(async |connection| watch.next(connection).await).await
    }

    pub async fn cancel_search(&mut self, search_id: u64) -> Result<SearchStatus, ClientError> {
        let request = v1::CancelSearchRequest { search_id };
        Ok(read_status(self.ask_searches(async |mut searches| searches.cancel_search(request).await).await?.status)?)
    }

    pub async fn delete_search(&mut self, search_id: u64) -> Result<(), ClientError> {
        let mut calls = 0;
        let delete = async |mut searches: Searches<Connection>| {
            calls += 1;
            searches.delete_search(v1::DeleteSearchRequest { search_id }).await
        };
        match self.ask_searches(delete).await {
            // An earlier call did it, and its reply was lost.
            Err(ClientError::Call(status)) if calls > 1 && status.code() == Code::NotFound => Ok(()),
            other => other.map(drop),
        }
    }
}

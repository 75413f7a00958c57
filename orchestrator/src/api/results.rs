//! The result service.

use std::sync::Arc;

use evgraft_core::outcome::{LossCurve, Verdict};
use evgraft_proto::{
    CHUNK_BYTES,
    v1::{self, result_service_server::ResultService},
};
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::{
    Replies, Reply,
    wire::{Page, write_token},
};
use crate::{
    fleet::{Fleet, FleetError, Prediction},
    schedule::JobId,
};

/// A file is in memory until its reader has taken it.
pub(super) const MOST_EXPORTS: usize = 8;

pub(super) struct Results {
    fleet: Arc<Fleet>,
    exports: Arc<Semaphore>,
}

impl Results {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, exports: Arc::new(Semaphore::new(MOST_EXPORTS)) }
    }
}

#[tonic::async_trait]
impl ResultService for Results {
    async fn list_predictions(
        &self,
        request: Request<v1::ListPredictionsRequest>,
    ) -> Reply<v1::ListPredictionsResponse> {
        let v1::ListPredictionsRequest { sweep_id, cell, page_size, page_token } = request.into_inner();
        let Page { token, limit } = Page::read(page_size, &page_token)?;
        let (page, next) = self.fleet.predictions(JobId(sweep_id), cell, token.unwrap_or(0), limit).await?;
        let predictions = page.into_iter().map(write_prediction).collect();
        Ok(Response::new(v1::ListPredictionsResponse { predictions, next_page_token: write_token(next) }))
    }

    async fn list_losses(&self, request: Request<v1::ListLossesRequest>) -> Reply<v1::ListLossesResponse> {
        let v1::ListLossesRequest { sweep_id, cell, page_size, page_token } = request.into_inner();
        let Page { token, limit } = Page::read(page_size, &page_token)?;
        let (details, first) = (self.fleet.details(JobId(sweep_id), cell).await?, token.unwrap_or(0));
        let all = details.losses.iter().flat_map(|LossCurve { stage, epochs }| {
            (1..).zip(epochs).map(|(epoch, &loss)| v1::Loss { stage: stage.clone(), epoch, loss })
        });
        let mut rest = all.skip(first);
        let losses = rest.by_ref().take(limit).collect();
        let next_page_token = write_token(rest.next().map(|_| first + limit));
        Ok(Response::new(v1::ListLossesResponse { losses, next_page_token }))
    }

    type ExportSweepStream = Replies<v1::ExportSweepResponse>;

    async fn export_sweep(&self, request: Request<v1::ExportSweepRequest>) -> Reply<Self::ExportSweepStream> {
        let (fleet, id) = (self.fleet.clone(), JobId(request.get_ref().sweep_id));
        let is_report = match request.get_ref().file() {
            v1::ExportFile::ResultsCsv => false,
            v1::ExportFile::ReportHtml => true,
            v1::ExportFile::Unspecified => return Err(Status::invalid_argument("`file` is missing")),
        };
        let place = self.exports.clone().acquire_owned().await;
        // On a task of its own, which keeps its place to the end, so that clients that hang up cannot pile up reports.
        let export = async move { (if is_report { fleet.html(id).await } else { fleet.csv(id).await }, place) };
        let (text, place) = tokio::spawn(export).await.map_err(FleetError::from)?;
        let (text, mut sent) = (text?, 0);
        let parts = std::iter::from_fn(move || {
            let _held_by_the_stream = &place;
            let part = &text[sent..text.floor_char_boundary(sent + CHUNK_BYTES)];
            sent += part.len();
            (!part.is_empty()).then(|| Ok(v1::ExportSweepResponse { text: part.into() }))
        });
        Ok(Response::new(stream::iter(parts).boxed()))
    }
}

fn write_prediction(Prediction { document, span, text, verdict, score }: Prediction) -> v1::Prediction {
    let verdict = match verdict {
        Verdict::Hit => v1::Verdict::Hit,
        Verdict::Miss => v1::Verdict::Miss,
        Verdict::FalseAlarm => v1::Verdict::FalseAlarm,
        Verdict::Ignored => v1::Verdict::Ignored,
    };
    v1::Prediction { document, start: span.start, end: span.end, text, verdict: verdict.into(), score }
}

//! The result service.

use evgraft_core::outcome::{LossCurve, Verdict};
use evgraft_proto::{
    CHUNK_BYTES,
    v1::{self, result_service_server::ResultService},
};
use futures::{StreamExt, stream};
use tonic::{Request, Response, Status};

use super::{
    Api, Replies, Reply,
    wire::{Page, write_token},
};
use crate::{fleet::Prediction, schedule::JobId};

#[tonic::async_trait]
impl ResultService for Api {
    async fn list_predictions(
        &self,
        request: Request<v1::ListPredictionsRequest>,
    ) -> Reply<v1::ListPredictionsResponse> {
        let v1::ListPredictionsRequest { sweep_id, cell, page_size, page_token } = request.into_inner();
        let Page { token, limit } = Page::read(page_size, &page_token)?;
        let (page, next) = self.0.predictions(JobId(sweep_id), cell, token.unwrap_or(0), limit).await?;
        let predictions = page.into_iter().map(write_prediction).collect();
        Ok(Response::new(v1::ListPredictionsResponse { predictions, next_page_token: write_token(next) }))
    }

    async fn list_losses(&self, request: Request<v1::ListLossesRequest>) -> Reply<v1::ListLossesResponse> {
        let v1::ListLossesRequest { sweep_id, cell, page_size, page_token } = request.into_inner();
        let Page { token, limit } = Page::read(page_size, &page_token)?;
        let (details, first) = (self.0.details(JobId(sweep_id), cell).await?, token.unwrap_or(0));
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
        let (fleet, id) = (self.0.clone(), JobId(request.get_ref().sweep_id));
        // On a task of its own, which keeps its turn to the end, so that clients that hang up cannot pile up reports.
        let export = match request.get_ref().file() {
            v1::ExportFile::ResultsCsv => tokio::spawn(async move { fleet.csv(id).await }),
            v1::ExportFile::ReportHtml => tokio::spawn(async move { fleet.html(id).await }),
            v1::ExportFile::Unspecified => return Err(Status::invalid_argument("`file` is missing")),
        };
        let (text, mut sent) = (export.await.map_err(crate::fleet::FleetError::from)??, 0);
        let parts = std::iter::from_fn(move || {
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

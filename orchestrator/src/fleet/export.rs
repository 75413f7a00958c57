//! A job's results in the forms that need none of evgraft's own formats to read.

use evgraft_core::{
    outcome::{CellDetails, Verdict},
    stored::Stored,
};
use evgraft_corpus::{ByteSpan, CharIndex, CharSpan};
use evgraft_proto::FULL_MESSAGE_BYTES;
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use super::{CellOutcome, Fleet, FleetError};
use crate::{
    gather::Gathered,
    report::{Results, Scoreboard},
    schedule::JobId,
    store::{Origin, Slice},
};

/// Of the cells' details, which a report needs all at once.
const MOST_DETAIL_BYTES: u64 = 256 << 20;
/// More than a prediction's message takes, apart from its texts.
const PREDICTION_BYTES: usize = 64;

/// A span that was predicted, is a trigger of the target type, or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub document: String,
    pub span: CharSpan,
    pub text: String,
    pub verdict: Verdict,
    pub score: Option<f32>,
}

fn damaged(cause: impl ToString) -> FleetError {
    FleetError::BadResult(cause.to_string())
}

impl Fleet {
    pub async fn origin(&self, id: JobId) -> Result<Origin, FleetError> {
        self.records.origin(id).await?.ok_or(FleetError::UnknownJob(id))
    }

    /// The text of `results.csv`.
    pub async fn csv(&self, id: JobId) -> Result<String, FleetError> {
        let _turn = self.export_turn.lock().await;
        let (sweep, cells) = (self.sweep(id).await?, self.gather(id).await?);
        let csv = move || {
            String::from_utf8(Scoreboard::new(sweep, cells.into_states()).map_err(damaged)?.csv()).map_err(damaged)
        };
        spawn_blocking(csv).await?
    }

    /// The text of `report.html`.
    pub async fn html(&self, id: JobId) -> Result<String, FleetError> {
        let _turn = self.export_turn.lock().await;
        let (sweep, origin, mut cells) = (self.sweep(id).await?, self.origin(id).await?, self.gather(id).await?);
        if cells.unfetched_bytes() > MOST_DETAIL_BYTES {
            return Err(FleetError::TooLarge(format!(
                "the predictions of sweep {id} pass {} MiB, so make its report with `evgraft sweep export`",
                MOST_DETAIL_BYTES >> 20
            )));
        }
        for artifact in cells.unfetched() {
            cells.fill(artifact, &self.artifacts.read_bytes(artifact).await?).map_err(damaged)?;
        }
        let (train, scored) = self.corpora(&sweep).await?;
        spawn_blocking(move || {
            let board = Scoreboard::new(sweep, cells.into_states()).map_err(damaged)?;
            let (Origin { spec_text, command }, version) = (&origin, env!("CARGO_PKG_VERSION"));
            Results { board: &board, train: &train, scored: &scored, spec_text, command, version }
                .html()
                .map_err(damaged)
        })
        .await?
    }

    async fn gather(&self, id: JobId) -> Result<Gathered, FleetError> {
        let (mut gathered, mut next) = (Gathered::new(self.status(id).await?.tally.cells as usize), Some(0));
        while let Some(first) = next {
            let page;
            (page, next) = self.cells(id, first, usize::MAX).await?;
            for cell in &page {
                gathered.record(cell);
            }
        }
        Ok(gathered)
    }

    pub async fn details(&self, id: JobId, cell: u32) -> Result<CellDetails, FleetError> {
        let report = self.cells(id, cell, 1).await?.0.pop().ok_or(FleetError::UnknownCell { id, cell })?;
        let CellOutcome::Done { details: Slice { artifact, bytes }, .. } = report.outcome else {
            return Err(FleetError::NotDone { id, cell });
        };
        // The whole artifact passes by, so that its hash is checked.
        let (mut chunks, mut start, mut slice) = (self.artifacts.read(artifact).await?, 0, Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            let within = |offset: u64| offset.saturating_sub(start).min(chunk.len() as u64) as usize;
            slice.extend_from_slice(&chunk[within(bytes.start)..within(bytes.end)]);
            start += chunk.len() as u64;
            if slice.len() as u64 > MOST_DETAIL_BYTES {
                return Err(damaged("it is too large"));
            }
        }
        CellDetails::from_bytes(&slice).map_err(damaged)
    }

    /// At most `limit` of a cell's predictions from `first` on, and the first of the next page if there is one.
    pub async fn predictions(
        &self,
        id: JobId,
        cell: u32,
        first: usize,
        limit: usize,
    ) -> Result<(Vec<Prediction>, Option<usize>), FleetError> {
        let (mentions, sweep) = (self.details(id, cell).await?.mentions, self.sweep(id).await?);
        let _turn = self.corpus_turn.lock().await;
        let corpus = self.scored_corpus(&sweep).await?;
        let wanted = mentions.get(first..).unwrap_or_default();
        let (mut page, mut bytes) = (Vec::new(), 0);
        'page: for run in wanted[..limit.min(wanted.len())].chunk_by(|a, b| a.document == b.document) {
            let outside = || damaged("a prediction lies outside the scored corpus");
            let document = corpus.documents.get(run[0].document as usize).ok_or_else(outside)?;
            let offsets = CharIndex::new(&document.text);
            for mention in run {
                if bytes >= FULL_MESSAGE_BYTES {
                    break 'page;
                }
                let span = ByteSpan::new(mention.bytes.start, mention.bytes.end);
                let text = document.text.get(span.range()).ok_or_else(outside)?;
                bytes += PREDICTION_BYTES + document.id.len() + text.len();
                let (verdict, score, span) = (mention.verdict, mention.score, offsets.to_chars(span));
                page.push(Prediction { document: document.id.clone(), span, text: text.into(), verdict, score });
            }
        }
        let next = Some(first + page.len()).filter(|&next| next < mentions.len());
        Ok((page, next))
    }
}

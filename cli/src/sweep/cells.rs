//! What the client knows of a sweep's cells.

use std::{collections::HashMap, ops::Range, sync::Arc};

use anyhow::anyhow;
use evgraft_core::{id::ArtifactId, outcome::CellDetails, stored::Stored, suggest::printable};
use evgraft_orchestrator::{
    api::{Client, ClientError},
    fleet::{CellOutcome, CellReport},
    report::CellState,
    store::Tally,
};
use futures::{StreamExt, stream};

use crate::terminal::say;

const CONCURRENT_DOWNLOADS: usize = 8;
/// Past this many, failures are only counted: one cause tends to fail many cells.
const MOST_FAILURES_SHOWN: usize = 50;

pub struct Cells {
    states: Vec<CellState>,
    /// The cells whose details are yet to be fetched, by the artifact that holds them.
    unfetched: HashMap<ArtifactId, Vec<(usize, Range<u64>)>>,
    reused: u32,
    failures: usize,
}

impl Cells {
    pub fn new(count: usize, reused: u32) -> Self {
        Self { states: vec![CellState::Pending; count], unfetched: HashMap::new(), reused, failures: 0 }
    }

    /// Shows a failure at once. A cell that has already ended is ignored.
    pub fn record(&mut self, CellReport { index, method, target, seeds, draw, outcome }: CellReport) {
        let index = index as usize;
        let Some(state @ CellState::Pending) = self.states.get_mut(index) else { return };
        match outcome {
            CellOutcome::Pending => {}
            CellOutcome::Done { scores, details } => {
                *state = CellState::Done { scores, details: None };
                self.unfetched.entry(details.artifact).or_default().push((index, details.bytes));
            }
            CellOutcome::Failed { cause } => {
                *state = CellState::Failed { cause: cause.to_string() };
                self.failures += 1;
                if self.failures <= MOST_FAILURES_SHOWN {
                    say(printable(&format!("failed: {method} on {target}, {seeds} seeds, draw {draw}: {cause}")));
                } else if self.failures == MOST_FAILURES_SHOWN + 1 {
                    say("more cells failed: results.csv will have their causes");
                }
            }
        }
    }

    /// Tries every artifact even after a failure, so that the orchestrator finds all the damaged ones in one pass.
    pub async fn fetch_details(&mut self, client: &Client) -> anyhow::Result<()> {
        let server = &client.artifacts();
        let download = async |(artifact, cells)| {
            let mut bytes = Vec::new();
            server.download(artifact, &mut bytes).await.map(|()| (bytes, cells)).map_err(ClientError::from)
        };
        let mut downloads = stream::iter(self.unfetched.drain()).map(download).buffer_unordered(CONCURRENT_DOWNLOADS);
        let mut outcome = Ok(());
        while let Some(downloaded) = downloads.next().await {
            let (bytes, cells): (_, Vec<_>) = match downloaded {
                Ok(downloaded) => downloaded,
                Err(error) if error.is_lost_artifact() => {
                    outcome = Err(error.into());
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            for (index, range) in cells {
                let slice = bytes.get(range.start as usize..range.end as usize);
                let slice = slice.ok_or_else(|| anyhow!("the details of cell {index} lie outside their artifact"))?;
                if let CellState::Done { details, .. } = &mut self.states[index] {
                    *details = Some(Arc::new(CellDetails::from_bytes(slice)?));
                }
            }
        }
        outcome
    }

    pub fn tally(&self) -> Tally {
        let done = self.states.iter().filter(|state| matches!(state, CellState::Done { .. })).count() as u32;
        Tally { cells: self.states.len() as u32, done, reused: self.reused.min(done), failed: self.failures as u32 }
    }

    pub fn into_states(self) -> Vec<CellState> {
        self.states
    }
}

//! Collects a sweep's cells and their details for a report, in the orchestrator or in a client.

use std::{collections::HashMap, ops::Range, sync::Arc};

use evgraft_core::{
    id::ArtifactId,
    outcome::CellDetails,
    stored::{Stored, StoredError},
};

use crate::{
    fleet::{CellOutcome, CellReport},
    report::CellState,
    store::Tally,
};

#[derive(Debug, thiserror::Error)]
pub enum GatherError {
    #[error("the details of cell {0} lie outside their artifact")]
    Outside(usize),
    #[error(transparent)]
    Unreadable(#[from] StoredError),
}

pub struct Gathered {
    states: Vec<CellState>,
    /// The cells whose details are yet to be fetched, by the artifact that holds them.
    unfetched: HashMap<ArtifactId, Vec<(usize, Range<u64>)>>,
}

impl Gathered {
    pub fn new(count: usize) -> Self {
        Self { states: vec![CellState::Pending; count], unfetched: HashMap::new() }
    }

    /// Returns whether it is news. A cell that is done stays so, while a failed one may have been retried.
    pub fn record(&mut self, cell: &CellReport) -> bool {
        let index = cell.index as usize;
        let Some(state) = self.states.get_mut(index) else { return false };
        *state = match (&*state, &cell.outcome) {
            (CellState::Pending | CellState::Failed { .. }, CellOutcome::Done { scores, details }) => {
                self.unfetched.entry(details.artifact).or_default().push((index, details.bytes.clone()));
                CellState::Done { scores: *scores, details: None }
            }
            (CellState::Pending, CellOutcome::Failed { cause }) => CellState::Failed { cause: cause.to_string() },
            _ => return false,
        };
        true
    }

    /// The artifacts to [`fill`](Self::fill) the details from.
    pub fn unfetched(&self) -> Vec<ArtifactId> {
        self.unfetched.keys().copied().collect()
    }

    pub fn unfetched_bytes(&self) -> u64 {
        let sizes = self.unfetched.values().flatten().map(|(_, bytes)| bytes.end.saturating_sub(bytes.start));
        sizes.fold(0, u64::saturating_add)
    }

    pub fn fill(&mut self, artifact: ArtifactId, bytes: &[u8]) -> Result<(), GatherError> {
        for (index, range) in self.unfetched.remove(&artifact).unwrap_or_default() {
            let slice = bytes.get(range.start as usize..range.end as usize).ok_or(GatherError::Outside(index))?;
            if let CellState::Done { details, .. } = &mut self.states[index] {
                *details = Some(Arc::new(CellDetails::from_bytes(slice)?));
            }
        }
        Ok(())
    }

    pub fn tally(&self, reused: u32) -> Tally {
        let count = |wanted: fn(&&CellState) -> bool| self.states.iter().filter(wanted).count() as u32;
        let done = count(|state| matches!(state, CellState::Done { .. }));
        let failed = count(|state| matches!(state, CellState::Failed { .. }));
        Tally { cells: self.states.len() as u32, done, reused: reused.min(done), failed }
    }

    pub fn into_states(self) -> Vec<CellState> {
        self.states
    }
}

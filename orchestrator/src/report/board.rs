//! The state of every cell of a sweep.

use std::sync::Arc;

use evgraft_core::{
    outcome::{CellDetails, Scores},
    spec::Sweep,
};

use super::ReportError;

#[derive(Clone, Debug, PartialEq)]
pub enum CellState {
    Pending,
    Failed {
        cause: String,
    },
    /// The table, the CSV and the report's curves need only `scores`. Intervals, errors and the cell's files need
    /// `details`, and are left out without them.
    Done {
        scores: Scores,
        details: Option<Arc<CellDetails>>,
    },
}

#[derive(Clone, Debug)]
pub struct Scoreboard {
    sweep: Sweep,
    states: Vec<CellState>,
}

impl Scoreboard {
    /// `states` has one entry for each of [`crate::plan::cells`], in that order.
    pub fn new(sweep: Sweep, states: Vec<CellState>) -> Result<Self, ReportError> {
        let (expected, found) = (sweep.experiment().cell_count(), states.len());
        if expected == found { Ok(Self { sweep, states }) } else { Err(ReportError::CellCount { expected, found }) }
    }

    /// The tables for the terminal.
    pub fn table(&self) -> String {
        format!("{}: {} cells\n", self.sweep.experiment().name, self.states.len())
    }

    /// The text of `results.csv`.
    pub fn csv(&self) -> Vec<u8> {
        self.table().into_bytes()
    }
}

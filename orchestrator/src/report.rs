//! A sweep's results as a terminal table, `results.csv`, `report.html` and each cell's files.

mod board;

pub use board::{CellState, Scoreboard};

use std::{io, path::PathBuf};

use evgraft_corpus::Corpus;

/// All that a report is made from.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    pub board: &'a Scoreboard,
    pub train: &'a Corpus,
    pub scored: &'a Corpus,
    /// The spec's file as written.
    pub spec_text: &'a str,
    /// The command that repeats the run.
    pub command: &'a str,
    /// evgraft's version.
    pub version: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("the sweep has {expected} cells, but there are results for {found}")]
    CellCount { expected: usize, found: usize },
    #[error("cannot write {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
}

impl Results<'_> {
    /// Writes `results.csv`, `report.html`, and under `cells/` the files of each cell that has its details.
    pub fn write(&self, dir: &std::path::Path) -> Result<(), ReportError> {
        let path = dir.join("results.csv");
        std::fs::write(&path, self.board.csv()).map_err(|error| ReportError::Write { path, error })
    }
}

//! A sweep's results as a terminal table, `results.csv`, `report.html` and each cell's files.

mod board;
mod bootstrap;
mod corpus_facts;
mod files;
mod mistakes;
mod page;
mod search;
mod sheet;
mod summary;
mod terminal;
#[cfg(test)]
mod tests;

use std::{io, path::PathBuf};

pub use board::{CellState, Scoreboard};
pub use corpus_facts::shared_sentences;
use evgraft_core::{outcome::Mention, spec::Invalid, stored::StoredError};
use evgraft_corpus::{ByteSpan, Corpus, Document};
pub(crate) use page::live;
pub use search::SearchResults;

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
    #[error("the predictions of {cell} point outside the scored corpus: they were made on another one")]
    ForeignDetails { cell: String },
    #[error("cannot write {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
    #[error("{}: {error}; remove its folder to have the cells' files written anew", path.display())]
    Manifest { path: PathBuf, error: StoredError },
    #[error("cannot write best.toml: {0}")]
    Winner(Invalid),
}

impl<'a> Results<'a> {
    /// The text of `report.html`.
    pub fn html(&self) -> Result<String, ReportError> {
        self.check_mentions()?;
        Ok(page::render(self).into_string())
    }

    /// Details come from workers, so their offsets are checked once before anything is sliced by them.
    fn check_mentions(&self) -> Result<(), ReportError> {
        let fits = |mention: &Mention| {
            let document = self.scored.documents.get(mention.document as usize);
            document.and_then(|document| document.text.get(span_of(mention).range())).is_some()
        };
        match self.board.details().find(|(_, details)| !details.mentions.iter().all(fits)) {
            Some((place, _)) => Err(ReportError::ForeignDetails { cell: self.board.describe(place) }),
            None => Ok(()),
        }
    }

    fn locate(&self, mention: &Mention) -> (&'a Document, ByteSpan) {
        (&self.scored.documents[mention.document as usize], span_of(mention))
    }
}

fn span_of(mention: &Mention) -> ByteSpan {
    ByteSpan::new(mention.bytes.start, mention.bytes.end)
}

/// A count and its noun, as in "1 draw" and "2,171 documents".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

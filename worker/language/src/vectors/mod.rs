//! Word vectors: imported once into an artifact, from which a task reads only the rows it needs.

mod artifact;
mod cache;
mod error;
mod pieces;
mod source;
mod words;

use std::path::Path;

use rand::Rng;

use artifact::{Artifact, Keys};
pub use cache::Imported;
pub use error::VectorsError;
use pieces::Pieces;
pub use pieces::import_model;
use words::Words;
pub use words::import_file;

pub struct WordVectors {
    dim: usize,
    table: Table,
}

enum Table {
    Random,
    Words(Words),
    Pieces(Box<Pieces>),
}

impl WordVectors {
    /// Opens what [`import_file`] or [`import_model`] wrote. The rows stay on disk.
    pub fn open(path: &Path) -> Result<Self, VectorsError> {
        let artifact = Artifact::open(path)?;
        let dim = artifact.header.dim as usize;
        let table = match artifact.header.keys {
            Keys::Words => Table::Words(Words::open(artifact)?),
            Keys::Pieces { unknown } => Table::Pieces(Box::new(Pieces::new(artifact, unknown))),
        };
        Ok(Self { dim, table })
    }

    /// Vectors that know no word.
    pub fn random(dim: usize) -> Self {
        Self { dim, table: Table::Random }
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    /// Writes the vector of the lower-cased `word` into `row`, and says whether the word is known. An unknown word's
    /// vector is random, but the same in every process.
    pub fn fill(&self, word: &str, row: &mut [f32]) -> Result<bool, VectorsError> {
        if row.len() != self.dim {
            return Err(VectorsError::RowLength { found: row.len(), dim: self.dim });
        }
        let word = word.to_lowercase();
        let known = match &self.table {
            Table::Random => false,
            Table::Words(words) => words.fill(&word, row)?,
            Table::Pieces(pieces) => pieces.fill(&word, row)?,
        };
        if !known {
            let mut random = evgraft_core::random::stream(("unknown word", &word));
            row.fill_with(|| random.random_range(-0.25..0.25));
        }
        Ok(known)
    }
}

//! The artifact's file: a padded header, the rows as little-endian `f32`, and a tail that leads from a word to rows.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use evgraft_core::stored::{Stored, VectorTable};
use serde::{Deserialize, Serialize};

use super::VectorsError;

pub(super) const MAX_DIM: usize = 16_384;
const HEADER_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub dim: u32,
    pub rows: u32,
    pub keys: Keys,
    pub tail_bytes: u32,
}

impl Stored for Header {
    const KIND: &'static str = VectorTable::KIND;
    const VERSION: u32 = VectorTable::VERSION;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Keys {
    /// A row for each word. The tail is an index.
    Words,
    /// A row for each piece of a word. The tail is a `tokenizer.json`, which has this piece for what it does not know.
    Pieces { unknown: Option<u32> },
}

fn row_offset(row: u32, dim: usize) -> u64 {
    HEADER_BYTES as u64 + u64::from(row) * 4 * dim as u64
}

pub(super) struct Artifact {
    pub header: Header,
    path: PathBuf,
    file: File,
}

impl Artifact {
    pub fn open(path: &Path) -> Result<Self, VectorsError> {
        let file = File::open(path).map_err(VectorsError::io(path))?;
        let length = file.metadata().map_err(VectorsError::io(path))?.len();
        let mut bytes = vec![0; length.min(HEADER_BYTES as u64) as usize];
        file.read_exact_at(&mut bytes, 0).map_err(VectorsError::io(path))?;
        let header = Header::from_bytes(&bytes).map_err(|error| VectorsError::malformed(path, error))?;
        let artifact = Self { header, path: path.into(), file };
        if !(1..=MAX_DIM).contains(&(artifact.header.dim as usize))
            || length != artifact.tail_offset() + u64::from(artifact.header.tail_bytes)
        {
            return Err(artifact.damaged("its size disagrees with its header"));
        }
        Ok(artifact)
    }

    pub fn damaged(&self, fault: impl std::fmt::Display) -> VectorsError {
        VectorsError::malformed(&self.path, format!("this vector table is damaged: {fault}"))
    }

    pub fn read_row(&self, row: u32, values: &mut [f32]) -> Result<(), VectorsError> {
        if row >= self.header.rows {
            return Err(self.damaged(format!("it has no row {row}")));
        }
        let bytes = self.read(row_offset(row, values.len()), 4 * values.len())?;
        decode(&bytes, values, f32::from_le_bytes);
        Ok(())
    }

    pub fn read_tail(&self, offset: usize, length: usize) -> Result<Vec<u8>, VectorsError> {
        self.read(self.tail_offset() + offset as u64, length)
    }

    fn tail_offset(&self) -> u64 {
        row_offset(self.header.rows, self.header.dim as usize)
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, VectorsError> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(VectorsError::io(&self.path))?;
        Ok(bytes)
    }
}

/// Fills `values` from numbers of `N` bytes each.
pub(super) fn decode<const N: usize>(bytes: &[u8], values: &mut [f32], number: impl Fn([u8; N]) -> f32) {
    for (value, &bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = number(bytes);
    }
}

/// Without an early exit, so that it is vectorised.
pub(super) fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}

pub(super) struct Writer<'a> {
    path: &'a Path,
    file: BufWriter<File>,
    rows: u32,
    /// The bytes of one row.
    row: Vec<[u8; 4]>,
}

impl<'a> Writer<'a> {
    pub fn create(path: &'a Path, dim: usize) -> Result<Self, VectorsError> {
        let mut file = BufWriter::with_capacity(1 << 18, File::create(path).map_err(VectorsError::io(path))?);
        file.write_all(&[0; HEADER_BYTES]).map_err(VectorsError::io(path))?;
        Ok(Self { path, file, rows: 0, row: vec![[0; 4]; dim] })
    }

    /// Returns the number of the new row.
    pub fn push(&mut self, values: &[f32]) -> Result<u32, VectorsError> {
        self.encode(values);
        self.file.write_all(self.row.as_flattened()).map_err(VectorsError::io(self.path))?;
        self.rows += 1;
        Ok(self.rows - 1)
    }

    pub fn replace(&mut self, row: u32, values: &[f32]) -> Result<(), VectorsError> {
        self.encode(values);
        self.file.flush().map_err(VectorsError::io(self.path))?;
        let offset = row_offset(row, values.len());
        self.file.get_ref().write_all_at(self.row.as_flattened(), offset).map_err(VectorsError::io(self.path))
    }

    pub fn finish(mut self, keys: Keys, tail: &[u8]) -> Result<(), VectorsError> {
        let mut finish = || {
            let tail_bytes = tail.len().try_into().map_err(io::Error::other)?;
            self.file.write_all(tail)?;
            self.file.flush()?;
            let header = Header { dim: self.row.len() as u32, rows: self.rows, keys, tail_bytes };
            self.file.get_ref().write_all_at(&header.to_bytes(), 0)
        };
        finish().map_err(VectorsError::io(self.path))
    }

    fn encode(&mut self, values: &[f32]) {
        for (bytes, value) in self.row.iter_mut().zip(values) {
            *bytes = value.to_le_bytes();
        }
    }
}

//! Tables with a row for each word.
//!
//! The tail holds an entry for each row, which is its word's key and its number, sorted by key. The first key of each
//! block of entries follows. Only those stay in memory, so a word costs one read for its block and one for its row.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::Path,
};

use super::{
    Imported, VectorsError,
    artifact::{Artifact, Keys, Writer},
    cache,
    source::Source,
};

/// A hash of the word, too long to collide.
type Key = [u8; KEY_BYTES];

const KEY_BYTES: usize = 16;
const ENTRY_BYTES: usize = KEY_BYTES + 4;
const BLOCK_ENTRIES: usize = 64;

fn key(lower_case_word: &str) -> Key {
    let hash = blake3::hash(lower_case_word.as_bytes());
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Imports a word2vec, GloVe or fastText file, unless `cache` has the result for this content already.
pub fn import_file(path: &Path, cache: &Path) -> Result<Imported, VectorsError> {
    cache::import(&[path], cache, |destination| {
        let mut source = Source::open(path)?;
        let mut writer = Writer::create(destination, source.dim())?;
        let mut values = vec![0.0; source.dim()];
        // Each key's row, and whether that row came from a word in lower case. Numbers compare faster than bytes.
        let mut rows = BTreeMap::<u128, (u32, bool)>::new();
        while let Some(word) = source.next(&mut values)? {
            let lower_case = word.to_lowercase();
            let exact = lower_case == word;
            match rows.entry(u128::from_be_bytes(key(&lower_case))) {
                Entry::Vacant(entry) => drop(entry.insert((writer.push(&values)?, exact))),
                Entry::Occupied(mut entry) => {
                    if exact && let &(row, false) = entry.get() {
                        writer.replace(row, &values)?;
                        entry.insert((row, true));
                    }
                }
            }
        }
        let mut tail = Vec::with_capacity(tail_bytes(rows.len()));
        for (key, (row, _)) in &rows {
            tail.extend(key.to_be_bytes());
            tail.extend(row.to_le_bytes());
        }
        tail.extend(rows.keys().step_by(BLOCK_ENTRIES).flat_map(|key| key.to_be_bytes()));
        writer.finish(Keys::Words, &tail)
    })
}

fn tail_bytes(rows: usize) -> usize {
    rows * ENTRY_BYTES + rows.div_ceil(BLOCK_ENTRIES) * KEY_BYTES
}

pub(super) struct Words {
    artifact: Artifact,
    first_keys: Vec<u8>,
}

impl Words {
    pub fn open(artifact: Artifact) -> Result<Self, VectorsError> {
        let rows = artifact.header.rows as usize;
        if artifact.header.tail_bytes as usize != tail_bytes(rows) {
            return Err(artifact.damaged("its index has the wrong size"));
        }
        let first_keys = artifact.read_tail(rows * ENTRY_BYTES, tail_bytes(rows) - rows * ENTRY_BYTES)?;
        Ok(Self { artifact, first_keys })
    }

    pub fn fill(&self, word: &str, values: &mut [f32]) -> Result<bool, VectorsError> {
        let key = key(word);
        let blocks_before = self.first_keys.as_chunks().0.partition_point(|first| *first <= key);
        let start = blocks_before.saturating_sub(1) * BLOCK_ENTRIES;
        let entries = BLOCK_ENTRIES.min(self.artifact.header.rows as usize - start);
        let block = self.artifact.read_tail(start * ENTRY_BYTES, entries * ENTRY_BYTES)?;
        let Some(&[.., a, b, c, d]) = block.as_chunks::<ENTRY_BYTES>().0.iter().find(|entry| entry.starts_with(&key))
        else {
            return Ok(false);
        };
        self.artifact.read_row(u32::from_le_bytes([a, b, c, d]), values)?;
        Ok(true)
    }
}

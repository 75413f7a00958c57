//! The store in one local file.

use std::{
    ops::Bound,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};

use super::{Limits, Reply, Store, StoreError, Write};

const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const CACHE_BYTES: usize = 64 << 20;
/// An orchestrator whose command was killed takes a moment to exit and free the file.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub struct Embedded {
    database: Arc<Database>,
    path: PathBuf,
}

impl Embedded {
    /// Blocks for a short while if another process has the folder.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        std::fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
        let path = folder.join("state.redb");
        let started = Instant::now();
        loop {
            match Database::builder().set_cache_size(CACHE_BYTES).create(&path) {
                Ok(database) => return Ok(Self { database: Arc::new(database), path }),
                Err(DatabaseError::DatabaseAlreadyOpen) if started.elapsed() < LOCK_WAIT => {
                    thread::sleep(Duration::from_millis(10));
                }
                Err(DatabaseError::DatabaseAlreadyOpen) => return Err(StoreError::InUse(folder.into())),
                Err(error) => return Err(failed(&path, error)),
            }
        }
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Reply<'_, T> {
        let database = self.database.clone();
        Box::pin(async move {
            let finished = tokio::task::spawn_blocking(move || work(&database)).await;
            finished.map_err(|error| failed(&self.path, error))?.map_err(|error| failed(&self.path, error))
        })
    }
}

fn failed(path: &Path, cause: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    StoreError::Failed { place: path.display().to_string(), cause: Box::new(cause) }
}

/// `None` until the first commit has made the table.
fn table(database: &Database) -> Result<Option<redb::ReadOnlyTable<&'static str, &'static [u8]>>, redb::Error> {
    match database.begin_read()?.open_table(TABLE) {
        Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl Store for Embedded {
    fn limits(&self) -> Limits {
        Limits { operations: 16_384, bytes: 16 << 20 }
    }

    fn get(&self, keys: Vec<String>) -> Reply<'_, Vec<Option<Vec<u8>>>> {
        self.run(move |database| {
            let Some(table) = table(database)? else { return Ok(vec![None; keys.len()]) };
            keys.iter().map(|key| Ok(table.get(key.as_str())?.map(|value| value.value().to_vec()))).collect()
        })
    }

    fn scan(&self, prefix: String, after: Option<String>, limit: usize) -> Reply<'_, Vec<(String, Vec<u8>)>> {
        self.run(move |database| {
            let mut entries = Vec::new();
            let Some(table) = table(database)? else { return Ok(entries) };
            let start = after.as_deref().map_or(Bound::Included(prefix.as_str()), Bound::Excluded);
            for entry in table.range((start, Bound::Unbounded))?.take(limit) {
                let (key, value) = entry?;
                if !key.value().starts_with(&prefix) {
                    break;
                }
                entries.push((key.value().to_owned(), value.value().to_vec()));
            }
            Ok(entries)
        })
    }

    fn commit(&self, writes: Vec<Write>) -> Reply<'_, ()> {
        self.run(move |database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            for write in &writes {
                match write {
                    Write::Put { key, value } => table.insert(key.as_str(), value.as_slice())?,
                    Write::Delete { key } => table.remove(key.as_str())?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }
}

//! The records of searches.
//!
//! | key | value |
//! |---|---|
//! | `last-search` | the last search id given out |
//! | `search/SEARCH` | [`SearchRecord`] |
//! | `trial/SEARCH/NUMBER` | a [`Trial`] |

use evgraft_core::{search::Trial, stored::Stored};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{
    JobState, Records, StoreError, Write,
    records::{put, stored_as},
};

const LAST_SEARCH: &str = "last-search";

#[derive(Serialize, Deserialize)]
struct LastSearch(u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchRecord {
    pub id: u64,
    /// JSON, so that a record outlives the addition of a setting.
    pub tuning: String,
    pub owner: String,
    pub priority: i32,
    /// Empty when there is none.
    pub idempotency_key: String,
    /// Whether a command made it on an orchestrator of its own.
    pub local: bool,
    pub state: JobState,
    /// The sweep that scores the winner on test.
    pub winner_sweep: Option<u64>,
    /// Why the search failed.
    pub cause: Option<String>,
}

/// As JSON, since a setting's value may have any type.
struct TrialRecord(Trial);

impl Serialize for TrialRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(&self.0).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TrialRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

stored_as!(LastSearch => "last search" 1, SearchRecord => "search" 1, TrialRecord => "trial" 1);

fn search_key(search: u64) -> String {
    format!("search/{search:020}")
}

fn trial_prefix(search: u64) -> String {
    format!("trial/{search:020}/")
}

fn trial_key(search: u64, number: usize) -> String {
    format!("{}{number:010}", trial_prefix(search))
}

impl Records {
    pub async fn last_search(&self) -> Result<u64, StoreError> {
        Ok(self.get(LAST_SEARCH.into()).await?.map_or(0, |LastSearch(id)| id))
    }

    pub async fn searches(&self) -> Result<Vec<SearchRecord>, StoreError> {
        // Few at a time, since a search may be large.
        self.load("search/".into(), 8).await
    }

    pub async fn add_search(&self, search: &SearchRecord) -> Result<(), StoreError> {
        self.0.commit(vec![put(LAST_SEARCH.into(), &LastSearch(search.id)), put(search_key(search.id), search)]).await
    }

    pub async fn update_search(&self, search: &SearchRecord) -> Result<(), StoreError> {
        self.0.commit(vec![put(search_key(search.id), search)]).await
    }

    /// In order of their numbers, which have no gaps.
    pub async fn trials(&self, search: u64) -> Result<Vec<Trial>, StoreError> {
        Ok(self.load(trial_prefix(search), 256).await?.into_iter().map(|TrialRecord(trial)| trial).collect())
    }

    pub async fn save_trial(&self, search: u64, number: usize, trial: Trial) -> Result<(), StoreError> {
        self.0.commit(vec![put(trial_key(search, number), &TrialRecord(trial))]).await
    }

    /// From the last trial back to the search itself, so that an interruption leaves a search to delete again.
    pub async fn delete_search(&self, search: u64, trials: usize) -> Result<(), StoreError> {
        let keys = (0..trials).rev().map(|number| trial_key(search, number)).chain([search_key(search)]);
        for batch in self.batches(keys.map(|key| Write::Delete { key })) {
            self.0.commit(batch).await?;
        }
        Ok(())
    }
}

//! What every store must do, and the records on top of one.

use std::sync::Arc;

use evgraft_core::{
    fleet::JobId,
    id::{ArtifactId, TaskId},
};

use super::*;

fn put(key: &str, value: &[u8]) -> Write {
    Write::Put { key: key.into(), value: value.into() }
}

/// `open` gives the same store each time, empty at first.
async fn conforms<S: Store>(open: impl Fn() -> S) {
    let store = open();
    assert_eq!(store.get(vec!["a/1".into()]).await.unwrap(), [None]);
    assert_eq!(store.scan("a/".into(), None, 5).await.unwrap(), []);
    store.commit(["a/3", "a/1", "a", "a/2", "a/4", "a0"].map(|key| put(key, key.as_bytes())).into()).await.unwrap();
    store.commit(vec![Write::Delete { key: "a/2".into() }, put("a/1", b"new")]).await.unwrap();
    drop(store);

    let store = open();
    assert_eq!(store.get(vec!["a/2".into(), "a/1".into()]).await.unwrap(), [None, Some(b"new".into())]);
    let keys = async |after: Option<&str>| -> Vec<String> {
        let entries = store.scan("a/".into(), after.map(String::from), 2).await.unwrap();
        entries.into_iter().map(|(key, _)| key).collect()
    };
    assert_eq!(keys(None).await, ["a/1", "a/3"]);
    assert_eq!(keys(Some("a/3")).await, ["a/4"]);
}

#[tokio::test]
async fn the_embedded_store_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conforms(|| Embedded::open(folder.path()).unwrap()).await;
}

/// A store that refuses what a small remote one would.
struct Strict(Embedded);

impl Store for Strict {
    fn limits(&self) -> Limits {
        Limits { operations: 128, bytes: 50_000 }
    }

    fn get(&self, keys: Vec<String>) -> Reply<'_, Vec<Option<Vec<u8>>>> {
        assert!(keys.len() <= self.limits().operations);
        self.0.get(keys)
    }

    fn scan(&self, prefix: String, after: Option<String>, limit: usize) -> Reply<'_, Vec<(String, Vec<u8>)>> {
        self.0.scan(prefix, after, limit)
    }

    fn commit(&self, writes: Vec<Write>) -> Reply<'_, ()> {
        let size = |write: &Write| if let Write::Put { key, value } = write { key.len() + value.len() } else { 0 };
        assert!(writes.len() <= self.limits().operations);
        assert!(writes.iter().map(size).sum::<usize>() <= self.limits().bytes);
        self.0.commit(writes)
    }
}

#[tokio::test]
async fn many_records_go_in_and_out_within_the_limits() {
    let folder = tempfile::tempdir().unwrap();
    let records = Records(Arc::new(Strict(Embedded::open(folder.path()).unwrap())));
    let result = |end| TaskRecord { output: Slice { artifact: ArtifactId::of(b""), bytes: 0..end }, scores: None };
    let results: Vec<_> = (0..300u64).map(|number| (TaskId::of(&number.to_le_bytes()), result(number))).collect();
    let failure = |cell| CellFailure { job: 1 + u64::from(cell % 2), cell, cause: "x".repeat(500) };
    records.save(&results, &(0..1100).map(failure).collect::<Vec<_>>()).await.unwrap();

    let (mut tasks, mut expected): (Vec<_>, Vec<_>) =
        results.into_iter().map(|(id, result)| (id, Some(result))).unzip();
    tasks.push(TaskId::of(b"never run"));
    expected.push(None);
    assert_eq!(records.results(&tasks).await.unwrap(), expected);
    assert_eq!(records.failures(JobId(2)).await.unwrap().len(), 550);
}

#[tokio::test]
async fn a_store_of_a_later_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    store.commit(vec![put("header", b"evgraft state 2\n\0")]).await.unwrap();
    let error = Records(Arc::new(store)).last_job().await.unwrap_err().to_string();
    assert!(error.contains("format version 2") && error.contains("upgrade"), "{error}");
}

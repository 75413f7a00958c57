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
async fn conforms<S: Store>(open: impl AsyncFn() -> S) {
    let store = open().await;
    assert_eq!(store.get(vec!["a/1".into()]).await.unwrap(), [None]);
    assert_eq!(store.scan("a/".into(), None, 5).await.unwrap(), []);
    store.commit(["a/3", "a/1", "a", "a/2", "a/4", "a0"].map(|key| put(key, key.as_bytes())).into()).await.unwrap();
    store.commit(vec![Write::Delete { key: "a/2".into() }, put("a/1", b"new")]).await.unwrap();
    drop(store);

    let store = open().await;
    assert_eq!(store.get(vec!["a/2".into(), "a/1".into()]).await.unwrap(), [None, Some(b"new".into())]);
    let keys = async |after: Option<&str>| -> Vec<String> {
        let entries = store.scan("a/".into(), after.map(String::from), 2).await.unwrap();
        entries.into_iter().map(|(key, _)| key).collect()
    };
    assert_eq!(keys(None).await, ["a/1", "a/3"]);
    assert_eq!(keys(Some("a/3")).await, ["a/4"]);
    assert!(keys(Some("a/4")).await.is_empty());
    assert_eq!(store.scan("a/".into(), None, 0).await.unwrap(), []);
    assert_eq!(store.get(Vec::new()).await.unwrap(), []);
    store.commit(Vec::new()).await.unwrap();

    // The largest commits, and a reply that passes 4 MiB.
    let Limits { operations, bytes } = store.limits();
    let value = vec![7; bytes.min(1 << 20) / operations - 10];
    for round in 0..5 {
        store.commit((0..operations).map(|key| put(&format!("b/{round}/{key}"), &value)).collect()).await.unwrap();
    }
    assert_eq!(store.scan("b/".into(), None, usize::MAX).await.unwrap().len(), 5 * operations);
    let values = store.get((0..operations).map(|key| format!("b/0/{key}")).collect()).await.unwrap();
    assert!(values == vec![Some(value); operations]);
}

#[tokio::test]
async fn the_embedded_store_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conforms(async || Embedded::open(folder.path()).unwrap()).await;
}

#[cfg(feature = "etcd")]
mod etcd {
    use evgraft_core::settings::Settings;
    use tokio::sync::watch;

    use super::*;

    fn fleet() -> Arc<Etcd> {
        let url = std::env::var("TEST_ETCD_URL").expect("run this through .ci/cluster");
        let prefix = format!("/{:x}", rand::random::<u64>());
        let flags = [("cache", "unused"), ("etcd_prefix", &prefix), ("leader_lease_seconds", "120")];
        let settings = Settings::load(None, &flags.map(|(key, value)| (key.into(), value.into()))).unwrap();
        Arc::new(Etcd::new(&[url], &settings.cluster).unwrap())
    }

    async fn next_term(etcd: &Arc<Etcd>) -> EtcdStore {
        etcd.resign().await;
        etcd.campaign("http://127.0.0.1:0", &watch::Sender::new(None)).await.unwrap().0
    }

    #[tokio::test]
    #[ignore = "needs the etcd of .ci/cluster"]
    async fn the_etcd_store_conforms() {
        let etcd = fleet();
        conforms(async || next_term(&etcd).await).await;
    }

    #[tokio::test]
    #[ignore = "needs the etcd of .ci/cluster"]
    async fn an_earlier_term_can_neither_write_nor_read() {
        let etcd = fleet();
        let old = next_term(&etcd).await;
        old.commit(vec![put("key", b"old")]).await.unwrap();
        let new = next_term(&etcd).await;
        for write in [put("key", b"stale"), Write::Delete { key: "key".into() }] {
            assert!(old.commit(vec![write]).await.unwrap_err().to_string().contains("no longer holds"));
        }
        assert!(old.get(Vec::new()).await.is_err());
        assert_eq!(new.get(vec!["key".into()]).await.unwrap(), [Some(b"old".into())]);
    }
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

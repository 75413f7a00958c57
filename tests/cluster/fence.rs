//! The check that a leader makes before it deletes an artifact, or takes its lease to be renewed.

use std::{sync::Arc, time::Duration};

use evgraft_core::settings::Settings;
use evgraft_orchestrator::store::{self, Store};
use tokio::{sync::watch, time::timeout};

use super::etcd::Etcd;
use crate::project::Project;

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_member_without_its_quorum_does_not_vouch_for_the_leader() {
    let project = Project::new();
    let mut etcd = Etcd::start(&project, 3);
    let overrides =
        [("cache", "unused"), ("leader_lease_seconds", "600")].map(|(key, value)| (key.into(), value.into()));
    let settings = Settings::load(None, &overrides).unwrap();
    let keys = Arc::new(store::Etcd::new(&etcd.urls()[..1], &settings.cluster).unwrap());
    let (store, _) = keys.campaign("http://127.0.0.1:0", &watch::Sender::new(None)).await.unwrap();
    store.get(Vec::new()).await.unwrap();

    etcd.members.truncate(1);
    assert!(!matches!(timeout(Duration::from_secs(1), store.get(Vec::new())).await, Ok(Ok(_))));
}

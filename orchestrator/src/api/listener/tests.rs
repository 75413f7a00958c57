//! One listener as a standby and then as the leader, under TLS.

use std::{path::Path, sync::Arc};

use evgraft_core::{folder::ArtifactFolder, settings::Settings};
use evgraft_proto::{
    LEADER_KEY, Servers,
    v1::{self, sweep_service_client::SweepServiceClient},
};
use tokio::{sync::watch, task::JoinHandle};
use tonic::Code;

use super::{Access, Listener, Role};
use crate::{
    artifacts::Artifacts,
    credentials::Credentials,
    fleet::{Fleet, Unfinished},
    schedule::Policy,
    store::{Embedded, Records},
};

fn settings(file: &Path) -> Settings {
    Settings::load(Some(file), &[("cache".into(), "unused".into())]).unwrap()
}

fn listen(credentials: &Credentials) -> Arc<Listener> {
    let access = Access::from_settings(&settings(&credentials.server_settings()).security).unwrap();
    Arc::new(Listener::bind(([127, 0, 0, 1], 0).into(), access).unwrap())
}

fn serve(listener: &Arc<Listener>, role: Role) -> JoinHandle<()> {
    let listener = listener.clone();
    tokio::spawn(async move { panic!("{:?}", listener.serve(role).await) })
}

async fn lead(state: &Path) -> Role {
    let records = Records(Arc::new(Embedded::open(state).unwrap()));
    let artifacts = Artifacts(Arc::new(ArtifactFolder::open(state).unwrap()));
    let second = std::time::Duration::from_secs(1);
    let policy = Policy { lease: second, grace: second, retries: 0, backoff: second, crash_limit: 1 };
    Role::Leader(Fleet::open(records, artifacts, policy, Unfinished::Resume).await.unwrap())
}

#[tokio::test]
async fn a_client_finds_the_leader_through_a_standby_and_a_former_leader_turns_it_away() {
    let folder = tempfile::tempdir().unwrap();
    let credentials = Credentials::init(&folder.path().join("keys"), &[], 1).unwrap();
    let (first, second) = (listen(&credentials), listen(&credentials));
    let standby = |leader: &Listener| Role::Standby { leader: watch::channel(Some(leader.url())).1 };
    let leading = serve(&first, lead(&folder.path().join("state")).await);
    serve(&second, standby(&first));

    let mut servers = Servers::parse(&[second.url()], &settings(&credentials.settings_of("admin"))).unwrap();
    let connection = servers.connect().await.unwrap();
    let mut sweeps = SweepServiceClient::new(connection.clone());
    assert_eq!(sweeps.get_sweep(v1::GetSweepRequest::default()).await.unwrap_err().code(), Code::NotFound);

    let mut health = tonic_health::pb::health_client::HealthClient::new(connection);
    let mut stream = health.watch(tonic_health::pb::HealthCheckRequest::default()).await.unwrap().into_inner();
    stream.message().await.unwrap();
    leading.abort();
    while let Ok(Some(_)) = stream.message().await {}

    serve(&first, standby(&second));
    // The channel may try the closed connection once more.
    sweeps.get_sweep(v1::GetSweepRequest::default()).await.unwrap_err();
    let refusal = sweeps.get_sweep(v1::GetSweepRequest::default()).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::Unavailable, "not the leader"));
    assert_eq!(refusal.metadata().get(LEADER_KEY).unwrap(), &second.url());
}

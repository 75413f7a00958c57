//! The way to the orchestrator's artifacts. A transfer that a lost connection breaks is made again on the next one.

use std::time::Duration;

use evgraft_proto::{ArtifactClient, TransferError};
use tokio::{sync::watch, time::timeout};

/// A session shares its connection with the transfers, so it notices a loss within this time of them.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Uplink(watch::Sender<Option<ArtifactClient>>);

impl Uplink {
    pub fn set(&self, client: Option<ArtifactClient>) {
        self.0.send_replace(client);
    }

    /// Waits for a connection for as long as it takes.
    pub async fn transfer<T, Call>(&self, call: impl Fn(ArtifactClient) -> Call) -> Result<T, TransferError>
    where
        Call: Future<Output = Result<T, TransferError>>,
    {
        let mut clients = self.0.subscribe();
        loop {
            let client = clients.borrow_and_update().clone();
            let Some(client) = client else {
                clients.changed().await.ok();
                continue;
            };
            let result = tokio::select! {
                result = call(client) => result,
                _ = clients.changed() => continue,
            };
            let call_failed = matches!(result, Err(TransferError::Call(_)));
            if !call_failed || timeout(NOTICE, clients.changed()).await.is_err() {
                return result;
            }
        }
    }
}

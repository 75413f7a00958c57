//! Whoever creates the leader's key leads, for as long as it renews the lease that holds the key.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use etcd_client::{Client, PutOptions};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Etcd, EtcdError, EtcdStore,
    members::{RETRY_PAUSE, transact},
};

/// A standby polls: that needs no mending after a member fails, a token expires or the history is compacted.
const POLL: Duration = Duration::from_millis(200);
const RENEWALS_A_LEASE: u32 = 8;

impl Etcd {
    /// Waits until this orchestrator leads, and keeps `leader` up to date meanwhile. Returns the store, and the time until
    /// which its lease is sure to last.
    pub async fn campaign(
        self: &Arc<Self>,
        url: &str,
        leader: &watch::Sender<Option<String>>,
    ) -> Result<(EtcdStore, Instant), EtcdError> {
        loop {
            let holder = self.read("leader").await?.map(|holder| String::from_utf8_lossy(&holder).into_owned());
            let vacant = holder.is_none();
            // This orchestrator's own URL is left over from before it restarted.
            let holder = holder.filter(|holder| holder != url);
            if leader.send_replace(holder.clone()) != holder
                && let Some(holder) = holder
            {
                tracing::info!("standing by for the leader at {holder}");
            }
            if vacant && let Some(won) = self.stand(url).await? {
                return Ok(won);
            }
            sleep(POLL).await;
        }
    }

    async fn stand(self: &Arc<Self>, url: &str) -> Result<Option<(EtcdStore, Instant)>, EtcdError> {
        let seconds = self.lease.as_secs() as i64;
        let grant = |mut client: Client| async move {
            let asked = Instant::now();
            Ok((asked, client.lease_grant(seconds, None).await?.id()))
        };
        let (asked, lease) = self.members.call(grant).await?;
        self.held.store(lease, Ordering::Relaxed);
        let entry = self.create(self.leader_key(), url.into(), PutOptions::new().with_lease(lease)).await?;
        let Some(entry) = entry.filter(|entry| entry.lease() == lease) else { return Ok(None) };
        Ok(Some((EtcdStore { etcd: self.clone(), lease, revision: entry.mod_revision().into() }, asked + self.lease)))
    }

    /// Lets another orchestrator lead at once. If etcd does not hear of it, the lease runs out instead.
    pub async fn resign(&self) {
        let lease = self.held.load(Ordering::Relaxed);
        if lease != 0 {
            let revoke = |mut client: Client| async move { client.lease_revoke(lease).await };
            timeout(self.lease / 2, self.members.call(revoke)).await.ok();
            self.held.store(0, Ordering::Relaxed);
        }
    }
}

impl EtcdStore {
    /// Renews the lease, and returns why it could not once it may have run out.
    pub async fn hold(&self, mut until: Instant) -> EtcdError {
        let lease = self.etcd.lease;
        let mut failure = None;
        loop {
            let asked = Instant::now();
            let renew = |mut client: Client| async move {
                client.lease_keep_alive(self.lease).await?;
                // A lease can outlive its key, and a member that has lost its quorum still renews it for a while.
                transact(client, self.while_leader(Vec::new())).await
            };
            match timeout_at(until, self.etcd.members.attempt(lease / 4, renew)).await {
                Ok(Ok(response)) if response.succeeded() => (until, failure) = (asked + lease, None),
                Ok(Ok(_) | Err(EtcdError::Deposed)) => return EtcdError::Deposed,
                Ok(Err(error)) => failure = Some(error),
                Err(_) => return failure.unwrap_or(EtcdError::Deposed),
            }
            sleep(if failure.is_some() { RETRY_PAUSE } else { lease / RENEWALS_A_LEASE }).await;
        }
    }
}

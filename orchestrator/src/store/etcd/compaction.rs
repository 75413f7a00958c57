//! Drops etcd's history, which it would otherwise keep until it is full.

use std::{convert::Infallible, future, time::Duration};

use etcd_client::{Client, GetOptions, TxnOp};
use evgraft_core::settings::Compact;

use super::{EtcdError, EtcdStore, end_of, first};

impl EtcdStore {
    /// After each `history`, drops what was already history the time before.
    pub async fn compact(&self, when: Compact, history: Duration) -> Infallible {
        if when == Compact::Never {
            return future::pending().await;
        }
        let (mut compacted, mut warned) = (0, false);
        loop {
            let now = self.fenced(Vec::new()).await.ok().and_then(|response| Some(response.header()?.revision()));
            tokio::time::sleep(history).await;
            let Some(revision) = now.filter(|&revision| revision > compacted) else { continue };
            let cause = match self.compact_to(revision, when).await {
                Ok(true) => {
                    tracing::debug!(revision, "compacted etcd's history");
                    compacted = revision;
                    continue;
                }
                Ok(false) => "it holds keys of others (see `etcd_compact`)".into(),
                Err(error) => error.to_string(),
            };
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!("etcd's history is not compacted, so give etcd --auto-compaction-retention: {cause}");
            }
        }
    }

    /// Returns whether it was allowed to.
    async fn compact_to(&self, revision: i64, when: Compact) -> Result<bool, EtcdError> {
        if when == Compact::Alone {
            let (prefix, one) = (&self.etcd.prefix, GetOptions::new().with_keys_only().with_limit(1));
            let before = TxnOp::get("\0", Some(one.clone().with_range(prefix.as_str())));
            let after = TxnOp::get(end_of(prefix), Some(one.with_from_key()));
            if first(&self.fenced(vec![before, after]).await?).is_some() {
                return Ok(false);
            }
        }
        match self.etcd.members.call(|mut client: Client| async move { client.compact(revision, None).await }).await {
            Err(EtcdError::Refused { cause, .. }) if cause.contains("has been compacted") => Ok(true),
            compacted => compacted.map(|_| true),
        }
    }
}

//! Keeps an orchestrator that was started without a fleet's TLS or tokens from opening that fleet to everyone.

use evgraft_core::stored::Stored;
use serde::{Deserialize, Serialize};

use super::{LeadError, Seat};
use crate::store::{Store, Write, decode};

const PROTECTION: &str = "protection";

/// What an orchestrator serves with. A fleet's state holds that of its last leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    pub tls: bool,
    pub tokens: bool,
}

impl Stored for Protection {
    const KIND: &'static str = "protection";
    const VERSION: u32 = 1;
}

#[derive(Clone, Copy, Debug)]
pub struct Safeguard {
    pub own: Protection,
    /// Whether the operator has asked for `own` even if the fleet had more.
    pub may_lower: bool,
}

impl Safeguard {
    /// Returns the fleet's protection, unless this orchestrator would weaken it.
    fn compare(self, recorded: Option<Vec<u8>>) -> Result<Protection, LeadError> {
        let fleet: Protection = recorded.map(|value| decode(PROTECTION, &value)).transpose()?.unwrap_or_default();
        let lacks = match (fleet.tls && !self.own.tls, fleet.tokens && !self.own.tokens) {
            (true, true) => "TLS and tokens (`tls_cert`, `tls_key`, `tokens_file`)",
            (true, false) => "TLS (`tls_cert`, `tls_key`)",
            (false, true) => "tokens (`tokens_file`)",
            (false, false) => return Ok(fleet),
        };
        if self.may_lower { Ok(fleet) } else { Err(LeadError::Unprotected(lacks)) }
    }

    /// For the start, so that the mistake shows at once and not at the next failover.
    pub(super) async fn check(self, seat: &dyn Seat) -> Result<(), LeadError> {
        self.compare(seat.peek(PROTECTION).await?).map(drop)
    }

    /// For each term, since the fleet may have been secured while this orchestrator stood by.
    pub(super) async fn check_and_record(self, store: &dyn Store) -> Result<(), LeadError> {
        let fleet = self.compare(store.get(vec![PROTECTION.into()]).await?.pop().flatten())?;
        if fleet != self.own {
            store.commit(vec![Write::Put { key: PROTECTION.into(), value: self.own.to_bytes() }]).await?;
            tracing::info!(tls = self.own.tls, tokens = self.own.tokens, "recorded the fleet's protection");
        }
        Ok(())
    }
}

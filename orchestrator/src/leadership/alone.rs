//! The seat of an orchestrator with an embedded store, which is the lock on its file.

use std::{path::PathBuf, sync::Arc};

use evgraft_core::stored::Stored;
use futures::future::BoxFuture;
use tokio::task::{JoinSet, spawn_blocking};

use super::{FleetId, LeadError, Leader, Reply, Seat};
use crate::{
    artifacts::{Marker, Place},
    fleet::FleetError,
    store::{Embedded, Store, StoreError, Write, decode},
};

const FLEET: &str = "fleet";

pub struct Alone {
    pub state: PathBuf,
    /// Whether the artifacts are outside the state folder, where another fleet could be pointed at them.
    pub artifacts_apart: bool,
}

impl Alone {
    async fn open(&self) -> Result<Arc<dyn Store>, LeadError> {
        let state = self.state.clone();
        Ok(Arc::new(spawn_blocking(move || Embedded::open(&state)).await.map_err(FleetError::from)??))
    }

    async fn fleet(&self) -> Result<FleetId, LeadError> {
        let store = self.open().await?;
        if let Some(value) = store.get(vec![FLEET.into()]).await?.pop().flatten() {
            return Ok(decode(FLEET, &value)?);
        }
        let fleet = FleetId(rand::random());
        store.commit(vec![Write::Put { key: FLEET.into(), value: fleet.to_bytes() }]).await?;
        Ok(fleet)
    }
}

impl Seat for Alone {
    fn is_shared(&self) -> bool {
        false
    }

    fn peek<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>> {
        Box::pin(async move { Ok(self.open().await?.get(vec![key.into()]).await?.pop().flatten()) })
    }

    fn join<'a>(&'a self, place: &'a Place) -> Reply<'a, Option<Marker>> {
        Box::pin(async move {
            Ok(if self.artifacts_apart { Some(place.claim(self.fleet().await?.0).await?) } else { None })
        })
    }

    fn take<'a>(&'a self, _: &'a Leader, _: &'a mut JoinSet<StoreError>) -> Reply<'a, Arc<dyn Store>> {
        Box::pin(self.open())
    }

    fn resign(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

//! The seat that orchestrators win through etcd.

use std::sync::Arc;

use evgraft_core::{settings::ClusterSettings, stored::Stored};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::{FleetId, LeadError, Leader, Reply, Seat};
use crate::{
    artifacts::{Marker, Place, PlaceError},
    store::{Etcd, EtcdOptionsError, Store, StoreError, decode},
};

const FLEET: &str = "fleet";
const ARTIFACTS: &str = "artifacts";

/// Where the fleet's first orchestrator kept artifacts.
#[derive(Serialize, Deserialize)]
struct Home {
    marker: Marker,
    name: String,
}

impl Stored for Home {
    const KIND: &'static str = "place";
    const VERSION: u32 = 1;
}

pub struct Elected {
    etcd: Arc<Etcd>,
    /// Where workers and clients reach this orchestrator.
    url: String,
    settings: ClusterSettings,
}

impl Elected {
    pub fn new(etcd: &[String], url: String, settings: &ClusterSettings) -> Result<Self, EtcdOptionsError> {
        Ok(Self { etcd: Arc::new(Etcd::new(etcd, settings)?), url, settings: settings.clone() })
    }

    async fn write_once<T: Stored>(&self, key: &str, value: T) -> Result<T, StoreError> {
        decode(key, &self.etcd.write_once(key, value.to_bytes()).await?)
    }

    async fn check(&self, place: &Place) -> Result<Option<Marker>, LeadError> {
        let FleetId(fleet) = self.write_once(FLEET, FleetId(rand::random())).await?;
        let home: Home = match self.etcd.read(ARTIFACTS).await.map_err(StoreError::from)? {
            Some(value) => decode(ARTIFACTS, &value)?,
            None => {
                self.write_once(ARTIFACTS, Home { marker: place.claim(fleet).await?, name: place.name().into() })
                    .await?
            }
        };
        if place.marker().await? != Some(home.marker) {
            let (ours, key) = (place.name().into(), self.etcd.key(ARTIFACTS));
            return Err(PlaceError::Elsewhere { ours, theirs: home.name, key }.into());
        }
        Ok(Some(home.marker))
    }
}

impl Seat for Elected {
    fn is_shared(&self) -> bool {
        true
    }

    fn peek<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>> {
        Box::pin(async move { Ok(self.etcd.peek(key).await.map_err(StoreError::from)?) })
    }

    fn join<'a>(&'a self, place: &'a Place) -> Reply<'a, Option<Marker>> {
        Box::pin(self.check(place))
    }

    fn take<'a>(&'a self, leader: &'a Leader, upkeep: &'a mut JoinSet<StoreError>) -> Reply<'a, Arc<dyn Store>> {
        Box::pin(async move {
            let (store, until) = self.etcd.campaign(&self.url, leader).await.map_err(StoreError::from)?;
            let store = Arc::new(store);
            let (held, compact, history) = (store.clone(), self.settings.etcd_compact, self.settings.etcd_history);
            upkeep.spawn(async move {
                tokio::select! {
                    lost = held.hold(until) => StoreError::from(lost),
                    never = held.compact(compact, history) => match never {},
                }
            });
            Ok(store as Arc<dyn Store>)
        })
    }

    fn resign(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.etcd.resign())
    }
}

//! The network edge. Wire types go no further into the orchestrator than this module.

mod access;
mod artifacts;
mod client;
mod fleet;
mod gate;
mod listener;
mod results;
mod rights;
mod searches;
mod sweeps;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;
mod wire;
mod workers;

use std::{net::SocketAddr, sync::Arc};

pub use access::{Access, AccessError};
pub use client::{Client, ClientError, Description, Update, Watch};
use evgraft_proto::v1::{
    artifact_service_server::ArtifactServiceServer, fleet_service_server::FleetServiceServer,
    result_service_server::ResultServiceServer, search_service_server::SearchServiceServer,
    sweep_service_server::SweepServiceServer, worker_service_server::WorkerServiceServer,
};
pub use fleet::list_workers;
pub use listener::Listener;
pub use rights::{Caller, Right};
pub use searches::{SearchDescription, SearchWatch};
use tokio::sync::watch;
use tonic::service::Routes;

use crate::fleet::{Fleet, FleetError};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: SocketAddr, error: std::io::Error },
    #[error("cannot describe the API: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error(transparent)]
    Fleet(#[from] FleetError),
}

#[derive(Clone)]
pub enum Role {
    Leader(Arc<Fleet>),
    /// It points callers to the leader's URL, while it knows one.
    Standby {
        leader: watch::Receiver<Option<String>>,
    },
}

impl Role {
    pub(crate) fn leader_url(&self) -> Option<String> {
        match self {
            Self::Leader(_) => None,
            Self::Standby { leader } => leader.borrow().clone(),
        }
    }
}

/// A method is served only once it is in [`rights::METHODS`].
fn services(fleet: &Arc<Fleet>) -> Routes {
    Routes::default()
        .add_service(ArtifactServiceServer::new(Api(fleet.clone())))
        .add_service(FleetServiceServer::new(Api(fleet.clone())))
        .add_service(ResultServiceServer::new(results::Results::new(fleet.clone())))
        .add_service(SearchServiceServer::new(Api(fleet.clone())))
        .add_service(SweepServiceServer::new(Api(fleet.clone())))
        .add_service(WorkerServiceServer::new(Api(fleet.clone())))
}

/// Implements the services that have no state of their own.
struct Api(Arc<Fleet>);

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;
type Replies<T> = futures::stream::BoxStream<'static, Result<T, tonic::Status>>;

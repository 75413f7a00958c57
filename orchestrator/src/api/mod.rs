//! The gRPC edge. Wire types go no further into the orchestrator than this module.

mod artifacts;
mod client;
mod sweeps;
#[cfg(test)]
mod tests;
mod wire;
mod workers;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

pub use client::{Client, ClientError, Update, Watch};
use evgraft_proto::v1::{
    artifact_service_server::ArtifactServiceServer, sweep_service_server::SweepServiceServer,
    worker_service_server::WorkerServiceServer,
};
use tonic::transport::{Server, server::TcpIncoming};

use crate::fleet::{Fleet, FleetError};

const PING_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {0}: without TLS and tokens, only a loopback address such as 127.0.0.1 is allowed")]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: SocketAddr, error: std::io::Error },
    #[error("the gRPC server stopped{}", .0.as_ref().map(|error| format!(": {error}")).unwrap_or_default())]
    Stopped(Option<tonic::transport::Error>),
    #[error(transparent)]
    Fleet(#[from] FleetError),
}

/// A bound socket. Connections wait on it until [`Listener::serve`] is called.
pub struct Listener {
    incoming: TcpIncoming,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self, ServeError> {
        check_address(address)?;
        let failed = |error| ServeError::Listen { address, error };
        let incoming = TcpIncoming::bind(address).map_err(failed)?.with_nodelay(Some(true));
        Ok(Self { address: incoming.local_addr().map_err(failed)?, incoming })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves and runs the fleet until either fails.
    pub async fn serve(self, fleet: Arc<Fleet>) -> Result<Infallible, ServeError> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            // A silent worker is for its lease to judge; pings only clear away dead connections.
            .http2_keepalive_timeout(Some(fleet.lease().max(PING_INTERVAL)))
            .add_service(ArtifactServiceServer::new(Api(fleet.clone())))
            .add_service(SweepServiceServer::new(Api(fleet.clone())))
            .add_service(WorkerServiceServer::new(Api(fleet.clone())))
            .serve_with_incoming(self.incoming);
        tokio::select! {
            stopped = server => Err(ServeError::Stopped(stopped.err())),
            failed = fleet.run() => Ok(failed?),
        }
    }
}

fn check_address(address: SocketAddr) -> Result<(), ServeError> {
    if address.ip().is_loopback() { Ok(()) } else { Err(ServeError::NotLoopback(address)) }
}

/// Implements the three services.
struct Api(Arc<Fleet>);

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;
type Replies<T> = futures::stream::BoxStream<'static, Result<T, tonic::Status>>;

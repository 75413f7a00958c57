//! The channels to one orchestrator: one for calls, which soon gives up on a silent server, and one for artifacts.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::sleep;
use tonic::{
    Request, Response, Status,
    body::Body,
    codegen::{Service, http},
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_client::HealthClient};

/// These two together are how long a frozen or cut-off server goes unnoticed.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// For a channel on which a ping may queue behind megabytes of an artifact.
pub const SLOW_PING_TIMEOUT: Duration = Duration::from_secs(120);

/// The value of the `authorization` metadata.
#[derive(Clone)]
pub struct Bearer(pub(crate) Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

pub(crate) type Signed = InterceptedService<Channel, Bearer>;

/// It shows the token on every call.
#[derive(Clone)]
pub struct Connection {
    calls: Signed,
    /// It connects when first used. Being apart, an artifact on a slow link delays no ping and no heartbeat.
    pub(crate) artifacts: Signed,
}

impl Connection {
    pub(crate) async fn open(endpoint: Endpoint, bearer: Bearer) -> Result<Self, tonic::transport::Error> {
        let endpoint = endpoint.http2_keep_alive_interval(PING_INTERVAL);
        let calls = endpoint.clone().keep_alive_timeout(PING_TIMEOUT).connect().await?;
        let artifacts = endpoint.keep_alive_timeout(SLOW_PING_TIMEOUT).connect_lazy();
        Ok(Self { calls: Signed::new(calls, bearer.clone()), artifacts: Signed::new(artifacts, bearer) })
    }

    pub(crate) async fn health(&self) -> Result<Response<HealthCheckResponse>, Status> {
        HealthClient::new(self.calls.clone()).check(HealthCheckRequest::default()).await
    }

    /// Ready once the server has stopped answering calls.
    pub(crate) async fn lost(&self) -> Status {
        loop {
            sleep(PING_INTERVAL).await;
            if let Err(status) = self.health().await {
                return status;
            }
        }
    }
}

type Call = http::Request<Body>;

impl Service<Call> for Connection {
    type Response = <Signed as Service<Call>>::Response;
    type Error = <Signed as Service<Call>>::Error;
    type Future = <Signed as Service<Call>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Service::<Call>::poll_ready(&mut self.calls, context)
    }

    fn call(&mut self, request: Call) -> Self::Future {
        self.calls.call(request)
    }
}

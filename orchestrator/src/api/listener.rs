//! The socket: accepts connections, shakes hands, and closes those that have no business here.

#[cfg(test)]
mod tests;

use std::{convert::Infallible, error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use evgraft_proto::SLOW_PING_TIMEOUT;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Access, Role, ServeError,
    gate::{Gate, Visitor},
};

const MOST_CONNECTIONS: usize = 10_000;
const MOST_CALLS_A_CONNECTION: u32 = 1000;
const MOST_HEADER_BYTES: u32 = 64 << 10;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(20);
const BACKLOG: u32 = 4096;
/// The pause after a failure to accept, which is most often for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// The first byte of a TLS handshake, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

type Closed = Result<(), Box<dyn Error + Send + Sync>>;

/// A bound socket. Connections wait on it while [`Listener::serve`] is not running.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    access: Arc<Access>,
}

impl Listener {
    /// Refuses an address that `access` does not protect well enough, before it binds.
    pub fn bind(address: SocketAddr, access: Access) -> Result<Self, ServeError> {
        access.check_address(address)?;
        allow_many_files();
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)?, access: Arc::new(access) })
        };
        bind().map_err(|error: io::Error| ServeError::Listen { address, error })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.access.scheme(), self.address)
    }

    /// Serves in this role, and as the leader also runs the fleet, until that fails. Dropping the future closes every
    /// connection that it accepted.
    pub async fn serve(&self, role: Role) -> Result<Infallible, ServeError> {
        let gate = Arc::new(Gate::new(self.access.clone(), role.clone()).await?);
        let Role::Leader(fleet) = role else { return Ok(self.accept(gate, SLOW_PING_TIMEOUT).await) };
        tokio::select! {
            // A silent worker is for its lease to judge; pings only clear away dead connections.
            never = self.accept(gate, fleet.lease().max(SLOW_PING_TIMEOUT)) => Ok(never),
            failed = fleet.run() => Ok(failed?),
        }
    }

    async fn accept(&self, gate: Arc<Gate>, ping_timeout: Duration) -> Infallible {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).max_buf_size(MOST_HEADER_BYTES as usize);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(ping_timeout)
            .max_concurrent_streams(MOST_CALLS_A_CONNECTION)
            .max_header_list_size(MOST_HEADER_BYTES);
        let server = Arc::new(Server { http, gate, access: self.access.clone() });
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                    Ok((stream, peer)) => {
                        let server = server.clone();
                        connections.spawn(async move {
                            if let Err(error) = server.greet(stream).await {
                                tracing::debug!("the connection from {peer} ended: {error}");
                            }
                        });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }
}

/// A connection is a file, and the usual soft limit of 1,024 is below what a large farm has. If the system refuses,
/// connections past the limit wait, with a warning.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

struct Server {
    http: auto::Builder<TokioExecutor>,
    gate: Arc<Gate>,
    access: Arc<Access>,
}

impl Server {
    async fn greet(&self, stream: TcpStream) -> Closed {
        stream.set_nodelay(true)?;
        let Some(tls) = self.access.tls() else { return self.converse(stream, Visitor::new(false)).await };
        let (mut first, started) = ([0], tokio::time::Instant::now());
        timeout(HANDSHAKE_TIME, stream.peek(&mut first)).await??;
        if first != [TLS_HANDSHAKE] {
            return self.converse(stream, Visitor::new(true)).await;
        }
        let stream = tokio::time::timeout_at(started + HANDSHAKE_TIME, tls.accept(stream)).await??;
        self.converse(stream, Visitor::new(false)).await
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, visitor: Visitor) -> Closed {
        let (gate, visitor) = (self.gate.clone(), Arc::new(visitor));
        let dismissed = visitor.clone();
        let service = tower::service_fn(move |request: axum::http::Request<_>| {
            let (gate, visitor, request) = (gate.clone(), visitor.clone(), request.map(axum::body::Body::new));
            async move { Ok::<_, Infallible>(gate.answer(request, &visitor).await) }
        });
        tokio::select! {
            closed = self.http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)) => closed,
            cause = dismissed.unwelcome(&self.access) => Err(cause.into()),
        }
    }
}

//! Finds an orchestrator among the addresses that the user gave.

use std::{error::Error, iter, time::Duration};

use tonic::transport::{Channel, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("`{0}` is not a server address: expected http://HOST:PORT")]
    BadAddress(String),
    #[error("no orchestrator answers at {0}")]
    Unreachable(String),
}

/// The addresses at which one fleet's orchestrator may be.
#[derive(Clone)]
pub struct Servers(Vec<Endpoint>);

impl Servers {
    /// An address without a scheme means `http://`.
    pub fn parse(addresses: &[String]) -> Result<Self, ConnectError> {
        let endpoint = |address: &String| {
            let url = if address.contains("://") { address.clone() } else { format!("http://{address}") };
            Endpoint::from_shared(url)
                .ok()
                .filter(|endpoint| endpoint.uri().scheme_str() == Some("http"))
                .map(|endpoint| endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL))
                .ok_or_else(|| ConnectError::BadAddress(address.clone()))
        };
        addresses.iter().map(endpoint).collect::<Result<_, _>>().map(Self)
    }

    /// Connects to the first address that answers. That address is the last one tried by the next call, so a server
    /// that accepts connections but does not serve cannot hide the others.
    pub async fn connect(&mut self) -> Result<Channel, ConnectError> {
        let mut failures = Vec::new();
        for _ in 0..self.0.len() {
            let endpoint = self.0[0].clone();
            self.0.rotate_left(1);
            match endpoint.connect().await {
                Ok(channel) => return Ok(channel),
                Err(error) => failures.push(format!("{} ({})", endpoint.uri(), root_cause(&error))),
            }
        }
        Err(ConnectError::Unreachable(failures.join(" or ")))
    }
}

/// A failed call in words for a person.
pub fn describe(status: &tonic::Status) -> String {
    match status.source() {
        Some(source) => format!("the connection to the orchestrator failed: {}", root_cause(source)),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

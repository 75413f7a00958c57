//! Finds the leading orchestrator among the addresses that the user gave, with TLS and a token where they are set.

use std::{collections::BTreeMap, error::Error, iter, net::IpAddr, path::PathBuf, time::Duration};

use evgraft_core::{
    security::{Security, TokenError},
    settings::Settings,
    suggest::{printable, quoted},
};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout};
use tonic::{
    metadata::AsciiMetadataValue,
    transport::{Certificate, ClientTlsConfig, Endpoint, Uri},
};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::connection::{Bearer, Connection};

/// The metadata in which a standby gives the leader's URL.
pub const LEADER_KEY: &str = "evgraft-leader";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long standbys are asked for a leader, and how often.
const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
const ELECTION_PAUSE: Duration = Duration::from_millis(200);
/// A wait that is longer than this is worth a line.
const ELECTION_QUIET: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{} is not a server address: expected https://HOST:PORT or http://HOST:PORT", quoted(.0))]
    BadAddress(String),
    #[error("the token is not sent in clear text to {0}, which is not a loopback address: use https://")]
    ClearText(Uri),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("cannot use {} (the setting `ca_file`): {cause}", path.display())]
    Authority { path: PathBuf, cause: String },
    #[error("cannot set up TLS for {0}: {1}")]
    Tls(Uri, String),
    #[error("no leading orchestrator answers at {0}")]
    Unreachable(String),
}

/// The addresses at which one fleet's orchestrators may be.
#[derive(Clone)]
pub struct Servers {
    given: Vec<Endpoint>,
    /// It may be known only from a standby that has gone since.
    last_leader: Option<Endpoint>,
    security: Security,
    bearer: Bearer,
}

enum Answer {
    Leader(Box<Connection>),
    Standby { leader: Option<String> },
}

impl Servers {
    /// An address without a scheme means `https://`, unless it is a loopback one and no `ca_file` is set.
    pub fn parse(addresses: &[String], settings: &Settings) -> Result<Self, ConnectError> {
        let security = settings.security.clone();
        let header = security.client_token()?.and_then(|token| {
            let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.expose())).ok()?;
            value.set_sensitive(true);
            Some(value)
        });
        let mut servers = Self { given: Vec::new(), last_leader: None, security, bearer: Bearer(header) };
        servers.given = addresses.iter().map(|address| servers.endpoint(address)).collect::<Result<_, _>>()?;
        Ok(servers)
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, ConnectError> {
        let wrong = || ConnectError::BadAddress(address.into());
        let uri: Uri = address.trim().parse().map_err(|_| wrong())?;
        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(wrong)?;
        // `HOST:` and `HOST:99999` parse, and would mean the scheme's default port.
        if authority.port_u16().is_none() && authority.as_str() != authority.host() {
            return Err(wrong());
        }
        let loopback = is_loopback(authority.host());
        let encrypted = match uri.scheme_str() {
            Some("https") => true,
            Some("http") => false,
            None => !loopback || self.security.ca_file.is_some(),
            Some(_) => return Err(wrong()),
        };
        let url = format!("{}://{authority}", if encrypted { "https" } else { "http" });
        let endpoint = Endpoint::from_shared(url).map_err(|_| wrong())?.connect_timeout(CONNECT_TIMEOUT);
        if encrypted {
            endpoint.tls_config(self.tls()?).map_err(|error| ConnectError::Tls(uri, root_cause(&error).to_string()))
        } else if loopback || self.bearer.0.is_none() {
            Ok(endpoint)
        } else {
            Err(ConnectError::ClearText(uri))
        }
    }

    fn tls(&self) -> Result<ClientTlsConfig, ConnectError> {
        let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let Some(path) = &self.security.ca_file else { return Ok(tls.with_native_roots()) };
        let unusable = |cause| ConnectError::Authority { path: path.clone(), cause };
        let pem = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
        let start = pem.find("-----BEGIN CERTIFICATE-----").ok_or_else(|| unusable("it has no certificate".into()))?;
        Ok(tls.ca_certificate(Certificate::from_pem(&pem[start..])))
    }

    /// The leader that `standby` names, unless going there would lose the protection that the user chose.
    fn hinted(&self, standby: &Endpoint, leader: &str) -> Option<Endpoint> {
        let leader = self.endpoint(leader).ok()?;
        let is_encrypted = |endpoint: &Endpoint| endpoint.uri().scheme_str() == Some("https");
        let stays_here = !is_encrypted(standby) && leader.uri().host().is_some_and(is_loopback);
        (if is_encrypted(&leader) { is_encrypted(standby) } else { stays_here }).then_some(leader)
    }

    /// Connects to the leader. It asks all addresses at once, so that a frozen server cannot hide the others, and waits
    /// out an election for as long as a standby answers.
    pub async fn connect(&mut self) -> Result<Connection, ConnectError> {
        let (deadline, bearer) = (Instant::now() + ELECTION_PATIENCE, self.bearer.clone());
        let mut quiet_until = Some(Instant::now() + ELECTION_QUIET);
        let mut probes = FuturesUnordered::new();
        // For each address, why it was no good; `None` while it is being asked.
        let mut failures = BTreeMap::new();
        let mut to_ask: Vec<_> =
            self.given.iter().chain(&self.last_leader).map(|endpoint| (endpoint.clone(), Duration::ZERO)).collect();
        loop {
            for (endpoint, pause) in to_ask.drain(..) {
                if failures.insert(endpoint.uri().to_string(), None) != Some(None) {
                    probes.push(probe(endpoint, bearer.clone(), pause));
                }
            }
            let Some((endpoint, answer)) = probes.next().await else { break };
            let url = endpoint.uri().to_string();
            let failure = match answer {
                Ok(Answer::Leader(connection)) => {
                    self.last_leader = Some(endpoint);
                    return Ok(*connection);
                }
                Ok(Answer::Standby { leader }) => {
                    if quiet_until.take_if(|until| Instant::now() > *until).is_some() {
                        tracing::warn!("waiting for a leader; if none comes, the log of {url} says why");
                    }
                    if Instant::now() < deadline {
                        let hinted = leader.as_deref().and_then(|leader| self.hinted(&endpoint, leader));
                        let hinted = hinted.filter(|hinted| hinted.uri() != endpoint.uri());
                        to_ask.extend(hinted.map(|hinted| (hinted, Duration::ZERO)));
                        to_ask.push((endpoint, ELECTION_PAUSE));
                    }
                    format!("a standby, whose leader is {}", leader.as_deref().map_or("not known".into(), printable))
                }
                Err(cause) => cause,
            };
            failures.insert(url, Some(failure));
        }
        let failures = failures.into_iter().filter_map(|(url, failure)| Some(format!("{url} ({})", failure?)));
        Err(ConnectError::Unreachable(failures.collect::<Vec<_>>().join(" or ")))
    }
}

async fn probe(endpoint: Endpoint, bearer: Bearer, pause: Duration) -> (Endpoint, Result<Answer, String>) {
    if !pause.is_zero() {
        sleep(pause).await;
    }
    let ask = async {
        let connection =
            Connection::open(endpoint.clone(), bearer).await.map_err(|error| match root_cause(&error).to_string() {
                cause if cause.contains("certificate") => format!("{cause}; check the host's name and `ca_file`"),
                cause => cause,
            })?;
        let response = connection.health().await.map_err(|status| printable(&describe(&status)))?;
        if response.get_ref().status() == ServingStatus::Serving {
            return Ok(Answer::Leader(connection.into()));
        }
        let leader = response.metadata().get(LEADER_KEY).and_then(|leader| leader.to_str().ok());
        Ok(Answer::Standby { leader: leader.map(Into::into) })
    };
    let answer = timeout(CONNECT_TIMEOUT, ask).await.unwrap_or_else(|_| Err("timed out".into()));
    (endpoint, answer)
}

/// Whether the host of a URL is this machine, whatever DNS says.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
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

#[cfg(test)]
mod tests {
    use evgraft_core::security::Token;

    use super::*;

    /// Nothing here connects, and the authority is never asked to vouch.
    fn servers(authority: &tempfile::NamedTempFile) -> Servers {
        std::fs::write(authority, "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n").unwrap();
        let mut settings = Settings::load(None, &[("cache".into(), "unused".into())]).unwrap();
        settings.security =
            Security { token: Some(Token::generate()), ca_file: Some(authority.path().into()), ..Security::default() };
        Servers::parse(&[], &settings).unwrap()
    }

    #[test]
    fn a_token_leaves_this_machine_only_under_tls() {
        let authority = tempfile::NamedTempFile::new().unwrap();
        let servers = servers(&authority);
        let url = |address| servers.endpoint(address).map(|endpoint| endpoint.uri().to_string());
        assert_eq!(url("farm.test:1").unwrap(), "https://farm.test:1/");
        assert_eq!(url("http://[::1]:1").unwrap(), "http://[::1]:1/");
        for address in ["http://farm.test:1", "http://127.0.0.1.farm.test:1", "http://localhost.farm.test:1"] {
            assert!(matches!(url(address), Err(ConnectError::ClearText(_))), "{address}");
        }
        for address in ["http://localhost@farm.test:1", "https://farm.test:", "https://farm.test:99999"] {
            assert!(matches!(url(address), Err(ConnectError::BadAddress(_))), "{address}");
        }
    }

    #[test]
    fn a_hint_never_leads_out_of_tls_or_loopback() {
        let authority = tempfile::NamedTempFile::new().unwrap();
        let servers = servers(&authority);
        for (standby, leader, followed) in [
            ("https://a.test:1", "https://b.test:1", true),
            ("http://127.0.0.1:1", "http://127.0.0.1:2", true),
            ("https://a.test:1", "http://b.test:1", false),
            ("https://a.test:1", "http://127.0.0.1:1", false),
            ("http://127.0.0.1:1", "http://b.test:1", false),
            ("http://127.0.0.1:1", "https://b.test:1", false),
        ] {
            assert_eq!(servers.hinted(&servers.endpoint(standby).unwrap(), leader).is_some(), followed, "{leader}");
        }
    }
}

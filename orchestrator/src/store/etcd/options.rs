//! Checks etcd's addresses and credentials.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::AtomicI64,
    time::Duration,
};

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use evgraft_core::settings::ClusterSettings;
use tonic::transport::Endpoint;
use url::Url;

use super::{Etcd, Members, members::CALL_TIMEOUT};

/// etcd hangs up on a client that pings more often than every 5 s, or while it has no call open.
const PING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum EtcdOptionsError {
    /// It does not repeat the address, which may hold a password.
    #[error("--etcd must be http://HOST:PORT or https://HOST:PORT, with no user, password or path")]
    BadUrl,
    #[error("--etcd must be all https:// or all http://, and https:// if a certificate is set")]
    MixedSchemes,
    #[error("{0} needs {1} too")]
    Incomplete(&'static str, &'static str),
    #[error("cannot read {}, the `{key}`: {error}", path.display())]
    Unreadable { key: &'static str, path: PathBuf, error: io::Error },
    #[error("`etcd_ca_file`, `etcd_cert_file` and `etcd_key_file` must be PEM files, and the key the certificate's")]
    BadCertificates,
}

impl Etcd {
    /// It makes no call.
    pub fn new(urls: &[String], settings: &ClusterSettings) -> Result<Self, EtcdOptionsError> {
        let has_certificates = settings.etcd_ca_file.is_some() || settings.etcd_cert_file.is_some();
        let urls = urls.iter().map(|url| url.trim()).filter(|url| !url.is_empty());
        let urls = urls.map(|url| origin(url, has_certificates)).collect::<Result<Vec<_>, _>>()?;
        let secure = has_certificates || urls.first().ok_or(EtcdOptionsError::BadUrl)?.starts_with("https:");
        if urls.iter().any(|url| url.starts_with("https:") != secure) {
            return Err(EtcdOptionsError::MixedSchemes);
        }
        let mut options = ConnectOptions::new()
            .with_connect_timeout(CALL_TIMEOUT)
            .with_keep_alive(PING_INTERVAL, CALL_TIMEOUT)
            .with_keep_alive_while_idle(false)
            // A member that is cut off from the others then says so at once.
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if secure {
            options = options.with_tls(tls(settings)?);
        }
        if let Some((user, password)) = login(settings)? {
            options = options.with_user(user, password);
        }
        let (prefix, lease) = (settings.etcd_prefix.clone(), settings.leader_lease);
        Ok(Self { members: Members::new(urls, options), prefix, lease, held: AtomicI64::new(0) })
    }
}

fn origin(address: &str, secure: bool) -> Result<String, EtcdOptionsError> {
    let scheme = if secure { "https" } else { "http" };
    let url = if address.contains("://") { address.into() } else { format!("{scheme}://{address}") };
    let url = Url::parse(&url).map_err(|_| EtcdOptionsError::BadUrl)?;
    let origin = url.origin().ascii_serialization();
    let plain = ["http", "https"].contains(&url.scheme()) && url.as_str().strip_suffix('/') == Some(&origin);
    if plain { Ok(origin) } else { Err(EtcdOptionsError::BadUrl) }
}

fn tls(settings: &ClusterSettings) -> Result<TlsOptions, EtcdOptionsError> {
    let tls = match &settings.etcd_ca_file {
        Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read("etcd_ca_file", path)?)),
        None => TlsOptions::new().with_native_roots(),
    };
    let tls = match (&settings.etcd_cert_file, &settings.etcd_key_file) {
        (Some(cert), Some(key)) => {
            tls.identity(Identity::from_pem(read("etcd_cert_file", cert)?, read("etcd_key_file", key)?))
        }
        (Some(_), None) => return Err(EtcdOptionsError::Incomplete("`etcd_cert_file`", "`etcd_key_file`")),
        (None, Some(_)) => return Err(EtcdOptionsError::Incomplete("`etcd_key_file`", "`etcd_cert_file`")),
        (None, None) => tls,
    };
    // The files are parsed now, so that a bad one is not taken for an etcd that is down.
    Endpoint::from_static("https://localhost")
        .tls_config(tls.clone())
        .map_err(|_| EtcdOptionsError::BadCertificates)?;
    Ok(tls)
}

fn login(settings: &ClusterSettings) -> Result<Option<(String, String)>, EtcdOptionsError> {
    let password = match (&settings.etcd_password, &settings.etcd_password_file) {
        (Some(password), _) => Some(password.expose().to_owned()),
        (None, Some(path)) => Some(read("etcd_password_file", path)?.trim_end_matches(['\r', '\n']).to_owned()),
        (None, None) => None,
    };
    match (settings.etcd_user.clone(), password) {
        (Some(_), None) => {
            Err(EtcdOptionsError::Incomplete("`etcd_user`", "`etcd_password_file` or EVGRAFT_ETCD_PASSWORD"))
        }
        (None, Some(_)) => Err(EtcdOptionsError::Incomplete("etcd's password", "`etcd_user`")),
        (user, password) => Ok(user.zip(password)),
    }
}

fn read(key: &'static str, path: &Path) -> Result<String, EtcdOptionsError> {
    let text =
        fs::read_to_string(path).map_err(|error| EtcdOptionsError::Unreadable { key, path: path.into(), error })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

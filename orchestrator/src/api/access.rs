//! What protects a server: its TLS identity, its tokens, and the names that it answers to.

use std::{net::SocketAddr, path::Path, sync::Arc};

use blake3::Hash;
use evgraft_core::security::{Security, Token};
use evgraft_proto::is_loopback;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        client::verify_server_name,
        crypto::aws_lc_rs,
        pki_types::{
            CertificateDer, PrivateKeyDer, ServerName,
            pem::{self, PemObject},
        },
        server::ParsedCertificate,
    },
};

use super::{
    Caller,
    tokens::{Tokens, TokensError},
};

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(
        "cannot listen on {0}: without TLS and tokens, only a loopback address such as 127.0.0.1 is allowed. \
         Missing: {1}. `evgraft credentials init` makes them"
    )]
    NotLoopback(SocketAddr, String),
    #[error("the settings `tls_cert` and `tls_key` go together, and only one is set")]
    HalfTls,
    #[error("cannot use {path} (the setting `{setting}`): {cause}")]
    Pem { setting: &'static str, path: String, cause: String },
    #[error("cannot use `tls_cert` with `tls_key`: {0}")]
    Identity(#[from] tokio_rustls::rustls::Error),
    #[error(transparent)]
    Tokens(#[from] TokensError),
}

/// The default has neither TLS nor tokens, and so serves only on loopback.
#[derive(Default)]
pub struct Access {
    tls: Option<(TlsAcceptor, CertificateDer<'static>)>,
    tokens: Option<Tokens>,
}

impl Access {
    pub fn from_settings(security: &Security) -> Result<Self, AccessError> {
        let tls = match (&security.tls_cert, &security.tls_key) {
            (Some(chain), Some(key)) => Some(identity(chain, key)?),
            (None, None) => None,
            _ => return Err(AccessError::HalfTls),
        };
        Ok(Self { tls, tokens: security.tokens_file.as_deref().map(Tokens::open).transpose()? })
    }

    /// For the orchestrator of a local run, which only the command that started it may use.
    pub fn only(token: &Token) -> Self {
        Self { tls: None, tokens: Some(Tokens::only(token.digest())) }
    }

    pub(super) fn check_address(&self, address: SocketAddr) -> Result<(), AccessError> {
        let needs = [("`tls_cert`, `tls_key`", self.tls.is_some()), ("`tokens_file`", self.tokens.is_some())];
        let missing: Vec<_> = needs.into_iter().filter(|(_, set)| !set).map(|(settings, _)| settings).collect();
        if address.ip().is_loopback() || missing.is_empty() {
            return Ok(());
        }
        Err(AccessError::NotLoopback(address, missing.join(", ")))
    }

    pub(super) fn tls(&self) -> Option<&TlsAcceptor> {
        self.tls.as_ref().map(|(acceptor, _)| acceptor)
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Any other name may be one that an outsider's DNS points here.
    pub(super) fn answers_to(&self, host: &str) -> bool {
        let certified = || {
            let certificate = ParsedCertificate::try_from(&self.tls.as_ref()?.1).ok()?;
            verify_server_name(&certificate, &ServerName::try_from(host.trim_matches(['[', ']'])).ok()?).ok()
        };
        is_loopback(host) || certified().is_some()
    }

    /// Who holds the token with this digest.
    pub(crate) fn caller(&self, digest: Option<&Hash>) -> Option<Caller> {
        match &self.tokens {
            Some(tokens) => tokens.caller(digest?),
            None => Some(Caller::anonymous()),
        }
    }
}

fn identity(chain_file: &Path, key_file: &Path) -> Result<(TlsAcceptor, CertificateDer<'static>), AccessError> {
    // The parser's own messages may quote the key.
    let unusable = |setting, path: &Path, holds, error| {
        let cause =
            if let pem::Error::Io(error) = error { error.to_string() } else { format!("it has no PEM {holds}") };
        AccessError::Pem { setting, path: path.display().to_string(), cause }
    };
    let no_chain = |error| unusable("tls_cert", chain_file, "certificate", error);
    let chain: Vec<_> = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect).map_err(no_chain)?;
    let own = chain.first().cloned().ok_or_else(|| no_chain(pem::Error::NoItemsFound))?;
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| unusable("tls_key", key_file, "key", error))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok((Arc::new(config).into(), own))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::Credentials;

    #[test]
    fn only_tls_with_tokens_may_leave_loopback() {
        let folder = tempfile::tempdir().unwrap();
        Credentials::init(folder.path(), &["farm.test".into(), "*.pods.test".into(), "2001:db8::1".into()], 1).unwrap();
        let file = |name| Some(folder.path().join("server").join(name));
        let tls = Security { tls_cert: file("cert.pem"), tls_key: file("key.pem"), ..Security::default() };
        let tokens = Security { tokens_file: file("tokens.toml"), ..Security::default() };
        let both = Security { tokens_file: file("tokens.toml"), ..tls.clone() };
        for (security, anywhere) in [(&Security::default(), false), (&tls, false), (&tokens, false), (&both, true)] {
            let access = Access::from_settings(security).unwrap();
            let allowed = ["127.0.0.1:0", "[::1]:0", "0.0.0.0:0", "[::]:0"]
                .map(|address| access.check_address(address.parse().unwrap()).is_ok());
            assert_eq!(allowed, [true, true, anywhere, anywhere]);
        }

        let access = Access::from_settings(&both).unwrap();
        assert!(["FARM.test", "a.pods.test", "[2001:db8::1]", "localhost"].iter().all(|host| access.answers_to(host)));
        assert!(!["other.test", "farm.test.other.test", "192.0.2.1", ""].iter().any(|host| access.answers_to(host)));
    }
}

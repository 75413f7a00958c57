//! A farm's certificates and tokens, as a folder for the orchestrators and one for each holder of a token.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use evgraft_core::{
    security::Token,
    suggest::{hint, quoted},
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tempfile::NamedTempFile;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::api::{
    Right,
    tokens::{Entry, TokensError, TokensFile},
};

const SERVER: &str = "server";
const AUTHORITY: &str = "ca.pem";
const SETTINGS: &str = "settings.toml";
const TOKEN: &str = "token";
const SERVER_SETTINGS: &str = "tls_cert = \"cert.pem\"\ntls_key = \"key.pem\"\ntokens_file = \"tokens.toml\"\n";
const CLIENT_SETTINGS: &str = "ca_file = \"ca.pem\"\ntoken_file = \"token\"\n";
const MOST_NAME_BYTES: usize = 64;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("{} is not empty, and credentials are never overwritten: name a new folder", .0.display())]
    NotEmpty(PathBuf),
    #[error("{} is not a host name or an IP address: give it without a scheme or a port", quoted(.0))]
    BadHost(String),
    #[error(
        "{} cannot name a token: use up to {MOST_NAME_BYTES} letters, digits and `._@-`, starting with a letter or a \
         digit, other than `{SERVER}`",
        quoted(.0)
    )]
    BadName(String),
    #[error("there is already a token {}: revoke it first to replace it", quoted(.0))]
    Taken(String),
    #[error("there is no token {}{hint}", quoted(name))]
    Unknown { name: String, hint: String },
    #[error("cannot use {}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Tokens(#[from] TokensError),
    #[error("cannot make the certificates: {0}")]
    Certificate(#[from] rcgen::Error),
}

pub struct Credentials(pub PathBuf);

impl Credentials {
    /// The names of the first tokens, and their rights.
    pub const FIRST_TOKENS: [(&str, &[Right]); 2] =
        [("admin", &[Right::Read, Right::Submit, Right::Admin]), ("worker", &[Right::Work])];

    /// The certificate names `hosts` and loopback.
    pub fn init(folder: &Path, hosts: &[String], days: u32) -> Result<Self, CredentialsError> {
        let (authority, certificate, key) = certificates(hosts, days)?;
        make_folder(folder)?;
        if fs::read_dir(folder).map_err(at(folder))?.next().is_some() {
            return Err(CredentialsError::NotEmpty(folder.into()));
        }
        let (credentials, server) = (Self(folder.into()), folder.join(SERVER));
        make_folder(&server)?;
        create(&folder.join(AUTHORITY), &authority)?;
        create(&server.join("cert.pem"), &certificate)?;
        create(&server.join("key.pem"), &key)?;
        create(&server.join(SETTINGS), SERVER_SETTINGS)?;
        let tokens = credentials.tokens_file();
        create(&tokens, &as_text(&TokensFile::empty()).map_err(at(&tokens))?)?;
        for (name, rights) in Self::FIRST_TOKENS {
            credentials.add(name, rights)?;
        }
        Ok(credentials)
    }

    pub fn server_settings(&self) -> PathBuf {
        self.settings_of(SERVER)
    }

    pub fn settings_of(&self, name: &str) -> PathBuf {
        self.0.join(name).join(SETTINGS)
    }

    pub fn add(&self, name: &str, rights: &[Right]) -> Result<(), CredentialsError> {
        if !is_name(name) {
            return Err(CredentialsError::BadName(name.into()));
        }
        self.edit(|file| {
            if file.tokens.contains_key(name) {
                return Err(CredentialsError::Taken(name.into()));
            }
            let (token, folder, authority) = (Token::generate(), self.0.join(name), self.0.join(AUTHORITY));
            let authority = fs::read_to_string(&authority).map_err(at(&authority))?;
            make_folder(&folder)?;
            // These two are left from a revoked token of the same name.
            for (path, text) in [(folder.join(AUTHORITY), authority.as_str()), (folder.join(SETTINGS), CLIENT_SETTINGS)]
            {
                if !path.exists() {
                    create(&path, text)?;
                }
            }
            create(&folder.join(TOKEN), &format!("{}\n", token.expose()))?;
            let entry = Entry { rights: rights.iter().copied().collect(), blake3: token.digest().to_string() };
            file.tokens.insert(name.into(), entry);
            Ok(())
        })
    }

    pub fn revoke(&self, name: &str) -> Result<(), CredentialsError> {
        self.edit(|file| match file.tokens.remove(name) {
            Some(_) => Ok(()),
            None => Err(CredentialsError::Unknown {
                name: name.into(),
                hint: hint(name, file.tokens.keys().map(String::as_str)),
            }),
        })?;
        // Its holder may have taken the file away.
        if is_name(name) {
            fs::remove_file(self.0.join(name).join(TOKEN)).ok();
        }
        Ok(())
    }

    pub fn list(&self) -> Result<Vec<(String, BTreeSet<Right>)>, CredentialsError> {
        Ok(TokensFile::read(&self.tokens_file())?
            .tokens
            .into_iter()
            .map(|(name, entry)| (name, entry.rights))
            .collect())
    }

    fn tokens_file(&self) -> PathBuf {
        self.0.join(SERVER).join("tokens.toml")
    }

    /// One editor at a time, and a server sees the old file or the new one.
    fn edit(
        &self,
        change: impl FnOnce(&mut TokensFile) -> Result<(), CredentialsError>,
    ) -> Result<(), CredentialsError> {
        let (path, folder) = (self.tokens_file(), self.0.join(SERVER));
        let _lock = File::open(&folder).and_then(|lock| lock.lock().map(|()| lock)).map_err(at(&folder))?;
        let mut file = TokensFile::read(&path)?;
        change(&mut file)?;
        let replace = || {
            // The server may run as another user than this command, and must still be able to read it.
            let (old, new) = (fs::metadata(&path)?, draft(&path, &as_text(&file)?)?);
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
            new.as_file().set_permissions(old.permissions())?;
            new.persist(&path).map(drop).map_err(io::Error::from)
        };
        replace().map_err(at(&path))
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._@-".contains(&byte))
        && name.len() <= MOST_NAME_BYTES
        && ![SERVER, AUTHORITY].iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
}

/// The authority's certificate, the server's and the server's key. The authority's key is not kept, so trusting it in a
/// browser trusts this one server and nothing else.
fn certificates(hosts: &[String], days: u32) -> Result<(String, String, String), CredentialsError> {
    let mut names = BTreeSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
    for host in hosts {
        let name = host.trim().trim_matches(['[', ']']).to_ascii_lowercase();
        let valid = ServerName::try_from(name.strip_prefix("*.").unwrap_or(&name)).is_ok();
        valid.then(|| names.insert(name)).ok_or_else(|| CredentialsError::BadHost(host.clone()))?;
    }
    let params = |names: Vec<String>, title: String| {
        let mut params = CertificateParams::new(names)?;
        // An hour early, for hosts whose clocks are behind.
        let start = SystemTime::now() - DAY / 24;
        (params.not_before, params.not_after) = (start.into(), (start + DAY * days).into());
        params.distinguished_name.push(DnType::CommonName, title);
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = params(Vec::new(), format!("evgraft authority {:08x}", rand::random::<u32>()))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let (mut server, key) = (params(names.into_iter().collect(), "evgraft orchestrator".into())?, KeyPair::generate()?);
    server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    Ok((authority.pem(), server.signed_by(&key, &authority)?.pem(), key.serialize_pem()))
}

fn as_text(file: &TokensFile) -> io::Result<String> {
    toml::to_string(file).map_err(io::Error::other)
}

fn make_folder(path: &Path) -> Result<(), CredentialsError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

/// A file beside `path`, with mode 0600.
fn draft(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn create(path: &Path, text: &str) -> Result<(), CredentialsError> {
    draft(path, text).and_then(|file| Ok(file.persist_noclobber(path)?)).map(drop).map_err(at(path))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> CredentialsError {
    move |error| CredentialsError::File { path: path.into(), error }
}

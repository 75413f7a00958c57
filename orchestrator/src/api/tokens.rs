//! The tokens that a server accepts, from a file that it reads again when it changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use blake3::Hash;
use evgraft_core::{security::hide_tokens, suggest::quoted};
use serde::{Deserialize, Serialize};

use super::{Caller, Right};

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("cannot use the tokens file {}: {cause}", path.display())]
pub struct TokensError {
    path: PathBuf,
    cause: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokensFile {
    version: u32,
    #[serde(default)]
    pub tokens: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub rights: BTreeSet<Right>,
    pub blake3: String,
}

impl TokensFile {
    pub fn empty() -> Self {
        Self { version: VERSION, tokens: BTreeMap::new() }
    }

    pub fn read(path: &Path) -> Result<Self, TokensError> {
        let unusable = |cause| TokensError { path: path.into(), cause };
        let text = fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
        // The parser's own message quotes the line, which is a secret if this is the wrong file.
        let file: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            unusable(format!("line {}: {}", before.matches('\n').count() + 1, hide_tokens(error.message())))
        })?;
        if file.version != VERSION {
            return Err(unusable(format!("it has version {}, and this evgraft reads version {VERSION}", file.version)));
        }
        Ok(file)
    }
}

fn read_callers(path: &Path) -> Result<HashMap<Hash, Caller>, TokensError> {
    let mut callers = HashMap::new();
    for (name, Entry { rights, blake3 }) in TokensFile::read(path)?.tokens {
        let wrong = |fault| TokensError { path: path.into(), cause: format!("the hash of {} {fault}", quoted(&name)) };
        let digest = Hash::from_hex(blake3).map_err(|_| wrong("is not 64 hexadecimal digits"))?;
        if callers.insert(digest, Caller { name: Some(name.clone()), rights }).is_some() {
            return Err(wrong("is that of another token too"));
        }
    }
    Ok(callers)
}

/// Differs once a file was written, replaced or removed, or its permissions changed.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub(super) struct Tokens {
    path: Option<PathBuf>,
    known: Mutex<(Stamp, HashMap<Hash, Caller>)>,
}

impl Tokens {
    pub fn open(path: &Path) -> Result<Self, TokensError> {
        Ok(Self { path: Some(path.into()), known: Mutex::new((stamp(path), read_callers(path)?)) })
    }

    /// One token with no name and every right.
    pub fn only(digest: Hash) -> Self {
        Self { path: None, known: Mutex::new((None, [(digest, Caller::anonymous())].into())) }
    }

    pub fn caller(&self, digest: &Hash) -> Option<Caller> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = &self.path
            && let now = stamp(path)
            && now != known.0
        {
            known.0 = now;
            // A file that is half edited must not turn the whole farm away.
            match read_callers(path) {
                Ok(callers) => {
                    tracing::info!(tokens = callers.len(), "read {} again", path.display());
                    known.1 = callers;
                }
                Err(error) => tracing::error!("{error}; the tokens that it had before stay valid"),
            }
        }
        known.1.get(digest).cloned()
    }
}

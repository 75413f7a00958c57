//! The envelope of stored values: a line that gives the kind and its format version, then the body.

use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
pub enum StoredError {
    #[error("this is not an evgraft {kind}")]
    WrongKind { kind: &'static str },
    #[error("this {kind} has format version {found}, and this evgraft reads version {known}: upgrade evgraft")]
    Version { kind: &'static str, found: u32, known: u32 },
    #[error("this {kind} is damaged: {source}")]
    Damaged { kind: &'static str, source: postcard::Error },
}

/// A value that outlives the process. The body is not self-describing, so any change to the type's fields needs a new
/// `VERSION` and a migration from the old one.
pub trait Stored: Serialize + DeserializeOwned {
    const KIND: &'static str;
    const VERSION: u32;

    fn to_bytes(&self) -> Vec<u8> {
        let header = format!("evgraft {} {}\n", Self::KIND, Self::VERSION).into_bytes();
        postcard::to_extend(self, header).expect("stored types serialise into memory")
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, StoredError> {
        Self::from_prefix(bytes).map(|(value, _)| value)
    }

    /// Reads the value, and returns the bytes after it too.
    fn from_prefix(bytes: &[u8]) -> Result<(Self, &[u8]), StoredError> {
        let kind = Self::KIND;
        let (found, body) = split_header(bytes, kind).ok_or(StoredError::WrongKind { kind })?;
        if found != Self::VERSION {
            return Err(StoredError::Version { kind, found, known: Self::VERSION });
        }
        postcard::take_from_bytes(body).map_err(|source| StoredError::Damaged { kind, source })
    }
}

/// The envelope of word vectors without their body, by which a crate that cannot read them still knows them.
#[derive(Serialize, serde::Deserialize)]
pub struct VectorTable;

impl Stored for VectorTable {
    const KIND: &'static str = "vector table";
    const VERSION: u32 = 1;
}

fn split_header<'a>(bytes: &'a [u8], kind: &str) -> Option<(u32, &'a [u8])> {
    let rest = bytes.strip_prefix(format!("evgraft {kind} ").as_bytes())?;
    let end = rest.iter().take(11).position(|&byte| byte == b'\n')?;
    Some((str::from_utf8(&rest[..end]).ok()?.parse().ok()?, &rest[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Note(String);

    impl Stored for Note {
        const KIND: &'static str = "note";
        const VERSION: u32 = 1;
    }

    #[test]
    fn only_a_whole_value_of_a_known_kind_and_version_is_read() {
        let bytes = Note("hi".into()).to_bytes();
        assert_eq!(bytes, b"evgraft note 1\n\x02hi");
        assert_eq!(Note::from_bytes(&bytes).unwrap(), Note("hi".into()));
        assert!(matches!(Note::from_bytes(b"evgraft note 2\n\x02hi"), Err(StoredError::Version { found: 2, .. })));
        assert!(matches!(Note::from_bytes(b"evgraft model 1\n\x02hi"), Err(StoredError::WrongKind { .. })));
        assert!(matches!(Note::from_bytes(&bytes[..bytes.len() - 1]), Err(StoredError::Damaged { .. })));
    }
}

//! Tokens, and the settings that name them and the files for TLS.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Starts every token that evgraft makes, so that one can be recognised where it should not be.
const PREFIX: &str = "evg_";
const RANDOM_DIGITS: usize = 64;
const MOST_TOKEN_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    /// From `EVGRAFT_TOKEN`. It overrides `token_file`.
    pub token: Option<Token>,
    pub token_file: Option<PathBuf>,
    /// The authority that vouches for the orchestrator; `None` means the system's.
    pub ca_file: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// The hashes and rights of the tokens that an orchestrator accepts.
    pub tokens_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read {} (the setting `token_file`): {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} (the setting `token_file`) must hold a token and nothing else", .0.display())]
    NotAToken(PathBuf),
}

impl Security {
    /// The token that a client or a worker shows.
    pub fn client_token(&self) -> Result<Option<Token>, TokenError> {
        let (None, Some(path)) = (&self.token, &self.token_file) else { return Ok(self.token.clone()) };
        let text = read_text(path, 4 * MOST_TOKEN_BYTES)
            .map_err(|error| TokenError::Unreadable { path: path.clone(), error })?;
        Token::parse(&text).map(Some).ok_or_else(|| TokenError::NotAToken(path.clone()))
    }
}

fn read_text(path: &Path, most_bytes: usize) -> io::Result<String> {
    let file = File::open(path)?.take(most_bytes as u64);
    io::read_to_string(DecodeReaderBytesBuilder::new().strip_bom(true).build(file))
}

/// A secret. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq)]
pub struct Token(String);

impl Token {
    pub fn generate() -> Self {
        Self(format!("{PREFIX}{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()))
    }

    /// One word of ASCII, so that it fits in a header.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let fits = (1..=MOST_TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        fits.then(|| Self(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// What a server keeps. A token is random, so a fast hash without salt is enough.
    pub fn digest(&self) -> blake3::Hash {
        blake3::hash(self.0.as_bytes())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Token(hidden)")
    }
}

/// `text` without the tokens in it, for messages that repeat what was given in the wrong place.
pub fn hide_tokens(text: &str) -> String {
    let is_secret = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hide = |part: &str| match part.split_at_checked(RANDOM_DIGITS) {
        Some((digits, rest)) if is_secret(digits) => format!("(hidden){rest}"),
        _ => part.to_owned(),
    };
    let mut parts = text.split(PREFIX);
    parts.next().map(str::to_owned).into_iter().chain(parts.map(hide)).collect::<Vec<_>>().join(PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_not_printed() {
        let token = Token::generate();
        let message = format!("{token:?}, evg_short and `{}`", token.expose());
        assert_eq!(hide_tokens(&message), "Token(hidden), evg_short and `evg_(hidden)`");
    }

    #[test]
    fn a_token_file_is_read_as_editors_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let security = Security { token_file: Some(file.path().into()), ..Security::default() };
        let utf16: Vec<u8> = "\u{feff}secret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [b"secret".as_slice(), "\u{feff}\n secret\r\n\r\n".as_bytes(), &utf16] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(security.client_token().unwrap().unwrap().expose(), "secret");
        }
        for text in ["", "secret\nsecret", &"secret".repeat(1000)] {
            std::fs::write(&file, text).unwrap();
            let error = security.client_token().unwrap_err().to_string();
            assert!(error.contains("must hold a token") && !error.contains("secret"), "{error}");
        }
    }
}

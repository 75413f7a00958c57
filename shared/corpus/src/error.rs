//! What can go wrong in reading a corpus, and where.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// How many problems an error lists. The rest are counted.
const LISTED: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} holds more than {} MiB of text: split it into several files", path.display(), limit >> 20)]
    TooLarge { path: PathBuf, limit: u64 },
    #[error(
        "{} holds no corpus: expected TextEE JSON lines (.jsonl, .json), or .txt files with or without .ann, .a1 or .a2",
        path.display()
    )]
    NoCorpus { path: PathBuf },
    #[error("{}", list(problems, *total))]
    Invalid { problems: Vec<Problem>, total: usize },
}

/// A fault in the content of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub path: PathBuf,
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.path.display(), self.line, self.message)
    }
}

fn list(problems: &[Problem], total: usize) -> String {
    let mut lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
    if total > problems.len() {
        lines.push(format!("and {} more", total - problems.len()));
    }
    if total > 1 {
        lines.insert(0, format!("the corpus has {total} problems:"));
    }
    lines.join("\n  ")
}

/// Collects problems, so that one run reports several.
#[derive(Default)]
pub(crate) struct Problems {
    listed: Vec<Problem>,
    total: usize,
}

impl Problems {
    pub fn add(&mut self, path: &Path, line: usize, message: impl Into<String>) {
        self.total += 1;
        if self.listed.len() < LISTED {
            self.listed.push(Problem { path: path.into(), line, message: message.into() });
        }
    }

    pub fn into_result(self) -> Result<(), ReadError> {
        if self.total == 0 { Ok(()) } else { Err(ReadError::Invalid { problems: self.listed, total: self.total }) }
    }
}

/// The start of a user's text, quoted and made safe for a terminal.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

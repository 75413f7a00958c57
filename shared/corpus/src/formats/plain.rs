//! Plain text: one document a file.

use super::{Format, Source};
use crate::{Document, ReadError, error::Problems};

/// Tables and markup would pass for prose, with their annotations lost.
const STRUCTURED: [&str; 12] =
    ["bio", "conll", "conllu", "csv", "htm", "html", "json", "jsonl", "ndjson", "sgm", "tsv", "xml"];

pub(super) struct PlainText;

impl Format for PlainText {
    fn extensions(&self) -> &'static [&'static str] {
        &["txt"]
    }

    fn recognises(&self, source: &Source) -> bool {
        !STRUCTURED.contains(&source.extension) && !source.looks_like_json() && !source.file.text.contains('\0')
    }

    fn read(&self, source: Source, _: &mut Problems) -> Result<Vec<Document>, ReadError> {
        Ok(vec![Document::from_text(source.bundle.name.clone(), source.file.text)])
    }
}

//! Splits raw text into tokens and sentences. It sees the text alone, so no label can leak through it.

mod english;
mod sentences;
mod tokens;

use crate::Document;

impl Document {
    /// A document without annotations. `text` must be shorter than 4 GiB.
    pub fn from_text(id: String, text: String) -> Self {
        let tokens = tokens::tokenize(&text);
        let sentences = sentences::split(&text, &tokens);
        Self { id, text, tokens, sentences, ..Self::default() }
    }
}

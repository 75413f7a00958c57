//! Documents, spans, tokenising and corpus file formats.

mod model;
mod span;

pub use model::{Argument, Corpus, Document, Entity, Event};
pub use span::{ByteSpan, CharSpan, Span, TokenSpan};

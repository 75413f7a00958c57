//! Documents, spans, tokenising and corpus file formats.

mod check;
mod error;
mod files;
mod formats;
mod model;
mod offsets;
mod span;
mod stats;
mod text;

pub use check::InvalidCorpus;
pub use error::{Problem, ReadError};
pub use files::decoded;
pub use formats::read;
pub use model::{Argument, Corpus, Document, Entity, Event};
pub use offsets::CharIndex;
pub use span::{ByteSpan, CharSpan, Span, TokenSpan};
pub use stats::Stats;

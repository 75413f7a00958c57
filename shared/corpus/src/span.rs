//! Half-open spans whose unit is part of their type.

use std::{marker::PhantomData, ops::Range};

use serde::{Deserialize, Serialize};

/// Bytes of a document's UTF-8 text: the unit that the corpus model uses.
pub type ByteSpan = Span<unit::Byte>;
/// Unicode code points of a document's text: the unit that users see.
pub type CharSpan = Span<unit::Char>;
/// Tokens of a document.
pub type TokenSpan = Span<unit::Token>;

pub mod unit {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Byte {}
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Char {}
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Token {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Span<Unit> {
    pub start: u32,
    pub end: u32,
    unit: PhantomData<Unit>,
}

impl<Unit> Span<Unit> {
    pub const fn new(start: u32, end: u32) -> Self {
        Self { start, end, unit: PhantomData }
    }

    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl ByteSpan {
    /// The span without white space at its edges, unless that is all it holds.
    pub(crate) fn trimmed(self, text: &str) -> Option<Self> {
        let rest = text[self.range()].trim_start();
        let start = self.end - rest.len() as u32;
        (!rest.is_empty()).then(|| Self::new(start, start + rest.trim_end().len() as u32))
    }
}

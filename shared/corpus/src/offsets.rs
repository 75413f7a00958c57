//! Conversion between byte and code-point offsets.

use crate::{ByteSpan, CharSpan};

/// Built once for a text in linear time; each conversion is then a binary search.
pub struct CharIndex {
    /// The offsets after each character of more than one byte. Between these, bytes and characters keep step.
    marks: Vec<Mark>,
    bytes: u32,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    byte: u32,
    char: u32,
}

impl CharIndex {
    pub fn new(text: &str) -> Self {
        Self::build(text, false)
    }

    /// Counts CRLF as one character.
    pub(crate) fn folding_crlf(text: &str) -> Self {
        Self::build(text, true)
    }

    fn build(text: &str, fold_crlf: bool) -> Self {
        let mut marks = Vec::new();
        let mut at = Mark::default();
        let mut previous = '\0';
        for character in text.chars() {
            let folded = fold_crlf && (previous, character) == ('\r', '\n');
            at = Mark { byte: at.byte + character.len_utf8() as u32, char: at.char + u32::from(!folded) };
            if folded || !character.is_ascii() {
                marks.push(at);
            }
            previous = character;
        }
        Self { marks, bytes: at.byte }
    }

    /// `span` must lie on character boundaries, as all of a checked corpus's spans do.
    pub fn to_chars(&self, span: ByteSpan) -> CharSpan {
        let convert = |byte| {
            let mark = self.last_mark(|mark| mark.byte <= byte);
            mark.char + (byte - mark.byte)
        };
        CharSpan::new(convert(span.start), convert(span.end))
    }

    /// `None` when the span runs past the end of the text.
    pub fn to_bytes(&self, span: CharSpan) -> Option<ByteSpan> {
        let convert = |char| {
            let mark = self.last_mark(|mark| mark.char <= char);
            mark.byte.checked_add(char - mark.char).filter(|&byte| byte <= self.bytes)
        };
        Some(ByteSpan::new(convert(span.start)?, convert(span.end)?))
    }

    fn last_mark(&self, passed: impl Fn(&Mark) -> bool) -> Mark {
        self.marks[..self.marks.partition_point(passed)].last().copied().unwrap_or_default()
    }
}

//! The sentence splitter. It decides at each gap between tokens, from the punctuation and the line breaks there.

use super::english;
use crate::{ByteSpan, TokenSpan, files};

pub(super) fn split(text: &str, tokens: &[ByteSpan]) -> Vec<TokenSpan> {
    let splitter = Splitter { text, tokens, layout: Layout::of(text), cased: text.contains(char::is_uppercase) };
    let mut sentences = Vec::new();
    let mut start = 0;
    let mut line_start = 0;
    // The last token that is no closing quote or bracket.
    let mut last = 0;
    for next in 1..tokens.len() {
        let gap = &text[tokens[next - 1].end as usize..tokens[next].start as usize];
        let mut ends = false;
        if gap != " " && line_breaks(gap) > 0 {
            let width = (tokens[next - 1].end - line_start) as usize;
            ends = line_breaks(gap) > 1 || splitter.line_ends_sentence(width, next);
            line_start = tokens[next].start;
        }
        if !ends && splitter.closes(next, gap) {
            continue;
        }
        if ends || splitter.mark_ends_sentence(start, last, next, gap) {
            sentences.push(TokenSpan::new(start as u32, next as u32));
            start = next;
        }
        last = next;
    }
    if start < tokens.len() {
        sentences.push(TokenSpan::new(start as u32, tokens.len() as u32));
    }
    sentences
}

/// A paragraph separator counts as a blank line.
fn line_breaks(gap: &str) -> usize {
    let count = |mark: char| gap.matches(mark).count();
    count('\n').max(count('\r')) + count('\u{2028}') + 2 * count('\u{2029}')
}

/// What a single line break means in a document.
enum Layout {
    /// Each line is a heading, a sentence or a paragraph.
    Lines,
    /// Lines are wrapped at about this many bytes, so only a much shorter one ends a sentence.
    Wrapped(usize),
}

impl Layout {
    /// Wider than any hard-wrapped text.
    const WIDEST: usize = 160;

    fn of(text: &str) -> Self {
        let (mut breaks, mut capitals, mut wraps, mut wrapped_bytes, mut longest, mut previous) = (0, 0, 0, 0, 0, 0);
        for line in files::lines(text).map(str::trim) {
            if previous > 0 && !line.is_empty() {
                breaks += 1;
                capitals += usize::from(line.starts_with(char::is_uppercase));
                if line.starts_with(char::is_lowercase) {
                    wraps += 1;
                    wrapped_bytes += previous;
                }
            }
            previous = line.len();
            longest = longest.max(previous);
        }
        if wraps > 0 && wraps * 5 >= breaks {
            Self::Wrapped(wrapped_bytes / wraps)
        } else if longest > Self::WIDEST || capitals >= 4 {
            Self::Lines
        } else {
            Self::Wrapped(longest)
        }
    }
}

struct Splitter<'a> {
    text: &'a str,
    tokens: &'a [ByteSpan],
    layout: Layout,
    /// Whether the text has capitals. Without any, a lower-case word says nothing of where sentences start.
    cased: bool,
}

impl Splitter<'_> {
    fn word(&self, token: usize) -> &str {
        &self.text[self.tokens[token].range()]
    }

    /// Whether `token` is a quote or bracket that belongs to what precedes it.
    fn closes(&self, token: usize, gap: &str) -> bool {
        match self.word(token) {
            "”" | "’" | ")" | "]" | "」" | "』" | "）" => true,
            "\"" | "'" | "»" => gap.is_empty(),
            _ => false,
        }
    }

    fn line_ends_sentence(&self, width: usize, next: usize) -> bool {
        let (before, after) = (self.word(next - 1), self.word(next));
        if matches!(after, "•" | "*" | "#") {
            return true;
        }
        let runs_on = after.starts_with(char::is_lowercase)
            || matches!(before, "," | "-")
            || english::needs_more(before)
            || before.strip_suffix('.').is_some_and(english::leads_on);
        !runs_on
            && match self.layout {
                Layout::Lines => true,
                Layout::Wrapped(full) => 2 * (width + after.len()) < full,
            }
    }

    /// Whether the token `mark` ends the sentence that began at `start`, so that `next` begins another.
    fn mark_ends_sentence(&self, start: usize, mark: usize, next: usize, gap: &str) -> bool {
        let word = self.word(mark);
        if !word.ends_with(['.', '!', '?', '…', '。', '！', '？', '؟', '।']) {
            return false;
        }
        let after = self.word(next);
        if matches!(after, "," | ";" | "." | "!" | "?" | "。" | "！" | "？") {
            return false;
        }
        let lower_case = self.cased && after.starts_with(char::is_lowercase);
        match word {
            "。" | "！" | "？" => true,
            _ if gap.is_empty() => false,
            "." if mark == start => false,
            "." => {
                let before = self.word(mark - 1);
                let numbers_an_item = mark == start + 1 && before.len() <= 3 && before.parse::<u32>().is_ok();
                // Names such as `p53` and `mRNA` open sentences, and a long word is no unlisted abbreviation.
                !numbers_an_item && (!lower_case || !after.chars().all(char::is_lowercase) || before.len() > 5)
            }
            _ if word.starts_with(char::is_alphabetic) => {
                let rest = &self.text[self.tokens[next].start as usize..];
                !english::leads_on(word.trim_end_matches('.')) && english::opens_sentence(rest)
            }
            _ => !lower_case,
        }
    }
}

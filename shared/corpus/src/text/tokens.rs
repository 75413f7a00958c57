//! The tokeniser. It splits at hyphens and slashes, since a trigger is often one part of a compound: `IL-2-induced`.

use unicode_segmentation::UnicodeSegmentation;

use super::english;
use crate::ByteSpan;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Space,
    Letter,
    Digit,
    /// Punctuation, symbols, and the characters of Chinese and Japanese, which put no spaces between words.
    Single,
}

pub(super) fn tokenize(text: &str) -> Vec<ByteSpan> {
    let mut tokens = Vec::with_capacity(text.len() / 5);
    let mut push = |start: usize, end: usize| tokens.push(ByteSpan::new(start as u32, end as u32));
    let mut start = 0;
    while let Some((class, mut end)) = grapheme(text, start) {
        match class {
            Class::Space => {}
            Class::Single => {
                // An ellipsis or a typed dash is one token.
                if let mark @ (b'.' | b'-') = text.as_bytes()[start] {
                    end += text[end..].bytes().take_while(|&byte| byte == mark).count();
                }
                push(start, end);
            }
            Class::Letter | Class::Digit => {
                let has_apostrophe;
                (end, has_apostrophe) = word_end(text, start);
                if has_apostrophe && let Some(host) = english::clitic_start(&text[start..end]) {
                    push(start, start + host);
                    start += host;
                } else if text[end..].starts_with('.') {
                    end = abbreviation_end(text, start, end);
                }
                push(start, end);
            }
        }
        start = end;
    }
    tokens.shrink_to_fit();
    tokens
}

/// The class and the end of the user-perceived character at `start`.
#[inline]
fn grapheme(text: &str, start: usize) -> Option<(Class, usize)> {
    let bytes = text.as_bytes();
    let byte = *bytes.get(start)?;
    // A combining mark may follow an ASCII character.
    if !byte.is_ascii() || bytes.get(start + 1).is_some_and(|next| !next.is_ascii()) {
        return wide_grapheme(text, start);
    }
    let class = match byte {
        b'a'..=b'z' | b'A'..=b'Z' => Class::Letter,
        b'0'..=b'9' => Class::Digit,
        ..=b' ' | 0x7f => Class::Space,
        _ => Class::Single,
    };
    Some((class, start + 1))
}

fn wide_grapheme(text: &str, start: usize) -> Option<(Class, usize)> {
    let first = text[start..].chars().next()?;
    if first.is_whitespace() || first.is_control() || matches!(first, '\u{200b}' | '\u{feff}') {
        return Some((Class::Space, start + first.len_utf8()));
    }
    let class = match first {
        '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}' => {
            Class::Single
        }
        // A soft hyphen is an invisible part of its word.
        '\u{ad}' => Class::Letter,
        _ if first.is_alphabetic() => Class::Letter,
        _ if first.is_numeric() => Class::Digit,
        _ => Class::Single,
    };
    Some((class, start + text[start..].graphemes(true).next()?.len()))
}

/// The end of the word or number at `start`, and whether it holds an apostrophe.
fn word_end(text: &str, start: usize) -> (usize, bool) {
    let (mut end, mut previous, mut has_apostrophe) = (start, Class::Space, false);
    while let Some((class, next)) = grapheme(text, end) {
        let following = || grapheme(text, next).map(|(class, _)| class);
        match class {
            Class::Letter | Class::Digit => {}
            Class::Space => break,
            Class::Single => match &text[end..next] {
                "." | "," | ":" if previous == Class::Digit && following() == Some(Class::Digit) => {}
                "'" | "’" if following() == Some(Class::Letter) => has_apostrophe = true,
                _ => break,
            },
        }
        (end, previous) = (next, class);
    }
    (end, has_apostrophe)
}

/// The end of the token whose word is `start..end` and is followed by a full stop: past the stop, if it abbreviates.
fn abbreviation_end(text: &str, start: usize, end: usize) -> usize {
    if let Some(length) = dotted_length(&text[start..]) {
        return start + length;
    }
    let (word, after) = (&text[start..end], &text[end + 1..]);
    let next = after.trim_start();
    let is_initial = word.chars().count() == 1 && word.starts_with(char::is_uppercase);
    let abbreviates = english::leads_on(word)
        || english::is_abbreviation(word)
        || english::precedes_number(word) && next.starts_with(|first: char| first.is_ascii_digit())
        || is_initial && next.starts_with(char::is_alphabetic) && !english::opens_sentence(next);
    end + usize::from(abbreviates && !after.starts_with(".."))
}

/// The length of the `U.S.`, `e.g.` or `Ph.D.` that opens `text`.
fn dotted_length(text: &str) -> Option<usize> {
    let (mut length, mut parts) = (0, 0);
    loop {
        let letters = text[length..].bytes().take(3).take_while(u8::is_ascii_alphabetic).count();
        if !(1..=2).contains(&letters) || !text[length + letters..].starts_with('.') {
            return (parts > 1).then_some(length);
        }
        length += letters + 1;
        parts += 1;
    }
}

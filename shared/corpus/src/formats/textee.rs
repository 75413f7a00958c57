//! TextEE JSON lines: one window of tokens a line, with offsets in tokens.

use std::{borrow::Cow, collections::HashMap};

use serde::Deserialize;

use super::{Format, Source};
use crate::{
    Argument, ByteSpan, Document, Entity, Event, ReadError, TokenSpan,
    error::{Problems, quoted},
};

pub(super) struct TextEe;

/// Borrowed from the line, unless it has escapes.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "one JSON object on each line")]
struct Window<'a> {
    doc_id: Text<'a>,
    #[serde(default)]
    text: Text<'a>,
    tokens: Vec<Text<'a>>,
    #[serde(default)]
    entity_mentions: Vec<Mention<'a>>,
    event_mentions: Vec<EventMention<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "an event mention")]
struct EventMention<'a> {
    event_type: String,
    trigger: Mention<'a>,
    #[serde(default)]
    arguments: Vec<Mention<'a>>,
}

/// An entity, a trigger or an argument.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "an object with `start` and `end`")]
struct Mention<'a> {
    start: usize,
    end: usize,
    text: Option<Text<'a>>,
    entity_type: Option<String>,
    role: Option<String>,
}

impl Format for TextEe {
    fn extensions(&self) -> &'static [&'static str] {
        &["json", "jsonl", "ndjson"]
    }

    fn recognises(&self, source: &Source) -> bool {
        let is_json = self.extensions().contains(&source.extension) || source.looks_like_json();
        // Anywhere in the file, so that a damaged first line is reported and does not hide the rest.
        is_json && source.file.text.contains("\"wnd_id\"")
    }

    fn read(&self, source: Source, problems: &mut Problems) -> Result<Vec<Document>, ReadError> {
        if source.file.text.trim_start().starts_with('[') {
            let message = "this is a JSON array, but TextEE has one object a line: convert it with `jq -c '.[]'`";
            problems.add(&source.file.path, 1, message);
            return Ok(Vec::new());
        }
        let mut documents = Vec::new();
        let mut positions = HashMap::new();
        let mut tokens = Vec::new();
        for (number, line) in source.file.lines() {
            let mut report = |message| problems.add(&source.file.path, number, message);
            match serde_json::from_str::<Window>(line) {
                Ok(window) => {
                    let (position, first_number, first_line) =
                        *positions.entry(window.doc_id.0.clone()).or_insert_with_key(|id| {
                            documents.push(Document { id: id.to_string(), ..Document::default() });
                            (documents.len() - 1, number, line)
                        });
                    if number > first_number && line == first_line {
                        report(format!("this window repeats line {first_number}: was the file joined to itself?"));
                    }
                    append_sentence(&mut documents[position], &window, &mut tokens);
                    append_mentions(&mut documents[position], window, &tokens, &mut report);
                }
                Err(error) => report(
                    error.to_string().replace(" at line 1 column ", " at column ").replace("usize", "a whole number"),
                ),
            }
        }
        Ok(documents)
    }
}

/// Leaves the place of each of the window's tokens in `tokens`. A blank token's place is empty.
fn append_sentence(document: &mut Document, window: &Window, tokens: &mut Vec<ByteSpan>) {
    if !document.text.is_empty() {
        document.text.push('\n');
    }
    let start = document.text.len();
    document.text.push_str(&window.text.0);
    if !align(&document.text, start, &window.tokens, tokens) {
        let words: Vec<&str> = window.tokens.iter().map(|token| token.0.trim()).collect();
        document.text.replace_range(start.., &words.join(" "));
        align(&document.text, start, &window.tokens, tokens);
    }
    let first = document.tokens.len();
    document.tokens.reserve(tokens.len());
    document.tokens.extend(tokens.iter().filter(|token| token.start < token.end));
    if document.tokens.len() > first {
        document.sentences.push(TokenSpan::new(first as u32, document.tokens.len() as u32));
    }
}

/// Whether `text[start..]` is just the words, with any white space between them.
fn align(text: &str, start: usize, words: &[Text], tokens: &mut Vec<ByteSpan>) -> bool {
    tokens.clear();
    let mut rest = &text[start..];
    for word in words {
        let word = word.0.trim();
        let Some(after) = rest.trim_start().strip_prefix(word) else { return false };
        let end = text.len() - after.len();
        tokens.push(ByteSpan::new((end - word.len()) as u32, end as u32));
        rest = after;
    }
    rest.trim_start().is_empty()
}

fn append_mentions(document: &mut Document, window: Window, tokens: &[ByteSpan], report: &mut impl FnMut(String)) {
    let mut labelled = |kind: &str, key: &str, label: Option<String>, mention: &Mention| {
        let label = label.filter(|label| !label.is_empty()).ok_or_else(|| format!("has no `{key}`"));
        let found = label.and_then(|label| Ok((label, locate(&document.text, tokens, mention)?)));
        found.map_err(|fault| report(format!("the {kind} at tokens {}..{} {fault}", mention.start, mention.end))).ok()
    };
    for mut mention in window.entity_mentions {
        if let Some((label, span)) = labelled("entity", "entity_type", mention.entity_type.take(), &mention) {
            document.entities.push(Entity { label, span, head: span, given: true });
        }
    }
    for event in window.event_mentions {
        let trigger = labelled("trigger", "event_type", Some(event.event_type), &event.trigger);
        let arguments = (event.arguments.into_iter())
            .filter_map(|mut mention| labelled("argument", "role", mention.role.take(), &mention))
            .map(|(role, span)| Argument { role, span })
            .collect();
        if let Some((label, trigger)) = trigger {
            document.events.push(Event { label, trigger, arguments });
        }
    }
}

fn locate(text: &str, tokens: &[ByteSpan], mention: &Mention) -> Result<ByteSpan, String> {
    let span = match tokens.get(mention.start..mention.end) {
        Some([only]) => *only,
        Some([first, .., last]) => ByteSpan::new(first.start, last.end),
        _ if mention.start >= mention.end => return Err("is empty: `end` is exclusive".into()),
        _ => return Err(format!("lies outside the window's {} tokens", tokens.len())),
    };
    let found = &text[span.range()];
    let visible = |character: &char| !character.is_whitespace();
    match &mention.text {
        Some(Text(stated)) if stated != found && !stated.chars().filter(visible).eq(found.chars().filter(visible)) => {
            Err(format!("is given as {}, but those tokens are {}", quoted(stated), quoted(found)))
        }
        _ => span.trimmed(text).ok_or_else(|| "holds only white space".into()),
    }
}

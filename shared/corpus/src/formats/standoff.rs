//! brat (`.ann`) and BioNLP (`.a1`, `.a2`) standoff: annotations that point into a `.txt` file by code point.

use std::{
    collections::{HashMap, HashSet},
    mem,
    path::Path,
};

use super::{Format, Source};
use crate::{
    Argument, ByteSpan, CharIndex, CharSpan, Document, Entity, Event, ReadError,
    error::{Problems, quoted},
    files::{Bundle, TextFile},
    model::entities_into_triggers,
};

pub(super) const ALL_EXTENSIONS: [&str; 4] = ["txt", "ann", "a1", "a2"];

pub(super) struct Standoff;

/// A bundle's annotation files, and whether a detector may see each one's entities. A BioNLP pair wins over an `.ann`
/// file, which is then a merged copy that no longer says which entities are given.
pub(super) fn annotation_files(bundle: &Bundle) -> impl Iterator<Item = (&Path, bool)> {
    let has = |extension| bundle.files.contains_key(extension);
    let kinds: &[_] = if has("ann") && !has("a2") { &[("ann", true)] } else { &[("a1", true), ("a2", false)] };
    kinds.iter().filter_map(|&(extension, given)| Some((bundle.files.get(extension)?.as_path(), given)))
}

impl Format for Standoff {
    fn extensions(&self) -> &'static [&'static str] {
        &["txt"]
    }

    fn recognises(&self, source: &Source) -> bool {
        source.extension == "txt" && annotation_files(source.bundle).next().is_some()
    }

    fn read(&self, source: Source, problems: &mut Problems) -> Result<Vec<Document>, ReadError> {
        let files = annotation_files(source.bundle)
            .map(|(path, given)| Ok((TextFile::read(path)?, given)))
            .collect::<Result<Vec<_>, _>>()?;
        let mut annotations = Annotations::default();
        for (file, given) in &files {
            for (line, text) in file.lines() {
                let place = Place { path: &file.path, line };
                if let Err(message) = annotations.add(text, place, *given) {
                    problems.add(place.path, line, message);
                }
            }
        }
        let spans = locate_all(&source.file, &annotations.mentions, problems);
        let mut document = Document::from_text(source.bundle.name.clone(), source.file.text);
        annotations.attach(&spans, &mut document, problems);
        Ok(vec![document])
    }

    /// A mention that bears an event's label is a trigger even when no `E` line says so. As an entity it would show
    /// a detector the answer.
    fn finish(&self, documents: Vec<&mut Document>) {
        let events = documents.iter().flat_map(|document| &document.events);
        let event_labels: HashSet<String> = events.map(|event| event.label.clone()).collect();
        entities_into_triggers(documents, |label| event_labels.contains(label));
    }
}

#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a Path,
    line: usize,
}

/// A `T` line.
struct Mention<'a> {
    place: Place<'a>,
    label: &'a str,
    fragments: Vec<CharSpan>,
    text: Option<&'a str>,
    given: bool,
}

/// An `E` line. Its trigger and arguments are ids.
struct EventLine<'a> {
    place: Place<'a>,
    label: &'a str,
    trigger: &'a str,
    arguments: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy)]
enum Target {
    Mention(usize),
    Event(usize),
    /// A line that is itself at fault, so that references to it need no report of their own.
    Faulty,
}

#[derive(Default)]
struct Annotations<'a> {
    mentions: Vec<Mention<'a>>,
    events: Vec<EventLine<'a>>,
    ids: HashMap<&'a str, Target>,
}

impl<'a> Annotations<'a> {
    fn add(&mut self, line: &'a str, place: Place<'a>, given: bool) -> Result<(), String> {
        // Relations, attributes, modifiers, normalisations, equivalences and notes say nothing of triggers.
        let ignored = |id: &str| id == "*" || id.starts_with(['R', 'A', 'M', 'N', '#']);
        let (id, rest) = match line.trim_start().split_once('\t') {
            Some((id, _)) if ignored(id) => return Ok(()),
            Some((id, rest)) if id.starts_with(['T', 'E']) => (id, rest),
            _ if line.starts_with('#') => return Ok(()),
            _ => return Err(format!("expected an id such as T1 or E1 and then a tab, not {}", quoted(line))),
        };
        if self.ids.contains_key(id) {
            return Err(format!("the id {} is used twice", quoted(id)));
        }
        let (target, shape) = if id.starts_with('T') {
            let mention = parse_mention(rest, place, given).map(|mention| self.mentions.push(mention));
            (mention.map(|()| Target::Mention(self.mentions.len() - 1)), "`Label START END`, a tab and the text")
        } else {
            let event = parse_event(rest, place).map(|event| self.events.push(event));
            (event.map(|()| Target::Event(self.events.len() - 1)), "`Label:TRIGGER Role:ID ...`")
        };
        self.ids.insert(id, target.unwrap_or(Target::Faulty));
        target.map(drop).ok_or_else(|| format!("expected {shape}, not {}", quoted(rest)))
    }

    /// The mention that `id` stands for; an event stands for its trigger. `None` where a fault is reported elsewhere.
    fn resolve(&self, id: &str, may_be_event: bool) -> Result<Option<usize>, String> {
        match self.ids.get(id) {
            Some(&Target::Mention(index)) => Ok(Some(index)),
            Some(&Target::Event(index)) if may_be_event => {
                Ok(self.resolve(self.events[index].trigger, false).unwrap_or(None))
            }
            Some(Target::Event(_)) => Err(format!("the trigger {} is an event, not a T line", quoted(id))),
            Some(Target::Faulty) => Ok(None),
            None => Err(format!("no line has the id {}", quoted(id))),
        }
    }

    /// `spans` has an entry for each mention.
    fn attach(&self, spans: &[Option<ByteSpan>], document: &mut Document, problems: &mut Problems) {
        let mut is_trigger = vec![false; spans.len()];
        for event in &self.events {
            let mut resolve = |id, may_be_event| {
                let report = |message| problems.add(event.place.path, event.place.line, message);
                self.resolve(id, may_be_event).map_err(report).ok().flatten()
            };
            let mention = resolve(event.trigger, false);
            let arguments = (event.arguments.iter())
                .filter_map(|&(role, id)| Some(Argument { role: role.into(), span: spans[resolve(id, true)?]? }))
                .collect();
            if let Some(mention) = mention
                && let Some(trigger) = spans[mention]
            {
                is_trigger[mention] = true;
                document.events.push(Event { label: event.label.into(), trigger, arguments });
            }
        }
        for ((mention, &span), is_trigger) in self.mentions.iter().zip(spans).zip(is_trigger) {
            if !is_trigger && let Some(span) = span {
                document.entities.push(Entity { label: mention.label.into(), span, head: span, given: mention.given });
            }
        }
    }
}

fn parse_mention<'a>(line: &'a str, place: Place<'a>, given: bool) -> Option<Mention<'a>> {
    let (head, text) = line.split_once('\t').map_or((line, None), |(head, text)| (head, Some(text)));
    let (label, offsets) = head.trim().split_once(' ')?;
    let fragment = |offsets: &str| {
        let (start, end) = offsets.trim().split_once(' ')?;
        Some(CharSpan::new(start.parse().ok()?, end.trim().parse().ok()?))
    };
    let fragments = offsets.split(';').map(fragment).collect::<Option<_>>()?;
    Some(Mention { place, label, fragments, text, given })
}

fn parse_event<'a>(line: &'a str, place: Place<'a>) -> Option<EventLine<'a>> {
    // From the right, as labels such as `Life:Die` hold colons.
    let mut pairs = line.split_whitespace().map(|pair| pair.rsplit_once(':').filter(|(name, _)| !name.is_empty()));
    let (label, trigger) = pairs.next()??;
    // A repeated role is numbered: Theme, Theme2.
    let unnumbered = |role: &'a str| match role.trim_end_matches(|character: char| character.is_ascii_digit()) {
        name if name.is_empty() || name.eq_ignore_ascii_case("arg") || name.len() == 1 => role,
        name => name,
    };
    let arguments = pairs.map(|pair| pair.map(|(role, id)| (unnumbered(role), id))).collect::<Option<_>>()?;
    Some(EventLine { place, label, trigger, arguments })
}

/// Tools disagree on whether CRLF is one character and whether a byte order mark is one, and an editor may add either
/// after the annotating. So a document is counted in whichever way fits the most spans, and the rest are reported.
fn locate_all(file: &TextFile, mentions: &[Mention], problems: &mut Problems) -> Vec<Option<ByteSpan>> {
    let mut indexes = vec![CharIndex::new(&file.text)];
    if file.text.contains("\r\n") {
        indexes.push(CharIndex::folding_crlf(&file.text));
    }
    let countings = indexes.iter().flat_map(|index| (0..=u32::from(file.had_bom)).map(move |skipped| (index, skipped)));
    let attempts = countings.map(|(index, skipped)| {
        mentions.iter().map(|mention| locate(&file.text, index, skipped, mention)).collect::<Vec<_>>()
    });
    let best = attempts.min_by_key(|spans| spans.iter().filter(|span| span.is_err()).count()).unwrap_or_default();
    (best.into_iter().zip(mentions))
        .map(|(span, Mention { place, .. })| span.map_err(|fault| problems.add(place.path, place.line, fault)).ok())
        .collect()
}

/// The span from the mention's first fragment to its last.
fn locate(text: &str, index: &CharIndex, skipped: u32, mention: &Mention) -> Result<ByteSpan, String> {
    let mut fragments = Vec::with_capacity(mention.fragments.len());
    for &CharSpan { start, end, .. } in &mention.fragments {
        if start >= end {
            return Err(format!("the span {start} {end} is empty"));
        }
        let bytes = index.to_bytes(CharSpan::new(start.saturating_sub(skipped), end - skipped));
        fragments.push(bytes.ok_or_else(|| format!("the span {start} {end} runs past the end of the text"))?);
    }
    let found = || fragments.iter().flat_map(|fragment| [" ", &text[fragment.range()]]).skip(1);
    let matches = |stated| with_plain_spaces(found()).eq(with_plain_spaces([stated].into_iter()));
    if let Some(stated) = mention.text
        && !(matches(stated.trim_end()) || matches(stated))
    {
        let found: String = found().flat_map(str::chars).take(100).collect();
        return Err(format!("the span is given as {}, but the text there is {}", quoted(stated), quoted(&found)));
    }
    let whole = fragments.into_iter().reduce(|a, b| ByteSpan::new(a.start.min(b.start), a.end.max(b.end)));
    whole.and_then(|span| span.trimmed(text)).ok_or_else(|| "the span holds only white space".into())
}

/// A line of annotation cannot quote a line break, so each run of white space compares as one space.
fn with_plain_spaces<'a>(parts: impl Iterator<Item = &'a str>) -> impl Iterator<Item = char> {
    let mut after_space = false;
    parts.flat_map(str::chars).filter_map(move |character| {
        let was_after_space = mem::replace(&mut after_space, character.is_whitespace());
        if after_space { (!was_after_space).then_some(' ') } else { Some(character) }
    })
}

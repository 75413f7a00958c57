//! The corpus model: documents that keep their text, and annotations that point into it.

use std::collections::HashSet;

use evgraft_core::stored::Stored;
use serde::{Deserialize, Serialize};

use crate::{ByteSpan, TokenSpan};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Corpus {
    pub documents: Vec<Document>,
}

impl Corpus {
    /// Takes entities as triggers where their label is `wanted`, as triggers are often marked without any event.
    pub fn take_as_triggers(&mut self, wanted: impl Fn(&str) -> bool) {
        entities_into_triggers(self.documents.iter_mut().collect(), wanted);
    }
}

/// A label that an argument's entity bears stays an entity's: ACE's `Sentence` names both an event and a value.
pub(crate) fn entities_into_triggers(documents: Vec<&mut Document>, wanted: impl Fn(&str) -> bool) {
    let mut of_arguments = HashSet::new();
    for document in documents.iter().filter(|document| document.entities.iter().any(|entity| wanted(&entity.label))) {
        let arguments = document.events.iter().flat_map(|event| &event.arguments);
        let spans: HashSet<ByteSpan> = arguments.map(|argument| argument.span).collect();
        let entities = document.entities.iter().filter(|entity| spans.contains(&entity.span));
        of_arguments.extend(entities.map(|entity| entity.label.clone()));
    }
    for document in documents {
        let is_trigger = |entity: &mut Entity| wanted(&entity.label) && !of_arguments.contains(&entity.label);
        let triggers = document.entities.extract_if(.., is_trigger);
        document.events.extend(triggers.map(|Entity { label, span, .. }| Event {
            label,
            trigger: span,
            arguments: vec![],
        }));
    }
}

impl Stored for Corpus {
    const KIND: &'static str = "corpus";
    const VERSION: u32 = 1;
}

/// Tokens and sentences never depend on the events, or hidden labels would leak through them. So a trigger
/// may start or end inside a token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub id: String,
    pub text: String,
    /// In order, and not overlapping.
    pub tokens: Vec<ByteSpan>,
    /// In order and never empty; together they cover every token.
    pub sentences: Vec<TokenSpan>,
    pub entities: Vec<Entity>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entity {
    pub label: String,
    pub span: ByteSpan,
    /// The whole span, where the corpus marks no head.
    pub head: ByteSpan,
    /// Whether a detector may see it. BioNLP's `.a2` entities are part of the answer, not of the input.
    pub given: bool,
}

/// Several events may share a trigger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub label: String,
    pub trigger: ByteSpan,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub role: String,
    /// The entity's span, or the trigger's where the argument is an event.
    pub span: ByteSpan,
}

impl Document {
    pub fn slice(&self, span: ByteSpan) -> &str {
        &self.text[span.range()]
    }

    /// The tokens that `span` overlaps; empty when it holds only white space.
    pub fn tokens_in(&self, span: ByteSpan) -> TokenSpan {
        let start = self.tokens.partition_point(|token| token.end <= span.start);
        let end = self.tokens.partition_point(|token| token.start < span.end);
        TokenSpan::new(start as u32, end.max(start) as u32)
    }

    /// The index of the sentence that holds `token`.
    pub fn sentence_of(&self, token: u32) -> usize {
        self.sentences.partition_point(|sentence| sentence.end <= token)
    }

    /// The text that a span of at least one token covers.
    pub fn bytes_of(&self, span: TokenSpan) -> ByteSpan {
        ByteSpan::new(self.tokens[span.start as usize].start, self.tokens[span.end as usize - 1].end)
    }

    /// The distinct triggers of the events whose label is `wanted`, in order.
    pub fn triggers(&self, wanted: impl Fn(&str) -> bool) -> Vec<ByteSpan> {
        let mut spans: Vec<_> =
            self.events.iter().filter(|event| wanted(&event.label)).map(|event| event.trigger).collect();
        spans.sort_unstable();
        spans.dedup();
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users hold files in this layout. Changing it needs a new version, and a migration that reads these bytes.
    #[test]
    fn version_1_is_read() {
        let text = b"evgraft corpus 1\n\x01\x01d\x07Al fled\x02\x00\x02\x03\x07\x01\x00\x02".as_slice();
        let bytes = [text, b"\x01\x03PER\x00\x02\x00\x02\x01", b"\x01\x02Go\x03\x07\x01\x03Who\x00\x02"].concat();
        let (name, verb) = (ByteSpan::new(0, 2), ByteSpan::new(3, 7));
        let arguments = vec![Argument { role: "Who".into(), span: name }];
        let expected = Document {
            id: "d".into(),
            text: "Al fled".into(),
            tokens: vec![name, verb],
            sentences: vec![TokenSpan::new(0, 2)],
            entities: vec![Entity { label: "PER".into(), span: name, head: name, given: true }],
            events: vec![Event { label: "Go".into(), trigger: verb, arguments }],
        };
        assert_eq!(Corpus::from_bytes(&bytes).unwrap().documents, [expected]);
    }
}

//! Verifies the model's invariants, for a corpus that was decoded and not read from its files.

use crate::{ByteSpan, Corpus, Document, error::quoted};

#[derive(Debug, thiserror::Error)]
#[error("the corpus is damaged: in document {}, {fault}", quoted(document))]
pub struct InvalidCorpus {
    pub document: String,
    pub fault: &'static str,
}

impl Corpus {
    /// After this succeeds, no span of the corpus can make a method of [`Document`] panic.
    pub fn check(&self) -> Result<(), InvalidCorpus> {
        self.documents.iter().try_for_each(|document| {
            first_fault(document).map_or(Ok(()), |fault| Err(InvalidCorpus { document: document.id.clone(), fault }))
        })
    }
}

fn first_fault(document: &Document) -> Option<&'static str> {
    let Document { text, tokens, sentences, entities, events, .. } = document;
    let in_text = |span: &ByteSpan| text.get(span.range()).is_some_and(|slice| !slice.is_empty());
    let covered = sentences
        .iter()
        .try_fold(0, |covered, sentence| (sentence.start == covered && sentence.end > covered).then_some(sentence.end));
    let mut arguments = events.iter().flat_map(|event| &event.arguments);
    let rules = [
        (u32::try_from(text.len()).is_ok(), "the text is 4 GiB or longer"),
        (tokens.iter().all(in_text), "a token is no span of the text"),
        (tokens.is_sorted_by(|a, b| a.end <= b.start), "tokens overlap or are out of order"),
        (covered.is_some_and(|end| end as usize == tokens.len()), "the sentences do not cover the tokens in order"),
        (entities.iter().all(|it| in_text(&it.span) && in_text(&it.head)), "an entity is no span of the text"),
        (events.iter().all(|event| in_text(&event.trigger)), "a trigger is no span of the text"),
        (arguments.all(|argument| in_text(&argument.span)), "an argument is no span of the text"),
    ];
    rules.into_iter().find_map(|(holds, fault)| (!holds).then_some(fault))
}

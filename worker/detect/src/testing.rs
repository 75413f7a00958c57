//! Corpora for tests, typed as a sentence a line: `<PER|the mayor> [Leave|stepped down] today`.

use evgraft_corpus::{ByteSpan, Corpus, Document, Entity, Event, TokenSpan};

pub fn corpus(lines: &str) -> Corpus {
    Corpus { documents: lines.lines().filter(|line| !line.trim().is_empty()).map(document).collect() }
}

fn document(line: &str) -> Document {
    let mut document = Document::default();
    let mut open = None;
    for mut word in line.split_whitespace() {
        let start = document.text.len() as u32;
        if let Some((label, rest)) = word.split_once('|') {
            (open, word) = (Some((label[1..].to_owned(), start)), rest);
        }
        document.text += word.trim_end_matches([']', '>']);
        let end = document.text.len() as u32;
        document.text.push(' ');
        document.tokens.push(ByteSpan::new(start, end));
        if let Some((label, start)) = open.take_if(|_| word.ends_with([']', '>'])) {
            let span = ByteSpan::new(start, end);
            if word.ends_with(']') {
                document.events.push(Event { label, trigger: span, arguments: Vec::new() });
            } else {
                document.entities.push(Entity { label, span, head: span, given: true });
            }
        }
    }
    document.sentences.push(TokenSpan::new(0, document.tokens.len() as u32));
    document
}

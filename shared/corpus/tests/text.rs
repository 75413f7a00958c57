//! Tokenising, sentence splitting, offsets and the model's invariants.

use evgraft_corpus::{Argument, ByteSpan, CharIndex, CharSpan, Corpus, Document, Entity, Event, TokenSpan};
use proptest::{prelude::*, test_runner::RngSeed};

fn document(text: &str) -> Document {
    Document::from_text("test".into(), text.into())
}

#[test]
fn tokens_split_compounds_and_keep_numbers_and_abbreviations_whole() {
    for (text, expected) in [
        ("IL-2-induced and/or (p53).", "IL - 2 - induced and / or ( p53 ) ."),
        ("It cost $1,200.50 at 10:30, 3% more...", "It cost $ 1,200.50 at 10:30 , 3 % more ..."),
        ("Dr. O'Neil's team didn’t go, e.g. to the U.S.", "Dr. O'Neil 's team did n’t go , e.g. to the U.S."),
        ("See Fig. 2 of E. coli, or vitamin D. The end", "See Fig. 2 of E. coli , or vitamin D . The end"),
        ("cafe\u{301}\u{a0}👩‍🚀! 他辞职了", "cafe\u{301} 👩‍🚀 ! 他 辞 职 了"),
    ] {
        let document = document(text);
        let words: Vec<_> = document.tokens.iter().map(|&token| document.slice(token)).collect();
        assert_eq!(words.join(" "), expected);
    }
}

#[test]
fn sentences_end_at_the_bars() {
    for marked in [
        "Mr. Voss met J. R. Hale on Jan. 5.| They left at 3.5 knots.",
        "She joined Owl Inc. in May.| He left for the U.S.| The U.S. Army stayed.",
        "\"Stop!\" she said.| \"Why?\"| Nobody knew (or cared.)| So it went.",
        "Levels fell (Lee et al. 2003).| p53 rose.| See example.org for more.",
        "1. Pour the water.| 2. Wait.",
        "The storm reached the coast of New\nZealand on Monday and the ferries\nstopped.| Nobody was hurt.",
        "Storm warning|\nThe storm reached the coast on Monday\nand the ferries stopped.",
        "no full stop here|\n \nnor here",
        "Mayor resigns|\nFerry sinks|\nBank fails|\nStrike ends|\nRiver floods",
        "他辞职了。|她说：“好。”|完了",
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let marked = marked.replace('\n', line_end);
            let document = document(&marked.replace('|', ""));
            let found: Vec<_> =
                document.sentences.iter().map(|&span| document.slice(document.bytes_of(span))).collect();
            assert_eq!(found, marked.split('|').map(str::trim).collect::<Vec<_>>());
        }
    }
}

#[test]
fn check_names_each_broken_invariant() {
    const INSIDE_A_CHARACTER: ByteSpan = ByteSpan::new(0, 1);
    const WORD: ByteSpan = ByteSpan::new(0, 2);
    fn event(trigger: ByteSpan, span: ByteSpan) -> Event {
        Event { label: "Go".into(), trigger, arguments: vec![Argument { role: "Agent".into(), span }] }
    }
    type Damage = fn(&mut Document);
    let cases: [(Damage, &str); 9] = [
        (|it| it.tokens[0] = INSIDE_A_CHARACTER, "a token"),
        (|it| it.tokens[2].end = 99, "a token"),
        (|it| it.tokens.swap(0, 1), "out of order"),
        (|it| it.sentences.clear(), "sentences"),
        (|it| it.sentences[0].end = 4, "sentences"),
        (|it| it.sentences.push(TokenSpan::new(3, 3)), "sentences"),
        (
            |it| it.entities.push(Entity { label: "P".into(), span: WORD, head: INSIDE_A_CHARACTER, given: true }),
            "entity",
        ),
        (|it| it.events.push(event(ByteSpan::new(5, 3), WORD)), "trigger"),
        (|it| it.events.push(event(WORD, INSIDE_A_CHARACTER)), "argument"),
    ];
    for (damage, expected) in cases {
        let mut corpus = Corpus { documents: vec![document("É left.")] };
        corpus.check().unwrap();
        damage(&mut corpus.documents[0]);
        let message = corpus.check().unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("\"test\""), "{message}");
    }
}

const AWKWARD: &str = "([a-cA-C0-2 .]|[-.,'’\"!?)\n\r\t]|n't|Dr|The|é|\u{301}|\u{600}|👩‍🚀|中|。|\\PC){0,60}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_gives_a_valid_document_that_loses_no_character(text in AWKWARD) {
        let corpus = Corpus { documents: vec![document(&text)] };
        prop_assert!(corpus.check().is_ok());
        let document = &corpus.documents[0];
        let joined: String = document.tokens.iter().map(|&token| document.slice(token)).collect();
        prop_assert_eq!(joined.replace(char::is_whitespace, ""), text.replace(char::is_whitespace, ""));
    }

    #[test]
    fn offsets_convert_as_counting_does(text in AWKWARD) {
        let index = CharIndex::new(&text);
        let length = text.chars().count() as u32;
        for (char, (byte, _)) in text.char_indices().enumerate() {
            let (bytes, chars) = (ByteSpan::new(byte as u32, text.len() as u32), CharSpan::new(char as u32, length));
            prop_assert_eq!(index.to_chars(bytes), chars);
            prop_assert_eq!(index.to_bytes(chars), Some(bytes));
        }
        prop_assert_eq!(index.to_bytes(CharSpan::new(0, length + 1)), None);
        prop_assert_eq!(index.to_bytes(CharSpan::new(0, u32::MAX)), None);
    }
}

#[test]
fn lower_cased_text_keeps_its_sentence_ends() {
    let document = evgraft_corpus::Document::from_text("d".into(), "the men fled .\npolice came . it ended .\n".into());
    assert_eq!(document.sentences.len(), 3);
}

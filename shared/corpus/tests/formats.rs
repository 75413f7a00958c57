//! Reading files and folders.

use std::{fs, io::Write};

use evgraft_corpus::{Corpus, Document, ReadError, Stats, read};
use flate2::{Compression, write::GzEncoder};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

/// Writes the files into a new folder, and reads `target` there.
fn read_in(target: &str, files: &[(&str, impl AsRef<[u8]>)]) -> Result<Corpus, ReadError> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    read(&folder.path().join(target)).inspect(|corpus| corpus.check().unwrap())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn events(document: &Document) -> Vec<String> {
    let describe = |event: &evgraft_corpus::Event| {
        let arguments = event.arguments.iter().map(|it| format!(" {}={}", it.role, document.slice(it.span)));
        format!("{}={}{}", event.label, document.slice(event.trigger), arguments.collect::<String>())
    };
    document.events.iter().map(describe).collect()
}

fn entities(document: &Document) -> Vec<(&str, &str, bool)> {
    document.entities.iter().map(|entity| (&*entity.label, document.slice(entity.span), entity.given)).collect()
}

#[track_caller]
fn assert_reports(result: Result<Corpus, ReadError>, expected: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(expected.iter().all(|part| message.contains(part)), "{message}");
}

fn window(document: &str, text: &str, tokens: &[&str], (trigger, start, end): (&str, usize, usize)) -> String {
    let first = json!({"entity_type": "PER", "role": "Person", "text": tokens[0], "start": 0, "end": 1});
    let trigger = json!({"text": trigger, "start": start, "end": end});
    let event = json!({"event_type": "Quit", "trigger": trigger, "arguments": [first]});
    let window = json!({
        "doc_id": document, "wnd_id": "w", "text": text, "tokens": tokens,
        "entity_mentions": [first], "event_mentions": [event],
    });
    format!("{window}\n")
}

fn windows() -> String {
    window("a", "Zoë  stepped down.", &["Zoë", "stepped", "down", "."], ("stepped down", 1, 3))
        + &window("b", "Al (left)", &["Al", "-LRB-", "left", "-RRB-"], ("left", 2, 3))
        + &window("a", "\"Bo\"\n quit", &["\"Bo\"", "\n ", "quit"], ("quit", 2, 3))
}

#[test]
fn textee_windows_join_into_documents_that_keep_their_text() {
    let corpus = read_in("train.json", &[("train.json", windows())]).unwrap();
    let [a, b] = &corpus.documents[..] else { panic!("expected two documents") };
    assert_eq!((&*a.id, &*a.text, a.sentences.len()), ("a", "Zoë  stepped down.\n\"Bo\"\n quit", 2));
    assert_eq!(events(a), ["Quit=stepped down Person=Zoë", "Quit=quit Person=\"Bo\""]);
    assert_eq!(entities(a), [("PER", "Zoë", true), ("PER", "\"Bo\"", true)]);
    assert_eq!((&*b.text, events(b)), ("Al -LRB- left -RRB-", vec!["Quit=left Person=Al".to_owned()]));
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = read_in("a.jsonl", &[("a.jsonl", windows())]).unwrap();
    let windows_style = format!("\u{feff}\r\n{}", windows().replace('\n', "\r\n\r\n"));
    let classic_mac = windows().replace('\n', "\r").into_bytes();
    let utf16 = windows_style.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("a.JSONL", windows_style.into_bytes()),
        ("a.txt", utf16),
        ("a.ndjson", classic_mac),
        ("a.jsonl.gz", gzip(&windows())),
    ]
    .iter()
    {
        assert_eq!(read_in(name, &[(name, bytes)]).unwrap(), clean, "{name}");
        assert_eq!(read_in("", &[(name, bytes)]).unwrap(), clean, "{name}");
    }
}

#[test]
fn textee_faults_are_listed_with_their_lines() {
    let with_trigger = |trigger| window("a", "Al left", &["Al", "left"], trigger);
    let lines = [
        "{\"doc_id\": \n".into(),
        with_trigger(("left", 0, 1)),
        "\n".into(),
        with_trigger(("left", 1, 3)),
        with_trigger(("left", 1, 1)).repeat(10),
    ];
    assert_reports(
        read_in("a.jsonl", &[("a.jsonl", lines.concat())]),
        &[
            "13 problems",
            "a.jsonl:1: EOF",
            "a.jsonl:2: the trigger at tokens 0..1 is given as \"left\", but those tokens are \"Al\"",
            "a.jsonl:4: the trigger at tokens 1..3 lies outside",
            "a.jsonl:5: the trigger at tokens 1..1 is empty",
            "and 3 more",
        ],
    );
}

const TEXT: &str = "Zoë 😀 woke.\nShe set the alarm off and fled.\n";
const A1: &str = "T1\tPerson 0 3\tZoë\n";
const A2: &str = "T2\tCause 16 19;30 33\tset off\nT3\tThing 24 29\talarm\nT4\tFlee 38 42\tfled\n\
    E1\tCause:T2 Theme:T3 Theme2:E2\nE2\tFlee:T4 Agent:T1 \nE3\tFlee:T4\nM1\tNegation E1\n*\tEquiv T1 T3\n";

#[test]
fn bionlp_gives_triggers_arguments_and_which_entities_are_given() {
    let files = [("d.1.txt", TEXT), ("d.1.a1", A1), ("d.1.a2", A2)];
    let corpus = read_in("", &files).unwrap();
    let document = &corpus.documents[0];
    assert_eq!(document.id, "d.1");
    assert_eq!(
        events(document),
        ["Cause=set the alarm off Theme=alarm Theme=fled", "Flee=fled Agent=Zoë", "Flee=fled"]
    );
    assert_eq!(entities(document), [("Person", "Zoë", true), ("Thing", "alarm", false)]);
    for (name, _) in files {
        assert_eq!(read_in(name, &files).unwrap(), corpus);
    }
    let stats = Stats::of(&corpus);
    assert_eq!((stats.sentences, stats.tokens, stats.events, stats.triggers, stats.types["Flee"]), (2, 12, 3, 2, 1));
}

#[test]
fn labels_never_shape_tokens_sentences_or_entities() {
    let read = |annotations| {
        let other = [("b.txt", "fled"), ("b.ann", "T1\tFlee 0 4\tfled\nE1\tFlee:T1")];
        read_in("", &[("a.txt", "Al outran us. Bo"), ("a.ann", annotations), other[0], other[1]]).unwrap()
    };
    let (bare, mut labelled) = (read(""), read("T1\tFlee 6 9\tran\nT2\tFlee 10 16\tus. Bo"));
    assert_eq!(events(&labelled.documents[0]), ["Flee=ran", "Flee=us. Bo"]);
    assert_eq!(Stats::of(&labelled).unaligned_triggers, 2);
    labelled.documents[0].events.clear();
    assert_eq!(labelled, bare);
}

#[test]
fn standoff_offsets_may_count_crlf_and_a_bom_either_way() {
    for start in 4..=7 {
        let annotations = format!("\u{feff}T1\tFlee {start} {}\tfled \r\n\r\nE1\tFlee:T1\r\n", start + 4);
        let corpus = read_in("", &[("a.txt", "\u{feff}é\r\nb\r\nfled"), ("a.ann", &annotations)]).unwrap();
        assert_eq!(corpus.documents[0].text, "é\r\nb\r\nfled");
        assert_eq!(events(&corpus.documents[0]), ["Flee=fled"]);
    }
}

#[test]
fn standoff_faults_are_listed_with_their_lines() {
    let annotations = "T1\tX 1 4\tZoë\nT2\tX 40 99\tx\nT3\tX 0\tZ\nT1\tX 0 3\tZoë\nE1\tX:T9\nE2\tX:E2\nT4 X 0 3 Zoë\n\
        T5\tX 0 4\tZoë\nE3\tX:T3";
    assert_reports(
        read_in("", &[("a.txt", TEXT), ("a.ann", annotations), ("b.a2", A2)]),
        &[
            "9 problems",
            "a.ann:1: the span is given as \"Zoë\", but the text there is \"oë \"",
            "a.ann:2: the span 40 99 runs past",
            "a.ann:3: expected `Label START END`",
            "a.ann:4: the id \"T1\" is used twice",
            "a.ann:5: no line has the id \"T9\"",
            "a.ann:6: the trigger \"E2\" is an event",
            "a.ann:7: expected an id",
            "a.ann:8: the span is given",
            "b.a2:1: these annotations have no .txt",
        ],
    );
}

#[test]
fn a_folder_is_read_in_order_without_its_stray_files() {
    let strays = ["LICENSE", "Readme.txt", ".hidden.txt", ".git/x.txt", "index.tsv", "settings.json"];
    let mut files = strays.map(|name| (name, b"{\"stray\": 1}".to_vec())).to_vec();
    files.extend([("b.TXT", b"B.".to_vec()), ("a/é z.txt.gz", gzip("Z.")), ("c.txt", Vec::new())]);
    let corpus = read_in("", &files).unwrap();
    let found: Vec<_> = corpus.documents.iter().map(|document| (&*document.id, &*document.text)).collect();
    assert_eq!(found, [("a/é z", "Z."), ("b", "B."), ("c", "")]);
}

#[test]
fn what_is_no_corpus_is_refused_with_the_cause() {
    let whole = gzip(&windows());
    let cases: [(&str, &[u8], &str); 7] = [
        ("a.json", b"[\n {\n  \"wnd_id\": 1}]", "a.json:1: this is a JSON array"),
        ("a.jsonl", b"\n", "holds no corpus"),
        ("a.jsonl", b"{\"doc_key\": 1}", "a.jsonl:1: unknown format"),
        ("a.csv", b"a,b", "a.csv:1: unknown format"),
        ("a.bin", b"a\0b", "a.bin:1: unknown format"),
        ("a.txt", b"one\ncaf\xe9", "a.txt:2: this is not UTF-8"),
        ("a.jsonl.gz", &whole[..whole.len() / 2], "cannot read"),
    ];
    for (name, content, expected) in cases {
        assert_reports(read_in(name, &[(name, content)]), &[expected]);
    }
    assert_reports(read_in("", &[("LICENSE", "")]), &["holds no corpus"]);
    assert_reports(read_in("missing", &[("LICENSE", "")]), &["cannot read", "missing"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_gives_an_error_or_a_valid_corpus(at: usize, cut in 0..3_usize, inserted in "[0-9 \t\n;:TE\"é]{0,2}") {
        let damage = |text: &str| {
            let mut characters: Vec<_> = text.chars().collect();
            let at = at % (characters.len() - cut);
            characters.splice(at..at + cut, inserted.chars());
            characters.into_iter().collect::<String>()
        };
        for files in [
            vec![("a.jsonl", damage(&windows()))],
            vec![("a.txt", TEXT.into()), ("a.ann", damage(&format!("{A1}{A2}")))],
        ] {
            match read_in("", &files) {
                Ok(corpus) => prop_assert!(Stats::of(&corpus).tokens > 0),
                Err(error) => prop_assert!(matches!(error, ReadError::Invalid { .. }), "{}", error),
            }
        }
    }
}

fn read_files(files: &[(&str, &str)]) -> Result<evgraft_corpus::Corpus, evgraft_corpus::ReadError> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    evgraft_corpus::read(folder.path())
}

#[test]
fn an_argument_that_shares_an_events_label_is_no_trigger() {
    let annotations =
        "T1\tSentence 0 3\tGot\nT2\tSentence 4 13\tten years\nT3\tFlee 18 22\tfled\nE1\tSentence:T1 Term:T2";
    let mut corpus = read_files(&[("a.txt", "Got ten years and fled."), ("a.ann", annotations)]).unwrap();
    corpus.take_as_triggers(|label| ["Sentence", "Flee"].contains(&label));
    let document = &corpus.documents[0];
    assert_eq!(Vec::from_iter(document.events.iter().map(|event| document.slice(event.trigger))), ["Got", "fled"]);
    assert_eq!(Vec::from_iter(document.entities.iter().map(|entity| document.slice(entity.span))), ["ten years"]);
}

#[test]
fn a_file_joined_to_itself_is_refused() {
    let line = "{\"doc_id\":\"d\",\"wnd_id\":\"d-0\",\"tokens\":[\"Hi\"],\"event_mentions\":[]}\n";
    let message = read_files(&[("a.jsonl", &line.repeat(2))]).unwrap_err().to_string();
    assert!(message.contains("repeats line 1"), "{message}");
}

#[test]
fn a_text_that_lost_its_annotations_is_refused() {
    let message =
        read_files(&[("a.txt", "A."), ("a.ann", ""), ("b.txt", "B."), ("README.txt", "C.")]).unwrap_err().to_string();
    assert!(message.contains("b.txt:1: this text has no annotation file") && !message.contains("README"), "{message}");
}

//! Importing word2vec, GloVe and fastText files.

use std::{collections::HashMap, fs, io::Write, os::unix::fs::MetadataExt, thread};

use evgraft_core::id::ArtifactId;
use evgraft_language::{Imported, VectorsError, WordVectors, import_file};
use flate2::{Compression, write::GzEncoder};
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::{TempDir, tempdir};

type Entries<'a> = [(&'a str, [f32; 2])];

fn glove(entries: &Entries) -> String {
    entries.iter().map(|(word, [x, y])| format!("{word} {x} {y}\n")).collect()
}

fn binary(entries: &Entries, row_end: &str) -> Vec<u8> {
    let mut bytes = format!("{} 2\n", entries.len()).into_bytes();
    for (word, [x, y]) in entries {
        bytes.extend([word.as_bytes(), b" ", &x.to_le_bytes(), &y.to_le_bytes(), row_end.as_bytes()].concat());
    }
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(&mut packed, Compression::default()).write_all(bytes).unwrap();
    packed
}

fn import(folder: &TempDir, content: impl AsRef<[u8]>) -> Result<Imported, VectorsError> {
    fs::write(folder.path().join("source"), content).unwrap();
    import_file(&folder.path().join("source"), &folder.path().join("cache"))
}

fn lookup(imported: &Imported, word: &str) -> Option<[f32; 2]> {
    let mut row = [0.0; 2];
    WordVectors::open(&imported.path).unwrap().fill(word, &mut row).unwrap().then_some(row)
}

#[test]
fn every_format_gives_the_same_artifact() {
    let entries = [("Fire", [0.1, 0.2]), ("ÉTÉ", [3.0, -4.5]), ("fire", [5.0, 6.0]), ("Été", [7.0, 8.0])];
    let folder = tempdir().unwrap();
    let text = glove(&entries);
    let expected = import(&folder, &text).unwrap();
    assert_eq!(expected.id, ArtifactId::of(&fs::read(&expected.path).unwrap()));
    assert_eq!(lookup(&expected, "FIRE"), Some([5.0, 6.0]));
    assert_eq!(lookup(&expected, "été"), Some([3.0, -4.5]));
    assert_eq!(lookup(&expected, "ice"), None);
    for content in [
        format!("4 2\n{}", text.replace('\n', " \n")).into_bytes(),
        format!("\u{feff}4 2\r\n\r\n{}", text.replace('\n', "\r\n").replace(' ', "\t")).into_bytes(),
        text.trim_end().into(),
        binary(&entries, "\n"),
        binary(&entries, ""),
    ] {
        assert_eq!(import(&folder, gzip(&content)).unwrap(), expected);
        assert_eq!(import(&folder, content).unwrap(), expected);
    }
}

#[test]
fn words_may_be_numbers_hold_spaces_or_break_utf8() {
    let folder = tempdir().unwrap();
    let imported = import(&folder, b"1990 1 2\n. . . 3 4\ncaf\xc3 5 6\nnan 7 8\n").unwrap();
    let found = ["1990", ". . .", "caf\u{fffd}", "nan"].map(|word| lookup(&imported, word).unwrap());
    assert_eq!(found, [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]);
    let imported = import(&folder, b"1 2\n\xff \xcd\xcc\xcc\x3d\xcd\xcc\x4c\x3e").unwrap();
    assert_eq!(lookup(&imported, "\u{fffd}"), Some([0.1, 0.2]));
}

#[test]
fn faults_are_named_and_leave_no_artifact() {
    let whole = binary(&[("a", [1.0, 2.0]), ("b", [3.0, 4.0])], "\n");
    let cases: [(&[u8], &str); 15] = [
        (b"", "empty"),
        (b"some prose here\n", "line 1: expected word2vec's header"),
        (b"a 1 2\n\nb 1\n", "line 3: expected a word and 2 numbers, but found 1"),
        (b"a 1 2\nb 1 2 3\n", "line 2: expected a word and 2 numbers, but found 3"),
        (b"1 2\na 1,5 2\n", "line 2: \"1,5\" is not a number"),
        (b"a 1 2\nb NaN 2\n", "line 2: a value is NaN"),
        (b"3 2\na 1 2\n", "ends after entry 1 of 3"),
        (b"1 2\na 1 2\nb 1 2\n", "line 3: the header states 1 words"),
        (b"1 99999999999\n", "dimensions"),
        (b"PK\x03\x04", "zip archive"),
        (&[b'a'; 2 << 20], "longer than 1 MiB"),
        (&whole[..whole.len() - 3], "entry 2: the file is cut short"),
        (&whole[..whole.len() - 11], "ends after entry 1 of 2"),
        (&binary(&[("a", [1.0, f32::INFINITY])], ""), "entry 1: a value is NaN or infinite"),
        (&gzip(&whole)[..20], "gzip file is cut short"),
    ];
    let folder = tempdir().unwrap();
    for (content, expected) in cases {
        let error = import(&folder, content).unwrap_err();
        assert!(error.to_string().contains("source: ") && error.to_string().contains(expected), "{error}");
        assert!(!error.is_transient());
    }
    let mut left = fs::read_dir(folder.path().join("cache")).unwrap();
    assert!(left.all(|entry| entry.unwrap().metadata().unwrap().len() == 0));
}

#[test]
fn the_cache_follows_content_and_repairs_itself() {
    let folder = tempdir().unwrap();
    let (source, cache) = (folder.path().join("source"), folder.path().join("cache"));
    let first = import(&folder, "a 1 2\n").unwrap();
    let inode = fs::metadata(&first.path).unwrap().ino();
    assert_eq!(import(&folder, "a 1 2\n").unwrap(), first);
    assert_eq!(fs::metadata(&first.path).unwrap().ino(), inode, "the source was parsed again");

    let modified = fs::metadata(&source).unwrap().modified().unwrap();
    fs::write(&source, "a 3 4\n").unwrap();
    fs::File::open(&source).unwrap().set_modified(modified).unwrap();
    assert_eq!(lookup(&import_file(&source, &cache).unwrap(), "a"), Some([3.0, 4.0]));

    let whole = fs::read(&first.path).unwrap();
    for length in 0..whole.len() {
        fs::write(&first.path, &whole[..length]).unwrap();
        assert!(WordVectors::open(&first.path).is_err_and(|error| !error.is_transient()));
    }
    assert_eq!(lookup(&import(&folder, "a 1 2\n").unwrap(), "a"), Some([1.0, 2.0]));
}

#[test]
fn imports_at_the_same_time_agree() {
    let folder = tempdir().unwrap();
    let source = folder.path().join("source");
    fs::write(&source, (0..2000).map(|index| format!("w{index} {index} 0\n")).collect::<String>()).unwrap();
    let imports = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| import_file(&source, folder.path()).unwrap())).map(|it| it.join().unwrap())
    });
    assert!(imports.iter().all(|imported| *imported == imports[0]));
    assert!((0..2000).all(|index| lookup(&imports[0], &format!("w{index}")) == Some([index as f32, 0.0])));
}

#[test]
fn an_unknown_word_gets_the_same_small_vector_everywhere() {
    let folder = tempdir().unwrap();
    let table = WordVectors::open(&import(&folder, "a 1 2\n").unwrap().path).unwrap();
    let unknown = |vectors: &WordVectors, word| {
        let mut row = [9.0; 2];
        assert!(!vectors.fill(word, &mut row).unwrap());
        assert!(row.iter().all(|value| value.abs() <= 0.25));
        row
    };
    let elsewhere = thread::scope(|scope| scope.spawn(|| unknown(&table, "Ice")).join().unwrap());
    assert_eq!(elsewhere, unknown(&WordVectors::random(2), "ice"));
    assert_ne!(elsewhere, unknown(&table, "snow"));
    assert!(matches!(table.fill("a", &mut [0.0; 3]), Err(VectorsError::RowLength { found: 3, dim: 2 })));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_word_gets_its_lower_case_entry_or_else_its_first(
        owned in prop::collection::vec(("[a-dA-DéÉ]{1,4}", prop::array::uniform2(prop::num::f32::NORMAL)), 1..300),
    ) {
        let entries: Vec<_> = owned.iter().map(|(word, row)| (word.as_str(), *row)).collect();
        let mut expected = HashMap::new();
        let (lower_case, others): (Vec<_>, Vec<_>) = entries.iter().partition(|(word, _)| word.to_lowercase() == *word);
        for &(word, row) in lower_case.into_iter().chain(others) {
            expected.entry(word.to_lowercase()).or_insert(row);
        }
        let folder = tempdir().unwrap();
        let imported = import(&folder, binary(&entries, "\n")).unwrap();
        prop_assert_eq!(&import(&folder, glove(&entries)).unwrap(), &imported);
        for (word, row) in expected {
            prop_assert_eq!(lookup(&imported, &word), Some(row));
            prop_assert_eq!(lookup(&imported, &format!("{word}x")), None);
        }
    }
}

//! Specs as users write them, and the messages that bad ones get.

use std::{fs, path::Path};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{id::ArtifactId, task::Vectors};

const SPEC: &str = r#"name = "news"
methods = ["Lookup", "CNN-two-stage"]
seeds = [10, 0]
draws = 2
[corpus]
train = "train.jsonl"
test = "test.jsonl"
[vectors]
path = "vectors.bin"
[types]
Life = ["Die", "Injure"]
Conflict = [
  "Attack",
]
[cnn]
order = "shuffled"
"#;

fn edited(from: &str, to: &str) -> Result<SweepSpec, SpecError> {
    assert!(SPEC.contains(from), "{from}");
    SweepSpec::parse(&SPEC.replacen(from, to, 1), Path::new("lab/s.toml"))
}

#[test]
fn reads_a_spec_and_fills_in_the_defaults() {
    let spec = edited("name = \"news\"", "").unwrap();
    assert_eq!(spec.experiment.name, "s");
    assert_eq!(spec.experiment.methods.iter().map(|m| m.name()).collect::<Vec<_>>(), ["lookup", "cnn-two-stage"]);
    assert_eq!(spec.experiment.seeds, [0, 10]);
    assert_eq!(spec.experiment.target_names(), ["Life", "Conflict"]);
    assert_eq!(spec.experiment.cell_count(), 16);
    assert_eq!(spec.scored_path(), Some(Path::new("lab/test.jsonl")));
    assert_eq!(edited("draws = 2", "score_on = \"dev\"").unwrap().scored_path(), None);
}

#[test]
fn chooses_the_source_of_vectors() {
    let path = "path = \"vectors.bin\"";
    for (from, to, expected) in [
        ("", "", Some(VectorSource::File("lab/vectors.bin".into()))),
        (path, "random = true", Some(VectorSource::Random { dim: 300 })),
        (path, "model = \"org/name\"", Some(VectorSource::Model("org/name".into()))),
        ("[vectors]\npath = \"vectors.bin\"", "", Some(VectorSource::Model(DEFAULT_MODEL.into()))),
        (", \"CNN-two-stage\"", "", None),
    ] {
        assert_eq!(edited(from, to).unwrap().vectors, expected);
    }

    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("encoder");
    fs::create_dir(&model).unwrap();
    let spec = SweepSpec::parse(&SPEC.replace(path, "model = \"encoder\""), &folder.path().join("s.toml")).unwrap();
    assert_eq!(spec.vectors, Some(VectorSource::Model(model.to_str().unwrap().into())));
}

#[test]
fn refusals_name_the_line_the_cause_and_the_nearest_value() {
    let path = "path = \"vectors.bin\"";
    for (from, to, expected) in [
        ("draws", "drawz", ":4: unknown key `drawz`; the nearest is `draws`"),
        ("train =", "trian =", ":6: unknown key `trian`; the nearest is `train`"),
        ("[vectors]", "[vector]", ":8: unknown key `vector`; the nearest is `vectors`"),
        ("order =", "epoch =", ":16: unknown key `epoch`; the nearest is `epochs`"),
        ("\"shuffled\"", "\"shuffle\"", ":16: unknown value `shuffle`; the nearest is `shuffled`"),
        ("CNN-two", "cnn-2", ":2: unknown method `cnn-2-stage`; the nearest is `cnn-two-stage`"),
        (
            "draws = 2",
            "targets = [\"life\"]",
            ":4: the target `life` is not a type under `[types]`; the nearest is `Life`",
        ),
        ("CNN-two-stage", "LOOKUP", ":2: `methods` lists `lookup` twice"),
        ("10, 0", "10, 10", ":3: `seeds` lists `10` twice"),
        ("10, 0", "", ":3: `seeds` is empty"),
        ("10, 0", "-1", ":3: invalid value: integer `-1`, expected a whole number"),
        ("[10, 0]", "10", ":3: invalid type: integer `10`, expected a list"),
        ("\"Attack\"", "\"Die\"", ":13: the label `Die` is under both `Life` and `Conflict`"),
        ("\"Attack\",", "", ":12: `types.Conflict` is empty"),
        ("Conflict", "Life", ":12: duplicate key"),
        ("Life", "\"\\u001b[2J\"", ":11: a type's name holds a control character: `\\u{1b}[2J`"),
        ("draws = 2", "draws = 0", ":4: `draws` is 0"),
        ("draws = 2", "draws = 125001", ":4: methods × targets × seeds × draws makes 1000008 cells"),
        ("order = \"shuffled\"", "dropout = nan", ":16: `cnn.dropout` is NaN"),
        ("order = \"shuffled\"", "window = 2", ":15: `cnn.local_window` is 5"),
        (path, "path = \"v\"\nrandom = true", ":8: `[vectors]` needs exactly one"),
        (path, "path = \"v\"\ndim = 5", ":10: `vectors.dim` goes only with"),
        (path, "random = true\ndim = 0", ":10: `vectors.dim` is 0"),
        ("\"test.jsonl\"", "\"\"", ":7: `corpus.test` is empty"),
        ("test = \"test.jsonl\"", "", ":5: missing key `test`"),
        ("seeds = [10, 0]", "", ": missing key `seeds`"),
        ("order = \"shuffled\"", "seeds = [1]", ":16: `seeds` belongs at the top of the file"),
        ("Life =", "targets = [\"Conflict\"]\nLife =", ":11: `targets` belongs at the top of the file"),
    ] {
        let message = edited(from, to).unwrap_err().to_string();
        assert!(message.starts_with(&format!("lab/s.toml{expected}")), "{to}: {message}");
    }
}

#[test]
fn loads_files_as_editors_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.toml");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        SweepSpec::load(&path).map(|spec| spec.experiment).map_err(|error| error.to_string())
    };
    let clean = load(SPEC.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", SPEC.replace('\n', "\r\n"));
    assert_eq!(load(windows.as_bytes()).unwrap(), clean);
    assert_eq!(load(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), clean);
    assert!(load(b"\n# caf\xe9").unwrap_err().ends_with("s.toml:2: this is not UTF-8 text"));
    assert!(load("\nname = “news”".as_bytes()).unwrap_err().contains("a curly quote"));
    assert!(load(&vec![b'#'; MAX_SPEC_BYTES + 1]).unwrap_err().contains("at most"));
    assert!(load(format!("seeds = {}", "[".repeat(100_000)).as_bytes()).unwrap_err().contains("s.toml:1: "));
}

#[test]
fn a_sweep_is_checked_again_when_it_comes_off_the_wire() {
    let (experiment, id) = (edited("", "").unwrap().experiment, ArtifactId::of(b"corpus"));
    let sweep = Sweep::new(experiment, id, id, Some(Vectors::Random { dim: 8 })).unwrap();
    let json = serde_json::to_string(&sweep).unwrap();
    let read: Sweep = serde_json::from_str(&json).unwrap();
    assert_eq!(read, sweep);
    assert_eq!(read.experiment().target_names(), ["Life", "Conflict"]);
    for (from, to, cause) in [
        ("\"draws\":2", "\"draws\":0", "`draws` is 0"),
        ("{\"random\":{\"dim\":8}}", "null", "need `vectors`"),
        ("\"dim\":8", "\"dim\":999999", "`vectors.dim`"),
        ("\"lookup\"", "\"lookups\"", "unknown method"),
    ] {
        let error = serde_json::from_str::<Sweep>(&json.replace(from, to)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_slip_gives_a_spec_or_a_printable_refusal(at in 0..SPEC.len(), cut in 0..4usize, typed in "(?s).{0,3}") {
        let text = format!("{}{typed}{}", &SPEC[..at], &SPEC[SPEC.len().min(at + cut)..]);
        match SweepSpec::parse(&text, Path::new("s.toml")) {
            Ok(spec) => prop_assert!((1..=MAX_CELLS).contains(&spec.experiment.cell_count())),
            Err(error) => {
                let message = error.to_string();
                prop_assert!(message.starts_with("s.toml:") && !message.contains(char::is_control), "{message}");
            }
        }
    }
}

//! Wrong input is refused with its cause, before anything starts.

use crate::project::Project;

#[test]
fn a_wrong_spec_is_refused_before_the_vectors_are_read() {
    for (old, new, expected) in [
        ("draws", "drawz", &["sweep.toml:4", "`drawz`", "`draws`"][..]),
        ("maps", "mapz", &["`mapz`", "`maps`"]),
        ("cnn-union", "cnn-onion", &["`cnn-onion`", "nearest is `cnn-union`"]),
        ("\"Attack\"", "\"Atack\"", &["sweep.toml", "`Atack`", "nearest is `Attack`"]),
        ("[0, 4]", "[0, 21]", &["asks for 21", "largest valid size is 20"]),
        ("test.jsonl", "empty.jsonl", &["empty.jsonl"]),
        ("test.jsonl", "absent.jsonl", &["absent.jsonl"]),
        ("[corpus]", "[corpus]\ndev = 'absent.jsonl'", &["`corpus.dev`", "absent.jsonl"]),
    ] {
        let project = Project::new();
        project.write("empty.jsonl", "");
        project.edit("sweep.toml", old, new);
        project.start_sweep("--out out").fail(expected);
        assert!(!project.path("out").exists() && !project.path("cache").exists(), "{new}");
    }
}

#[test]
fn inputs_that_would_mislead_are_refused_or_named() {
    let project = Project::new();
    project.edit("sweep.toml", "test.jsonl", "train.jsonl");
    project.write("vectors.txt", "/c/en/the 0.1 0.2\n/c/en/a 0.3 0.4\n");
    project.start_sweep("--out out").fail(&["100% of the scored sentences", "know none of the training set's words"]);
}

#[test]
fn wrong_flags_and_settings_are_refused() {
    let project = Project::new();
    project.write("farm.toml", "lease_secs = 5");
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    for (command, expected) in [
        ("sweep run sweep.toml --out out --workers 0", "at least 1"),
        ("sweep run sweep.toml --out train.jsonl", "cannot write to train.jsonl"),
        ("sweep run sweep.toml --out out --config farm.toml", "nearest is `lease_seconds`"),
        ("sweep run sweep.toml --out out --log lowd", "no level"),
        ("sweep run sweep.toml --out out --server ftp://ADDRESS", "not a server address"),
        ("serve --listen 127.0.0.1:0 --state farm --artifacts tape://blobs", "file://"),
        ("worker --server ADDRESS --device cuda:0", "built without CUDA"),
        ("serve --listen ADDRESS --state farm", "cannot listen on"),
        ("worker --server ADDRESS --device gpu", "expected `cpu` or `cuda:N`"),
    ] {
        project.start(&command.replace("ADDRESS", &address)).fail(&[expected]);
    }
}

#[test]
fn corpus_stats_counts_the_corpus() {
    let stats = Project::new().start("corpus stats train.jsonl --json").succeed().stdout;
    let stats: serde_json::Value = serde_json::from_str(&stats).unwrap();
    let counts = ["documents", "sentences", "tokens", "triggers"].map(|key| stats[key].as_u64());
    assert_eq!(counts, [15, 60, 420, 60].map(Some));
    assert_eq!(stats["types"], serde_json::json!({"Attack": 20, "Move": 20, "Say": 20}));
}

//! A folder with a small generated corpus, vectors and a spec, and the commands that use it.

use std::{fs, path::PathBuf, process::Command};

use serde_json::json;

use crate::process::{Finished, Running};

const TRIGGERS: [(&str, [&str; 4]); 3] = [
    ("Move", ["went", "drove", "sailed", "flew"]),
    ("Attack", ["raided", "bombed", "shelled", "stormed"]),
    ("Say", ["said", "told", "asked", "warned"]),
];
const FILLERS: [&str; 11] = ["the", "army", "crew", "then", "north", "town", "at", "dawn", "again", "port", "a"];

const SPEC: &str = r#"
methods = ["lookup", "cnn-target", "cnn-union", "cnn-two-stage"]
seeds = [0, 4]
draws = 1
targets = ["Movement", "Conflict"]

[corpus]
train = "train.jsonl"
test = "test.jsonl"

[vectors]
path = "vectors.txt"

[types]
Movement = ["Move"]
Conflict = ["Attack"]
Contact = ["Say"]

[cnn]
window = 4
local_window = 1
widths = [2, 3]
maps = 8
position_dim = 4
epochs = 2
"#;

/// The cells of the spec as it is at first.
pub const CELLS: u32 = 16;

pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("sweep.toml", SPEC);
        project.write("train.jsonl", &corpus(0..60));
        project.write("test.jsonl", &corpus(60..84));
        let words = TRIGGERS.iter().flat_map(|(_, words)| words).chain(&FILLERS);
        let line = |(row, word): (usize, _)| {
            let values =
                (0..8).map(|column| format!(" {:.3}", ((row / 4 * 8 + column) as f32).sin() + row as f32 / 50.0));
            format!("{word}{}\n", values.collect::<String>())
        };
        project.write("vectors.txt", &words.enumerate().map(line).collect::<String>());
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Replaces the first `old` in a file.
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} has no {old}");
        self.write(name, &text.replacen(old, new, 1));
    }

    /// The artifacts in a folder.
    pub fn artifacts(&self, folder: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.is_file()).collect()
    }

    /// evgraft in this folder, with its own cache and a full log.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_evgraft"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command.env_clear().env("EVGRAFT_CACHE", "cache").env("EVGRAFT_LOG", "debug");
        command
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.command(arguments))
    }

    pub fn start_sweep(&self, flags: &str) -> Running {
        self.start(&format!("sweep run sweep.toml {flags}"))
    }

    /// Runs the sweep, which must succeed.
    pub fn sweep(&self, flags: &str) -> Finished {
        self.start_sweep(flags).succeed()
    }

    /// Makes the sweep long enough to be disturbed in the middle, and returns its number of cells.
    pub fn lengthen(&self) -> u32 {
        self.edit("sweep.toml", r#""lookup", "cnn-target", "cnn-union", "cnn-two-stage""#, r#""cnn-union""#);
        self.edit("sweep.toml", "seeds = [0, 4]\ndraws = 1", "seeds = [4]\ndraws = 6");
        self.edit("sweep.toml", "epochs = 2", "epochs = 30");
        12
    }

    /// Checks that `out` holds the results of a run from scratch on one worker.
    pub fn assert_as_undisturbed(&self, out: &str) {
        self.sweep("--out undisturbed --workers 1");
        assert_eq!(self.read(&format!("{out}/results.csv")), self.read("undisturbed/results.csv"));
    }
}

/// Four sentences a document, each with one trigger.
pub fn corpus(sentences: std::ops::Range<usize>) -> String {
    let line = |number: usize| {
        let mut tokens: Vec<&str> = (0..7).map(|place| FILLERS[(number * 5 + place * (number % 4 + 1)) % 11]).collect();
        let ((label, words), start) = (TRIGGERS[number % 3], 1 + number % 5);
        tokens[start] = words[number / 3 % 4];
        let events = [json!({"event_type": label, "trigger": {"start": start, "end": start + 1}})];
        let (document, window) = (format!("d{}", number / 4), format!("w{number}"));
        format!("{}\n", json!({"doc_id": document, "wnd_id": window, "tokens": tokens, "event_mentions": events}))
    };
    sentences.map(line).collect()
}

//! The commands that manage sweeps.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    process::Running,
    project::{CELLS, Project},
};

/// A project with an orchestrator, which the setting `server` names after an address that is no good.
struct Farm {
    project: Project,
    server: Running,
    url: String,
}

impl Farm {
    fn new(flags: &str) -> Self {
        let project = Project::new();
        let mut server = project.start(&format!("serve --state farm --listen 127.0.0.1:0{flags}"));
        let url = server.url();
        project.write("client.toml", &format!("server = ['{}', '{url}']", url.replace("http:", "https:")));
        Self { project, server, url }
    }

    fn start(&self, command: &str) -> Running {
        self.project.start(&format!("sweep {command} --config client.toml"))
    }

    fn output(&self, command: &str) -> String {
        self.start(command).succeed().stdout
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{command} --json"))).unwrap()
    }

    fn worker(&self) -> Running {
        self.project.start(&format!("worker --server {} --slots 1", self.url))
    }
}

#[test]
fn a_sweep_is_submitted_watched_exported_and_deleted() {
    let farm = Farm::new("");
    let project = &farm.project;
    assert_eq!(farm.output("submit sweep.toml --dry-run"), "16 cells, 0 already stored\n18 tasks, 18 to run\n");
    for _ in 0..2 {
        assert_eq!(farm.output("submit sweep.toml --idempotency-key once --owner ann --priority -2"), "1\n");
    }
    let status = farm.output("status 1");
    assert!(
        status.contains("waiting for a worker to connect") && status.contains("6 tasks waiting for another"),
        "{status}"
    );
    farm.start("delete 1").fail(&["sweep 1 is still running"]);

    let mut watch = farm.start("watch 1");
    watch.wait_for("waiting for a worker");
    watch.press_ctrl_c();
    assert_eq!(watch.fail(&["sweep 1 goes on"]).status.code(), Some(130));
    let listed = &farm.json("list --only Running --owner ann")[0];
    assert_eq!([&listed["name"], &listed["priority"], &listed["ended"]], [&json!("sweep"), &json!(-2), &Value::Null]);
    assert!(farm.output("cancel 1").contains("cancelled"));
    farm.start("watch 1").fail(&[]);
    assert_eq!(farm.json("retry 1")["state"], "running");

    let _worker = farm.worker();
    assert_eq!(farm.output("watch 1 --json").lines().count() as u32, CELLS + 1);
    let estimate = farm.json("run sweep.toml --dry-run");
    assert_eq!(estimate, json!({"cells": 16, "stored_cells": 16, "tasks": 18, "tasks_to_run": 0}));
    let table = farm.output("run sweep.toml --out ran");
    std::fs::remove_file(project.path("train.jsonl")).unwrap();
    assert_eq!(farm.output("export 2 --out exported"), table);
    let cells =
        project.artifacts("ran/cells").into_iter().map(|path| format!("cells/{}", path.file_name().unwrap().display()));
    for file in cells.chain(["results.csv".into(), "report.html".into()]) {
        let read = |folder| std::fs::read(project.path(folder).join(&file)).unwrap();
        assert!(read("exported") == read("ran"), "{file}");
    }
    farm.output("export 1 --out exported --no-cells");
    assert_eq!(project.artifacts("exported/cells").len(), 1, "only the list of files is left");

    let stored = project.artifacts("farm/artifacts").len();
    farm.output("delete 1");
    assert_eq!(project.artifacts("farm/artifacts").len(), stored);
    farm.output("delete 2 --force");
    assert!(project.artifacts("farm/artifacts").len() <= stored - 3, "two models and the cells' details are gone");
    assert_eq!(farm.json("list"), json!([]));
    farm.start("status 2").fail(&["there is no sweep 2"]);
}

#[test]
fn status_lists_a_failure_and_retry_runs_only_that_cell() {
    let mut farm = Farm::new(" --set crash_limit=1");
    let cells = farm.project.lengthen();
    farm.output("submit sweep.toml");
    let mut doomed = farm.worker();
    doomed.wait_for("started cell");
    doomed.signal(Signal::KILL);
    farm.server.wait_for("task failed");
    let mut worker = farm.worker();
    farm.start("watch 1").fail(&["failed: cnn-union on "]);
    assert!(farm.output("status 1").contains("its worker died"));
    assert!(farm.output("status 1 --failures 0").contains("not shown"));
    let status = farm.json("status 1");
    assert_eq!(status["failures"].as_array().unwrap().len() as u64, status["failed"].as_u64().unwrap());

    assert!(farm.json("retry 1")["done"].as_u64() >= status["done"].as_u64());
    assert!(farm.output("watch 1").contains(&format!("succeeded: {cells} of {cells} cells done")));
    worker.wait_for("started cell");
}

#[test]
fn a_watch_outlasts_a_frozen_orchestrator() {
    let farm = Farm::new("");
    farm.output("submit sweep.toml");
    let mut watch = farm.start("watch 1");
    watch.wait_for("waiting for a worker");
    farm.server.signal(Signal::STOP);
    watch.wait_for("trying again");
    farm.server.signal(Signal::CONT);
    let _worker = farm.worker();
    assert!(watch.succeed().stdout.contains("16 of 16 cells done"));
}

#[test]
fn names_stay_text() {
    let farm = Farm::new("");
    let project = &farm.project;
    project.edit("sweep.toml", r#", "cnn-target", "cnn-union", "cnn-two-stage"]"#, "]\nname = '<script>'");
    project.edit("sweep.toml", "\"Movement\"", "\"=1+1\"");
    project.edit("sweep.toml", "Movement =", "'=1+1' =");
    farm.output("run sweep.toml --out out --workers 1 --owner \u{1b}[2J");
    farm.output("export 1 --out exported");
    assert!(project.read("exported/results.csv").contains("\nlookup,'=1+1,"));
    assert!(!project.read("exported/report.html").contains("<script>"));
    for command in ["list", "status 1", "list --json"] {
        let shown = farm.output(command);
        assert!(shown.contains("<script>") && shown.contains("[2J") && !shown.contains('\u{1b}'), "{shown}");
    }
    project.edit("sweep.toml", "'<script>'", r#""\u001b[2J""#);
    assert!(!farm.start("submit sweep.toml").fail(&["control character"]).log.contains('\u{1b}'));
}

#[test]
fn a_local_state_keeps_one_record_for_a_spec_and_every_result_until_it_is_deleted() {
    let project = Project::new();
    project.edit("sweep.toml", r#", "cnn-target", "cnn-union", "cnn-two-stage""#, "");
    let output = |command: &str| project.start(&format!("sweep {command}")).succeed().stdout;
    assert!(
        output("run sweep.toml --out out --dry-run").starts_with("4 cells, 0 already") && !project.path("out").exists()
    );
    project.start("sweep list --state out/state").fail(&["not a state folder"]);
    project.start("sweep list").fail(&["--server"]);
    for (old, new, reused) in [("[0, 4]", "[4]", 0), ("[4]", "[2]", 0), ("[2]", "[4]", 2), ("[4]", "[4]", 2)] {
        project.edit("sweep.toml", old, new);
        assert_eq!(project.sweep("--out out --no-cells").run_and_reused().1, reused);
    }
    assert!(!project.path("out/cells").exists());
    let listed: Value = serde_json::from_str(&output("list --state out/state --json")).unwrap();
    assert_eq!(listed.as_array().unwrap().iter().map(|job| &job["id"]).collect::<Vec<_>>(), [4, 2]);
    assert!(output("run sweep.toml --out out --dry-run").starts_with("2 cells, 2 already"));

    let stored = project.artifacts("out/state/artifacts").len();
    output("delete 2 4 --state out/state");
    assert!(
        project.artifacts("out/state/artifacts").len() <= stored - 4,
        "the corpora and both sweeps' details are gone"
    );
    assert!(output("run sweep.toml --out out --dry-run").starts_with("2 cells, 0 already"));
}

#[test]
fn with_tokens_only_the_owner_or_an_admin_changes_a_sweep() {
    let project = Project::new();
    let settings = |command: &str| project.start(&format!("credentials {command}")).succeed().stdout;
    let first = settings("init keys");
    let [server, admin, _] = first.lines().collect::<Vec<_>>()[..] else { panic!("{first}") };
    let (ann, bob) = (settings("add keys ann"), settings("add keys bob"));
    let mut server = project.start(&format!("serve --state farm --listen 127.0.0.1:0 --config {server}"));
    let url = server.url();
    let start = |who: &str, command: &str| project.start(&format!("{command} --server {url} --config {}", who.trim()));

    assert!(start(&ann, "sweep submit sweep.toml --json").succeed().stdout.contains(r#""owner":"ann""#));
    start(&bob, "sweep submit sweep.toml --owner ann").fail(&["only an admin"]);
    for command in ["cancel", "retry", "delete"] {
        start(&bob, &format!("sweep {command} 1")).fail(&["belongs to `ann`"]);
    }
    let status = start(&ann, "sweep cancel 1").succeed().stdout;
    assert!(status.contains("cancelled"), "{status}");
    start(admin, "sweep delete 1").succeed();
}

#[test]
fn upload_prints_the_ids_of_stored_artifacts() {
    let farm = Farm::new("");
    for file in ["corpus train.jsonl", "vectors vectors.txt"] {
        let id = farm.project.start(&format!("upload {file} --server {}", farm.url)).succeed().stdout;
        assert!(farm.project.path("farm/artifacts").join(id.trim()).is_file());
    }
    farm.project.start(&format!("upload corpus vectors.bin --server {}", farm.url)).fail(&["vectors.bin"]);
}

#[test]
fn an_idempotency_key_does_not_cover_another_priority() {
    let farm = crate::security::Farm::start("");
    let submit = |priority| {
        farm.project
            .start(&format!("sweep submit sweep.toml --idempotency-key k --priority {priority} --server {}", farm.url))
    };
    assert_eq!([1, 1].map(|priority| submit(priority).succeed().stdout), ["1\n", "1\n"]);
    submit(2).fail(&["used for sweep 1", "another priority"]);
}

#[test]
fn the_sweeps_of_a_search_are_deleted_only_with_it() {
    let farm = crate::security::Farm::start("");
    let (project, mut server) = (&farm.project, farm.server);
    let grid = "[search]\nsampler = 'grid'\nspace = { method = ['lookup'] }";
    project.write("sweep.toml", &(project.read("sweep.toml") + grid));
    let start = |command: &str| project.start(&format!("{command} --server {}", farm.url));
    start("sweep submit sweep.toml").succeed();
    server.wait_for("sweep 1 submitted");
    start("sweep delete 1 --force").fail(&["`evgraft search delete 1`"]);

    // The search could not succeed if its only trial had been cancelled. Sweep 2 is the winner's.
    let _worker = start("worker --slots 1");
    start("search watch 1").succeed();
    for id in [1, 2] {
        start(&format!("sweep delete {id}")).fail(&["`evgraft search delete 1`"]);
    }
    start("search export 1 --out out").succeed();
    start("search delete 1").succeed();
    start("sweep status 2").fail(&["there is no sweep 2"]);
}

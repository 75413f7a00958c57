//! Hyperparameter searches, local and on a server.

use crate::{
    process::Running,
    project::{Project, corpus},
    security::{Farm, TOKENS_ONLY},
};

/// With the spec's `window = 4`, every trial that has `local_window = 6` is an invalid combination.
const SEARCH: &str = r#"
[search]
trials = 12
parallel = 3

[search.space]
cnn.dropout = { low = 0, high = 0.8 }
cnn.epsilon = { low = 1e-9, high = 1e-4, log = true }
cnn.window = [4, 8]
cnn.local_window = [1, 6]

[search.halving]
resource = "cnn.epochs"
least = 1
most = 9
"#;

pub fn project() -> Project {
    let project = Project::new();
    project.edit("sweep.toml", r#""lookup", "cnn-target", "cnn-union", "cnn-two-stage""#, r#""cnn-two-stage""#);
    project.edit("sweep.toml", "seeds = [0, 4]\ndraws = 1", "name = '<script>'\nseeds = [4]\ndraws = 2");
    project.write("sweep.toml", &(project.read("sweep.toml") + SEARCH));
    project
}

fn serve(project: &Project) -> (Running, String) {
    let mut server = project.start("serve --state farm --listen 127.0.0.1:0");
    let url = server.url();
    (server, url)
}

pub fn assert_same(project: &Project, [first, second]: [&str; 2], files: &[&str]) {
    for file in files {
        assert_eq!(project.read(&format!("{first}/{file}")), project.read(&format!("{second}/{file}")), "{file}");
    }
}

#[test]
fn neither_the_workers_nor_the_test_labels_change_a_trial_or_the_winner() {
    let project = project();
    let first = project.sweep("--out one --workers 1");
    assert!(first.stdout.contains("mean F1 on the dev set") && first.stdout.contains("mean F1 on the test set"));
    let trials = project.read("one/trials.csv");
    let count = |text: &str| trials.matches(text).count();
    assert_eq!((trials.lines().count(), count(",winner,"), count(",promoted,")), (1 + 12 + 4 + 2, 1, 6), "{trials}");
    assert!(count(",failed,") > 0 && count(",failed,") == count("`cnn.local_window` is 6"), "{trials}");
    for page in ["one/search.html", "one/report.html"].map(|page| project.read(page)) {
        assert!(page.contains("Dev labels chose the settings") && !page.contains("<script>"));
    }

    project.sweep("--out three --workers 3");
    assert_same(&project, ["one", "three"], &["trials.csv", "best.toml", "results.csv"]);

    let again = project.start("sweep run one/best.toml --out best --state one/state").succeed();
    assert_eq!(again.run_and_reused(), (0, 4));
    assert_same(&project, ["one", "best"], &["results.csv"]);

    let swapped = project.read("test.jsonl").replace("Move", "Other").replace("Say", "Move");
    project.write("test.jsonl", &swapped);
    let relabelled = project.sweep("--out relabelled --state one/state");
    assert_same(&project, ["one", "relabelled"], &["trials.csv", "best.toml"]);
    assert_eq!(relabelled.count("started cell"), 4, "only the winner's cells read the test set");
    assert_ne!(project.read("one/results.csv"), project.read("relabelled/results.csv"));
}

#[test]
fn a_search_outlives_its_client_and_its_orchestrator() {
    let project = project();
    let (mut server, url) = serve(&project);
    let mut client = project.start_sweep(&format!("--out out --server {url}"));
    client.wait_for("waiting for a worker");
    drop(client);
    let worker = project.start(&format!("worker --server {url} --slots 1"));
    for _ in 0..3 {
        server.wait_for("finished a run");
    }
    // Without a worker the search cannot end before the orchestrator is killed.
    drop((worker, server));

    let (mut server, url) = serve(&project);
    server.wait_for("resuming search 1");
    let _worker = project.start(&format!("worker --server {url} --slots 2"));
    project.start(&format!("search watch 1 --server {url}")).succeed();
    project.start(&format!("search export 1 --out out --server {url}")).succeed();
    project.sweep("--out undisturbed --workers 1");
    assert_same(&project, ["out", "undisturbed"], &["trials.csv", "best.toml", "results.csv"]);
}

#[test]
fn cancelling_and_deleting_a_search_take_its_sweeps_with_them() {
    let project = project();
    project.write("dev.jsonl", &corpus(84..100));
    project.edit("sweep.toml", "[corpus]", "[corpus]\ndev = 'dev.jsonl'");
    let (mut server, url) = serve(&project);
    let start = |command: &str| project.start(&format!("{command} --server {url}"));
    assert_eq!(start("sweep submit sweep.toml --idempotency-key once").succeed().stdout, "1\n");
    assert_eq!(start("sweep submit sweep.toml --idempotency-key once").succeed().stdout, "1\n");
    server.wait_for("sweep 3 submitted");
    assert!(start("search list").succeed().stdout.contains("running"));
    assert!(!start("sweep list").succeed().stdout.contains("trial"));
    start("search delete 1").fail(&["search 1 is still running"]);

    start("search cancel 1").succeed();
    assert!(start("search status 1").succeed().stdout.contains("cancelled"));
    assert!(start("sweep status 3").succeed().stdout.contains("cancelled"));
    assert!(start("search watch 1").fail(&[]).stdout.contains("cancelled"));
    start("search export 1 --out out").succeed();
    assert_eq!(project.read("out/trials.csv").matches(",pending,").count(), 3);
    assert!(!project.path("out/best.toml").exists());

    start("search delete 1").succeed();
    start("search status 1").fail(&["there is no search 1"]);
    start("sweep status 3").fail(&["there is no sweep 3"]);
    assert_eq!(start("sweep submit sweep.toml --idempotency-key once").succeed().stdout, "2\n");
}

#[test]
fn a_trial_with_missing_cells_does_not_win_a_grid_of_several_pages() {
    let project = Project::new();
    let grid = "[search]\nsampler = 'grid'\nspace = { method = ['lookup'], 'cnn.maps' = { low = 1, high = 205 } }";
    project.write("sweep.toml", &(project.read("sweep.toml") + grid));
    let (mut server, url) = serve(&project);
    let start = |command: &str| project.start(&format!("{command} --server {url}"));
    assert_eq!(start("sweep submit sweep.toml --dry-run").succeed().stdout, "205 trials: 820 cells\n");
    start("sweep submit sweep.toml").succeed();
    server.wait_for("sweep 2 submitted");
    start("sweep cancel 1").succeed();
    server.wait_for("finished a run of trial 0");
    let _worker = start("worker --slots 1");

    // Every trial has the same score, so the first would have won.
    assert!(
        start("search watch 1").succeed().stdout.contains("205 of 205 trial runs ended, 1 failed; trial 1 is best")
    );
    start("search export 1 --out out").succeed();
    let trials = project.read("out/trials.csv");
    assert!(
        trials.contains("\n0,0,lookup,1,,,,failed,its sweep was stopped") && trials.contains("\n204,0,lookup,205,")
    );
}

#[test]
fn only_its_owner_may_change_a_search() {
    let farm = Farm::start(TOKENS_ONLY);
    farm.project.write("sweep.toml", &(farm.project.read("sweep.toml") + SEARCH));
    for (name, rights) in [("first", "read,submit"), ("second", "read,submit"), ("reader", "read")] {
        farm.add(name, rights);
    }
    let start = |name: &str, command: &str| {
        farm.project.start(&format!("{command} --server {} --set token_file=keys/{name}/token", farm.url))
    };
    start("reader", "sweep submit sweep.toml").fail(&["lacks the right `submit`"]);
    start("first", "sweep submit sweep.toml --owner second").fail(&["only an admin"]);
    start("first", "sweep submit sweep.toml --idempotency-key k").succeed();
    farm.project.edit("sweep.toml", "trials = 12", "trials = 13");
    start("first", "sweep submit sweep.toml --idempotency-key k").fail(&["used for search 1"]);
    assert!(start("reader", "search list --json").succeed().stdout.contains(r#""owner":"first""#));
    for command in ["search cancel 1", "search delete 1"] {
        start("second", command).fail(&["search 1 belongs to `first`"]);
    }
    start("first", "search delete 1 --force").succeed();
}

#[test]
fn ctrl_c_writes_the_trials_so_far_and_a_second_run_goes_on() {
    let project = project();
    let mut run = project.start_sweep("--out out --workers 1");
    for _ in 0..3 {
        run.wait_for("finished a run");
    }
    run.press_ctrl_c();
    assert_eq!(run.fail(&["trials.csv"]).status.code(), Some(130));
    assert!(project.read("out/search.html").contains("Incomplete") && !project.path("out/best.toml").exists());
    let second = project.sweep("--out out --workers 1");
    let undisturbed = project.sweep("--out undisturbed --workers 1");
    assert!(second.count("started cell") < undisturbed.count("started cell"));
    assert_same(&project, ["out", "undisturbed"], &["trials.csv", "results.csv"]);
}

#[test]
fn a_search_that_cannot_work_is_refused_before_any_training() {
    for (old, new, cause) in [
        ("cnn.dropout", "cnn.drop_out", "the nearest is `dropout`"),
        ("[corpus]", "[corpus]\ndev = 'test.jsonl'", "the dev set is the test set"),
        ("[corpus]", "[corpus]\ndev = 'most.jsonl'", "the dev set is the test set, or most of it"),
        ("seeds = [4]", "seeds = [20]", "cut out as dev, `seeds` asks for 20"),
    ] {
        let project = project();
        project.write("most.jsonl", &crate::project::corpus(62..90));
        project.edit("sweep.toml", old, new);
        project.start_sweep("--out out").fail(&["sweep.toml", cause]);
        assert!(!project.path("out").exists());
    }
}

#[test]
fn a_dev_set_that_has_test_sentences_gets_a_warning() {
    let project = project();
    project.write("dev.jsonl", &corpus(72..96));
    project.edit("sweep.toml", "[corpus]", "[corpus]\ndev = 'dev.jsonl'");
    let log = project.start("sweep submit sweep.toml --dry-run").succeed().log;
    assert!(log.contains("50% of the test sentences are in the dev set too"), "{log}");
}

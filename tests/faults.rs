//! A local run whose processes are killed or interrupted.

use rustix::process::{Signal, kill_process};

use crate::{process::Running, project::Project};

/// Starts the sweep on one worker, and kills that worker once a cell is durable.
fn kill_a_worker(project: &Project, flags: &str) -> Running {
    let mut run = project.start_sweep(&format!("--out out --workers 1{flags}"));
    kill_process(run.hold_mid_sweep(), Signal::KILL).unwrap();
    run
}

/// Runs the sweep again, checks that it does only the missing cells, and returns how many it reused.
fn resume(project: &Project, cells: u32) -> u32 {
    let second = project.sweep("--out out");
    let (run, reused) = second.run_and_reused();
    assert!(run > 0 && reused > 0 && run + reused == cells && second.count("started cell") == run, "{}", second.log);
    project.assert_as_undisturbed("out");
    reused
}

#[test]
fn a_killed_worker_is_replaced_and_its_task_retried() {
    let project = Project::new();
    let cells = project.lengthen();
    let run = kill_a_worker(&project, "").succeed();
    assert_eq!((run.run_and_reused(), run.count("is replaced"), run.count("saved cell")), ((cells, 0), 1, cells));
    project.assert_as_undisturbed("out");
}

#[test]
fn a_run_with_no_worker_left_stops_and_can_be_resumed() {
    let project = Project::new();
    let cells = project.lengthen();
    let first = kill_a_worker(&project, " --set worker_restarts=0").fail(&["no worker is left", "not run"]);
    assert_eq!(resume(&project, cells), first.run_and_reused().0);
}

#[test]
fn a_failed_cell_shows_at_once_while_the_rest_go_on_and_is_retried_by_the_next_run() {
    let project = Project::new();
    let cells = project.lengthen();
    let mut run = kill_a_worker(&project, " --set crash_limit=1");
    // Otherwise the replacement may end the sweep while the task still waits for its worker to come back.
    let replacement = run.next_worker();
    kill_process(replacement, Signal::STOP).unwrap();
    run.wait_until_said("failed: cnn-union on ");
    kill_process(replacement, Signal::CONT).unwrap();
    run.fail(&["1 failed"]);
    assert!(project.read("out/results.csv").contains("its worker died"));
    assert_eq!(resume(&project, cells), cells - 1);
}

#[test]
fn ctrl_c_writes_the_results_so_far() {
    let project = Project::new();
    let cells = project.lengthen();
    let mut run = project.start_sweep("--out out --workers 1");
    kill_process(run.hold_mid_sweep(), Signal::CONT).unwrap();
    run.press_ctrl_c();
    let first = run.fail(&["not run"]);
    assert_eq!((first.status.code(), first.count("is replaced")), (Some(130), 0));
    assert!(project.read("out/results.csv").lines().count() > 1 && project.path("out/report.html").exists());
    assert!(resume(&project, cells) >= first.run_and_reused().0);
}

#[test]
fn a_killed_command_leaves_no_process_and_loses_no_saved_cell() {
    let project = Project::new();
    let cells = project.lengthen();
    let mut run = project.start_sweep("--out out --workers 1");
    kill_process(run.hold_mid_sweep(), Signal::CONT).unwrap();
    run.signal(Signal::KILL);
    let reused = resume(&project, cells);
    assert!(reused >= run.finish().count("saved cell"));
}

#[test]
fn the_unfinished_sweep_of_an_earlier_spec_does_not_run_on() {
    let project = Project::new();
    project.lengthen();
    let mut run = project.start_sweep("--out out --workers 1");
    run.wait_for("started cell");
    run.signal(Signal::KILL);
    project.edit("sweep.toml", "cnn-union", "lookup");
    let second = project.sweep("--out out --workers 1");
    assert_eq!(second.count("started cell"), 12, "{}", second.log);
}

#[test]
fn an_orchestrator_that_cannot_write_stops_the_run_and_keeps_what_was_saved() {
    let project = Project::new();
    let cells = project.lengthen();
    let mut run = project.start_sweep("--out out --workers 1");
    let worker = run.hold_mid_sweep();
    std::fs::rename(project.path("out/state/artifacts/drafts"), project.path("moved")).unwrap();
    // A result that was on its way may have ended the run by now.
    kill_process(worker, Signal::CONT).ok();
    run.fail(&["the artifact store failed", "the orchestrator stopped"]);
    resume(&project, cells);
}

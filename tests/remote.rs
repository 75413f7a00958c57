//! An orchestrator and workers that are started apart.

use rustix::process::Signal;

use crate::{
    process::Running,
    project::{CELLS, Project},
};

fn serve(project: &Project, flags: &str) -> (Running, String) {
    let mut server = project.start(&format!("serve --state farm {flags}"));
    let url = server.url();
    (server, url)
}

#[test]
fn a_remote_fleet_gives_the_results_of_a_local_one() {
    let project = Project::new();
    let (server, url) = serve(&project, "--listen 127.0.0.1:0 --artifacts blobs");
    let mut run = project.start_sweep(&format!("--out out --server {url}"));
    run.wait_for("waiting for a worker");
    let worker = project.start(&format!("worker --server {url} --device cpu --slots 2 --cache elsewhere"));
    assert_eq!(run.succeed().run_and_reused(), (CELLS, 0));
    assert!(!project.path("out/state").exists() && !project.artifacts("blobs").is_empty());
    project.assert_as_undisturbed("out");

    project.start_sweep("--out out --state farm").fail(&["farm is in use by another evgraft"]);
    for service in [worker, server] {
        service.signal(Signal::TERM);
        service.succeed();
    }
}

#[test]
fn a_sweep_survives_a_restart_of_the_orchestrator() {
    let project = Project::new();
    let cells = project.lengthen();
    let (mut server, url) = serve(&project, "--listen 127.0.0.1:0");
    let mut worker = project.start(&format!("worker --server {url} --slots 1"));
    let run = project.start_sweep(&format!("--out out --server {url}"));
    server.wait_mid_sweep(&mut worker);
    drop(server);

    let (mut server, _) = serve(&project, &format!("--listen {}", url.trim_start_matches("http://")));
    server.wait_for("resuming sweep 1");
    assert_eq!(run.succeed().run_and_reused(), (cells, 0));
    project.assert_as_undisturbed("out");
}

#[test]
fn a_frozen_worker_loses_its_lease_and_comes_back() {
    let project = Project::new();
    project.lengthen();
    let (mut server, url) = serve(&project, "--listen 127.0.0.1:0 --set lease_seconds=2");
    let mut worker = project.start(&format!("worker --server {url} --slots 1"));
    let run = project.start_sweep(&format!("--out out --server {url}"));
    worker.wait_for("started cell");
    worker.signal(Signal::STOP);
    server.wait_for("stopped answering");
    worker.signal(Signal::CONT);
    run.succeed();
    project.assert_as_undisturbed("out");
}

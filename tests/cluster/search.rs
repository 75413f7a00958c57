//! A search that changes hands between leaders.

use super::{etcd::Etcd, farm::Orchestrator};
use crate::search::{assert_same, project};

#[test]
#[ignore = "needs etcd"]
fn the_next_leader_finishes_a_search_with_the_same_trials() {
    let project = project();
    let etcd = Etcd::start(&project, 1);
    let serve = format!("serve --listen 127.0.0.1:0 --etcd {} --artifacts blobs", etcd.urls().join(","));
    let mut leader = Orchestrator::ready(project.start(&serve), "leading");
    let mut standby = Orchestrator::ready(project.start(&serve), "standing by");
    let servers = format!("--server {} --server {}", leader.url, standby.url);
    let run = project.start_sweep(&format!("--out out {servers}"));
    let worker = project.start(&format!("worker --slots 1 {servers}"));
    for _ in 0..6 {
        leader.process.wait_for("finished a run");
    }
    drop((worker, leader));

    standby.process.wait_for("resuming search 1");
    let _worker = project.start(&format!("worker --slots 2 {servers}"));
    run.succeed();
    project.sweep("--out undisturbed --workers 1");
    assert_same(&project, ["out", "undisturbed"], &["trials.csv", "best.toml", "results.csv"]);
}

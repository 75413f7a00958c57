//! Each fault strikes in the middle of a sweep, and must leave its results as they would have been.

use rustix::process::Signal;

use super::{
    farm::{CELLS, Farm, Orchestrator, s3_url},
    link::{Link, Wire},
};
use crate::process::Running;

/// Adds a standby and a worker, and starts the sweep. The worker is told only of the standby.
fn start(farm: &Farm, leader: &mut Orchestrator) -> (Orchestrator, Running, Running) {
    let standby = farm.standby();
    let mut worker = farm.worker(&[&standby.url]);
    let run = farm.sweep(leader, Some(&standby), &mut worker);
    (standby, worker, run)
}

/// Stops the orchestrators, and checks that no cell was saved twice. One may have been saved by a write with no answer.
fn assert_none_doubled<const N: usize>(orchestrators: [Orchestrator; N]) {
    let saved = orchestrators.map(|orchestrator| {
        orchestrator.process.signal(Signal::KILL);
        orchestrator.process.finish().count("saved cell")
    });
    assert!(saved.iter().sum::<u32>() <= CELLS, "{saved:?}");
}

/// Stops the sweep's only worker, and checks that it kept its tasks and their results through the fault.
fn assert_none_started_again(worker: Running) {
    worker.signal(Signal::KILL);
    let worker = worker.finish();
    assert_eq!(worker.count("started cell"), CELLS, "{}", worker.log);
}

#[test]
#[ignore = "needs etcd and S3"]
fn the_leader_is_killed() {
    let farm = Farm::new();
    let mut leader = farm.leader("");
    let (mut standby, worker, run) = start(&farm, &mut leader);
    standby.works_after("leader killed", || leader.process.signal(Signal::KILL));
    farm.finish(run);
    assert_none_started_again(worker);
    assert_none_doubled([leader, standby]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_leader_that_is_stopped_does_not_leave_its_lease_to_run_out() {
    let farm = Farm::new();
    let mut leader = farm.leader(" --set leader_lease_seconds=600");
    let (mut standby, worker, run) = start(&farm, &mut leader);
    standby.works_after("leader stopped", || leader.process.signal(Signal::TERM));
    leader.process.succeed();
    farm.finish(run);
    assert_none_started_again(worker);
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_frozen_leader_thaws_as_a_standby_and_can_lead_again() {
    let farm = Farm::new();
    let mut leader = farm.leader("");
    let (mut standby, worker, run) = start(&farm, &mut leader);
    standby.works_after("leader frozen", || leader.process.signal(Signal::STOP));
    leader.process.signal(Signal::CONT);
    leader.process.wait_for("stepping down");
    assert_eq!(leader.process.wait_for("standing by for the leader at "), standby.url);
    farm.finish(run);
    assert_none_started_again(worker);

    standby.process.signal(Signal::TERM);
    leader.process.wait_for("leading");
    assert_eq!(farm.project.sweep(&format!("--out again --server {}", leader.url)).run_and_reused(), (0, CELLS));
    assert_none_doubled([leader, standby]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn the_leader_is_cut_off_from_etcd() {
    let farm = Farm::new();
    let link = Link::to(&farm.etcd.urls()[0]);
    let leader = farm.serve_through(std::slice::from_ref(&link.url), &s3_url(), "");
    let mut leader = Orchestrator::ready(leader, "leading");
    let (mut standby, worker, run) = start(&farm, &mut leader);
    standby.works_after("leader cut off from etcd", || link.set(Wire::Silent));
    leader.process.wait_for("stepping down");
    link.set(Wire::Whole);
    leader.process.wait_for("standing by");
    farm.finish(run);
    assert_none_started_again(worker);
    assert_none_doubled([leader, standby]);
}

/// The first member leads etcd, and is the one that the orchestrator calls.
fn lose_an_etcd_member(fault: &str, signal: Signal) {
    let farm = Farm::new();
    let mut leader = farm.leader("");
    let mut worker = farm.worker(&[&leader.url]);
    let run = farm.sweep(&mut leader, None, &mut worker);
    leader.works_after(fault, || farm.etcd.members[0].1.signal(signal));
    farm.etcd.members[0].1.signal(Signal::CONT);
    farm.finish(run);
    assert_none_started_again(worker);
    assert_none_doubled([leader]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn an_etcd_member_is_killed() {
    lose_an_etcd_member("etcd member killed", Signal::KILL);
}

#[test]
#[ignore = "needs etcd and S3"]
fn an_etcd_member_is_frozen() {
    lose_an_etcd_member("etcd member frozen", Signal::STOP);
}

#[test]
#[ignore = "needs etcd and S3"]
fn etcd_loses_its_quorum_for_a_while() {
    let farm = Farm::new();
    let mut leader = farm.leader("");
    let mut worker = farm.worker(&[&leader.url]);
    let run = farm.sweep(&mut leader, None, &mut worker);
    let signal_two = |signal| farm.etcd.members[1..].iter().for_each(|(_, member)| member.signal(signal));
    signal_two(Signal::STOP);
    leader.process.wait_for("stepping down");
    signal_two(Signal::CONT);
    farm.finish(run);
    assert_none_started_again(worker);
    assert_none_doubled([leader]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn s3_is_away_for_longer_than_a_call_is_repeated() {
    let farm = Farm::new();
    let link = Link::to(&s3_url());
    let mut leader = Orchestrator::ready(farm.serve_through(&farm.etcd.urls(), &link.url, ""), "leading");
    let mut worker = farm.worker(&[&leader.url]);
    let run = farm.sweep(&mut leader, None, &mut worker);
    link.set(Wire::Broken);
    leader.process.wait_for("stepping down");
    leader.process.wait_for("the artifact store failed");
    leader.works_after("S3 back", || link.set(Wire::Whole));
    farm.finish(run);
    assert_none_started_again(worker);
    assert_none_doubled([leader]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn one_worker_is_killed_and_the_next_frozen_past_its_lease() {
    let farm = Farm::new();
    let mut leader = farm.leader(" --set lease_seconds=2");
    let mut first = farm.worker(&[&leader.url]);
    let run = farm.sweep(&mut leader, None, &mut first);
    first.signal(Signal::KILL);
    let mut second = farm.worker(&[&leader.url]);
    second.wait_for("finished cell");
    second.wait_for("started cell");
    second.signal(Signal::STOP);
    leader.process.wait_for("stopped answering");
    leader.works_after("worker thawed", || second.signal(Signal::CONT));
    farm.finish(run);
    assert_none_doubled([leader]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_worker_is_cut_off_and_its_cache_is_damaged() {
    let farm = Farm::new();
    let mut leader = farm.leader(" --set lease_seconds=2");
    let link = Link::to(&leader.url);
    let mut worker = farm.worker(&[&link.url]);
    let run = farm.sweep(&mut leader, None, &mut worker);
    link.set(Wire::Silent);
    leader.process.wait_for("stopped answering");
    for path in farm.project.artifacts("fetched/artifacts") {
        // Not in place, which a task that is still reading the file would see.
        let mut bytes = std::fs::read(&path).unwrap();
        bytes.reverse();
        std::fs::write(farm.project.path("damaged"), bytes).unwrap();
        std::fs::rename(farm.project.path("damaged"), path).unwrap();
    }
    leader.works_after("worker's link mended", || link.set(Wire::Whole));
    worker.wait_for("is damaged");
    farm.finish(run);
    assert_none_doubled([leader]);
}

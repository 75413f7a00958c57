//! A large grid, a small etcd and a full disk.

use std::{collections::HashSet, fs, io, path::PathBuf, process::Command};

use rustix::process::Signal;

use super::{
    etcd::{Etcd, wait_until},
    farm::{CELLS, Farm, Orchestrator, assert_undisturbed, long_project},
};
use crate::project::Project;

#[test]
#[ignore = "needs etcd and S3"]
fn a_grid_of_15000_cells_fits_through_etcd() {
    let farm = Farm::new();
    farm.project.edit("sweep.toml", "cnn-union", "lookup");
    farm.project.edit("sweep.toml", "seeds = [4]\ndraws = 12", "seeds = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]\ndraws = 750");
    let leader = farm.leader("");
    let mut standby = farm.standby();
    let sweep = |url| farm.project.sweep(&format!("--out out --workers 2 --log warn --server {url}"));
    let before = farm.etcd.revision();
    assert_eq!(sweep(&leader.url).run_and_reused(), (15_000, 0));
    let (results, commits) = (farm.project.read("out/results.csv"), farm.etcd.revision() - before);
    let cells: HashSet<Vec<&str>> = results.lines().skip(1).map(|row| row.split(',').take(4).collect()).collect();
    assert_eq!((cells.len(), results.lines().count()), (15_000, 15_001));
    println!("15,000 cells took {commits} commits");
    assert!(commits < 5_000);

    leader.process.signal(Signal::TERM);
    standby.process.wait_for("leading");
    assert_eq!(sweep(&standby.url).run_and_reused(), (0, 15_000));
    assert_eq!(farm.project.read("out/results.csv"), results);
}

fn serve(project: &Project, etcd: &Etcd, ready: &str) -> Orchestrator {
    let flags = "--listen 127.0.0.1:0 --artifacts blobs --set etcd_history_seconds=1";
    Orchestrator::ready(project.start(&format!("serve {flags} --etcd {}", etcd.urls()[0])), ready)
}

#[test]
#[ignore = "needs etcd"]
fn an_idle_fleet_writes_nothing_and_compacts_only_an_etcd_of_its_own() {
    let project = Project::new();
    let etcd = Etcd::start_with(&project, 1, "--quota-backend-bytes 262144", "");
    let (mut leader, standby) = (serve(&project, &etcd, "leading"), serve(&project, &etcd, "standing by"));
    let _worker = project.start(&format!("worker --slots 1 --server {}", standby.url));
    project.sweep(&format!("--out out --server {}", leader.url));
    let compacted = |revision: i64| !etcd.try_control(&format!("get nothing --rev {revision}")).status.success();
    let log_index = || etcd.json("endpoint status")[0]["Status"]["raftIndex"].as_i64().unwrap();
    let revision = etcd.revision();
    wait_until("the history is compacted", || compacted(revision - 1));
    let index = log_index();
    // Longer than the leader's lease, and than several compactions.
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!((etcd.revision(), log_index()), (revision, index));

    etcd.control("put someone/else old");
    etcd.control("put someone/else new");
    leader.process.wait_for("it holds keys of others");
    assert!(!compacted(revision + 1));
}

#[test]
#[ignore = "needs etcd"]
fn a_sweep_waits_while_etcd_is_full() {
    let project = long_project();
    let etcd = Etcd::start_with(&project, 1, "--quota-backend-bytes 262144", "");
    let mut leader = serve(&project, &etcd, "leading");
    let mut worker = project.start(&format!("worker --slots 1 --server {}", leader.url));
    let run = project.start_sweep(&format!("--out out --server {}", leader.url));
    leader.process.wait_mid_sweep(&mut worker);
    worker.signal(Signal::STOP);
    let fill = format!("put filler {}", "x".repeat(60_000));
    wait_until("etcd is full", || !etcd.try_control(&fill).status.success());
    worker.signal(Signal::CONT);
    assert!(leader.process.wait_for("etcd is out of space").contains("etcdctl alarm disarm"));

    etcd.control("del filler");
    etcd.control(&format!("compact --physical {}", etcd.revision()));
    etcd.control("defrag --cluster");
    etcd.control("alarm disarm");
    assert_undisturbed(&project, run);
}

/// A file system of a few megabytes.
struct Disk(PathBuf);

impl Disk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(&path).status();
        assert!(mounted.unwrap().success(), "cannot mount a tmpfs");
        Self(path)
    }

    fn fill(&self) {
        let full = io::copy(&mut io::repeat(1), &mut fs::File::create(self.0.join("filler")).unwrap()).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

#[test]
#[ignore = "needs the right to mount a tmpfs"]
fn a_sweep_waits_while_the_disk_is_full() {
    for flags in ["--state disk", "--state state --artifacts disk", "--state disk --artifacts blobs"] {
        let project = long_project();
        let disk = Disk::mount(project.path("disk"));
        let mut server = Orchestrator::ready(project.start(&format!("serve --listen 127.0.0.1:0 {flags}")), "leading");
        let mut worker = project.start(&format!("worker --slots 1 --server {}", server.url));
        let run = project.start_sweep(&format!("--out out --server {}", server.url));
        server.process.wait_mid_sweep(&mut worker);
        disk.fill();
        server.process.wait_for("No space left on device");
        disk.free();
        assert_undisturbed(&project, run);
        server.process.signal(Signal::TERM);
        assert!(server.process.succeed().count("saved cell") <= CELLS, "a cell that was reported ran again");
    }
}

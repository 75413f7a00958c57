//! Workers that join, hang, die, drain and lose their orchestrator.

use std::{
    collections::HashSet,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::Value;

use crate::{
    process::{Finished, Running},
    project::Project,
};

/// With these, a task fails the first time that anything is held against it.
const STRICT: &str = "--set retries=0 --set crash_limit=1";

struct Farm {
    project: Project,
    server: Running,
    url: String,
    cells: u32,
}

impl Farm {
    fn start(settings: &str) -> Self {
        let project = Project::new();
        let cells = project.lengthen();
        let mut server = project.start(&format!("serve --state farm --listen 127.0.0.1:0 {settings}"));
        Self { url: server.url(), project, server, cells }
    }

    /// Leaves three cells, which run until they are stopped.
    fn endless(self) -> Self {
        self.project.edit("sweep.toml", "draws = 6", "draws = 3");
        self.project.edit("sweep.toml", r#"["Movement", "Conflict"]"#, r#"["Movement"]"#);
        self.project.edit("sweep.toml", "maps = 8", "maps = 600");
        self.project.edit("sweep.toml", "epochs = 30", "epochs = 10000");
        self
    }

    fn restart(self) -> Self {
        drop(self.server);
        let listen = self.url.trim_start_matches("http://");
        Self { server: self.project.start(&format!("serve --state farm --listen {listen} {STRICT}")), ..self }
    }

    fn worker(&self, flags: &str) -> Running {
        self.worker_at(&self.url, flags)
    }

    fn worker_at(&self, url: &str, flags: &str) -> Running {
        self.project.start(format!("worker --server {url} --slots 1 {flags}").trim_end())
    }

    fn sweep(&self) -> Running {
        self.project.start_sweep(&format!("--out out --server {}", self.url))
    }

    fn list(&self, flags: &str) -> String {
        self.project.start(format!("workers --server {} {flags}", self.url).trim_end()).succeed().stdout
    }

    fn wait_for_workers(&self, states: &[&str]) -> Vec<Value> {
        let started = Instant::now();
        loop {
            let workers: Vec<Value> = serde_json::from_str(&self.list("--json")).unwrap();
            if workers.iter().map(|worker| worker["state"].as_str().unwrap()).eq(states.iter().copied()) {
                return workers;
            }
            assert!(started.elapsed() < Duration::from_secs(120), "expected {states:?}: {workers:?}");
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn drain(worker: Running) -> Finished {
    worker.signal(Signal::TERM);
    worker.succeed()
}

/// Relays connections to `url`, passing what the worker sends through `edit`. Returns its address and its connections.
fn relay(url: &str, edit: fn(&mut [u8])) -> (String, Receiver<TcpStream>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), url.trim_start_matches("http://").to_owned());
    let address = listener.local_addr().unwrap().to_string();
    let (sender, connections) = mpsc::channel();
    let pump = |mut from: TcpStream, mut to: TcpStream, edit: fn(&mut [u8])| {
        thread::spawn(move || -> io::Result<()> {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                edit(&mut buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
            to.shutdown(Shutdown::Both)
        })
    };
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (near, Ok(far)) = (listener.accept()?.0, TcpStream::connect(&target)) else { continue };
            sender.send(near.try_clone()?).ok();
            pump(near.try_clone()?, far.try_clone()?, edit);
            pump(far, near, |_| ());
        }
    });
    (address, connections)
}

#[test]
fn three_workers_that_start_together_take_a_cell_each_and_a_cancel_frees_them() {
    let farm = Farm::start(STRICT).endless();
    let mut run = farm.sweep();
    run.wait_for("waiting for a worker");
    let mut workers = ["a", "b", "c\u{1b}[2J"].map(|name| farm.worker(&format!("--name {name} --set memory_mib=2000")));
    let tasks: HashSet<String> = workers.iter_mut().map(|worker| worker.wait_for("started cell")).collect();
    assert_eq!(tasks.len(), 3);
    let listed = &farm.wait_for_workers(&["working"; 3])[0];
    assert_eq!([&listed["tasks"], &listed["used"]["memory_mib"], &listed["capacity"]["memory_mib"]], [1, 1024, 2000]);
    let table = farm.list("");
    assert!(table.matches("1024/2000").count() == 3 && !table.contains('\u{1b}'), "{table}");

    run.press_ctrl_c();
    run.fail(&["not run"]);
    farm.wait_for_workers(&["idle"; 3]);
    farm.project.edit("sweep.toml", "cnn-union", "lookup");
    farm.sweep().succeed();
    assert!(workers.map(drain).iter().all(|worker| worker.count("does not stop") == 0));
}

#[test]
fn a_worker_killed_between_assignment_and_start_loses_no_cell() {
    let farm = Farm::start("--set lease_seconds=600");
    let doomed = farm.worker("");
    farm.wait_for_workers(&["idle"]);
    doomed.signal(Signal::STOP);
    let run = farm.sweep();
    farm.wait_for_workers(&["working"]);
    doomed.signal(Signal::KILL);
    assert_eq!(doomed.finish().count("started cell"), 0);

    let worker = farm.worker("");
    assert_eq!(run.succeed().run_and_reused(), (farm.cells, 0));
    assert_eq!(drain(worker).count("started cell"), farm.cells);
    farm.project.assert_as_undisturbed("out");
}

#[test]
fn workers_can_be_replaced_one_by_one_with_no_cell_run_twice() {
    let farm = Farm::start(STRICT);
    let (run, mut old) = (farm.sweep(), farm.worker(""));
    old.wait_for("started cell");
    let old = drain(old);
    assert_eq!((old.count("finished cell"), old.count("drained")), (old.count("started cell"), 1), "{}", old.log);

    // With no room in its cache, it also shows that a task's inputs stay while it runs.
    let new = farm.worker("--set cache_mib=0");
    run.succeed();
    assert_eq!(old.count("started cell") + drain(new).count("started cell"), farm.cells);
    farm.project.assert_as_undisturbed("out");
}

#[test]
fn a_second_signal_or_the_drain_limit_hands_a_task_back_uncharged() {
    let farm = Farm::start(STRICT).endless();
    let (_run, mut first) = (farm.sweep(), farm.worker(""));
    let task = first.wait_for("started cell");
    first.signal(Signal::TERM);
    farm.wait_for_workers(&["draining"]);
    assert_eq!(drain(first).count("drained"), 1);

    for _ in 0..2 {
        let mut next = farm.worker("--set drain_seconds=0.1");
        assert_eq!(next.wait_for("started cell"), task);
        assert_eq!(drain(next).count("handing the running tasks back"), 1);
    }
}

#[test]
fn a_running_task_outlives_a_cut_link_and_a_restart_of_the_orchestrator() {
    let mut farm = Farm::start(STRICT).endless();
    let (address, connections) = relay(&farm.url, |_| ());
    let (_run, mut worker) = (farm.sweep(), farm.worker_at(&address, "--set drain_seconds=0"));
    worker.wait_for("started cell");
    farm.server.wait_for("claims=0");
    connections.try_iter().for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
    farm.server.wait_for("claims=1");
    let mut farm = farm.restart();
    farm.server.wait_for("claims=1");
    farm.wait_for_workers(&["working"]);
    assert_eq!(drain(worker).count("started cell"), 1);
}

#[test]
fn a_result_that_the_orchestrator_never_saved_is_computed_once() {
    let farm = Farm::start(STRICT);
    let (run, mut worker) = (farm.sweep(), farm.worker(""));
    worker.wait_for("started cell");
    farm.server.signal(Signal::STOP);
    worker.wait_for("finished cell");
    let farm = farm.restart();
    assert_eq!(run.succeed().run_and_reused(), (farm.cells, 0));
    assert_eq!(drain(worker).count("started cell"), farm.cells);
    farm.project.assert_as_undisturbed("out");
}

#[test]
fn a_task_that_hangs_fails_at_the_crash_limit_and_its_worker_works_on() {
    let farm = Farm::start("--set crash_limit=2").endless();
    let worker = farm.worker("--set task_limit_seconds=0.1");
    farm.sweep().fail(&["3 failed", "`task_limit_seconds` of 0.1 (tried 2 times)"]);
    assert_eq!(drain(worker).count("started cell"), 6);
}

#[test]
fn a_worker_of_another_task_version_is_turned_away_and_costs_no_task_anything() {
    let mut farm = Farm::start(STRICT);
    let mut run = farm.sweep();
    run.wait_for("waiting for a worker");
    // In a Hello, the byte after this is the version of cell tasks.
    const KEY: &[u8] = b"\x04cell\x10";
    let (address, _) = relay(&farm.url, |bytes| {
        if let Some(at) = bytes.windows(KEY.len() + 1).position(|window| window.starts_with(KEY)) {
            bytes[at + KEY.len()] = 99;
        }
    });
    let reason = "its `cell` task version is 99";
    farm.worker_at(&address, "").fail(&["turned this worker away", reason, "upgrade the orchestrator"]);
    farm.server.wait_for(reason);

    let _worker = farm.worker("");
    assert_eq!(run.succeed().run_and_reused(), (farm.cells, 0));
}

#[test]
fn a_worker_that_is_turned_away_is_not_replaced() {
    let farm = crate::security::Farm::start(crate::security::TOKENS_ONLY);
    let flags = format!("--out out --server {} --workers 2 --set token_file=keys/admin/token", farm.url);
    let run = farm.project.start_sweep(&flags).fail(&[]);
    let error = run.log.lines().last().unwrap();
    assert!(error.contains("no worker is left") && error.contains("lacks the right `work`"), "{}", run.log);
    assert_eq!((run.count("and is replaced"), run.count("worker_restarts")), (0, 0));
}

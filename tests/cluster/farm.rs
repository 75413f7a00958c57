//! A sweep on orchestrators that share an etcd and a bucket.

use std::{
    process::Command,
    sync::OnceLock,
    time::{Duration, Instant},
};

use super::etcd::Etcd;
use crate::{process::Running, project::Project};

pub const CELLS: u32 = 24;
const LONGEST_OUTAGE: Duration = Duration::from_secs(10);

/// Its sweep is long enough to be disturbed in the middle.
pub fn long_project() -> Project {
    let project = Project::new();
    project.lengthen();
    project.edit("sweep.toml", "draws = 6", "draws = 12");
    project
}

/// Checks that the run of a [`long_project`] has one result for each cell, the same as a local run's.
pub fn assert_undisturbed(project: &Project, run: Running) {
    static RESULTS: OnceLock<String> = OnceLock::new();
    assert_eq!(run.succeed().run_and_reused(), (CELLS, 0));
    let expected = RESULTS.get_or_init(|| {
        project.sweep("--out undisturbed --workers 1");
        project.read("undisturbed/results.csv")
    });
    assert_eq!(&project.read("out/results.csv"), expected);
}

/// The S3 server that `.ci/cluster` started.
pub fn s3_url() -> String {
    let url = std::env::var("AWS_ENDPOINT_URL").unwrap_or_default();
    assert!(url.starts_with("http://127.0.0.1:"), "run this through .ci/cluster");
    url
}

pub struct Orchestrator {
    pub url: String,
    pub process: Running,
}

impl Orchestrator {
    /// Returns once it has logged `ready`.
    pub fn ready(mut process: Running, ready: &str) -> Self {
        process.wait_for(ready);
        Self { url: process.url(), process }
    }

    /// Makes a fault, and checks how long it takes until this orchestrator has saved a cell again.
    pub fn works_after(&mut self, fault: &str, make: impl FnOnce()) {
        let started = Instant::now();
        make();
        // A write that was made just before the fault may be logged just after it.
        self.process.catch_up();
        self.process.wait_for("saved cell");
        self.process.wait_for("saved cell");
        let outage = started.elapsed();
        println!("{fault}: a leader was at work after {outage:.1?}");
        assert!(outage < LONGEST_OUTAGE, "{fault}: no leader was at work for {outage:?}");
    }
}

pub struct Farm {
    pub etcd: Etcd,
    pub project: Project,
}

impl Farm {
    pub fn new() -> Self {
        let project = long_project();
        Self { etcd: Etcd::start(&project, 3), project }
    }

    /// Its part of the bucket.
    fn prefix(&self) -> String {
        self.project.path("").file_name().unwrap().display().to_string()
    }

    /// How many objects it has in the bucket, as S3 itself tells.
    pub fn objects(&self) -> usize {
        let [id, secret] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| std::env::var(name).unwrap());
        let mut list = Command::new("curl");
        list.args([
            "-fsS",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &format!("{id}:{secret}"),
        ]);
        list.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        list.arg(format!("{}/evgraft?list-type=2&prefix={}", s3_url(), self.prefix()));
        Running::start(list).succeed().stdout.matches("<Key>").count()
    }

    /// Starts an orchestrator that reaches etcd and S3 at these URLs.
    pub fn serve_through(&self, etcd: &[String], s3: &str, flags: &str) -> Running {
        let (etcd, prefix) = (etcd.join(","), self.prefix());
        let arguments = format!("serve --listen 127.0.0.1:0 --etcd {etcd} --artifacts s3://evgraft/{prefix}{flags}");
        let mut command = self.project.command(&arguments);
        command.envs(std::env::vars().filter(|(name, _)| name.starts_with("AWS_"))).env("AWS_ENDPOINT_URL", s3);
        Running::start(command)
    }

    pub fn leader(&self, flags: &str) -> Orchestrator {
        Orchestrator::ready(self.serve_through(&self.etcd.urls(), &s3_url(), flags), "leading")
    }

    pub fn standby(&self) -> Orchestrator {
        Orchestrator::ready(self.serve_through(&self.etcd.urls(), &s3_url(), ""), "standing by")
    }

    pub fn worker(&self, servers: &[&str]) -> Running {
        self.project.start(&format!("worker --slots 1 --cache fetched --server {}", servers.join(" --server ")))
    }

    /// Starts the sweep, and returns it once the leader has saved a cell.
    pub fn sweep(&self, leader: &mut Orchestrator, standby: Option<&Orchestrator>, worker: &mut Running) -> Running {
        let other = standby.map(|standby| format!(" --server {}", standby.url)).unwrap_or_default();
        let run = self.project.start_sweep(&format!("--out out --server {}{other}", leader.url));
        leader.process.wait_mid_sweep(worker);
        run
    }

    pub fn finish(&self, run: Running) {
        assert_undisturbed(&self.project, run);
    }
}

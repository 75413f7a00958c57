//! An etcd cluster on loopback, for one test.

use std::{
    net::TcpListener,
    process::{Command, Output},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{process::Running, project::Project};

pub struct Etcd {
    /// Each member's client URL and process. The one that led when the cluster started is first.
    pub members: Vec<(String, Running)>,
    control: Vec<String>,
}

impl Etcd {
    pub fn start(project: &Project, size: usize) -> Self {
        Self::start_with(project, size, "", "")
    }

    /// `flags` are for etcd and `control` for etcdctl. It serves TLS if `flags` name a certificate.
    pub fn start_with(project: &Project, size: usize, flags: &str, control: &str) -> Self {
        let sockets: Vec<_> = (0..2 * size).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let addresses: Vec<_> = sockets.into_iter().map(|socket| socket.local_addr().unwrap()).collect();
        let scheme = if flags.contains("--cert-file") { "https" } else { "http" };
        let peers: Vec<_> = (0..size).map(|member| format!("m{member}=http://{}", addresses[member])).collect();
        let start = |member: usize| {
            let (peer, client) = (addresses[member], format!("{scheme}://{}", addresses[size + member]));
            let arguments = format!(
                "--name m{member} --initial-cluster {} --listen-peer-urls http://{peer} --initial-advertise-peer-urls \
                 http://{peer} --listen-client-urls {client} --advertise-client-urls {client} {flags}",
                peers.join(",")
            );
            let mut command = Command::new("etcd");
            command.args(arguments.split_whitespace()).current_dir(project.path(""));
            (client, Running::start(command))
        };
        let control = control.split_whitespace().map(String::from).collect();
        let mut etcd = Self { members: (0..size).map(start).collect(), control };
        wait_until("etcd starts", || etcd.try_control("endpoint health").status.success());
        let statuses = etcd.json("endpoint status");
        let leads = |status: &&Value| status["Status"]["leader"] == status["Status"]["header"]["member_id"];
        let leader = &statuses.as_array().unwrap().iter().find(leads).unwrap()["Endpoint"];
        etcd.members.sort_by_key(|(url, _)| leader != url);
        etcd
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|(url, _)| url.clone()).collect()
    }

    pub fn try_control(&self, arguments: &str) -> Output {
        let mut command = Command::new("etcdctl");
        command.arg("--endpoints").arg(self.urls().join(",")).args(&self.control);
        command.args(arguments.split(' ')).output().unwrap()
    }

    pub fn control(&self, arguments: &str) -> Vec<u8> {
        let output = self.try_control(arguments);
        assert!(output.status.success(), "etcdctl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_slice(&self.control(&format!("{arguments} --write-out json"))).unwrap()
    }

    pub fn revision(&self) -> i64 {
        self.json("get nothing")["header"]["revision"].as_i64().unwrap()
    }
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

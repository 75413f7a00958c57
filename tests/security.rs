//! TLS, tokens and rights, and what keeps web pages and other users out. Every server is the test's own, on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use evgraft_core::settings::Settings;
use evgraft_proto::Servers;
use rustix::process::{Signal, kill_process};
use tonic::{
    Code, Request, Status,
    client::{Grpc, GrpcService},
    codegen::{Body, Bytes, StdError},
    transport::Endpoint,
};
use tonic_prost::ProstCodec;

use crate::{
    process::Running,
    project::{CELLS, Project},
};

const WITH_TLS: &str = "--config keys/server/settings.toml";
pub const TOKENS_ONLY: &str = "--set tokens_file=keys/server/tokens.toml";

/// A project with credentials in `keys`, and an orchestrator.
pub struct Farm {
    pub server: Running,
    pub url: String,
    pub project: Project,
}

impl Farm {
    pub fn start(flags: &str) -> Self {
        let project = Project::new();
        project.start("credentials init keys").succeed();
        let mut server = project.start(format!("serve --listen 127.0.0.1:0 --state farm {flags}").trim());
        Self { url: server.url(), server, project }
    }

    pub fn add(&self, name: &str, rights: &str) {
        self.project.start(&format!("credentials add keys {name} --rights {rights}")).succeed();
    }

    pub fn token(&self, name: &str) -> String {
        self.project.read(&format!("keys/{name}/token")).trim().into()
    }

    fn worker(&self, flags: &str) -> Running {
        self.project.start(&format!("worker --server {} --slots 1 {flags}", self.url))
    }

    /// The whole answer to an HTTP request in clear text. The host is the server's own unless `headers` name one.
    pub fn http(&self, request: &str, headers: &[&str], body: &str) -> String {
        let address = self.url.split_once("://").unwrap().1;
        let mut lines = vec![format!("{request} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}", body.len())];
        lines.extend(headers.iter().map(|&header| header.into()));
        if !headers.iter().any(|header| header.starts_with("host:")) {
            lines.push(format!("host: {address}"));
        }
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("{}\r\n\r\n{body}", lines.join("\r\n")).as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    pub fn status(&self, request: &str, headers: &[&str]) -> u16 {
        self.http(request, headers, "")[9..12].parse().unwrap()
    }
}

/// Sends `message` to a method, and gives the code of its refusal or of its first answer.
async fn call<C>(connection: C, method: &str, message: Vec<u8>) -> Code
where
    C: GrpcService<tonic::body::Body, ResponseBody: Body<Data = Bytes, Error: Into<StdError> + Send> + Send + 'static>,
{
    let (mut grpc, path) = (Grpc::new(connection), format!("/{method}").parse().unwrap());
    assert!(grpc.ready().await.is_ok());
    let answer = grpc.server_streaming(Request::new(message), path, ProstCodec::<Vec<u8>, ()>::default()).await;
    answer.err().as_ref().map_or(Code::Ok, Status::code)
}

#[test]
fn a_run_that_may_not_read_its_results_leaves_earlier_ones_alone() {
    let farm = Farm::start(WITH_TLS);
    farm.add("blind", "submit");
    farm.project.sweep("--out out");
    let before = farm.project.read("out/results.csv");
    let flags = format!("--out out --server {} --config keys/blind/settings.toml", farm.url);
    farm.project.start_sweep(&flags).fail(&["`read`"]);
    assert_eq!(farm.project.read("out/results.csv"), before);
}

#[tokio::test]
async fn each_right_opens_its_own_methods_and_no_others() {
    let farm = Farm::start(WITH_TLS);
    for right in ["read", "submit", "work", "admin", ""] {
        let mut flags = vec![("cache".into(), "unused".into())];
        let mut set = |key: &str, file: &str| flags.push((key.into(), farm.project.path(file).display().to_string()));
        set("ca_file", "keys/ca.pem");
        if !right.is_empty() {
            farm.add(&format!("only-{right}"), right);
            set("token_file", &format!("keys/only-{right}/token"));
        }
        let settings = Settings::load(None, &flags).unwrap();
        let connection = Servers::parse(std::slice::from_ref(&farm.url), &settings).unwrap().connect().await.unwrap();
        for (method, allowed) in [
            ("evgraft.v1.SweepService/SubmitSweep", "submit"),
            ("evgraft.v1.SweepService/CancelSweep", "submit admin"),
            ("evgraft.v1.SweepService/GetSweep", "read"),
            ("evgraft.v1.SweepService/ListCells", "read"),
            ("evgraft.v1.SearchService/SubmitSearch", "submit"),
            ("evgraft.v1.SearchService/ListSearches", "read"),
            ("evgraft.v1.ResultService/ListLosses", "read"),
            ("evgraft.v1.FleetService/ListWorkers", "read"),
            ("evgraft.v1.ArtifactService/UploadArtifact", "submit work"),
            ("evgraft.v1.ArtifactService/DownloadArtifact", "read work"),
            ("evgraft.v1.WorkerService/Work", "work"),
            ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "read submit work admin"),
            ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "read submit work admin"),
        ] {
            let code = call(connection.clone(), method, Vec::new()).await;
            match right {
                "" => assert_eq!(code, Code::Unauthenticated, "{method}"),
                _ if !allowed.contains(right) => assert_eq!(code, Code::PermissionDenied, "{right} {method}"),
                _ => assert!(matches!(code, Code::Ok | Code::InvalidArgument | Code::NotFound), "{method}: {code}"),
            }
        }
        assert_eq!(call(connection.clone(), "grpc.health.v1.Health/Check", Vec::new()).await, Code::Ok);
        assert_eq!(call(connection, "evgraft.v1.SweepService/Other", Vec::new()).await, Code::Unimplemented);
    }
}

#[test]
fn a_sweep_runs_over_tls_and_no_log_has_a_secret() {
    const EVERYTHING: &str = "--log trace,evgraft=trace";
    let farm = Farm::start(&format!("{WITH_TLS} {EVERYTHING}"));
    let worker = farm.worker(&format!("--config keys/worker/settings.toml {EVERYTHING}"));
    farm.project.edit("sweep.toml", r#", "cnn-target", "cnn-union", "cnn-two-stage""#, "");
    // A token in the wrong place, which this command never reads.
    let flags = format!("--config keys/admin/settings.toml --set tokens_file={} {EVERYTHING}", farm.token("admin"));
    let run = farm.project.sweep(&format!("--out out --server {} {flags}", farm.url));
    assert_eq!(run.run_and_reused(), (CELLS / 4, 0));

    let key = farm.project.read("keys/server/key.pem").lines().nth(1).unwrap().to_owned();
    let secrets = [farm.token("admin"), farm.token("worker"), key];
    let mut texts = vec![run.log, farm.project.read("out/report.html"), farm.project.read("keys/server/tokens.toml")];
    for service in [worker, farm.server] {
        service.signal(Signal::TERM);
        texts.push(service.succeed().log);
    }
    assert!(secrets.iter().all(|secret| texts.iter().all(|text| !text.contains(secret))));
}

#[test]
fn wrong_credentials_are_refused_with_the_cause() {
    let farm = Farm::start(WITH_TLS);
    let (project, token) = (&farm.project, farm.token("admin"));
    project.start("credentials init other").succeed();
    project.edit("sweep.toml", r#", "cnn-target", "cnn-union", "cnn-two-stage""#, "");
    project.write("exposed.toml", &format!("token = '{token}'"));
    for (flags, expected) in [
        ("--config other/admin/settings.toml", "invalid peer certificate"),
        ("--set ca_file=keys/ca.pem", "needs a token"),
        ("--set ca_file=keys/ca.pem --set token_file=other/admin/token", "does not know this token"),
        ("--config keys/worker/settings.toml", "the token `worker` lacks the right `submit`"),
        ("--set ca_file=keys/admin/token", "has no certificate"),
        ("--config exposed.toml", "put it in EVGRAFT_TOKEN"),
        ("--config keys/admin/token", "cannot read the settings"),
        (&format!("--set token={token}"), "put it in EVGRAFT_TOKEN"),
        (&format!("--set token_file={token}"), "cannot read evg_(hidden)"),
    ] {
        let failed = project.start_sweep(&format!("--out out --server {} {flags}", farm.url)).fail(&[expected]);
        assert!(!failed.log.contains(&token), "{flags}");
    }
    project.start_sweep(&format!("--out out --server {}", farm.url.replace("https", "http"))).fail(&["uses TLS"]);
    farm.worker("--config keys/admin/settings.toml").fail(&["lacks the right `work`"]);
    assert_eq!([farm.status("GET /healthz", &[]), farm.status("GET /", &[])], [200, 403]);
}

#[test]
fn revoking_a_token_ends_its_streams_and_a_broken_file_changes_nothing() {
    let mut farm = Farm::start(WITH_TLS);
    farm.add("late", "work");
    let worker = farm.worker("--config keys/late/settings.toml");
    farm.server.wait_for("joined");

    let tokens = farm.project.read("keys/server/tokens.toml");
    farm.project.write("keys/server/tokens.toml", "");
    farm.server.wait_for("stay valid");
    let _other = farm.worker("--config keys/worker/settings.toml");
    farm.server.wait_for("joined");

    farm.project.write("keys/server/tokens.toml", &format!("\u{feff}{}", tokens.replace('\n', "\r\n")));
    farm.project.start("credentials revoke keys late").succeed();
    worker.fail(&["was revoked"]);
    assert_eq!(
        farm.project.start("credentials list keys").succeed().stdout,
        "admin\tread,submit,admin\nworker\twork\n"
    );
}

#[test]
fn credentials_are_private_and_never_overwritten() {
    let project = Project::new();
    project.start("credentials init keys --host farm.test 192.0.2.1").succeed();
    let files = ["keys/server/key.pem", "keys/server/tokens.toml", "keys/admin/token", "keys/ca.pem"];
    let before = files.map(|file| project.read(file));
    for (command, expected) in [
        ("init keys", "never overwritten"),
        ("init new --host https://farm.test:1", "without a scheme or a port"),
        ("add keys admin", "already a token `admin`"),
        ("add keys ../outside", "cannot name a token"),
        ("add keys server", "cannot name a token"),
        ("add keys ada --rights write", "is no right"),
        ("add absent ada", "absent/server"),
        ("revoke keys admn", "nearest is `admin`"),
    ] {
        project.start(&format!("credentials {command}")).fail(&[expected]);
    }
    assert_eq!(files.map(|file| project.read(file)), before);
    project.start("credentials revoke keys admin").succeed();
    project.start("credentials add keys admin").succeed();
    assert_ne!(project.read("keys/admin/token"), before[2]);
    assert_eq!(files.map(|file| fs::metadata(project.path(file)).unwrap().permissions().mode() & 0o777), [0o600; 4]);
}

#[test]
fn other_addresses_need_tls_and_tokens() {
    let project = Project::new();
    project.start("credentials init keys").succeed();
    // The port is taken, so a server that tried to bind it would give another message, and could not listen.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let serve = format!("serve --state farm --listen 0.0.0.0:{}", taken.local_addr().unwrap().port());
    for (flags, expected) in [
        ("--log info", "Missing: `tls_cert`, `tls_key`, `tokens_file`."),
        (TOKENS_ONLY, "Missing: `tls_cert`, `tls_key`."),
        (&format!("{WITH_TLS} --set tokens_file="), "Missing: `tokens_file`."),
        (&format!("{WITH_TLS} --set tls_key="), "go together"),
        (&format!("{WITH_TLS} --set tls_key=keys/ca.pem"), "has no PEM key"),
        (&format!("{WITH_TLS} --set tls_cert=keys/ca.pem"), "cannot use `tls_cert` with `tls_key`"),
        (&format!("{WITH_TLS} --set tokens_file=keys/admin/token"), "keys/admin/token: line 1"),
    ] {
        project.start(&format!("{serve} {flags}")).fail(&[expected]);
    }
    assert!(!project.path("farm").exists());
}

#[tokio::test]
async fn a_server_without_tokens_refuses_web_pages_and_large_messages() {
    let farm = Farm::start("");
    let own_origin = format!("origin: {}", farm.url);
    let link = ["sec-fetch-site: cross-site", "sec-fetch-mode: navigate", "sec-fetch-dest: document"];
    for (request, headers, refused) in [
        ("GET /", &[][..], false),
        ("GET /", &["host: localhost:1"], false),
        ("GET /", &[own_origin.as_str(), "sec-fetch-site: same-origin"], false),
        ("GET /", &link, false),
        ("POST /login", &link, true),
        ("GET /", &["host: rebound.test"], true),
        ("GET /metrics", &["host: 127.0.0.1.rebound.test"], true),
        ("GET /", &["origin: http://other.test"], true),
        ("POST /login", &["origin: null"], true),
        ("GET /", &["sec-fetch-site: same-site"], true),
        ("GET /", &["sec-fetch-site: cross-site", "sec-fetch-mode: navigate", "sec-fetch-dest: iframe"], true),
    ] {
        assert_eq!(farm.status(request, headers) == 403, refused, "{request} {headers:?}");
    }

    const GET: &str = "evgraft.v1.SweepService/GetSweep";
    let endpoint = Endpoint::from_shared(farm.url.clone()).unwrap();
    assert_eq!(call(endpoint.connect_lazy(), GET, Vec::new()).await, Code::NotFound);
    assert_eq!(call(endpoint.connect_lazy(), GET, vec![0; 4 << 20]).await, Code::OutOfRange);
    // This changes the name in the request, not where it goes.
    let rebound = endpoint.origin("http://rebound.test".parse().unwrap());
    assert_eq!(call(rebound.connect_lazy(), GET, Vec::new()).await, Code::PermissionDenied);
}

#[test]
fn a_local_run_is_closed_to_others_whatever_the_settings_for_a_farm() {
    let project = Project::new();
    let cells = project.lengthen();
    project.write("farm.toml", "tls_cert = 'a'\ntls_key = 'a'\ntokens_file = 'a'\nca_file = 'a'\ntoken_file = 'a'");
    let mut command = Command::new(env!("CARGO_BIN_EXE_evgraft"));
    command.args("sweep run sweep.toml --out out --workers 1 --config farm.toml --cache cache --log info".split(' '));
    command.current_dir(project.path("")).env_clear().env("EVGRAFT_TOKEN", "evg_for_the_farm");
    let mut run = Running::start(command);
    let worker = run.next_worker();
    kill_process(worker, Signal::STOP).unwrap();

    let about = |process: &str, file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
    let worker_id = worker.as_raw_nonzero().to_string();
    let status = about(&worker_id, "status".into());
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
    let children = about(parent, format!("task/{parent}/children"));
    let commands: Vec<_> = children.split_whitespace().map(|child| about(child, "cmdline".into())).collect();
    let url = commands.iter().flat_map(|command| command.split('\0')).find_map(|flag| flag.strip_prefix("--server="));
    let stranger = project.start(&format!("worker --server {}", url.unwrap())).finish();
    kill_process(worker, Signal::CONT).unwrap();

    assert!(commands.len() == 2 && commands.iter().all(|command| !command.contains("evg_")), "{commands:?}");
    assert!(stranger.log.contains("needs a token"), "{}", stranger.log);
    assert_eq!(run.succeed().run_and_reused(), (cells, 0));
}

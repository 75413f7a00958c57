//! What an operator can get wrong, and etcd's TLS and passwords.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;

use super::{
    etcd::Etcd,
    farm::{Orchestrator, assert_undisturbed, long_project},
};
use crate::{process::Running, project::Project};

const SERVE: &str = "serve --listen 127.0.0.1:0";

#[test]
fn a_wrong_choice_of_stores_is_explained() {
    let project = Project::new();
    let refused = |flags: &str, cause: &str| project.start(format!("{SERVE} {flags}").trim()).fail(&[cause]).log;
    refused("", "--state <DIR>|--etcd <URL>");
    refused("--state farm --artifacts gs://bucket", "s3://BUCKET/PREFIX");
    assert!(!refused("--state farm --set etcd_password=hunter2", "EVGRAFT_ETCD_PASSWORD").contains("hunter2"));
    let cause = if cfg!(feature = "etcd") { "with no user, password or path" } else { "--features etcd" };
    assert!(!refused("--etcd http://me:hunter2@127.0.0.1:0 --artifacts blobs", cause).contains("hunter2"));
}

#[test]
fn two_fleets_cannot_share_their_artifacts() {
    let project = Project::new();
    let serve = |state| project.start(&format!("{SERVE} --state {state} --artifacts blobs"));
    serve("first").wait_for("leading");
    serve("second").fail(&["blobs holds the artifacts of another fleet"]);
    serve("first").wait_for("leading");
}

#[test]
#[ignore = "needs etcd"]
fn orchestrators_of_one_fleet_need_the_same_artifacts() {
    let project = Project::new();
    let etcd = Etcd::start(&project, 1);
    let serve = |flags| project.start(&format!("{SERVE} --etcd {} --artifacts {flags}", etcd.urls()[0]));
    let mut first = serve("blobs --advertise http://127.0.0.1:0");
    first.wait_for("leading");
    serve("mine").fail(&["mine is not where this fleet keeps its artifacts", "knew as blobs"]);
    serve("blobs --set etcd_prefix=/evgraft2").fail(&["holds the artifacts of another fleet"]);
    serve("mine --set etcd_prefix=/evgraft2").wait_for("leading");

    let mut second = serve("./blobs/");
    assert_eq!(second.wait_for("standing by for the leader at "), "http://127.0.0.1:0");
    std::fs::remove_file(project.path("blobs/evgraft-fleet")).unwrap();
    first.signal(Signal::TERM);
    second.wait_for("is it still mounted?");
}

#[test]
#[ignore = "needs etcd"]
fn by_default_only_the_orchestrators_of_one_host_share_artifacts() {
    let project = Project::new();
    let etcd = Etcd::start(&project, 1);
    let serve = |home| {
        let mut command = project.command(&format!("{SERVE} --etcd {}", etcd.urls()[0]));
        command.env("HOME", project.path(home));
        crate::process::Running::start(command)
    };
    let mut first = serve("here");
    first.wait_for("leading");
    serve("here").wait_for("standing by");
    serve("elsewhere").fail(&["is not where this fleet keeps its artifacts"]);
}

/// Writes `ca.pem`, and `cert.pem` and `key.pem` for both ends.
fn write_certificates(project: &Project) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    project.write("ca.pem", &authority.pem());
    project.write("cert.pem", &certificate.pem());
    project.write("key.pem", &key.serialize_pem());
}

#[test]
#[ignore = "needs etcd"]
fn etcd_with_tls_and_a_password_whose_tokens_expire() {
    let project = long_project();
    write_certificates(&project);
    project.write("signing", "the key that signs tokens");
    let flags = "--cert-file cert.pem --key-file key.pem --trusted-ca-file ca.pem --client-cert-auth --bcrypt-cost 4 \
                 --auth-token jwt,priv-key=signing,sign-method=HS256,ttl=2s";
    let control = ["--cacert", "--cert", "--key"].into_iter().zip(["ca.pem", "cert.pem", "key.pem"]);
    let control: String = control.map(|(flag, file)| format!(" {flag} {}", project.path(file).display())).collect();
    let etcd = Etcd::start_with(&project, 1, flags, &control);
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add farm:hunter2",
        "role add farm",
        "role grant-permission farm readwrite --prefix /team/",
        "user grant-role farm farm",
        "auth enable",
    ] {
        etcd.control(command);
    }
    let certificates = "etcd_ca_file = 'ca.pem'\netcd_cert_file = 'cert.pem'\netcd_key_file = 'key.pem'";
    project.write("etcd.toml", &format!("{certificates}\netcd_user = 'farm'\netcd_prefix = '/team'"));
    project.write("password", "\u{feff}hunter2\r\n");
    let serve = |flags: &str, password: &str| {
        let arguments = format!("{SERVE} --etcd {} --artifacts blobs --config etcd.toml{flags}", etcd.urls()[0]);
        let mut command = project.command(&arguments);
        command.env("EVGRAFT_ETCD_PASSWORD", password);
        Running::start(command)
    };
    serve("", "").fail(&["`etcd_user` needs `etcd_password_file`"]);
    serve("", "wrong").fail(&["invalid user ID or password"]);
    serve(" --set etcd_prefix=/other", "hunter2").fail(&["permission denied"]);
    serve(" --set etcd_key_file=ca.pem", "hunter2").fail(&["must be PEM files"]);
    serve(" --set etcd_ca_file=cert.pem", "hunter2").wait_for("invalid peer certificate");

    let mut leader = Orchestrator::ready(serve(" --set etcd_password_file=password --log trace", ""), "leading");
    let run = project.start_sweep(&format!("--out out --server {}", leader.url));
    leader.process.wait_for("sweep 1 submitted");
    // Every token given so far is outdated by this, and the next has expired by the time of the first result.
    etcd.control("--user root:root role add another");
    std::thread::sleep(std::time::Duration::from_secs(4));
    let _worker = project.start(&format!("worker --slots 1 --server {}", leader.url));
    assert_undisturbed(&project, run);
    leader.process.signal(Signal::TERM);
    let leader = leader.process.succeed();
    assert_eq!((leader.count("stepping down"), leader.count("hunter2")), (0, 0));
}

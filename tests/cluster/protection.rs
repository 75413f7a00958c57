//! An orchestrator that lacks the TLS or the tokens of its fleet.

use rustix::process::Signal;

use super::etcd::Etcd;
use crate::{project::Project, security::TOKENS_ONLY};

const SECURED: &str = "--config keys/server/settings.toml";
const OPEN: &str = "--log info";

fn project() -> Project {
    let project = Project::new();
    project.start("credentials init keys").succeed();
    project
}

#[test]
fn a_state_folder_keeps_its_protection_until_it_is_lowered_on_purpose() {
    let project = project();
    project.edit("sweep.toml", r#", "cnn-target", "cnn-union", "cnn-two-stage""#, "");
    let serve = |flags: &str| project.start(&format!("serve --listen 127.0.0.1:0 --state farm {flags}"));
    let run_locally = || project.sweep(&format!("--out out --state farm --workers 1 {SECURED}"));
    run_locally();
    serve(OPEN).wait_for("leading");
    serve(SECURED).wait_for("leading");
    run_locally();
    serve(OPEN).fail(&["uses TLS and tokens", "--lower-protection"]);
    serve(TOKENS_ONLY).fail(&["uses TLS ("]);
    serve(&format!("{SECURED} --set tokens_file=")).fail(&["uses tokens"]);

    serve(&format!("{TOKENS_ONLY} --lower-protection")).wait_for("leading");
    serve(TOKENS_ONLY).wait_for("leading");
    serve(OPEN).fail(&["uses tokens"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_weaker_orchestrator_neither_joins_a_secured_fleet_nor_takes_it_over() {
    let project = project();
    let etcd = Etcd::start(&project, 1);
    let stores = format!("--etcd {} --artifacts blobs", etcd.urls()[0]);
    let serve = |flags: &str, ready: &str| {
        let mut orchestrator = project.start(&format!("serve --listen 127.0.0.1:0 {stores} {flags}"));
        orchestrator.wait_for(ready);
        orchestrator
    };
    let first = serve(OPEN, "leading");
    let mut secured = serve(SECURED, "standing by");
    let early = serve(OPEN, "standing by");
    // Frozen, so that the secured one is the next to lead.
    early.signal(Signal::STOP);
    first.signal(Signal::TERM);
    secured.wait_for("leading");
    early.signal(Signal::CONT);

    assert_eq!(serve(OPEN, "uses TLS and tokens").fail(&[]).count("standing by"), 0);
    secured.signal(Signal::TERM);
    assert_eq!(early.fail(&["uses TLS and tokens"]).count("leading"), 0);
    serve("--lower-protection", "leading");
}

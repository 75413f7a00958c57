//! What deleting frees in etcd and on S3.

use rustix::process::Signal;

use super::farm::Farm;

/// The marker, two corpora and the vectors. Uploads stay for an hour.
const KEPT_OBJECTS: usize = 4;

#[test]
#[ignore = "needs etcd and S3"]
fn deleting_frees_what_no_other_sweep_uses_whoever_leads() {
    let farm = Farm::new();
    let project = &farm.project;
    let (leader, mut standby) = (farm.leader(""), farm.standby());
    let _worker = farm.worker(&[&leader.url]);
    let server = format!("--server {} --server {}", leader.url, standby.url);
    let command = |command: &str| project.start(&format!("sweep {command} {server}")).succeed();
    let keys = |prefix| farm.etcd.json(&format!("get /evgraft/state/{prefix} --prefix --keys-only"))["count"].clone();

    project.edit("sweep.toml", "draws = 12", "draws = 1");
    project.edit("sweep.toml", "epochs = 30", "epochs = 2");
    command("run sweep.toml --out first");
    let shared = farm.objects();
    project.edit("sweep.toml", r#""cnn-union""#, r#""cnn-union", "cnn-two-stage""#);
    assert_eq!(command("run sweep.toml --out second").run_and_reused(), (2, 2));
    assert!(keys("result/") == 6 && farm.objects() > shared && shared > KEPT_OBJECTS);

    command("delete 2");
    assert_eq!((keys("result/"), farm.objects()), (2.into(), shared));
    leader.process.signal(Signal::TERM);
    standby.process.wait_for("leading");
    command("export 1 --out exported");
    assert_eq!(project.read("exported/report.html"), project.read("first/report.html"));
    command("delete 1");
    assert_eq!((keys(""), farm.objects()), (1.into(), KEPT_OBJECTS), "only the header is left in etcd");
}

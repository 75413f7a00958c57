//! The dashboard and the metrics over HTTP. `dashboard/browser.js` tests them in a browser.

use std::{thread, time::Duration};

use crate::security::{Farm, TOKENS_ONLY};

fn sign_in(farm: &Farm, form: &str) -> String {
    farm.http("POST /login", &["content-type: application/x-www-form-urlencoded"], form)
}

fn header<'a>(answer: &'a str, name: &str) -> &'a str {
    answer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(answer)
}

#[test]
fn every_page_needs_the_right_to_read() {
    let farm = Farm::start(TOKENS_ONLY);
    let [admin, worker] = ["admin", "worker"].map(|name| format!("authorization: Bearer {}", farm.token(name)));
    for (path, found) in [
        ("/", 200),
        ("/workers", 200),
        ("/searches", 200),
        ("/searches/1", 404),
        ("/metrics", 200),
        ("/sweeps/1", 404),
        ("/sweeps/1/cells", 404),
    ] {
        let request = format!("GET {path}");
        let statuses = [&[][..], &[worker.as_str()], &[admin.as_str()]].map(|headers| farm.status(&request, headers));
        assert_eq!(statuses, [401, 403, found], "{path}");
    }
    assert_eq!(farm.status(&format!("GET /?token={}", farm.token("admin")), &[]), 401);
    assert_eq!(["GET /healthz", "GET /readyz"].map(|request| farm.status(request, &["host: pod.test"])), [200; 2]);
    assert!(header(&farm.http("GET /", &[], ""), "content-security-policy").starts_with("default-src 'none'"));
}

#[test]
fn a_session_is_no_token_and_ends_when_signed_out() {
    let farm = Farm::start(TOKENS_ONLY);
    let token = farm.token("admin");
    assert!(sign_in(&farm, &format!("token={}", "a".repeat(5000))).starts_with("HTTP/1.1 413"));
    let answer = sign_in(&farm, &format!("token={token}&next=//other.test"));
    assert!(header(&answer, "location") == "/" && !answer.contains(&token));

    let session = header(&answer, "set-cookie").split(';').next().unwrap();
    let cookie = format!("cookie: other=1; {session}");
    assert_eq!(farm.status("GET /", &[&cookie]), 200);
    assert_eq!(farm.status("GET /", &[&session.replace("evgraft=", "authorization: Bearer ")]), 401);
    let grpc = farm.http("POST /evgraft.v1.SweepService/GetSweep", &[&cookie, "content-type: application/grpc"], "");
    assert_eq!(header(&grpc, "grpc-status"), "16");
    assert_eq!([farm.status("POST /logout", &[&cookie]), farm.status("GET /", &[&cookie])], [303, 401]);
}

/// Asks again for a while, since the log may be ahead of the pages.
fn assert_has(farm: &Farm, path: &str, texts: &[&str]) {
    let mut answer = String::new();
    for _ in 0..600 {
        answer = farm.http(&format!("GET {path}"), &[], "");
        if answer.len() < 40_000 && texts.iter().all(|text| answer.contains(text)) {
            return;
        }
        thread::sleep(Duration::from_millis(100));
    }
    panic!("{texts:?} in {answer}");
}

#[test]
fn pages_and_metrics_follow_a_sweep_and_do_not_grow_with_it() {
    let mut farm = Farm::start("");
    farm.project.edit("sweep.toml", r#", "cnn-target", "cnn-union", "cnn-two-stage"]"#, "]\nname = '<b>'");
    farm.project.edit("sweep.toml", "seeds = [0, 4]\ndraws = 1", "seeds = [0]\ndraws = 5000");
    farm.project.start_sweep(&format!("--out out --server {}", farm.url)).wait_for("waiting for a worker");
    assert_has(&farm, "/", &["&lt;b&gt;", "10,000 cells to go"]);
    assert_has(&farm, "/sweeps/1", &["waiting for a worker to connect", "5,000 cells: 0 done"]);
    assert_has(&farm, "/metrics", &["evgraft_leader 1\n", r#"{state="pending"} 10000"#, r#"{reason="no_worker"} 2"#]);

    let _worker = farm.project.start(&format!("worker --server {} --slots 3 --name <i>", farm.url));
    farm.server.wait_for("sweep 1 ended");
    assert_has(&farm, "/sweeps/1", &["succeeded", "5,000 cells: 5,000 done", "Seeds of the target type"]);
    assert_has(&farm, "/sweeps/1/cells?from=9850", &[">9949<", "from=9750", "from=9950"]);
    assert_has(&farm, "/workers", &["&lt;i&gt;", "idle"]);
    let metrics = [r#"cells{state="done"} 10000"#, r#"total{outcome="succeeded"} 2"#, r#"cores{state="free"} 3"#];
    assert_has(&farm, "/metrics", &metrics);
}

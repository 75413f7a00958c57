//! `/metrics`, in the OpenMetrics text that Prometheus reads. No label holds a user's text, so the series are few.

use std::sync::{Arc, atomic::AtomicU64};

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{Site, census::Census};
use crate::{
    api::{Caller, Right, Role},
    fleet::Fleet,
    schedule::{Capacity, Waiting},
    store::JobState,
};

type Label = [(&'static str, &'static str); 1];

pub(super) async fn text(State(site): State<Arc<Site>>, caller: Option<Extension<Caller>>) -> Response {
    let Some(Extension(caller)) = caller else {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (StatusCode::UNAUTHORIZED, challenge, "the metrics need a token\n").into_response();
    };
    if let Err(cause) = caller.require(&[Right::Read]) {
        return (StatusCode::FORBIDDEN, cause + "\n").into_response();
    }
    let mut metrics = Metrics(Registry::with_prefix("evgraft"));
    let leads = i64::from(matches!(site.role, Role::Leader(_)));
    metrics.0.register("leader", "1 on the leader, and 0 on a standby", ConstGauge::new(leads));
    if let Role::Leader(fleet) = &site.role {
        metrics.describe(fleet).await;
    }
    let mut text = String::new();
    match encode(&mut text, &metrics.0) {
        Ok(()) => ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

struct Metrics(Registry);

impl Metrics {
    fn gauge(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (&'static str, f64)>,
    ) {
        let family = Family::<Label, Gauge<f64, AtomicU64>>::default();
        for (which, value) in values {
            family.get_or_create(&[(label, which)]).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    async fn describe(&mut self, fleet: &Fleet) {
        let (census, totals) = (Census::take(fleet).await, fleet.totals().await);
        let jobs = JobState::ALL
            .map(|state| (state.name(), totals.jobs.iter().filter(|&&other| other == state).count() as f64));
        self.gauge("jobs", "Sweeps that are kept, the trials of searches included", "state", jobs);
        let cells = [("done", totals.done), ("failed", totals.failed), ("pending", totals.pending)];
        self.gauge("cells", "Cells of those sweeps", "state", cells.map(|(state, count)| (state, count as f64)));

        let running = ConstGauge::new(census.tasks(|waiting| waiting.running) as i64);
        self.0.register("tasks_running", "Tasks on workers", running);
        let waiting =
            census.running.iter().map(|(_, waiting)| *waiting).chain([Waiting::default()]).flat_map(Waiting::reasons);
        self.gauge(
            "tasks_waiting",
            "Tasks that wait",
            "reason",
            waiting.map(|(label, count, _)| (label, count.into())),
        );

        let attempts = Family::<Label, Counter>::default();
        for (outcome, count) in [("succeeded", totals.attempts.succeeded), ("failed", totals.attempts.failed)] {
            attempts.get_or_create(&[("outcome", outcome)]).inc_by(count);
        }
        self.0.register("task_attempts", "Attempts that workers have reported to this leader", attempts);
        let lost = Counter::<u64>::default();
        lost.inc_by(totals.attempts.workers_lost);
        self.0.register("workers_lost", "Workers that left with tasks or stopped answering", lost);

        let workers = census.workers.iter().map(|worker| (worker.load.state(), 1.0));
        let workers = workers.chain(["idle", "working", "draining"].map(|state| (state, 0.0)));
        self.gauge("workers", "Connected workers", "state", workers);
        let mut resource = |name, help, unit: f64, amount: fn(&Capacity) -> u32| {
            let offered = census.of_workers(|worker| amount(&worker.load.capacity)) as f64;
            let used = census.of_workers(|worker| amount(&worker.load.used)) as f64;
            self.gauge(name, help, "state", [("used", used * unit), ("free", (offered - used) * unit)]);
        };
        resource("cores", "The workers' cores", 0.001, |capacity| capacity.host.compute);
        resource("memory_bytes", "The workers' memory", 1_048_576.0, |capacity| capacity.host.memory_mib);
        resource("devices", "The workers' devices", 0.001, |capacity| {
            capacity.devices.iter().map(|device| device.compute).sum()
        });
    }
}

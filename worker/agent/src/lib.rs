//! A worker process: takes tasks from an orchestrator and runs them.

mod assignment;
mod cache;
mod device;
mod ledger;
mod machine;
mod session;
mod slots;
mod uplink;

use std::{
    io,
    num::NonZeroU16,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use cache::Cache;
pub use device::{Device, DeviceError};
use evgraft_core::{settings::Settings, task::TASK_VERSIONS};
use evgraft_proto::{PROTOCOL_VERSION, Servers, v1};
use ledger::Ledger;
pub use machine::cores;
use session::Sessions;
use slots::Slots;
use tokio::{sync::Notify, task::JoinError, time::sleep};
use uplink::Uplink;

/// A task looks at its cancel flag at every step, so one that takes this long to stop is stuck.
const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// How long a worker whose tasks have ended waits to hear that their results are durable.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(15);

pub struct Options {
    /// The addresses at which the orchestrator may be.
    pub servers: Servers,
    pub name: String,
    pub device: Device,
    /// How many tasks run at once, each on one thread.
    pub slots: NonZeroU16,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("cannot use the cache folder {}: {error}", path.display())]
    Cache { path: PathBuf, error: io::Error },
    #[error("the orchestrator turned this worker away: {0}")]
    Refused(String),
    #[error("too many compute threads are stuck: start the worker again")]
    Stuck,
    #[error("internal error: {0}")]
    Internal(#[from] JoinError),
}

/// What outlives a connection.
struct Worker {
    cache: Cache,
    slots: Arc<Slots>,
    uplink: Uplink,
    ledger: Mutex<Ledger>,
    ledger_changed: Notify,
}

/// Works, and connects again whenever the connection is lost. `stop` returns each time that the worker is asked to
/// stop: after the first it finishes its tasks, and after the second it hands them back.
pub async fn run(options: Options, settings: &Settings, mut stop: impl AsyncFnMut()) -> Result<(), AgentError> {
    let Options { servers, name, device, slots } = options;
    let memory_mib = settings.memory_mib.unwrap_or_else(machine::memory_mib);
    let hello = v1::Hello {
        protocol_version: PROTOCOL_VERSION,
        task_versions: TASK_VERSIONS.map(|(kind, version)| (kind.into(), version)).into(),
        version: env!("CARGO_PKG_VERSION").into(),
        name,
        machine: machine::name(),
        instance: Some(rand::random()),
        host: Some(v1::Capacity { compute: 1000 * u32::from(slots.get()), memory_mib }),
        devices: device.offer()?,
        claims: Vec::new(),
    };
    let path = settings.artifact_cache();
    let worker = Arc::new(Worker {
        cache: Cache::open(&path, u64::from(settings.cache_mib) << 20)
            .map_err(|error| AgentError::Cache { path, error })?,
        slots: Slots::new(slots.get().into(), settings.task_limit, STOP_PATIENCE),
        uplink: Uplink::default(),
        ledger: Mutex::default(),
        ledger_changed: Notify::new(),
    });
    tracing::info!(slots, memory_mib, "starting");

    let live = async {
        let ending = tokio::select! {
            () = stop() => Ok(()),
            () = worker.slots.overrun() => Err(AgentError::Stuck),
        };
        worker.drain(settings.drain, stop).await;
        ending
    };
    tokio::select! {
        ending = live => ending,
        error = Sessions::new(servers, hello, worker.clone()).run() => Err(error),
        never = worker.cache.keep_trim() => match never {},
    }
}

impl Worker {
    fn record<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        self.ledger_changed.notify_one();
        change(&mut self.ledger.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn until(&self, holds: fn(&Ledger) -> bool) {
        while !holds(&self.ledger.lock().unwrap_or_else(PoisonError::into_inner)) {
            self.ledger_changed.notified().await;
        }
    }

    async fn drain(&self, limit: Duration, mut stop: impl AsyncFnMut()) {
        self.record(Ledger::drain);
        tracing::info!("draining: running tasks have {} seconds to end, or until another signal", limit.as_secs());
        let finished = tokio::select! {
            biased;
            () = self.until(Ledger::is_idle) => true,
            () = sleep(limit) => false,
            () = stop() => false,
        };
        if !finished {
            tracing::info!("handing the running tasks back");
            self.record(|ledger| ledger.cancel_all());
        }
        tokio::select! {
            () = self.until(Ledger::is_settled) => tracing::info!("drained"),
            () = sleep(DELIVERY_PATIENCE) => tracing::warn!("no orchestrator took the last results, so their tasks may run again"),
            () = stop() => {}
        }
    }
}

//! A worker process: takes tasks from an orchestrator and runs them.

mod assignment;
mod cache;
mod device;
mod session;
mod slots;

use std::{convert::Infallible, io, num::NonZeroU16, path::PathBuf, sync::Arc, time::Duration};

use cache::Cache;
pub use device::{Device, DeviceError};
use evgraft_proto::{PROTOCOL_VERSION, Servers, v1};
use session::{Session, SessionEnd};
use slots::Slots;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Options {
    /// The addresses at which the orchestrator may be.
    pub servers: Servers,
    pub name: String,
    pub device: Device,
    /// How many tasks run at once, each on one thread.
    pub slots: NonZeroU16,
    /// `None` sets no limit.
    pub memory_mib: Option<u32>,
    /// The folder of fetched artifacts, which the workers of a host can share.
    pub cache: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("cannot use the cache folder {}: {error}", path.display())]
    Cache { path: PathBuf, error: io::Error },
    #[error("cannot start a compute thread: {0}")]
    Thread(io::Error),
    #[error("the orchestrator turned this worker away: {0}")]
    Refused(String),
}

/// What outlives a connection.
struct Worker {
    cache: Cache,
    slots: Slots,
}

/// Works for ever, and connects again whenever the connection is lost. It returns only for what waiting cannot mend.
pub async fn run(options: Options) -> Result<Infallible, AgentError> {
    let Options { mut servers, name, device, slots, memory_mib, cache } = options;
    let host = v1::Capacity { compute: 1000 * u32::from(slots.get()), memory_mib: memory_mib.unwrap_or(u32::MAX) };
    let hello = v1::Hello { protocol_version: PROTOCOL_VERSION, name, host: Some(host), devices: device.offer()? };
    let worker = Arc::new(Worker {
        cache: Cache::open(&cache).map_err(|error| AgentError::Cache { path: cache, error })?,
        slots: Slots::start(slots.get().into()).map_err(AgentError::Thread)?,
    });

    let mut pause = FIRST_PAUSE;
    loop {
        let end = match Session::open(&mut servers, hello.clone(), worker.clone()).await {
            Ok(session) => {
                tracing::info!(slots, "connected");
                pause = FIRST_PAUSE;
                session.work().await
            }
            Err(end) => end,
        };
        match end {
            SessionEnd::Refused(reason) => return Err(AgentError::Refused(reason)),
            SessionEnd::Lost(cause) if pause == FIRST_PAUSE => tracing::info!("{cause}; trying until it is back"),
            SessionEnd::Lost(cause) => tracing::debug!("{cause}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

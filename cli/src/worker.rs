//! `evgraft worker`: runs a worker.

use std::{
    io::{self, Write},
    num::NonZeroU16,
};

pub use evgraft_agent::cores;
use evgraft_agent::{AgentError, Device};
use evgraft_core::settings::Settings;
use evgraft_proto::Servers;
use tokio::runtime::Builder;

use crate::{block_on, options::Options, signals::StopRequests, sweep::Remote};

/// Run tasks for an orchestrator
///
/// On SIGTERM or Ctrl-C it finishes its running tasks and exits. A second signal hands them back.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft worker --server http://127.0.0.1:7070 --slots 4")]
pub struct Arguments {
    #[command(flatten)]
    remote: Remote,
    /// `cpu` or `cuda:N`
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// How many tasks run at once, each on one core [default: one for each core that has 1 GiB of memory]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU16>,
    /// The worker's name in `evgraft workers` and in the orchestrator's log [default: its process id]
    #[arg(long)]
    name: Option<String>,
}

/// Call it before any thread is started.
pub fn run(arguments: Arguments, options: &Options, settings: &Settings) -> anyhow::Result<()> {
    keep_candle_on_one_thread();
    let agent = evgraft_agent::Options {
        servers: Servers::parse(arguments.remote.required(settings)?, settings)?,
        name: arguments.name.unwrap_or_else(|| format!("pid {}", std::process::id())),
        device: arguments.device,
        slots: arguments.slots.unwrap_or_else(cores),
    };
    block_on(Builder::new_current_thread(), async {
        let mut stop = StopRequests::catch(options.supervised)?;
        let ending = evgraft_agent::run(agent, settings, async || stop.next().await).await;
        if let (true, Err(refusal @ AgentError::Refused(_))) = (options.supervised, &ending) {
            // This tells the command that started it not to start another.
            write!(io::stdout(), "{refusal}").and_then(|()| io::stdout().flush()).ok();
        }
        Ok(ending?)
    })
}

/// A task has one core. Candle has no setting for that but these variables, which it reads for each matrix product.
#[expect(unsafe_code)]
fn keep_candle_on_one_thread() {
    for name in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"] {
        // SAFETY: the process has only its main thread so far, so nothing else reads the environment.
        unsafe { std::env::set_var(name, "1") };
    }
}

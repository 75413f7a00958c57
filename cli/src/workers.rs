//! `evgraft workers`: lists a fleet's workers.

use std::io::{self, Write};

use anyhow::anyhow;
use comfy_table::{Table, presets};
use evgraft_core::{settings::Settings, suggest::printable};
use evgraft_orchestrator::{
    api::list_workers,
    fleet::WorkerStatus,
    schedule::{Amount, Capacity, Load},
};
use evgraft_proto::{Servers, describe};
use serde_json::{Value, json};
use tokio::runtime::Builder;

use crate::{block_on, sweep::Remote, terminal::say};

/// List the workers of a fleet, and how busy they are
#[derive(clap::Args)]
#[command(after_help = "Example:\n  evgraft workers --server http://127.0.0.1:7070")]
pub struct Arguments {
    #[command(flatten)]
    remote: Remote,
    /// Print a JSON array in place of the table
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, settings: &Settings) -> anyhow::Result<()> {
    let workers = block_on(Builder::new_current_thread(), async {
        let connection = Servers::parse(arguments.remote.required(settings)?, settings)?.connect().await?;
        list_workers(connection).await.map_err(|status| anyhow!(describe(&status)))
    })?;
    if arguments.json {
        writeln!(io::stdout(), "{}", workers.iter().map(to_json).collect::<Value>())?;
    } else if workers.is_empty() {
        say("no worker is connected");
    } else {
        writeln!(io::stdout(), "{}", table(&workers))?;
    }
    Ok(())
}

/// In cores, or in devices.
fn compute(amount: Amount) -> f64 {
    f64::from(amount.compute) / 1000.0
}

fn to_json(WorkerStatus { id, name, machine, version, load }: &WorkerStatus) -> Value {
    let resources = |Capacity { host, devices }: &Capacity| {
        let device = |&device: &Amount| json!({"share": compute(device), "memory_mib": device.memory_mib});
        json!({"cores": compute(*host), "memory_mib": host.memory_mib, "devices": devices.iter().map(device).collect::<Value>()})
    };
    json!({
        "id": id.0,
        "name": name,
        "machine": machine,
        "version": version,
        "state": load.state(),
        "tasks": load.tasks,
        "capacity": resources(&load.capacity),
        "used": resources(&load.used),
    })
}

fn table(workers: &[WorkerStatus]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(["id", "name", "machine", "version", "state", "tasks", "cores", "memory (MiB)", "devices"]);
    for WorkerStatus { id, name, machine, version, load } in workers {
        let Load { capacity, used, tasks, .. } = load;
        let devices_used = used.devices.iter().fold(0.0, |sum, &device| sum + compute(device));
        table.add_row([
            id.to_string(),
            printable(name),
            printable(machine),
            printable(version),
            load.state().into(),
            tasks.to_string(),
            format!("{}/{}", compute(used.host), compute(capacity.host)),
            format!("{}/{}", used.host.memory_mib, capacity.host.memory_mib),
            if capacity.devices.is_empty() {
                "-".into()
            } else {
                format!("{devices_used:.1}/{}", capacity.devices.len())
            },
        ]);
    }
    table.trim_fmt()
}

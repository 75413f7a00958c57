//! What this machine has to offer.

use std::num::NonZeroU16;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// What the largest task counts as. A smaller machine still offers this much: better to try a task than to leave it
/// waiting for ever.
const LEAST_MEMORY_MIB: u32 = 1024;

/// The cores that this machine has the memory to keep busy.
pub fn cores() -> NonZeroU16 {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cores = cores.min((memory_mib() / LEAST_MEMORY_MIB) as usize);
    cores.try_into().map_or(NonZeroU16::MAX, |cores| NonZeroU16::new(cores).unwrap_or(NonZeroU16::MIN))
}

pub fn name() -> String {
    System::host_name().unwrap_or_default()
}

/// The machine's memory, or the limit of this process's cgroup if that is lower.
pub fn memory_mib() -> u32 {
    let mut system = System::new();
    system.refresh_memory();
    let own_group = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    let limit = own_group.or_else(|| system.cgroup_limits());
    let bytes = limit.map_or(system.total_memory(), |limit| limit.total_memory);
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX).max(LEAST_MEMORY_MIB)
}

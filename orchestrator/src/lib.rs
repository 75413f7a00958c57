//! Plans sweeps, schedules their tasks, stores the results and reports them.

pub mod plan;
pub mod report;

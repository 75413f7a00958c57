//! Plans sweeps, schedules their tasks, stores the results and reports them.

pub mod api;
pub mod artifacts;
pub mod credentials;
pub mod fleet;
pub mod gather;
pub mod leadership;
pub mod plan;
pub mod report;
pub mod schedule;
pub mod store;
mod web;

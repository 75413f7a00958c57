//! End-to-end tests that drive the real binary. They are one target, so that it is linked once.

mod cluster;
mod dashboard;
mod faults;
mod jobs;
mod process;
mod project;
mod refusals;
mod remote;
mod reuse;
mod search;
mod security;
mod workers;

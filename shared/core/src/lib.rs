//! What the orchestrator and the workers agree on: ids, specs, tasks, scores and stored formats. No tensors.

pub mod cnn;
pub mod fleet;
pub mod folder;
pub mod id;
pub mod outcome;
pub mod random;
pub mod search;
pub mod security;
pub mod settings;
pub mod spec;
pub mod stored;
pub mod suggest;
pub mod task;

//! Sweep specs: the file that a user writes, and the sweep that a client submits. Both are valid once they exist.

mod experiment;
mod file;
mod method;
mod search;
mod space;
mod sweep;
#[cfg(test)]
mod tests;
mod tuning;

pub use experiment::{Design, Experiment, Invalid, MAX_CELLS, Split};
pub use file::{CorpusPaths, DEFAULT_MODEL, MAX_SPEC_BYTES, SpecError, SweepSpec, VectorSource};
pub use method::Method;
pub use search::{Rung, Sampler, Search};
pub use space::{Dimension, Point, Range};
pub use sweep::Sweep;
pub use tuning::Tuning;

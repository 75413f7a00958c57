//! The type-extension protocol of Nguyen et al. 2016, and the methods that it compares.

pub mod cnn;
mod error;
mod inputs;
mod methods;
mod protocol;
mod runner;
#[cfg(test)]
mod testing;
pub mod text;

pub use error::Error;
pub use inputs::Inputs;
pub use runner::{Output, Runner};

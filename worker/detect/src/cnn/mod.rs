//! The convolutional network of Nguyen et al. 2016, section 3.2.

mod batch;
mod kernels;
mod learner;
mod model;
mod network;
mod shape;
#[cfg(test)]
mod tests;
mod train;
mod weights;

pub use learner::Learner;
pub use model::{EmbeddedText, Model};
pub use network::{Dropout, Network};
pub use train::{Budget, Examples, Label, train};
pub use weights::Weights;

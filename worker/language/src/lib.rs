//! Word vectors and pretrained models.

mod hub;
mod vectors;

pub use hub::{HubError, ModelSource};
pub use vectors::{Imported, VectorsError, WordVectors, import_file, import_model};

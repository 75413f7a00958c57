//! What can go wrong in importing or reading word vectors.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use crate::HubError;

#[derive(Debug, thiserror::Error)]
pub enum VectorsError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: {fault}", path.display())]
    Malformed { path: PathBuf, fault: String },
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error("a row of {found} values cannot hold a vector of {dim}")]
    RowLength { found: usize, dim: usize },
}

impl VectorsError {
    /// Whether the machine or the network is at fault and not the input, so that another try may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Io { .. } | Self::Hub(HubError::Download { .. }))
    }

    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(super) fn malformed(path: &Path, fault: impl fmt::Display) -> Self {
        Self::Malformed { path: path.into(), fault: fault.to_string() }
    }
}

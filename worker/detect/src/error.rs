//! Why a task failed, and whether another try could succeed.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use evgraft_core::{cnn::BadSetting, stored::StoredError};
use evgraft_language::VectorsError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cancelled")]
    Cancelled,
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    #[error("the task was not given its input {0}")]
    MissingInput(String),
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    Vectors(#[from] VectorsError),
    #[error(transparent)]
    Setting(#[from] BadSetting),
    #[error("{wanted} seeds were asked for, but `{target}` has only {available} triggers in the training corpus")]
    TooFewTriggers { target: String, wanted: u32, available: usize },
    #[error("training gave scores that are not numbers: check the scale of the word vectors, and `cnn.epsilon`")]
    Diverged,
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl Error {
    /// Whether the fault lies with this machine, so that the same task may succeed later or elsewhere.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Cancelled | Self::Read { .. } => true,
            Self::Vectors(error) => error.is_transient(),
            _ => false,
        }
    }

    pub(crate) fn unless_cancelled(cancel: &AtomicBool) -> Result<(), Self> {
        if cancel.load(Ordering::Relaxed) { Err(Self::Cancelled) } else { Ok(()) }
    }
}

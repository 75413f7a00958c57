//! The hardware that a worker computes on.

use std::str::FromStr;

use evgraft_proto::v1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    /// One GPU by its number, or all of them.
    Cuda(Option<u32>),
}

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("expected `cpu` or `cuda:N`")]
    Unknown,
    #[error("this evgraft was built without CUDA, so it cannot use a GPU: use `--device cpu`")]
    NoCuda,
}

impl FromStr for Device {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self, DeviceError> {
        match text.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(None)),
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(number)) => Ok(Self::Cuda(Some(number))),
                _ => Err(DeviceError::Unknown),
            },
        }
    }
}

impl Device {
    /// The accelerators to offer the orchestrator.
    pub(crate) fn offer(self) -> Result<Vec<v1::Capacity>, DeviceError> {
        match self {
            Self::Cpu => Ok(Vec::new()),
            Self::Cuda(_) => Err(DeviceError::NoCuda),
        }
    }
}

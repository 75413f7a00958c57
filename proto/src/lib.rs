//! The gRPC protocol, package `evgraft.v1`, and the calls that clients and workers both make.

mod connect;
mod connection;
mod transfer;

pub use connect::{ConnectError, LEADER_KEY, Servers, describe, is_loopback};
pub use connection::{Connection, SLOW_PING_TIMEOUT};
use evgraft_core::outcome::Scores;
pub use prost_types::Timestamp;
pub use transfer::{ArtifactClient, CHUNK_BYTES, TransferError};

pub mod v1 {
    tonic::include_proto!("evgraft.v1");
}

/// The `.proto` files as an encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Raise it when a worker of the old version could not serve an orchestrator of the new one.
pub const PROTOCOL_VERSION: u32 = 1;

/// A message with repeated parts is closed once it is this large, which keeps it well under gRPC's 4 MiB.
pub const FULL_MESSAGE_BYTES: usize = 1 << 20;

macro_rules! convert_scores {
    ($from:ty => $to:ty) => {
        impl From<$from> for $to {
            fn from(scores: $from) -> Self {
                Self {
                    precision: scores.precision,
                    recall: scores.recall,
                    f1: scores.f1,
                    f1_argmax: scores.f1_argmax,
                    average_precision: scores.average_precision,
                    f1_unmasked: scores.f1_unmasked,
                    recall_unseen: scores.recall_unseen,
                }
            }
        }
    };
}

convert_scores!(Scores => v1::Scores);
convert_scores!(v1::Scores => Scores);

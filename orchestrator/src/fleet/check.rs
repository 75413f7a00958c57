//! Makes the client's checks of a sweep's inputs again, since anything may call the API.

use evgraft_core::{
    spec::Sweep,
    stored::{Stored, VectorTable},
    task::Vectors,
};
use futures::{TryStreamExt, future};
use tokio::task::spawn_blocking;

use super::{Fleet, FleetError};
use crate::{artifacts::ArtifactError, plan};

/// More than the line that starts a stored value.
const HEAD_BYTES: usize = 64;

impl Fleet {
    pub(super) async fn check(&self, sweep: &Sweep) -> Result<(), FleetError> {
        self.claim_inputs(sweep).await?;
        self.check_vectors(sweep).await?;
        self.check_corpora(sweep).await
    }

    /// The same checks, as far as the inputs are stored.
    pub(super) async fn check_stored(&self, sweep: &Sweep) -> Result<(), FleetError> {
        let unless_absent = |checked| match checked {
            Err(FleetError::Artifact(ArtifactError::Missing(_) | ArtifactError::Damaged(_))) => Ok(()),
            other => other,
        };
        unless_absent(self.check_vectors(sweep).await)?;
        unless_absent(self.check_corpora(sweep).await)
    }

    pub(super) async fn claim_inputs(&self, sweep: &Sweep) -> Result<(), FleetError> {
        for id in sweep.artifacts() {
            if !self.claim_if_stored(id).await? {
                return Err(ArtifactError::Missing(id).into());
            }
        }
        Ok(())
    }

    async fn check_corpora(&self, sweep: &Sweep) -> Result<(), FleetError> {
        let _turn = self.corpus_turn.lock().await;
        let (train, scored) = self.corpora(sweep).await?;
        let experiment = sweep.experiment().clone();
        spawn_blocking(move || plan::check(&experiment, &train, &scored).map_err(FleetError::invalid)).await?
    }

    async fn check_vectors(&self, sweep: &Sweep) -> Result<(), FleetError> {
        let Some(Vectors::Artifact(id)) = sweep.vectors() else { return Ok(()) };
        let (mut chunks, mut head) = (self.artifacts.read(id).await?, Vec::new());
        while head.len() < HEAD_BYTES
            && let Some(chunk) = chunks.try_next().await?
        {
            head.extend(chunk.iter().take(HEAD_BYTES));
        }
        let Err(cause) = VectorTable::from_bytes(&head) else { return Ok(()) };
        if head.len() >= HEAD_BYTES {
            // Only the hash of the whole tells a damaged table, which a client uploads again, from a wrong artifact.
            chunks.try_for_each(|_| future::ok(())).await?;
        }
        Err(FleetError::invalid(format!(
            "`vectors` names the artifact {id}, but {cause}. `evgraft upload vectors` makes one, and prints its id"
        )))
    }
}

//! The scores of the sweeps that are being looked at. A board follows its sweep as a watcher does, a page of cells at a
//! time, so the fleet's lock is held briefly and a refresh fetches only what is new.

use std::{
    collections::VecDeque,
    sync::{Arc, PoisonError},
};

use tokio::{sync::Mutex, task::spawn_blocking};

use crate::{
    fleet::{CellOutcome, Cursor, Fleet, FleetError},
    report::{CellState, Scoreboard},
    schedule::JobId,
};

const MOST_BOARDS: usize = 4;

type Followed = Arc<Mutex<Option<(Scoreboard, Cursor)>>>;

/// The last one used is at the back.
#[derive(Default)]
pub(super) struct Boards(std::sync::Mutex<VecDeque<(JobId, Followed)>>);

impl Boards {
    fn followed(&self, id: JobId) -> Followed {
        let mut boards = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = boards.iter().position(|(other, _)| *other == id).and_then(|place| boards.remove(place));
        let followed = known.map(|(_, followed)| followed).unwrap_or_default();
        if boards.len() == MOST_BOARDS {
            boards.pop_front();
        }
        boards.push_back((id, followed.clone()));
        followed
    }

    /// Brings the board of a sweep, given as JSON, up to date, and hands it to `look` on a thread that may block.
    pub async fn with<T: Send + 'static>(
        &self,
        fleet: &Fleet,
        id: JobId,
        sweep: &str,
        look: impl FnOnce(&Scoreboard) -> T + Send + 'static,
    ) -> Result<T, FleetError> {
        let mut followed = self.followed(id).lock_owned().await;
        loop {
            let seen = followed.as_ref().map(|(_, cursor)| *cursor).unwrap_or_default();
            let changes = fleet.changes(id, seen).await?;
            let mut board = match followed.take() {
                Some((board, cursor)) if cursor.epoch == changes.cursor.epoch => board,
                _ => Scoreboard::pending(
                    serde_json::from_str(sweep).map_err(|error| FleetError::Invalid(error.to_string()))?,
                ),
            };
            for cell in changes.cells {
                let state = match cell.outcome {
                    CellOutcome::Pending => CellState::Pending,
                    CellOutcome::Done { scores, .. } => CellState::Done { scores, details: None },
                    CellOutcome::Failed { cause } => CellState::Failed { cause: cause.to_string() },
                };
                board.set(cell.index as usize, state);
            }
            if changes.next.is_some() {
                return Ok(spawn_blocking(move || look(&followed.insert((board, changes.cursor)).0)).await?);
            }
            *followed = Some((board, changes.cursor));
        }
    }
}

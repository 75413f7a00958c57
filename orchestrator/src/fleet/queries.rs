//! Answers about jobs. A watcher pulls what it has not seen, so a slow one holds nothing up and queues nothing.

use evgraft_proto::FULL_MESSAGE_BYTES;
use tokio::sync::watch;

use super::{CellOutcome, CellReport, Fleet, FleetError, Job, JobStatus, State, job::Cells};
use crate::schedule::JobId;

const MOST_CELLS_A_PAGE: usize = 1000;
/// More than a cell's message takes, apart from its texts.
const CELL_BYTES: usize = 256;

/// How much of a job's log of ended cells a watcher has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub epoch: u64,
    pub seen: usize,
}

pub struct Changes {
    pub status: JobStatus,
    pub cells: Vec<CellReport>,
    pub cursor: Cursor,
    /// `None` when there are more cells to be had at once.
    pub next: Option<watch::Receiver<()>>,
}

impl Fleet {
    /// The job's status, and its sweep as JSON.
    pub async fn job(&self, id: JobId) -> Result<(JobStatus, String), FleetError> {
        let mut state = self.state.lock().await;
        Ok((state.status(id)?, state.job(id)?.record.sweep.clone()))
    }

    /// At most `limit` cells from `first` on, and the first cell of the next page if there is one.
    pub async fn cells(
        &self,
        id: JobId,
        first: u32,
        limit: usize,
    ) -> Result<(Vec<CellReport>, Option<u32>), FleetError> {
        let mut state = self.state.lock().await;
        let cells = self.load_cells(&mut state, id).await?;
        let page = page(cells, (first..=u32::MAX).take(limit));
        let next = page.last().map(|last| last.index + 1).filter(|&next| cells.report(next).is_some());
        Ok((page, next))
    }

    /// The cells that have ended since `cursor`; from the start, if the cursor is from before a restart.
    pub async fn changes(&self, id: JobId, cursor: Cursor) -> Result<Changes, FleetError> {
        let mut state = self.state.lock().await;
        let cells = self.load_cells(&mut state, id).await?;
        let seen = if cursor.epoch == cells.epoch { cursor.seen.min(cells.log.len()) } else { 0 };
        let page = page(cells, cells.log[seen..].iter().copied());
        let cursor = Cursor { epoch: cells.epoch, seen: seen + page.len() };
        let caught_up = cursor.seen == cells.log.len();
        let next = Some(state.job(id)?.changed.subscribe()).filter(|_| caught_up);
        Ok(Changes { status: state.status(id)?, cells: page, cursor, next })
    }

    async fn load_cells<'a>(&self, state: &'a mut State, id: JobId) -> Result<&'a Cells, FleetError> {
        if state.job(id)?.cells.is_none() {
            self.replan(state, id).await?;
        }
        state.job(id)?.cells.as_ref().ok_or(FleetError::UnknownJob(id))
    }
}

fn page(cells: &Cells, indices: impl Iterator<Item = u32>) -> Vec<CellReport> {
    let mut bytes = 0;
    let has_room = |cell: &CellReport| {
        let room = bytes < FULL_MESSAGE_BYTES;
        let cause = if let CellOutcome::Failed { cause } = &cell.outcome { cause.len() } else { 0 };
        bytes += CELL_BYTES + cell.target.len() + cause;
        room
    };
    indices.take(MOST_CELLS_A_PAGE).map_while(|index| cells.report(index)).take_while(has_room).collect()
}

impl State {
    pub(super) fn job(&mut self, id: JobId) -> Result<&mut Job, FleetError> {
        self.jobs.get_mut(&id).ok_or(FleetError::UnknownJob(id))
    }

    pub(super) fn status(&mut self, id: JobId) -> Result<JobStatus, FleetError> {
        let workers = self.sessions.len();
        Ok(self.job(id)?.status(workers))
    }
}

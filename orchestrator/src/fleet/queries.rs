//! Answers about jobs. A watcher pulls what it has not seen, so a slow one holds nothing up and queues nothing.

use evgraft_proto::FULL_MESSAGE_BYTES;
use tokio::sync::{MutexGuard, watch};

use super::{CellOutcome, CellReport, Fleet, FleetError, Job, JobStatus, State, job::Cells};
use crate::{schedule::JobId, store::JobState};

pub const MOST_A_PAGE: usize = 1000;
/// The cells of jobs that have ended stay in memory for the last few jobs, and for more while they are small.
const CACHED_JOBS: std::ops::RangeInclusive<usize> = 2..=256;
const CACHED_CELLS: u32 = 300_000;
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

/// Which jobs to list. The default is all but the trials of searches.
#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    pub owner: Option<String>,
    pub state: Option<JobState>,
    pub search: Option<u64>,
}

impl Fleet {
    /// At most `limit` of the jobs older than `after`, newest first, without the trials of searches.
    pub async fn jobs(&self, after: Option<JobId>, limit: usize) -> Vec<JobStatus> {
        self.jobs_where(&JobFilter::default(), after, limit).await
    }

    pub async fn jobs_where(&self, filter: &JobFilter, after: Option<JobId>, limit: usize) -> Vec<JobStatus> {
        let wanted = |Job { record, .. }: &&Job| {
            record.search == filter.search
                && filter.owner.as_ref().is_none_or(|owner| *owner == record.owner)
                && filter.state.is_none_or(|state| state == record.state)
        };
        let state = self.state.lock().await;
        let older = state.jobs.range(..after.unwrap_or(JobId(u64::MAX))).rev().map(|(_, job)| job);
        older.filter(wanted).take(limit).map(|job| job.status(state.sessions.len())).collect()
    }

    pub async fn status(&self, id: JobId) -> Result<JobStatus, FleetError> {
        self.state.lock().await.status(id)
    }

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
        self.cells_where(id, first, limit, |_| true).await
    }

    pub async fn cells_where(
        &self,
        id: JobId,
        first: u32,
        limit: usize,
        wanted: impl Fn(&CellOutcome) -> bool,
    ) -> Result<(Vec<CellReport>, Option<u32>), FleetError> {
        let state = self.with_cells(id).await?;
        let cells = state.cells(id)?;
        let from =
            |first: u32| (first..cells.outcomes.len() as u32).filter(|&cell| wanted(&cells.outcomes[cell as usize]));
        let page = page(cells, from(first).take(limit));
        let next = page.last().and_then(|last| from(last.index + 1).next());
        Ok((page, next))
    }

    /// The cells that have ended since `cursor`; from the start, if the cursor is from before a restart or a retry.
    pub async fn changes(&self, id: JobId, cursor: Cursor) -> Result<Changes, FleetError> {
        let mut state = self.with_cells(id).await?;
        let cells = state.cells(id)?;
        let seen = if cursor.epoch == cells.epoch { cursor.seen.min(cells.log.len()) } else { 0 };
        let page = page(cells, cells.log[seen..].iter().copied());
        let cursor = Cursor { epoch: cells.epoch, seen: seen + page.len() };
        let caught_up = cursor.seen == cells.log.len();
        let next = Some(state.job(id)?.changed.subscribe()).filter(|_| caught_up);
        Ok(Changes { status: state.status(id)?, cells: page, cursor, next })
    }

    /// The state, with the job's cells in it.
    async fn with_cells(&self, id: JobId) -> Result<MutexGuard<'_, State>, FleetError> {
        let mut turn = None;
        loop {
            let mut state = self.state.lock().await;
            if state.job(id)?.cells.is_some() {
                state.cache(id);
                return Ok(state);
            }
            drop(state);
            // Whoever had the turn may have loaded them.
            match turn {
                None => turn = Some(self.turn(id).await?),
                Some(_) => drop(self.load(id).await?),
            }
        }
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
    indices.take(MOST_A_PAGE).map_while(|index| cells.report(index)).take_while(has_room).collect()
}

impl State {
    fn cells(&self, id: JobId) -> Result<&Cells, FleetError> {
        self.jobs.get(&id).and_then(|job| job.cells.as_ref()).ok_or(FleetError::UnknownJob(id))
    }

    /// Notes that an ended job's cells were used, and lets go of those that were used longest ago.
    pub(super) fn cache(&mut self, id: JobId) {
        if self.cached.back() == Some(&id) || self.jobs.get(&id).is_none_or(Job::is_running) {
            return;
        }
        self.cached.retain(|&other| other != id);
        self.cached.push_back(id);
        let mut cells: u32 =
            self.cached.iter().filter_map(|id| self.jobs.get(id)).map(|job| job.record.tally.cells).sum();
        while self.cached.len() > *if cells > CACHED_CELLS { CACHED_JOBS.start() } else { CACHED_JOBS.end() } {
            if let Some(job) = self.cached.pop_front().and_then(|oldest| self.jobs.get_mut(&oldest)) {
                (job.cells, cells) = (None, cells - job.record.tally.cells);
            }
        }
    }

    pub(super) fn job(&mut self, id: JobId) -> Result<&mut Job, FleetError> {
        self.jobs.get_mut(&id).ok_or(FleetError::UnknownJob(id))
    }

    pub(super) fn status(&mut self, id: JobId) -> Result<JobStatus, FleetError> {
        let workers = self.sessions.len();
        Ok(self.job(id)?.status(workers))
    }
}

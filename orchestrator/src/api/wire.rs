//! The orchestrator's types to and from the public messages, and its errors to gRPC codes.

use std::{fmt::Display, str::FromStr, time::SystemTime};

use evgraft_proto::v1;
use tonic::{Code, Status};

use crate::{
    artifacts::ArtifactError,
    fleet::{CellOutcome, CellReport, Cursor, FleetError, JobStatus, MOST_A_PAGE},
    schedule::{JobId, Waiting},
    store::{JobState, Slice, StoreError, Tally},
};

/// A status travels in a header, and clients refuse large ones.
const MOST_MESSAGE_BYTES: usize = 2000;

fn status(code: Code, error: impl Display) -> Status {
    let message = error.to_string();
    Status::new(code, &message[..message.floor_char_boundary(MOST_MESSAGE_BYTES)])
}

impl From<FleetError> for Status {
    fn from(error: FleetError) -> Self {
        let code = match &error {
            FleetError::Invalid(_) => Code::InvalidArgument,
            FleetError::TooLarge(_) => Code::ResourceExhausted,
            FleetError::UnknownJob(_) | FleetError::UnknownCell { .. } => Code::NotFound,
            FleetError::NotDone { .. } | FleetError::StillRunning(_) | FleetError::PartOfSearch { .. } => {
                Code::FailedPrecondition
            }
            FleetError::KeyReused(_) | FleetError::SearchKeyReused(_) => Code::AlreadyExists,
            FleetError::UnknownSearch(_) => Code::NotFound,
            FleetError::SearchRunning(_) => Code::FailedPrecondition,
            FleetError::Artifact(ArtifactError::Missing(_) | ArtifactError::Damaged(_)) => Code::FailedPrecondition,
            FleetError::BadResult(_) | FleetError::Store(StoreError::Record { .. }) => Code::DataLoss,
            FleetError::Store(StoreError::Unavailable(_)) | FleetError::Artifact(ArtifactError::Unavailable(_)) => {
                Code::Unavailable
            }
            FleetError::Artifact(ArtifactError::Io(error)) if error.kind() == std::io::ErrorKind::StorageFull => {
                Code::ResourceExhausted
            }
            FleetError::Store(_) | FleetError::Artifact(_) | FleetError::NotFreed { .. } | FleetError::Internal(_) => {
                Code::Internal
            }
        };
        status(code, error)
    }
}

impl From<ArtifactError> for Status {
    fn from(error: ArtifactError) -> Self {
        let code = match &error {
            ArtifactError::Missing(_) => Code::NotFound,
            ArtifactError::Damaged(_) => Code::DataLoss,
            ArtifactError::Io(error) if error.kind() == std::io::ErrorKind::StorageFull => Code::ResourceExhausted,
            ArtifactError::Unavailable(_) => Code::Unavailable,
            ArtifactError::Io(_) => Code::Internal,
        };
        status(code, error)
    }
}

pub(super) fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Status> {
    let refuse = |error| format!("`{field}` is not one that this server gave out, or is mistyped: {error}");
    text.parse().map_err(|error| status(Code::InvalidArgument, refuse(error)))
}

pub(super) fn required<T>(field: &str, value: Option<T>) -> Result<T, Status> {
    value.ok_or_else(|| Status::invalid_argument(format!("`{field}` is missing")))
}

/// Where a page starts, unless it is the first, and how many items it may have.
pub(super) struct Page<T> {
    pub token: Option<T>,
    pub limit: usize,
}

impl<T: FromStr<Err: Display>> Page<T> {
    pub fn read(size: u32, token: &str) -> Result<Self, Status> {
        let token = if token.is_empty() { None } else { Some(parse("page_token", token)?) };
        Ok(Self { token, limit: if size == 0 { MOST_A_PAGE } else { MOST_A_PAGE.min(size as usize) } })
    }
}

pub(super) fn write_token(next: Option<impl ToString>) -> String {
    next.map(|next| next.to_string()).unwrap_or_default()
}

pub(super) fn write_cursor(Cursor { epoch, seen }: Cursor) -> String {
    format!("{epoch}-{seen}")
}

pub(super) fn read_cursor(text: &str) -> Result<Cursor, Status> {
    if text.is_empty() {
        return Ok(Cursor::default());
    }
    let (epoch, seen) = text.split_once('-').unwrap_or((text, ""));
    Ok(Cursor { epoch: parse("cursor", epoch)?, seen: parse("cursor", seen)? })
}

const STATES: [(JobState, v1::SweepState); 4] = [
    (JobState::Running, v1::SweepState::Running),
    (JobState::Succeeded, v1::SweepState::Succeeded),
    (JobState::Failed, v1::SweepState::Failed),
    (JobState::Cancelled, v1::SweepState::Cancelled),
];

pub(super) fn write_state(state: JobState) -> v1::SweepState {
    STATES.iter().find(|pair| pair.0 == state).map(|pair| pair.1).unwrap_or_default()
}

pub(super) fn read_state(state: v1::SweepState) -> Option<JobState> {
    STATES.iter().find(|pair| pair.1 == state).map(|pair| pair.0)
}

impl From<JobStatus> for v1::SweepStatus {
    fn from(status: JobStatus) -> Self {
        let Tally { cells, done, reused, failed } = status.tally;
        Self {
            sweep_id: status.id.0,
            state: write_state(status.state).into(),
            cells,
            done,
            reused,
            failed,
            work_done: status.work_done,
            work_left: status.work_left,
            workers: status.workers,
            name: status.name,
            owner: status.owner,
            priority: status.priority,
            submit_time: Some(status.submitted.into()),
            end_time: status.ended.map(Into::into),
            search_id: status.search,
        }
    }
}

pub(super) fn read_status(status: Option<v1::SweepStatus>) -> Result<JobStatus, Status> {
    let status = required("status", status)?;
    let v1::SweepStatus { cells, done, reused, failed, .. } = status;
    Ok(JobStatus {
        id: JobId(status.sweep_id),
        state: required("state", read_state(status.state()))?,
        name: status.name,
        owner: status.owner,
        priority: status.priority,
        search: status.search_id,
        submitted: required("submit_time", status.submit_time.and_then(|time| SystemTime::try_from(time).ok()))?,
        ended: status.end_time.and_then(|time| time.try_into().ok()),
        tally: Tally { cells, done, reused, failed },
        work_done: status.work_done,
        work_left: status.work_left,
        workers: status.workers,
    })
}

impl From<Waiting> for v1::TaskCounts {
    fn from(Waiting { running, no_worker, too_large, busy, dependency, backoff }: Waiting) -> Self {
        Self { running, no_worker, too_large, busy, dependency, backoff }
    }
}

impl From<v1::TaskCounts> for Waiting {
    fn from(v1::TaskCounts { running, no_worker, too_large, busy, dependency, backoff }: v1::TaskCounts) -> Self {
        Self { running, no_worker, too_large, busy, dependency, backoff }
    }
}

pub(super) fn write_cell_state(outcome: &CellOutcome) -> v1::CellState {
    match outcome {
        CellOutcome::Pending => v1::CellState::Pending,
        CellOutcome::Done { .. } => v1::CellState::Done,
        CellOutcome::Failed { .. } => v1::CellState::Failed,
    }
}

impl From<CellReport> for v1::Cell {
    fn from(CellReport { index, method, target, seeds, draw, outcome }: CellReport) -> Self {
        let cell =
            Self { index, method, target, seeds, draw, state: write_cell_state(&outcome).into(), ..Self::default() };
        match outcome {
            CellOutcome::Pending => cell,
            CellOutcome::Failed { cause } => Self { error: cause.to_string(), ..cell },
            CellOutcome::Done { scores, details: Slice { artifact, bytes } } => Self {
                scores: Some(scores.into()),
                details: Some(v1::ArtifactSlice {
                    artifact_id: artifact.to_string(),
                    start: bytes.start,
                    end: bytes.end,
                }),
                ..cell
            },
        }
    }
}

impl TryFrom<v1::Cell> for CellReport {
    type Error = Status;

    fn try_from(cell: v1::Cell) -> Result<Self, Status> {
        let outcome = match cell.state() {
            v1::CellState::Unspecified | v1::CellState::Pending => CellOutcome::Pending,
            v1::CellState::Failed => CellOutcome::Failed { cause: cell.error.into() },
            v1::CellState::Done => {
                let slice = required("details", cell.details)?;
                let details =
                    Slice { artifact: parse("artifact_id", &slice.artifact_id)?, bytes: slice.start..slice.end };
                CellOutcome::Done { scores: required("scores", cell.scores)?.into(), details }
            }
        };
        Ok(Self {
            index: cell.index,
            method: cell.method,
            target: cell.target,
            seeds: cell.seeds,
            draw: cell.draw,
            outcome,
        })
    }
}

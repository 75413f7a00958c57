//! The orchestrator's types to and from the public messages, and its errors to gRPC codes.

use std::{fmt::Display, str::FromStr};

use evgraft_proto::v1;
use tonic::{Code, Status};

use crate::{
    artifacts::ArtifactError,
    fleet::{CellOutcome, CellReport, Cursor, FleetError, JobStatus},
    schedule::JobId,
    store::{JobState, Slice, Tally},
};

impl From<FleetError> for Status {
    fn from(error: FleetError) -> Self {
        let code = match &error {
            FleetError::Invalid(_) => Code::InvalidArgument,
            FleetError::UnknownJob(_) => Code::NotFound,
            FleetError::KeyReused(_) => Code::AlreadyExists,
            FleetError::Artifact(ArtifactError::Missing(_) | ArtifactError::Damaged(_)) => Code::FailedPrecondition,
            FleetError::Artifact(_) | FleetError::Store(_) | FleetError::Internal(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

impl From<ArtifactError> for Status {
    fn from(error: ArtifactError) -> Self {
        let code = match &error {
            ArtifactError::Missing(_) => Code::NotFound,
            ArtifactError::Damaged(_) => Code::DataLoss,
            ArtifactError::Aborted { .. } => Code::Aborted,
            ArtifactError::Io(error) if error.kind() == std::io::ErrorKind::StorageFull => Code::ResourceExhausted,
            ArtifactError::Io(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

pub(super) fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("`{field}`: {error}")))
}

pub(super) fn required<T>(field: &str, value: Option<T>) -> Result<T, Status> {
    value.ok_or_else(|| Status::invalid_argument(format!("`{field}` is missing")))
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

impl From<JobStatus> for v1::SweepStatus {
    fn from(status: JobStatus) -> Self {
        let JobStatus { id, state, tally: Tally { cells, done, reused, failed }, work_done, work_left, workers } =
            status;
        let state = STATES.iter().find(|pair| pair.0 == state).map(|pair| pair.1).unwrap_or_default().into();
        Self { sweep_id: id.0, state, cells, done, reused, failed, work_done, work_left, workers }
    }
}

pub(super) fn read_status(status: Option<v1::SweepStatus>) -> Result<JobStatus, Status> {
    let status = required("status", status)?;
    let state = required("state", STATES.iter().find(|pair| pair.1 == status.state()))?.0;
    let v1::SweepStatus { sweep_id, cells, done, reused, failed, work_done, work_left, workers, .. } = status;
    let tally = Tally { cells, done, reused, failed };
    Ok(JobStatus { id: JobId(sweep_id), state, tally, work_done, work_left, workers })
}

impl From<CellReport> for v1::Cell {
    fn from(CellReport { index, method, target, seeds, draw, outcome }: CellReport) -> Self {
        let cell = Self { index, method, target, seeds, draw, ..Self::default() };
        match outcome {
            CellOutcome::Pending => Self { state: v1::CellState::Pending.into(), ..cell },
            CellOutcome::Failed { cause } => {
                Self { state: v1::CellState::Failed.into(), error: cause.to_string(), ..cell }
            }
            CellOutcome::Done { scores, details: Slice { artifact, bytes } } => Self {
                state: v1::CellState::Done.into(),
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

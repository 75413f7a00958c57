//! Runs one assignment: fetches each task's inputs, computes it, and delivers its output.

use std::{
    collections::VecDeque,
    io::Cursor,
    mem,
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use evgraft_core::{
    id::{ArtifactId, BadId, TaskId},
    stored::Stored,
    task::Task,
};
use evgraft_detect::{Inputs, Output};
use evgraft_proto::{
    ArtifactClient, FULL_MESSAGE_BYTES, TransferError,
    v1::{self, FaultKind, task_result::Outcome},
};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::{Worker, cache::Pinned, slots::SlotError};

/// A group that takes this long was misjudged. Its unstarted tasks go back, for idle workers to take.
const GROUP_PATIENCE: Duration = Duration::from_millis(250);
/// A cell's output up to this size travels with its result, which saves a call and a file.
const MOST_INLINE_BYTES: usize = 256 << 10;

pub struct Assignment {
    worker: Arc<Worker>,
    attempt: u64,
    queue: VecDeque<(CancellationToken, v1::AssignedTask)>,
    unsent: Vec<v1::TaskResult>,
    unsent_bytes: usize,
}

struct Fault(FaultKind, String);

impl Fault {
    fn returned() -> Self {
        Self(FaultKind::Returned, String::new())
    }

    fn transient(cause: impl ToString) -> Self {
        Self(FaultKind::Transient, cause.to_string())
    }

    fn of_fetch(error: TransferError) -> Self {
        match error {
            TransferError::Missing(_) | TransferError::Damaged(_) => {
                Self(FaultKind::InputLost, format!("{error}; run the sweep again to restore it"))
            }
            _ => Self::transient(format!("cannot fetch an input: {error}")),
        }
    }

    fn result(self, id: String) -> v1::TaskResult {
        let fault = v1::TaskFault { kind: self.0.into(), message: self.1 };
        v1::TaskResult { id, outcome: Some(Outcome::Fault(fault)), ..Default::default() }
    }
}

impl From<BadId> for Fault {
    fn from(error: BadId) -> Self {
        Self::transient(error)
    }
}

impl From<SlotError> for Fault {
    fn from(error: SlotError) -> Self {
        let kind = match error {
            SlotError::Panic(_) => FaultKind::Task,
            SlotError::Hung(_) => FaultKind::Hung,
            SlotError::Start(_) | SlotError::Gone => FaultKind::Transient,
        };
        Self(kind, error.to_string())
    }
}

impl Assignment {
    pub fn accept(worker: Arc<Worker>, assignment: v1::Assignment) -> Self {
        let queue = worker.record(|ledger| ledger.accept(&assignment)).into_iter().zip(assignment.tasks).collect();
        Self { worker, attempt: assignment.attempt, queue, unsent: Vec::new(), unsent_bytes: 0 }
    }

    pub async fn run(mut self) {
        let worker = self.worker.clone();
        let mut patience = pin!(tokio::time::sleep(GROUP_PATIENCE));
        while let Some((cancel, task)) = self.queue.pop_front() {
            let mut running = pin!(cancel.run_until_cancelled(execute(&worker, &task)));
            let result = tokio::select! {
                result = &mut running => result,
                () = &mut patience => {
                    for (_, unstarted) in mem::take(&mut self.queue) {
                        self.push(Fault::returned().result(unstarted.id));
                    }
                    self.flush();
                    running.await
                }
            };
            let result = result.unwrap_or_else(|| Err(Fault::returned()));
            self.push(result.unwrap_or_else(|fault| fault.result(task.id.clone())));
        }
        self.flush();
    }

    fn push(&mut self, result: v1::TaskResult) {
        self.unsent_bytes += prost::Message::encoded_len(&result);
        self.unsent.push(result);
        if self.unsent_bytes >= FULL_MESSAGE_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.unsent_bytes = 0;
        let results = mem::take(&mut self.unsent);
        if !results.is_empty() {
            self.worker.record(|ledger| ledger.report(v1::TaskResults { attempt: self.attempt, results }));
        }
    }
}

async fn execute(worker: &Worker, assigned: &v1::AssignedTask) -> Result<v1::TaskResult, Fault> {
    let id: TaskId = assigned.id.parse()?;
    // Another id means another version of the task, whose result must not be stored under this one.
    let task = Task::from_bytes(&assigned.task).ok().filter(|task| task.id() == id).ok_or_else(|| {
        Fault::transient("the worker's evgraft computes this kind of task differently: run the orchestrator's version")
    })?;

    let (mut inputs, mut pins) = (Inputs::default(), Vec::new());
    for artifact in task.artifacts() {
        inputs.artifacts.insert(artifact, fetch(worker, artifact, &mut pins).await?);
    }
    for (dependency, artifact) in &assigned.dependencies {
        inputs.dependencies.insert(dependency.parse()?, fetch(worker, artifact.parse()?, &mut pins).await?);
    }

    let kind = if matches!(task, Task::StageOne(_)) { "stage I" } else { "cell" };
    tracing::debug!(task = ?id, "started {kind}");
    let computed = worker.slots.run(move |runner, stop| {
        let (started, _pins) = (Instant::now(), pins);
        (runner.run(&task, &inputs, stop), started.elapsed())
    });
    let (output, took) = computed.await?;
    let Output { artifact, scores } = output.map_err(|error| {
        Fault(if error.is_transient() { FaultKind::Transient } else { FaultKind::Task }, error.to_string())
    })?;
    tracing::debug!(task = ?id, ?took, "finished {kind}");

    let is_cell = scores.is_some();
    let outcome = if is_cell && artifact.len() <= MOST_INLINE_BYTES {
        Outcome::Inline(artifact.into())
    } else {
        let uploaded = upload(worker, artifact.into(), !is_cell).await;
        Outcome::Uploaded(uploaded.map_err(|error| Fault::transient(format!("cannot store the output: {error}")))?)
    };
    let (micros, scores) = (took.as_micros() as u64, scores.map(Into::into));
    Ok(v1::TaskResult { id: assigned.id.clone(), micros, scores, outcome: Some(outcome) })
}

async fn fetch(worker: &Worker, id: ArtifactId, pins: &mut Vec<Pinned>) -> Result<PathBuf, Fault> {
    let pinned = worker.cache.fetch(id, &worker.uplink).await.map_err(Fault::of_fetch)?;
    Ok(pins.push_mut(pinned).path.clone())
}

async fn upload(worker: &Worker, bytes: Bytes, keep: bool) -> Result<v1::UploadedOutput, TransferError> {
    let to_hash = bytes.clone();
    let id = spawn_blocking(move || ArtifactId::of(&to_hash)).await.map_err(std::io::Error::from)?;
    if keep {
        worker.cache.insert(id, bytes.clone()).await?;
    }
    let send = |server: ArtifactClient| {
        let source = Cursor::new(bytes.clone());
        async move { server.upload(id, source).await }
    };
    worker.uplink.transfer(send).await?;
    Ok(v1::UploadedOutput { artifact_id: id.to_string(), size: bytes.len() as u64 })
}

//! Runs one assignment: fetches each task's inputs, computes it, and delivers its output.

use std::{
    collections::VecDeque,
    io::Cursor,
    mem,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use evgraft_core::{
    fleet::Attempt,
    id::{ArtifactId, BadId, TaskId},
    stored::Stored,
    task::Task,
};
use evgraft_detect::{Inputs, Output};
use evgraft_proto::{
    FULL_MESSAGE_BYTES, TransferError,
    v1::{self, FaultKind, task_result::Outcome, work_request},
};
use tokio::task::spawn_blocking;

use crate::session::Link;

/// A group that takes this long was misjudged. Its unstarted tasks go back, for idle workers to take.
const GROUP_PATIENCE: Duration = Duration::from_millis(250);
/// A cell's output up to this size travels with its result, which saves a call and a file.
const MOST_INLINE_BYTES: usize = 256 << 10;

type Queued = (Arc<AtomicBool>, v1::AssignedTask);

pub struct Assignment {
    link: Link,
    attempt: Attempt,
    queue: VecDeque<Queued>,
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

impl Assignment {
    pub fn new(link: Link, attempt: Attempt, queue: VecDeque<Queued>) -> Self {
        Self { link, attempt, queue, unsent: Vec::new(), unsent_bytes: 0 }
    }

    pub async fn run(mut self) -> Attempt {
        let link = self.link.clone();
        let mut patience = pin!(tokio::time::sleep(GROUP_PATIENCE));
        while let Some((cancel, task)) = self.queue.pop_front() {
            let mut running = pin!(execute(&link, cancel, &task));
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
            self.push(result.unwrap_or_else(|fault| fault.result(task.id.clone())));
        }
        self.flush();
        self.attempt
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
            self.link.send(work_request::Message::Results(v1::TaskResults { attempt: self.attempt.0, results }));
        }
    }
}

async fn execute(link: &Link, cancel: Arc<AtomicBool>, assigned: &v1::AssignedTask) -> Result<v1::TaskResult, Fault> {
    if cancel.load(Ordering::Relaxed) {
        return Err(Fault::returned());
    }
    let id: TaskId = assigned.id.parse()?;
    // Another id means another version of the task, whose result must not be stored under this one.
    let task = Task::from_bytes(&assigned.task).ok().filter(|task| task.id() == id).ok_or_else(|| {
        Fault::transient("the worker's evgraft computes this kind of task differently: run the orchestrator's version")
    })?;

    let fetch = async |artifact| link.worker.cache.fetch(artifact, &link.artifacts).await.map_err(Fault::of_fetch);
    let mut inputs = Inputs::default();
    for artifact in task.artifacts() {
        inputs.artifacts.insert(artifact, fetch(artifact).await?);
    }
    for (dependency, artifact) in &assigned.dependencies {
        inputs.dependencies.insert(dependency.parse()?, fetch(artifact.parse()?).await?);
    }

    let kind = if matches!(task, Task::StageOne(_)) { "stage I" } else { "cell" };
    tracing::debug!(task = ?id, "started {kind}");
    let flag = cancel.clone();
    let computed = link.worker.slots.run(move |runner| {
        let started = Instant::now();
        (runner.run(&task, &inputs, &flag), started.elapsed())
    });
    let (output, took) = computed.await.map_err(|panic| Fault(FaultKind::Task, format!("internal error: {panic}")))?;
    let Output { artifact, scores } = output.map_err(|error| match error {
        _ if cancel.load(Ordering::Relaxed) => Fault::returned(),
        _ if error.is_transient() => Fault::transient(error),
        _ => Fault(FaultKind::Task, error.to_string()),
    })?;
    tracing::debug!(task = ?id, ?took, "finished {kind}");

    let is_cell = scores.is_some();
    let outcome = if is_cell && artifact.len() <= MOST_INLINE_BYTES {
        Outcome::Inline(artifact.into())
    } else {
        let uploaded = upload(link, artifact, !is_cell).await;
        Outcome::Uploaded(uploaded.map_err(|error| Fault::transient(format!("cannot store the output: {error}")))?)
    };
    let (micros, scores) = (took.as_micros() as u64, scores.map(Into::into));
    Ok(v1::TaskResult { id: assigned.id.clone(), micros, scores, outcome: Some(outcome) })
}

async fn upload(link: &Link, bytes: Vec<u8>, keep: bool) -> Result<v1::UploadedOutput, TransferError> {
    let worker = link.worker.clone();
    let name = move || -> std::io::Result<_> {
        let id = ArtifactId::of(&bytes);
        if keep {
            worker.cache.insert(id, &bytes)?;
        }
        Ok((id, bytes))
    };
    let (id, bytes) = spawn_blocking(name).await.map_err(std::io::Error::from)??;
    let size = bytes.len() as u64;
    link.artifacts.upload(id, Cursor::new(bytes)).await?;
    Ok(v1::UploadedOutput { artifact_id: id.to_string(), size })
}

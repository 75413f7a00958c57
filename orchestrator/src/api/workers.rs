//! The worker service.

use std::{sync::Arc, time::Duration};

use evgraft_core::{
    suggest::{printable, quoted},
    task::TASK_VERSIONS,
};
use evgraft_proto::{
    PROTOCOL_VERSION,
    v1::{self, task_result::Outcome, work_request, work_response, worker_service_server::WorkerService},
};
use futures::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api, Replies, Reply,
    wire::{parse, required},
};
use crate::{
    fleet::{AssignedTask, Fleet, Greeting, Order, Output, Payload, TaskReport},
    schedule::{Attempt, Capacity, Claim, Failure, Fault, Offer, Place, WorkerId},
};

/// A fault's message is cut to this many characters, since it is stored and sent with every cell that it fails.
const MOST_MESSAGE_CHARS: usize = 1000;
const MOST_NAME_CHARS: usize = 100;
const MOST_DEVICES: usize = 64;
/// Later attempts are numbered from the highest one claimed, so it must leave room for them.
const HIGHEST_ATTEMPT: u64 = u64::MAX / 2;

#[tonic::async_trait]
impl WorkerService for Api {
    type WorkStream = Replies<v1::WorkResponse>;

    async fn work(&self, request: Request<Streaming<v1::WorkRequest>>) -> Reply<Self::WorkStream> {
        let mut messages = request.into_inner();
        let Some(work_request::Message::Hello(hello)) = messages.message().await?.and_then(|first| first.message)
        else {
            return Err(Status::invalid_argument("a worker's first message must be a Hello"));
        };
        let (greeting, offer) = read_hello(hello)?;

        // The session has a task of its own, so that the worker leaves the fleet however this call ends.
        let (fleet, (joined, orders)) = (self.0.clone(), oneshot::channel());
        tokio::spawn(async move {
            let (worker, orders) = fleet.join(greeting, offer).await;
            if joined.send(orders).is_ok()
                && let Err(status) = listen(&fleet, worker, messages).await
            {
                tracing::debug!("worker {worker}'s stream ended: {}", status.message());
            }
            fleet.leave(worker).await;
        });
        let orders = orders.await.map_err(|_| Status::unavailable("the orchestrator is stopping"))?;
        let welcome = work_response::Message::Welcome(v1::Welcome { lease_ms: self.0.lease().as_millis() as u64 });
        let messages = stream::iter([welcome]).chain(UnboundedReceiverStream::new(orders).map(write_order));
        Ok(Response::new(messages.map(|message| Ok(v1::WorkResponse { message: Some(message) })).boxed()))
    }
}

/// Releases may differ, so that workers can be upgraded one by one, as long as they would give the same results.
fn incompatibility(hello: &v1::Hello) -> Option<String> {
    let tasks =
        TASK_VERSIONS.map(|(kind, ours)| (format!("`{kind}` task"), hello.task_versions.get(kind).copied(), ours));
    let mut versions = [("protocol".into(), Some(hello.protocol_version), PROTOCOL_VERSION)].into_iter().chain(tasks);
    versions.find_map(|(what, theirs, ours)| {
        let theirs = theirs.filter(|&theirs| theirs != ours)?;
        Some(format!(
            "its {what} version is {theirs}, and that of the orchestrator (evgraft {}) is {ours}: upgrade the {}",
            env!("CARGO_PKG_VERSION"),
            if theirs < ours { "worker" } else { "orchestrator" },
        ))
    })
}

fn read_hello(hello: v1::Hello) -> Result<(Greeting, Offer), Status> {
    let [name, machine, version] =
        [&hello.name, &hello.machine, &hello.version].map(|text| clean(text, MOST_NAME_CHARS));
    if let Some(reason) = incompatibility(&hello) {
        tracing::warn!(machine, version, "worker {} is turned away: {reason}", quoted(&name));
        return Err(Status::failed_precondition(reason));
    }
    if hello.devices.len() > MOST_DEVICES {
        return Err(Status::invalid_argument(format!("a worker may offer at most {MOST_DEVICES} devices")));
    }
    let devices = hello.devices.into_iter().map(Into::into).collect();
    let capacity = Capacity { host: required("host", hello.host)?.into(), devices };
    let claims = hello.claims.into_iter().map(read_claim).collect::<Result<_, _>>()?;
    Ok((Greeting { name, machine, version }, Offer { instance: hello.instance, capacity, claims }))
}

fn read_claim(v1::Claim { attempt, running, device, ids }: v1::Claim) -> Result<Claim, Status> {
    if attempt > HIGHEST_ATTEMPT {
        return Err(Status::invalid_argument(format!("no orchestrator gave out attempt {attempt}")));
    }
    let place = running.then(|| device.map_or(Place::Cpu, |index| Place::Device(index as usize)));
    let tasks = ids.iter().map(|id| parse("ids", id)).collect::<Result<_, _>>()?;
    Ok(Claim { attempt: Attempt(attempt), place, tasks })
}

fn clean(text: &str, most_chars: usize) -> String {
    printable(text).chars().take(most_chars).collect()
}

async fn listen(fleet: &Arc<Fleet>, worker: WorkerId, mut messages: Streaming<v1::WorkRequest>) -> Result<(), Status> {
    while let Some(request) = messages.message().await? {
        match request.message {
            Some(work_request::Message::Results(v1::TaskResults { attempt, results })) => {
                let reports = results.into_iter().map(read_result).collect::<Result<_, _>>()?;
                fleet.report(worker, Attempt(attempt), reports).await;
            }
            Some(work_request::Message::Drain(_)) => fleet.drain(worker).await,
            _ => fleet.heartbeat(worker).await,
        }
    }
    Ok(())
}

fn write_order(order: Order) -> work_response::Message {
    let write_task = |AssignedTask { id, encoded, dependencies }| v1::AssignedTask {
        id: id.to_string(),
        task: encoded,
        dependencies: dependencies.iter().map(|(task, artifact)| (task.to_string(), artifact.to_string())).collect(),
    };
    match order {
        Order::Run { attempt, place, tasks } => work_response::Message::Assignment(v1::Assignment {
            attempt: attempt.0,
            device: if let Place::Device(index) = place { Some(index as u32) } else { None },
            tasks: tasks.into_iter().map(write_task).collect(),
        }),
        Order::Cancel { attempt, task } => {
            work_response::Message::Cancel(v1::CancelTask { attempt: attempt.0, id: task.to_string() })
        }
        Order::Acknowledge { messages } => work_response::Message::Acknowledgement(v1::Acknowledgement { messages }),
    }
}

fn read_result(result: v1::TaskResult) -> Result<TaskReport, Status> {
    let output = |payload| Ok(Output { payload, scores: result.scores.map(Into::into) });
    let outcome = match required("outcome", result.outcome)? {
        Outcome::Inline(bytes) => output(Payload::Inline(bytes)),
        Outcome::Uploaded(uploaded) => {
            output(Payload::Uploaded { artifact: parse("artifact_id", &uploaded.artifact_id)?, size: uploaded.size })
        }
        Outcome::Fault(fault) => Err(Failure {
            fault: match fault.kind() {
                v1::FaultKind::Task => Fault::Task,
                v1::FaultKind::Transient | v1::FaultKind::Unspecified => Fault::Transient,
                v1::FaultKind::InputLost => Fault::InputLost,
                v1::FaultKind::Returned => Fault::Returned,
                v1::FaultKind::Hung => Fault::Hung,
            },
            message: clean(&fault.message, MOST_MESSAGE_CHARS).into(),
        }),
    };
    Ok(TaskReport { task: parse("id", &result.id)?, took: Duration::from_micros(result.micros), outcome })
}

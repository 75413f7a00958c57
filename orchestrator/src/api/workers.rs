//! The worker service.

use std::{sync::Arc, time::Duration};

use evgraft_core::suggest::{printable, quoted};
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
    fleet::{AssignedTask, Fleet, Order, Output, Payload, TaskReport},
    schedule::{Amount, Attempt, Capacity, Failure, Fault, Place, WorkerId},
};

/// A fault's message is cut to this many characters, since it is stored and sent with every cell that it fails.
const MOST_MESSAGE_CHARS: usize = 1000;

#[tonic::async_trait]
impl WorkerService for Api {
    type WorkStream = Replies<v1::WorkResponse>;

    async fn work(&self, request: Request<Streaming<v1::WorkRequest>>) -> Reply<Self::WorkStream> {
        let mut messages = request.into_inner();
        let Some(work_request::Message::Hello(hello)) = messages.message().await?.and_then(|first| first.message)
        else {
            return Err(Status::invalid_argument("a worker's first message must be a Hello"));
        };
        if hello.protocol_version != PROTOCOL_VERSION {
            return Err(Status::failed_precondition(format!(
                "this worker speaks protocol version {}, and the orchestrator version {PROTOCOL_VERSION}: upgrade the older one",
                hello.protocol_version
            )));
        }
        let amount = |v1::Capacity { compute, memory_mib }| Amount { compute, memory_mib };
        let devices = hello.devices.into_iter().map(amount).collect();
        let capacity = Capacity { host: amount(required("host", hello.host)?), devices };

        // The session has a task of its own, so that the worker leaves the fleet however this call ends.
        let (fleet, (joined, orders)) = (self.0.clone(), oneshot::channel());
        tokio::spawn(async move {
            let (worker, orders) = fleet.join(quoted(&hello.name), capacity).await;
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

async fn listen(fleet: &Arc<Fleet>, worker: WorkerId, mut messages: Streaming<v1::WorkRequest>) -> Result<(), Status> {
    while let Some(request) = messages.message().await? {
        match request.message {
            Some(work_request::Message::Results(v1::TaskResults { attempt, results })) => {
                let reports = results.into_iter().map(read_result).collect::<Result<_, _>>()?;
                fleet.report(worker, Attempt(attempt), reports).await;
            }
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
            },
            message: printable(&fault.message).chars().take(MOST_MESSAGE_CHARS).collect::<String>().into(),
        }),
    };
    Ok(TaskReport { task: parse("id", &result.id)?, took: Duration::from_micros(result.micros), outcome })
}

//! One connection to an orchestrator, from the greeting until it is lost.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use evgraft_core::fleet::Attempt;
use evgraft_proto::{
    ArtifactClient, Servers, describe,
    v1::{self, work_request, work_response, worker_service_client::WorkerServiceClient},
};
use tokio::{sync::mpsc, task::JoinSet, time::MissedTickBehavior};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{Code, Status, Streaming};

use crate::{Worker, assignment::Assignment};

const HEARTBEATS_A_LEASE: u32 = 4;

pub enum SessionEnd {
    Lost(String),
    /// Connecting again would not help.
    Refused(String),
}

impl From<Status> for SessionEnd {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::FailedPrecondition | Code::InvalidArgument | Code::Unimplemented => Self::Refused(describe(&status)),
            Code::Unauthenticated | Code::PermissionDenied => Self::Refused(describe(&status)),
            _ => Self::Lost(describe(&status)),
        }
    }
}

/// What an assignment needs of its session.
#[derive(Clone)]
pub struct Link {
    pub worker: Arc<Worker>,
    pub artifacts: ArtifactClient,
    outbox: mpsc::UnboundedSender<work_request::Message>,
}

impl Link {
    /// A message to a lost connection is dropped: the orchestrator has taken the tasks back by then.
    pub fn send(&self, message: work_request::Message) {
        self.outbox.send(message).ok();
    }
}

/// Dropping it stops its tasks.
pub struct Session {
    link: Link,
    inbox: Streaming<v1::WorkResponse>,
    lease: Duration,
    running: JoinSet<Attempt>,
    /// The flag that cancels each task, by the task's id.
    cancels: HashMap<Attempt, HashMap<String, Arc<AtomicBool>>>,
}

impl Session {
    pub async fn open(servers: &mut Servers, hello: v1::Hello, worker: Arc<Worker>) -> Result<Self, SessionEnd> {
        let channel = servers.connect().await.map_err(|error| SessionEnd::Lost(error.to_string()))?;
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let link = Link { worker, artifacts: ArtifactClient::new(channel.clone()), outbox };
        link.send(work_request::Message::Hello(hello));
        let outgoing = UnboundedReceiverStream::new(outgoing).map(|message| v1::WorkRequest { message: Some(message) });
        let mut inbox = WorkerServiceClient::new(channel).work(outgoing).await?.into_inner();
        let Some(work_response::Message::Welcome(welcome)) = inbox.message().await?.and_then(|first| first.message)
        else {
            return Err(SessionEnd::Lost("the orchestrator sent no welcome".into()));
        };
        let lease = Duration::from_millis(welcome.lease_ms.max(1));
        Ok(Self { link, inbox, lease, running: JoinSet::new(), cancels: HashMap::new() })
    }

    pub async fn work(mut self) -> SessionEnd {
        let mut heartbeat = tokio::time::interval(self.lease / HEARTBEATS_A_LEASE);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                message = self.inbox.message() => match message {
                    Ok(Some(response)) => self.obey(response.message),
                    Ok(None) => return SessionEnd::Lost("the orchestrator ended the session".into()),
                    Err(status) => return status.into(),
                },
                Some(finished) = self.running.join_next() => match finished {
                    Ok(attempt) => drop(self.cancels.remove(&attempt)),
                    // Its tasks will never be reported, and only a new session makes the orchestrator take them back.
                    Err(error) => return SessionEnd::Lost(format!("an assignment failed: {error}")),
                },
                _ = heartbeat.tick() => self.link.send(work_request::Message::Heartbeat(v1::Heartbeat {})),
            }
        }
    }

    fn obey(&mut self, message: Option<work_response::Message>) {
        match message {
            Some(work_response::Message::Assignment(v1::Assignment { attempt, tasks, .. })) => {
                let attempt = Attempt(attempt);
                let cancels = self.cancels.entry(attempt).or_default();
                let tasks = tasks.into_iter().map(|task| (cancels.entry(task.id.clone()).or_default().clone(), task));
                let assignment = Assignment::new(self.link.clone(), attempt, tasks.collect());
                self.running.spawn(assignment.run());
            }
            Some(work_response::Message::Cancel(v1::CancelTask { attempt, id })) => {
                if let Some(cancel) = self.cancels.get(&Attempt(attempt)).and_then(|tasks| tasks.get(&id)) {
                    cancel.store(true, Ordering::Relaxed);
                }
            }
            Some(work_response::Message::Welcome(_)) | None => {}
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.cancels.values().flat_map(HashMap::values).for_each(|cancel| cancel.store(true, Ordering::Relaxed));
    }
}

//! Connections to the orchestrator, one after another. Tasks run on from one to the next.

use std::{sync::Arc, time::Duration};

use evgraft_proto::{
    ArtifactClient, Servers, describe,
    v1::{self, work_request, work_response, worker_service_client::WorkerServiceClient},
};
use tokio::{task::JoinSet, time::MissedTickBehavior};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{Code, Status, Streaming};

use crate::{AgentError, Worker, assignment::Assignment, ledger::Ledger};

const HEARTBEATS_A_LEASE: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Well within the grace for which a new orchestrator keeps a worker's tasks.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

enum SessionEnd {
    Lost(String),
    /// Connecting again would not help.
    Fatal(AgentError),
}

impl From<Status> for SessionEnd {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::FailedPrecondition
            | Code::InvalidArgument
            | Code::Unimplemented
            | Code::Unauthenticated
            | Code::PermissionDenied => Self::Fatal(AgentError::Refused(describe(&status))),
            _ => Self::Lost(describe(&status)),
        }
    }
}

pub struct Sessions {
    servers: Servers,
    hello: v1::Hello,
    worker: Arc<Worker>,
    assignments: JoinSet<()>,
}

impl Sessions {
    pub fn new(servers: Servers, hello: v1::Hello, worker: Arc<Worker>) -> Self {
        Self { servers, hello, worker, assignments: JoinSet::new() }
    }

    /// Returns only for what waiting cannot mend.
    pub async fn run(mut self) -> AgentError {
        let mut pause = FIRST_PAUSE;
        loop {
            let end = match self.open().await {
                Ok((inbox, lease)) => {
                    tracing::info!("connected");
                    pause = FIRST_PAUSE;
                    self.work(inbox, lease).await
                }
                Err(end) => end,
            };
            self.worker.record(Ledger::disconnect);
            self.worker.uplink.set(None);
            match end {
                SessionEnd::Fatal(error) => return error,
                SessionEnd::Lost(cause) if pause == FIRST_PAUSE => tracing::info!("{cause}; trying until it is back"),
                SessionEnd::Lost(cause) => tracing::debug!("{cause}"),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn open(&mut self) -> Result<(Streaming<v1::WorkResponse>, Duration), SessionEnd> {
        let connection = self.servers.connect().await.map_err(|error| SessionEnd::Lost(error.to_string()))?;
        let outgoing = self.worker.record(|ledger| ledger.connect(self.hello.clone()));
        let outgoing = UnboundedReceiverStream::new(outgoing).map(|message| v1::WorkRequest { message: Some(message) });
        let mut inbox = WorkerServiceClient::new(connection.clone()).work(outgoing).await?.into_inner();
        let Some(work_response::Message::Welcome(welcome)) = inbox.message().await?.and_then(|first| first.message)
        else {
            return Err(SessionEnd::Lost("the orchestrator sent no welcome".into()));
        };
        self.worker.uplink.set(Some(ArtifactClient::new(connection)));
        Ok((inbox, Duration::from_millis(welcome.lease_ms.max(1))))
    }

    async fn work(&mut self, mut inbox: Streaming<v1::WorkResponse>, lease: Duration) -> SessionEnd {
        let mut heartbeat = tokio::time::interval(lease / HEARTBEATS_A_LEASE);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                message = inbox.message() => match message {
                    Ok(Some(response)) => self.obey(response.message),
                    Ok(None) => return SessionEnd::Lost("the orchestrator ended the session".into()),
                    Err(status) => return status.into(),
                },
                Some(finished) = self.assignments.join_next() => if let Err(error) = finished {
                    // Its tasks would never be reported.
                    return SessionEnd::Fatal(error.into());
                },
                _ = heartbeat.tick() => {
                    self.worker.record(|ledger| ledger.send(work_request::Message::Heartbeat(v1::Heartbeat {})));
                }
            }
        }
    }

    fn obey(&mut self, message: Option<work_response::Message>) {
        match message {
            Some(work_response::Message::Assignment(assignment)) => {
                self.assignments.spawn(Assignment::accept(self.worker.clone(), assignment).run());
            }
            Some(work_response::Message::Cancel(v1::CancelTask { attempt, id })) => {
                self.worker.record(|ledger| ledger.cancel(attempt, &id));
            }
            Some(work_response::Message::Acknowledgement(v1::Acknowledgement { messages })) => {
                self.worker.record(|ledger| ledger.acknowledge(messages));
            }
            Some(work_response::Message::Welcome(_)) | None => {}
        }
    }
}

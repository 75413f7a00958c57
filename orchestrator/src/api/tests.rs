//! The services over a real socket and store, with the test playing the worker.

mod admission;
mod jobs;
mod results;
mod searches;
mod slow_link;
mod workers;

use std::{fs, io::Cursor, path::Path, time::Duration};

use evgraft_core::{
    folder::ArtifactFolder,
    id::ArtifactId,
    settings::Settings,
    spec::{Sweep, SweepSpec},
    stored::Stored,
    task::Vectors,
};
use evgraft_proto::{
    ArtifactClient, Connection, PROTOCOL_VERSION, Servers,
    v1::{
        self, FaultKind, sweep_service_client::SweepServiceClient, task_result::Outcome, work_request, work_response,
        worker_service_client::WorkerServiceClient,
    },
};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use super::*;
use crate::{
    artifacts::Artifacts,
    fleet::Unfinished,
    schedule::Policy,
    store::{Embedded, Records},
};

struct Farm {
    folder: tempfile::TempDir,
    records: Records,
    server: Option<JoinHandle<()>>,
    channel: Option<Connection>,
    fleet: Option<Arc<Fleet>>,
    url: String,
}

fn settings() -> Settings {
    Settings::load(None, &[("cache".into(), "unused".into())]).unwrap()
}

impl Farm {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let records = Records(Arc::new(Embedded::open(folder.path()).unwrap()));
        let mut farm = Self { folder, records, server: None, channel: None, fleet: None, url: String::new() };
        farm.restart().await;
        farm
    }

    async fn restart(&mut self) {
        self.restart_as(Unfinished::Resume).await;
    }

    async fn client(&self) -> Client {
        Client::connect(std::slice::from_ref(&self.url), &settings()).await.unwrap()
    }

    async fn restart_as(&mut self, unfinished: Unfinished) {
        self.server.take().inspect(JoinHandle::abort);
        let artifacts = Artifacts(Arc::new(ArtifactFolder::open(self.folder.path()).unwrap()));
        let policy = Policy {
            lease: Duration::from_secs(600),
            grace: Duration::ZERO,
            retries: 0,
            backoff: Duration::ZERO,
            crash_limit: 3,
        };
        let fleet = Fleet::open(self.records.clone(), artifacts, policy, unfinished).await.unwrap();
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), Access::default()).unwrap();
        (self.fleet, self.url) = (Some(fleet.clone()), listener.url());
        let mut servers = Servers::parse(&[listener.url()], &settings()).unwrap();
        self.server = Some(tokio::spawn(async move { panic!("{:?}", listener.serve(Role::Leader(fleet)).await) }));
        self.channel = Some(servers.connect().await.unwrap());
    }

    fn channel(&self) -> Connection {
        self.channel.clone().unwrap()
    }

    fn sweeps(&self) -> SweepServiceClient<Connection> {
        SweepServiceClient::new(self.channel())
    }

    async fn upload(&self, bytes: Vec<u8>) -> ArtifactId {
        let id = ArtifactId::of(&bytes);
        ArtifactClient::new(self.channel()).upload(id, Cursor::new(bytes)).await.unwrap();
        id
    }

    /// A sweep with one target and one seed, so with a cell for each draw.
    async fn sweep(&self, method: &str, draws: u32) -> String {
        let event =
            |label, start| serde_json::json!({"event_type": label, "trigger": {"start": start, "end": start + 1}});
        let events = [event("Go", 0), event("Say", 1)];
        let line =
            serde_json::json!({"doc_id": "d", "wnd_id": "w", "tokens": ["went", "said"], "event_mentions": events});
        let path = self.folder.path().join("corpus.jsonl");
        fs::write(&path, line.to_string()).unwrap();
        let corpus = self.upload(evgraft_corpus::read(&path).unwrap().to_bytes()).await;
        let spec = format!(
            "methods = ['{method}']\nseeds = [1]\ndraws = {draws}\ntargets = ['A']\n\
             corpus = {{ train = 'a', test = 'a' }}\ntypes = {{ A = ['Go'], B = ['Say'] }}"
        );
        let experiment = SweepSpec::parse(&spec, Path::new("tiny.toml")).unwrap().experiment;
        serde_json::to_string(&Sweep::new(experiment, corpus, corpus, Some(Vectors::Random { dim: 2 })).unwrap())
            .unwrap()
    }

    async fn submit(&self, sweep: &str, key: &str) -> Result<v1::SweepStatus, Status> {
        let request =
            v1::SubmitSweepRequest { sweep_json: sweep.into(), idempotency_key: key.into(), ..Default::default() };
        Ok(self.sweeps().submit_sweep(request).await?.into_inner().status.unwrap())
    }

    /// Watches sweep 1 until `enough` cells have come or it ends. Returns the cells and the last message.
    async fn watch(&self, cursor: &str, enough: usize) -> (Vec<v1::Cell>, v1::WatchSweepResponse) {
        let request = v1::WatchSweepRequest { sweep_id: 1, cursor: cursor.into() };
        let mut stream = self.sweeps().watch_sweep(request).await.unwrap().into_inner();
        let (mut cells, mut last) = (Vec::new(), v1::WatchSweepResponse::default());
        while cells.len() < enough
            && let Some(message) = stream.message().await.unwrap()
        {
            last = message;
            cells.append(&mut last.cells);
        }
        (cells, last)
    }

    async fn worker(&self, protocol_version: u32) -> Result<Worker, Status> {
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let host = Some(v1::Capacity { compute: 1000, memory_mib: u32::MAX });
        let hello = work_request::Message::Hello(v1::Hello { protocol_version, host, ..Default::default() });
        outbox.send(v1::WorkRequest { message: Some(hello) }).unwrap();
        let inbox = WorkerServiceClient::new(self.channel()).work(UnboundedReceiverStream::new(outgoing)).await?;
        Ok(Worker { outbox, inbox: inbox.into_inner() })
    }
}

struct Worker {
    outbox: mpsc::UnboundedSender<v1::WorkRequest>,
    inbox: Streaming<v1::WorkResponse>,
}

impl Worker {
    /// Ends every task of the next assignment with `outcome`, and returns the tasks.
    async fn answer(&mut self, outcome: Outcome) -> Vec<v1::AssignedTask> {
        loop {
            let message = self.inbox.message().await.unwrap().unwrap().message;
            let Some(work_response::Message::Assignment(v1::Assignment { attempt, tasks, .. })) = message else {
                continue;
            };
            let result = |task: &v1::AssignedTask| v1::TaskResult {
                id: task.id.clone(),
                micros: 1,
                scores: Some(v1::Scores::default()),
                outcome: Some(outcome.clone()),
            };
            let results = v1::TaskResults { attempt, results: tasks.iter().map(result).collect() };
            self.outbox.send(v1::WorkRequest { message: Some(work_request::Message::Results(results)) }).unwrap();
            return tasks;
        }
    }
}

fn success() -> Outcome {
    Outcome::Inline("details".into())
}

fn fault(kind: FaultKind, message: String) -> Outcome {
    Outcome::Fault(v1::TaskFault { kind: kind.into(), message })
}

fn indices(cells: &[v1::Cell]) -> Vec<u32> {
    cells.iter().map(|cell| cell.index).collect()
}

#[tokio::test]
async fn a_watch_resumes_and_a_restart_keeps_results_and_failures() {
    let mut farm = Farm::start().await;
    farm.submit(&farm.sweep("lookup", 3).await, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(fault(FaultKind::Task, "no\u{1b}".into())).await;
    let (_, first) = farm.watch("", 1).await;
    worker.answer(success()).await;
    let (cells, second) = farm.watch(&first.cursor, 1).await;
    assert_eq!(indices(&cells), [1]);

    farm.restart().await;
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    assert_eq!(worker.answer(success()).await.len(), 1);
    let (cells, last) = farm.watch(&second.cursor, usize::MAX).await;
    assert_eq!(indices(&cells), [0, 1, 2]);
    assert!(cells[0].error.starts_with("no") && !cells[0].error.contains('\u{1b}'));
    let status = last.status.unwrap();
    assert_eq!((status.state(), status.done, status.failed, status.reused), (v1::SweepState::Failed, 2, 1, 0));
}

#[tokio::test]
async fn replies_stay_small_when_thousands_of_cells_fail_at_length() {
    const CELLS: usize = 2000;
    let mut farm = Farm::start().await;
    farm.submit(&farm.sweep("cnn-two-stage", CELLS as u32).await, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(fault(FaultKind::Task, "𝄞".repeat(5000))).await;
    assert_eq!(farm.watch("", usize::MAX).await.0.len(), CELLS);

    farm.restart().await;
    let (mut request, mut cells) = (v1::ListCellsRequest { sweep_id: 1, ..Default::default() }, Vec::new());
    while cells.is_empty() || !request.page_token.is_empty() {
        let page = farm.sweeps().list_cells(request.clone()).await.unwrap().into_inner();
        cells.extend(page.cells);
        request.page_token = page.next_page_token;
    }
    assert_eq!(indices(&cells), (0..CELLS as u32).collect::<Vec<_>>());
    assert!(cells.iter().all(|cell| cell.error.starts_with("a task that it needs failed: 𝄞")));
}

#[tokio::test]
async fn a_dependency_whose_artifact_is_lost_is_computed_again() {
    let farm = Farm::start().await;
    farm.submit(&farm.sweep("cnn-two-stage", 1).await, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let uploaded = |id: ArtifactId| Outcome::Uploaded(v1::UploadedOutput { artifact_id: id.to_string(), size: 5 });
    let stage_one = worker.answer(uploaded(ArtifactId::of(b"gone!"))).await;
    worker.answer(fault(FaultKind::InputLost, String::new())).await;

    let model = farm.upload(b"model".into()).await;
    assert_eq!(worker.answer(uploaded(model)).await, stage_one);
    assert_eq!(worker.answer(success()).await[0].dependencies[&stage_one[0].id], model.to_string());
    assert_eq!(farm.watch("", usize::MAX).await.1.status.unwrap().state(), v1::SweepState::Succeeded);
}

#[tokio::test]
async fn cancelling_one_of_two_equal_sweeps_leaves_the_other_whole() {
    let farm = Farm::start().await;
    let sweep = farm.sweep("lookup", 1).await;
    farm.submit(&sweep, "").await.unwrap();
    let sweep_id = farm.submit(&sweep, "").await.unwrap().sweep_id;
    let cancelled = farm.sweeps().cancel_sweep(v1::CancelSweepRequest { sweep_id }).await.unwrap().into_inner();
    assert_eq!(cancelled.status.unwrap().state(), v1::SweepState::Cancelled);
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(success()).await;
    assert_eq!(farm.watch("", usize::MAX).await.1.status.unwrap().done, 1);
    assert_eq!(farm.submit(&sweep, "").await.unwrap().reused, 1);
}

#[tokio::test]
async fn wrong_requests_get_the_right_codes() {
    let mut farm = Farm::start().await;
    let sweep = farm.sweep("lookup", 1).await;
    assert_eq!(farm.submit(&sweep, "key").await.unwrap().sweep_id, 1);
    farm.restart().await;
    assert_eq!(farm.submit(&sweep, "key").await.unwrap().sweep_id, 1);
    assert_eq!(farm.submit(&farm.sweep("lookup", 2).await, "key").await.unwrap_err().code(), Code::AlreadyExists);

    let corpus = serde_json::from_str::<Sweep>(&sweep).unwrap().train().to_string();
    let with_corpus = |id: ArtifactId| sweep.replace(&corpus, &id.to_string());
    for (sweep, code, cause) in [
        ("{".into(), Code::InvalidArgument, "not a valid sweep"),
        (sweep.replace("\"Go\"", "\"Goo\""), Code::InvalidArgument, "nearest is `Go`"),
        (with_corpus(ArtifactId::of(b"never sent")), Code::FailedPrecondition, "upload it first"),
        (with_corpus(farm.upload(b"text".into()).await), Code::InvalidArgument, "not a valid corpus"),
    ] {
        let status = farm.submit(&sweep, "").await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{status}");
    }
    assert_eq!(farm.sweeps().get_sweep(v1::GetSweepRequest { sweep_id: 9 }).await.unwrap_err().code(), Code::NotFound);
    let refusal = farm.worker(PROTOCOL_VERSION + 1).await.err().unwrap();
    assert!(refusal.code() == Code::FailedPrecondition && refusal.message().contains("upgrade"));
}

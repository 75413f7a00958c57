//! Listing, retrying and deleting sweeps, and the client across a change of leader.

use std::collections::BTreeSet;

use tokio::sync::{Notify, oneshot, watch};

use super::*;
use crate::{
    fleet::{JobFilter, Submission},
    schedule::JobId,
    store::{self, JobRecord, JobState, Limits, Store, Write},
};

impl Farm {
    async fn keys(&self, prefix: &str) -> usize {
        self.records.0.scan(prefix.into(), None, usize::MAX).await.unwrap().len()
    }

    fn stores(&self, id: ArtifactId) -> bool {
        self.folder.path().join(id.to_string()).exists()
    }

    async fn delete(&self, sweep_id: u64) -> Result<(), Status> {
        self.sweeps()
            .delete_sweep(v1::DeleteSweepRequest { sweep_id, wait: true, allow_missing: false })
            .await
            .map(drop)
    }

    async fn retry(&self) -> v1::SweepStatus {
        self.sweeps().retry_sweep(v1::RetrySweepRequest { sweep_id: 1 }).await.unwrap().into_inner().status.unwrap()
    }

    async fn cancel(&self, sweep_id: u64) {
        self.sweeps().cancel_sweep(v1::CancelSweepRequest { sweep_id }).await.unwrap();
    }

    async fn await_end(&self, sweep_id: u64) {
        let request = v1::WatchSweepRequest { sweep_id, cursor: String::new() };
        let mut stream = self.sweeps().watch_sweep(request).await.unwrap().into_inner();
        while stream.message().await.unwrap().is_some() {}
    }

    /// Runs a `lookup` sweep that has just one cell left to run, and returns the artifact of that cell.
    async fn finish(&self, worker: &mut Worker, draws: u32) -> ArtifactId {
        let status = self.submit(&self.sweep("lookup", draws).await, "").await.unwrap();
        let details = format!("details {draws}");
        worker.answer(Outcome::Inline(details.clone().into())).await;
        self.await_end(status.sweep_id).await;
        ArtifactId::of(details.as_bytes())
    }
}

#[tokio::test]
async fn a_list_of_more_than_four_mebibytes_comes_in_pages() {
    const JOBS: u64 = 4500;
    let mut farm = Farm::start().await;
    farm.submit(&farm.sweep("lookup", 1).await, "").await.unwrap();
    let first = farm.records.jobs().await.unwrap().remove(0);
    let copy = |id| {
        let (name, owner, search) = ("𝄞".repeat(200), "o".repeat(200), (id == JOBS).then_some(7));
        let record = JobRecord { id, name, owner, search, state: JobState::Cancelled, ..first.clone() };
        Write::Put { key: format!("job/{id:020}"), value: record.to_bytes() }
    };
    farm.records.0.commit((2..=JOBS).map(copy).collect()).await.unwrap();
    farm.restart().await;

    let mut client = farm.client().await;
    let mut list = async |filter, limit| client.jobs(filter, limit).await.unwrap();
    let all = list(JobFilter::default(), usize::MAX).await;
    assert!(all.iter().map(|job| job.name.len() + job.owner.len()).sum::<usize>() > 4 << 20);
    assert!(all.iter().map(|job| job.id.0).eq((1..JOBS).rev()));
    assert_eq!(list(JobFilter::default(), 1001).await, all[..1001]);
    assert_eq!(list(JobFilter { search: Some(7), ..JobFilter::default() }, 9).await[0].id.0, JOBS);
    assert_eq!(list(JobFilter { state: Some(JobState::Running), ..JobFilter::default() }, 9).await.len(), 1);
}

#[tokio::test]
async fn a_slow_watcher_holds_up_none_of_5000_instant_tasks_and_a_retry_runs_only_the_failures() {
    const CELLS: usize = 5000;
    let farm = Farm::start().await;
    farm.submit(&farm.sweep("lookup", CELLS as u32).await, "").await.unwrap();
    let (mut client, mut watch) = (farm.client().await, Watch::new(JobId(1)));
    let mut seen = client.next(&mut watch).await.unwrap().unwrap().cells;

    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let (mut answered, mut failed) = (0, BTreeSet::new());
    for assignment in 0.. {
        let fails = assignment % 4 == 1;
        let tasks = worker.answer(if fails { fault(FaultKind::Task, "no".repeat(500)) } else { success() }).await;
        answered += tasks.len();
        failed.extend(tasks.into_iter().map(|task| task.id).filter(|_| fails));
        if answered == CELLS {
            break;
        }
    }
    // The slow watcher has read nothing more, and the sweep still ends.
    let status = farm.watch("", usize::MAX).await.1.status.unwrap();
    assert_eq!((status.state(), status.failed as usize), (v1::SweepState::Failed, failed.len()));
    while let Some(update) = client.next(&mut watch).await.unwrap() {
        seen.extend(update.cells);
    }
    seen.sort_by_key(|cell| cell.index);
    assert!(seen.iter().map(|cell| cell.index as usize).eq(0..CELLS));
    assert_eq!(client.cells(JobId(1), Some(usize::MAX)).await.unwrap().len(), failed.len());

    assert_eq!((farm.retry().await.failed, farm.keys("failure/").await), (0, 0));
    while !failed.is_empty() {
        assert!(worker.answer(success()).await.iter().all(|task| failed.remove(&task.id)));
    }
    assert_eq!(farm.watch("", usize::MAX).await.1.status.unwrap().done as usize, CELLS);
    assert_eq!(farm.retry().await.state(), v1::SweepState::Succeeded);
}

#[tokio::test]
async fn a_running_sweep_can_be_retried_and_a_cancelled_one_rejoins_a_shared_task() {
    let farm = Farm::start().await;
    let sweep = farm.sweep("lookup", 2).await;
    farm.submit(&sweep, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(fault(FaultKind::Task, "no".into())).await;
    farm.watch("", 1).await;
    assert_eq!(farm.retry().await.failed, 0);

    farm.submit(&sweep, "").await.unwrap();
    farm.cancel(1).await;
    assert_eq!(farm.retry().await.state(), v1::SweepState::Running);
    let mut answered = 0;
    while answered < 2 {
        answered += worker.answer(success()).await.len();
    }
    let status = farm.watch("", usize::MAX).await.1.status.unwrap();
    assert_eq!((status.state(), status.done, status.work_done), (v1::SweepState::Succeeded, 2, 2));
}

/// A store that is slow to write a cell's failure.
struct Slow {
    store: Arc<dyn Store>,
    writing: Notify,
}

impl Store for Slow {
    fn limits(&self) -> Limits {
        self.store.limits()
    }

    fn get(&self, keys: Vec<String>) -> store::Reply<'_, Vec<Option<Vec<u8>>>> {
        self.store.get(keys)
    }

    fn scan(&self, prefix: String, after: Option<String>, limit: usize) -> store::Reply<'_, Vec<(String, Vec<u8>)>> {
        self.store.scan(prefix, after, limit)
    }

    fn commit(&self, writes: Vec<Write>) -> store::Reply<'_, ()> {
        Box::pin(async move {
            if matches!(&writes[0], Write::Put { key, .. } if key.starts_with("failure/")) {
                self.writing.notify_one();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            self.store.commit(writes).await
        })
    }
}

#[tokio::test]
async fn a_failure_that_was_on_its_way_to_the_store_does_not_outlive_a_retry() {
    let mut farm = Farm::start().await;
    let slow = Arc::new(Slow { store: farm.records.0.clone(), writing: Notify::new() });
    farm.records = Records(slow.clone());
    farm.restart().await;
    farm.submit(&farm.sweep("lookup", 2).await, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(fault(FaultKind::Task, "being written".into())).await;
    slow.writing.notified().await;
    worker.answer(fault(FaultKind::Task, "next in line".into())).await;
    while farm.fleet.as_ref().unwrap().totals().await.attempts.failed < 2 {
        tokio::task::yield_now().await;
    }
    farm.cancel(1).await;
    farm.retry().await;
    for _ in 0..2 {
        worker.answer(success()).await;
    }
    farm.await_end(1).await;

    farm.restart().await;
    let status = farm.watch("", usize::MAX).await.1.status.unwrap();
    assert_eq!((status.state(), status.done, status.failed), (v1::SweepState::Succeeded, 2, 0));
}

#[tokio::test]
async fn a_retry_makes_a_lost_result_again() {
    let farm = Farm::start().await;
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let result = farm.finish(&mut worker, 1).await;
    fs::remove_file(farm.folder.path().join(result.to_string())).unwrap();
    assert_eq!(farm.retry().await.done, 0);
    worker.answer(success()).await;
    assert_eq!(farm.watch("", usize::MAX).await.1.status.unwrap().state(), v1::SweepState::Succeeded);
}

#[tokio::test]
async fn a_new_leader_does_not_wait_to_look_for_every_result() {
    let mut farm = Farm::start().await;
    farm.submit(&farm.sweep("lookup", 2).await, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(success()).await;
    farm.watch("", 1).await;
    fs::remove_file(farm.folder.path().join(ArtifactId::of(b"details").to_string())).unwrap();
    farm.restart().await;
    assert_eq!(farm.fleet.unwrap().status(JobId(1)).await.unwrap().tally.done, 1);
}

#[tokio::test]
async fn sweeps_that_are_submitted_during_deletions_keep_their_results() {
    let farm = Farm::start().await;
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    tokio::spawn(async move {
        loop {
            worker.answer(success()).await;
        }
    });
    let sweep = farm.sweep("lookup", 2).await;
    farm.submit(&sweep, "").await.unwrap();
    for earlier in 1..30 {
        farm.cancel(earlier).await;
        let submit = async {
            // Each round meets the collection at another of its steps.
            for _ in 0..earlier % 6 {
                farm.keys("").await;
            }
            farm.submit(&sweep, "").await.unwrap()
        };
        let (deleted, status) = tokio::join!(farm.delete(earlier), submit);
        deleted.unwrap();
        farm.await_end(status.sweep_id).await;
        let plan = farm.sweeps().plan_sweep(v1::PlanSweepRequest { sweep_json: sweep.clone() }).await.unwrap();
        assert_eq!(plan.get_ref().stored_cells, 2, "round {earlier}");
    }
}

#[tokio::test]
async fn deleting_a_sweep_frees_what_only_it_used() {
    let farm = Farm::start().await;
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let (shared, own) = (farm.finish(&mut worker, 1).await, farm.finish(&mut worker, 2).await);
    farm.submit(&farm.sweep("cnn-two-stage", 1).await, "").await.unwrap();
    let model = farm.upload(b"model".into()).await;
    worker.answer(Outcome::Uploaded(v1::UploadedOutput { artifact_id: model.to_string(), size: 5 })).await;
    assert_eq!(farm.delete(3).await.unwrap_err().code(), Code::FailedPrecondition);
    worker.answer(fault(FaultKind::Task, "no".into())).await;
    farm.await_end(3).await;

    farm.delete(2).await.unwrap();
    assert_eq!(([shared, own, model].map(|id| farm.stores(id)), farm.keys("result/").await), ([true, false, true], 2));
    assert_eq!(farm.delete(2).await.unwrap_err().code(), Code::NotFound);
    farm.delete(3).await.unwrap();
    farm.delete(1).await.unwrap();
    assert!(!farm.stores(shared) && !farm.stores(model));
    assert_eq!(farm.keys("").await, 1, "only the header is left");
}

#[tokio::test]
async fn a_pack_stays_while_any_result_in_it_is_used() {
    let farm = Farm::start().await;
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    for (sweep_id, draws) in [(1, 1), (2, 2)] {
        farm.submit(&farm.sweep("lookup", draws).await, "").await.unwrap();
        worker.answer(success()).await;
        farm.await_end(sweep_id).await;
    }
    farm.delete(2).await.unwrap();
    assert_eq!((farm.stores(ArtifactId::of(b"details")), farm.keys("result/").await), (true, 1));
}

#[tokio::test]
async fn a_deletion_that_was_cut_short_finishes_after_a_restart() {
    let mut farm = Farm::start().await;
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let result = farm.finish(&mut worker, 1).await;
    farm.records.delete_job(&farm.records.jobs().await.unwrap()[0]).await.unwrap();
    farm.restart().await;
    let again = v1::DeleteSweepRequest { sweep_id: 1, wait: true, allow_missing: true };
    farm.sweeps().delete_sweep(again).await.unwrap();
    assert_eq!((farm.stores(result), farm.keys("").await), (false, 1));
}

#[tokio::test]
async fn an_unused_upload_is_freed_unless_a_client_has_just_sent_or_asked_for_it() {
    let mut farm = Farm::start().await;
    let sweep = farm.sweep("lookup", 1).await;
    let corpus = serde_json::from_str::<Sweep>(&sweep).unwrap().train();
    let (forgotten, asked_for) = (farm.upload(b"forgotten".into()).await, farm.upload(b"asked for".into()).await);
    for id in [1, 2] {
        farm.submit(&sweep, "").await.unwrap();
        farm.cancel(id).await;
    }
    farm.restart().await;
    farm.delete(1).await.unwrap();
    assert!(farm.stores(forgotten), "a new leader does not know what the last one promised");

    // A local orchestrator waits for no upload to grow old.
    farm.restart_as(Unfinished::Cancel).await;
    assert!(ArtifactClient::new(farm.channel()).has(asked_for).await.unwrap());
    let sent = farm.upload(b"sent".into()).await;
    farm.delete(2).await.unwrap();
    assert_eq!([forgotten, corpus, asked_for, sent].map(|id| farm.stores(id)), [false, false, true, true]);
}

#[tokio::test]
async fn a_submission_outlasts_a_standby_and_makes_one_sweep() {
    let farm = Farm::start().await;
    let fleet = farm.fleet.clone().unwrap();
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), Access::default()).unwrap();
    let (url, (connected, on_connected), (demoted, on_demoted)) =
        (listener.url(), oneshot::channel(), oneshot::channel());
    let (_leader_sender, leader) = watch::channel(Some(farm.url.clone()));
    let serve = async {
        tokio::select! {
            stopped = listener.serve(Role::Leader(fleet.clone())) => panic!("{stopped:?}"),
            _ = on_connected => demoted.send(()).unwrap(),
        }
        listener.serve(Role::Standby { leader }).await
    };
    let submit = async {
        let mut client = Client::connect(&[url], &settings()).await.unwrap();
        connected.send(()).unwrap();
        on_demoted.await.unwrap();
        client.submit(Submission { sweep: farm.sweep("lookup", 1).await, ..Submission::default() }).await.unwrap()
    };
    let status = tokio::select! {
        stopped = serve => panic!("{stopped:?}"),
        status = submit => status,
    };
    assert_eq!(fleet.jobs(None, 9).await, [status]);
    assert!(!farm.records.jobs().await.unwrap()[0].idempotency_key.is_empty());
}

//! Searches as any client may submit them, and what they keep from being freed.

use serde_json::json;

use super::*;
use crate::{fleet::SearchSubmission, schedule::JobId, store::JobState};

/// A search whose test set no trial names, and that set's id.
async fn search(farm: &Farm) -> (serde_json::Value, ArtifactId) {
    let mut sweep: serde_json::Value = serde_json::from_str(&farm.sweep("cnn-target", 1).await).unwrap();
    let mut test = evgraft_corpus::read(&farm.folder.path().join("corpus.jsonl")).unwrap();
    test.documents[0].id = "another".into();
    let (test, train) = (farm.upload(test.to_bytes()).await, sweep["train"].clone());
    sweep["scored"] = json!(test);
    let table = json!({"sampler": "grid", "space": {"cnn.maps": [1, 2]}});
    (json!({"sweep": sweep, "trial_train": train, "dev": train, "search": table}), test)
}

async fn submit(client: &mut Client, search: &serde_json::Value) -> Result<u64, ClientError> {
    let submission = SearchSubmission { tuning: search.to_string(), ..SearchSubmission::default() };
    client.submit_search(submission).await.map(|status| status.id)
}

#[tokio::test]
async fn a_wrong_search_is_refused_and_the_list_of_the_others_has_pages() {
    let farm = Farm::start().await;
    let (mut client, (search, test)) = (farm.client().await, search(&farm).await);
    for (key, value, code) in [
        ("dev", json!(test), Code::InvalidArgument),
        ("trial_train", json!(test), Code::InvalidArgument),
        ("search", json!({"space": {"cnn.maps": [0]}}), Code::InvalidArgument),
        ("dev", json!(ArtifactId::of(b"never uploaded")), Code::FailedPrecondition),
    ] {
        let mut wrong = search.clone();
        wrong[key] = value;
        assert!(matches!(submit(&mut client, &wrong).await, Err(ClientError::Call(status)) if status.code() == code));
    }

    for id in 1..=3 {
        assert_eq!(submit(&mut client, &search).await.unwrap(), id);
    }
    let (mut service, mut page_token) =
        (v1::search_service_client::SearchServiceClient::new(farm.channel()), String::new());
    for expected in [&[3, 2][..], &[1]] {
        let page =
            service.list_searches(v1::ListSearchesRequest { page_size: 2, page_token }).await.unwrap().into_inner();
        assert_eq!(page.searches.iter().map(|search| search.search_id).collect::<Vec<_>>(), expected);
        page_token = page.next_page_token;
    }
    assert_eq!(page_token, "");
}

#[tokio::test]
async fn deleting_another_sweep_leaves_the_test_set_that_the_winner_will_need() {
    let mut farm = Farm::start().await;
    let other = farm.submit(&farm.sweep("lookup", 1).await, "").await.unwrap().sweep_id;
    let ((search, test), unused) = (search(&farm).await, farm.upload(b"unused".into()).await);
    let id = submit(&mut farm.client().await, &search).await.unwrap();

    // A local orchestrator frees unused uploads at once, and leaves a farm's search as it is.
    farm.restart_as(Unfinished::Cancel).await;
    let mut client = farm.client().await;
    client.cancel(JobId(other)).await.unwrap();
    client.delete(JobId(other)).await.unwrap();
    let artifacts = farm.fleet.as_ref().unwrap().artifacts();
    assert_eq!((artifacts.has(test).await.unwrap(), artifacts.has(unused).await.unwrap()), (true, false));
    assert_eq!(client.describe_search(id).await.unwrap().status.state, JobState::Running);
}

#[tokio::test]
async fn a_watcher_hears_of_a_worker_before_any_run_ends() {
    let farm = Farm::start().await;
    let (mut client, (search, _)) = (farm.client().await, search(&farm).await);
    let mut watch = SearchWatch::new(submit(&mut client, &search).await.unwrap());
    let first = client.next_status(&mut watch).await.unwrap();
    assert_eq!((first.workers, first.work_done, first.work_left), (0, 0, 3000));
    let _worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let joined = async { while client.next_status(&mut watch).await.unwrap().workers == 0 {} };
    tokio::time::timeout(Duration::from_secs(120), joined).await.unwrap();
}

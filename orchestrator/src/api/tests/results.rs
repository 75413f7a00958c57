//! The calls by which a client does without evgraft's own formats.

use evgraft_core::outcome::{CellDetails, LossCurve, Mention, Scores, Verdict};
use evgraft_proto::v1::{artifact_service_client::ArtifactServiceClient, result_service_client::ResultServiceClient};

use super::*;

async fn import(farm: &Farm, name: &str, text: &str) -> Result<v1::ImportCorpusResponse, Status> {
    let mut artifacts = ArtifactServiceClient::new(farm.channel());
    let chunk = |chunk: &[u8]| v1::UploadArtifactRequest { id: String::new(), chunk: chunk.to_vec().into() };
    let chunks: Vec<_> = text.as_bytes().chunks(7).map(chunk).collect();
    let file_id = artifacts.upload_artifact(tokio_stream::iter(chunks)).await?.into_inner().id;
    assert_eq!(file_id, ArtifactId::of(text.as_bytes()).to_string());
    Ok(artifacts.import_corpus(v1::ImportCorpusRequest { file_id, file_name: name.into() }).await?.into_inner())
}

#[tokio::test]
async fn an_imported_file_is_the_corpus_that_the_command_line_makes() {
    let farm = Farm::start().await;
    let corpus = serde_json::from_str::<Sweep>(&farm.sweep("lookup", 1).await).unwrap().train();
    let line = fs::read_to_string(farm.folder.path().join("corpus.jsonl")).unwrap();
    let imported = import(&farm, "Train.JSONL", &format!("\u{feff}{line}\r\n\r\n")).await.unwrap();
    assert_eq!((imported.corpus_id, imported.tokens, imported.triggers), (corpus.to_string(), 2, 2));

    let broken = import(&farm, "train.jsonl", &format!("{line}\n{{")).await.unwrap_err();
    assert!(broken.code() == Code::InvalidArgument && broken.message().starts_with("train.jsonl:2: "), "{broken}");
    for name in ["", "..", "data/train.jsonl"] {
        assert!(import(&farm, name, &line).await.unwrap_err().message().contains("without folders"));
    }
}

#[tokio::test]
async fn predictions_and_losses_come_in_pages() {
    let farm = Farm::start().await;
    farm.submit(&farm.sweep("lookup", 1).await, "").await.unwrap();
    let mut results = ResultServiceClient::new(farm.channel());
    let predictions = |cell, page_token: &str| v1::ListPredictionsRequest {
        sweep_id: 1,
        cell,
        page_size: 1,
        page_token: page_token.into(),
    };
    for (cell, token, code) in
        [(0, "", Code::FailedPrecondition), (1, "", Code::NotFound), (0, "x", Code::InvalidArgument)]
    {
        assert_eq!(results.list_predictions(predictions(cell, token)).await.unwrap_err().code(), code);
    }

    let mention = |bytes, verdict| Mention { document: 0, bytes, verdict, score: None };
    let curve = |stage: &str| LossCurve { stage: stage.into(), epochs: vec![0.5, 0.25] };
    let details = CellDetails {
        scores: Scores::default(),
        threshold: 0.5,
        seeds: Vec::new(),
        mentions: vec![mention(0..4, Verdict::Miss), mention(5..9, Verdict::FalseAlarm)],
        losses: vec![curve("first"), curve("second")],
    };
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    worker.answer(Outcome::Inline(details.to_bytes().into())).await;
    farm.watch("", 1).await;

    let first = results.list_predictions(predictions(0, "")).await.unwrap().into_inner();
    let second = results.list_predictions(predictions(0, &first.next_page_token)).await.unwrap().into_inner();
    let found = [&first, &second].map(|page| (&*page.predictions[0].text, page.predictions[0].verdict()));
    assert_eq!(
        (found, &*second.next_page_token),
        ([("went", v1::Verdict::Miss), ("said", v1::Verdict::FalseAlarm)], "")
    );

    let request = v1::ListLossesRequest { sweep_id: 1, cell: 0, page_size: 3, page_token: String::new() };
    let page_token = results.list_losses(request.clone()).await.unwrap().into_inner().next_page_token;
    let last = results.list_losses(v1::ListLossesRequest { page_token, ..request }).await.unwrap().into_inner();
    assert_eq!(
        (last.losses, &*last.next_page_token),
        (vec![v1::Loss { stage: "second".into(), epoch: 2, loss: 0.25 }], "")
    );
}

#[tokio::test]
async fn exports_that_nobody_reads_do_not_pile_up() {
    use v1::result_service_server::ResultService;

    use crate::api::results::{MOST_EXPORTS, Results};

    let farm = Farm::start().await;
    let sweep_id = farm.submit(&farm.sweep("lookup", 1).await, "").await.unwrap().sweep_id;
    let service = Results::new(farm.fleet.clone().unwrap());
    let request = v1::ExportSweepRequest { sweep_id, file: v1::ExportFile::ResultsCsv.into() };
    let export = || service.export_sweep(tonic::Request::new(request));
    let mut unread = futures::future::try_join_all((0..MOST_EXPORTS).map(|_| export())).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), export()).await.is_err());
    unread.pop();
    assert!(export().await.is_ok());
}

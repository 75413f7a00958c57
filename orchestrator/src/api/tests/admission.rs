//! What planning and submitting a sweep both refuse.

use serde_json::{Value, json};

use super::*;

async fn plan(farm: &Farm, sweep: &Value) -> Result<(), Status> {
    farm.sweeps().plan_sweep(v1::PlanSweepRequest { sweep_json: sweep.to_string() }).await.map(drop)
}

async fn cnn_sweep(farm: &Farm) -> Value {
    serde_json::from_str(&farm.sweep("cnn-target", 1).await).unwrap()
}

#[tokio::test]
async fn a_plan_is_refused_like_a_submission_once_its_inputs_are_stored() {
    let farm = Farm::start().await;
    let sweep = cnn_sweep(&farm).await;
    let vectors = async |bytes: &[u8]| json!({"artifact": farm.upload(bytes.into()).await});
    for (place, value, cause) in [
        ("/experiment/seeds", json!([4_000_000_000_u32]), "`seeds` asks for"),
        ("/scored", json!(farm.upload(b"text".into()).await), "not a valid corpus"),
        ("/vectors", json!({"artifact": sweep["train"]}), "`evgraft upload vectors`"),
        ("/vectors", vectors(b"went 0.1 0.2\n").await, "`evgraft upload vectors`"),
        ("/vectors", vectors(b"evgraft vector table 99\n").await, "format version 99"),
    ] {
        let mut wrong = sweep.clone();
        *wrong.pointer_mut(place).unwrap() = value;
        for status in [plan(&farm, &wrong).await.unwrap_err(), farm.submit(&wrong.to_string(), "").await.unwrap_err()] {
            assert!(status.code() == Code::InvalidArgument && status.message().contains(cause), "{status}");
        }
    }

    let (mut early, absent) = (sweep, ArtifactId::of(b"not sent yet"));
    (early["train"], early["vectors"]) = (json!(absent), json!({"artifact": absent}));
    plan(&farm, &early).await.unwrap();
}

#[tokio::test]
async fn vectors_with_a_damaged_header_can_be_uploaded_again() {
    let farm = Farm::start().await;
    let (mut sweep, table) = (cnn_sweep(&farm).await, [evgraft_core::stored::VectorTable.to_bytes(), vec![0; 99]]);
    let id = farm.upload(table.concat()).await;
    sweep["vectors"] = json!({"artifact": id});
    fs::write(ArtifactFolder::open(farm.folder.path()).unwrap().path(id), [0; 200]).unwrap();
    assert_eq!(farm.submit(&sweep.to_string(), "").await.unwrap_err().code(), Code::FailedPrecondition);
    farm.upload(table.concat()).await;
    farm.submit(&sweep.to_string(), "").await.unwrap();
}

//! What every place for artifacts must do.

use std::time::Duration;

use evgraft_core::folder::ArtifactFolder;
use evgraft_proto::CHUNK_BYTES;

use super::*;

fn chunks(parts: impl IntoIterator<Item = Bytes>) -> Chunks {
    stream::iter(Vec::from_iter(parts)).map(Ok).boxed()
}

/// `blobs` is empty at first.
async fn conforms(blobs: Arc<dyn Blobs>) {
    let artifacts = Artifacts(blobs.clone());
    let id = ArtifactId::of(b"two parts");
    assert!(matches!(artifacts.write(id, chunks(["two ".into()])).await, Err(ArtifactError::Damaged(_))));
    assert!(!artifacts.has(id).await.unwrap());
    artifacts.write(id, chunks(["two ".into(), "parts".into()])).await.unwrap();
    assert_eq!(artifacts.read_bytes(id).await.unwrap(), b"two parts");
    let [(listed, time)] = blobs.list().await.unwrap()[..] else { panic!("not one artifact") };
    assert!(listed == id && time.elapsed().unwrap_or_default() < Duration::from_secs(600));

    blobs.put(id, chunks(["two darts".into()])).await.unwrap();
    assert!(matches!(artifacts.read_bytes(id).await, Err(ArtifactError::Damaged(_))));
    assert!(matches!(artifacts.read_bytes(id).await, Err(ArtifactError::Missing(_))));
    blobs.delete(id).await.unwrap();

    // Two parts and a bit, on S3.
    let parts: Vec<Bytes> = (0..65).map(|number| vec![number; CHUNK_BYTES].into()).collect();
    let id = ArtifactId::of(&parts.concat());
    assert!(matches!(artifacts.write(id, chunks(parts[1..].to_vec())).await, Err(ArtifactError::Damaged(_))));
    assert_eq!(blobs.list().await.unwrap(), []);
    artifacts.write(id, chunks(parts)).await.unwrap();
    let sizes: Vec<usize> = artifacts.read(id).await.unwrap().map_ok(|chunk| chunk.len()).try_collect().await.unwrap();
    assert!(sizes.iter().sum::<usize>() == 65 * CHUNK_BYTES && sizes.iter().all(|&size| size <= CHUNK_BYTES));
}

async fn serves_one_fleet(place: Place) {
    assert_eq!(place.marker().await.unwrap(), None);
    let (first, second) = tokio::join!(place.claim(7), place.claim(7));
    assert_eq!(first.unwrap(), second.unwrap());
    assert!(matches!(place.claim(8).await, Err(PlaceError::Taken(_))));
    conforms(place.blobs()).await;
}

#[tokio::test]
async fn a_folder_conforms() {
    let root = tempfile::tempdir().unwrap();
    serves_one_fleet(Place::open(&format!("FILE://{}", root.path().display()), false).unwrap()).await;
}

#[tokio::test]
async fn a_folder_that_stays_open_loses_the_drafts_of_a_crash() {
    let root = tempfile::tempdir().unwrap();
    let folder = ArtifactFolder::open(root.path()).unwrap();
    let draft = folder.draft().unwrap();
    draft.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(folder.list().await.unwrap().is_empty() && !draft.path().exists());
}

#[tokio::test]
#[ignore = "needs the S3 server of .ci/cluster"]
async fn a_bucket_conforms() {
    let endpoint = std::env::var("AWS_ENDPOINT_URL").unwrap_or_default();
    assert!(endpoint.starts_with("http://127.0.0.1:"), "run this through .ci/cluster");
    let url = format!("s3://evgraft/{:x}/", rand::random::<u64>());
    let nested = Artifacts(Place::open(&format!("{url}nested"), false).unwrap().blobs());
    nested.write_bytes("another fleet's".into()).await.unwrap();
    serves_one_fleet(Place::open(&url, false).unwrap()).await;
}

#[test]
fn a_bucket_needs_a_name_and_credentials() {
    let open = |location, variables: &[(&str, &str)]| {
        Bucket::open(location, variables.iter().map(|&(name, value)| (name.into(), value.into())), false).map(drop)
    };
    let (id, secret) = (("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret"));
    for variables in [&[][..], &[id], &[id, (secret.0, "")], &[("AWS_ROLE_ARN", "role")]] {
        assert!(matches!(open("bucket", variables), Err(PlaceError::NoCredentials)), "{variables:?}");
    }
    for location in ["", "/prefix", "id:secret@bucket/prefix", "bucket/../other"] {
        assert!(matches!(open(location, &[id, secret]), Err(PlaceError::BadUrl)), "{location}");
    }
    let bare = ("AWS_ENDPOINT_URL", "localhost:9000");
    assert!(matches!(open("bucket", &[id, secret, bare]), Err(PlaceError::BadEndpoint(_))));
    open("bucket/a/b/", &[id, secret]).unwrap();
}

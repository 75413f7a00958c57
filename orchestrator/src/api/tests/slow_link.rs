//! Artifacts over a link that is slow, and then silent.

use std::sync::atomic::{AtomicBool, Ordering};

use evgraft_proto::TransferError;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    time::{sleep, timeout},
};

use super::*;

/// At most 160 KB a second, so what HTTP/2 lets a client send at once takes twice as long as a ping may.
async fn trickle(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, silent: Arc<AtomicBool>) -> std::io::Result<()> {
    let mut buffer = [0; 8000];
    while let count @ 1.. = from.read(&mut buffer).await? {
        if !silent.load(Ordering::Relaxed) {
            to.write_all(&buffer[..count]).await?;
        }
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

async fn connect_slowly(farm: &Farm, silent: Arc<AtomicBool>) -> ArtifactClient {
    let (link, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), farm.url.replace("http://", ""));
    let mut servers = Servers::parse(&[link.local_addr().unwrap().to_string()], &settings()).unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = link.accept().await {
            let (near, far) = (near.into_split(), TcpStream::connect(&server).await.unwrap().into_split());
            tokio::spawn(trickle(near.0, far.1, silent.clone()));
            tokio::spawn(trickle(far.0, near.1, silent.clone()));
        }
    });
    ArtifactClient::new(servers.connect().await.unwrap())
}

#[tokio::test]
async fn a_slow_upload_is_not_taken_for_a_frozen_server() {
    let (farm, bytes) = (Farm::start().await, vec![7; 1 << 20]);
    let client = connect_slowly(&farm, Arc::default()).await;
    let id = ArtifactId::of(&bytes);
    client.upload(id, Cursor::new(bytes)).await.unwrap();
    assert!(client.has(id).await.unwrap());
}

#[tokio::test]
async fn a_transfer_does_not_wait_for_a_silent_server() {
    let (farm, silent) = (Farm::start().await, Arc::<AtomicBool>::default());
    let (client, id) = (connect_slowly(&farm, silent.clone()).await, farm.upload(vec![7]).await);
    silent.store(true, Ordering::Relaxed);
    let mut sink = Vec::new();
    let transfers = async { tokio::join!(client.upload(id, Cursor::new([7])), client.download(id, &mut sink)) };
    let ended = timeout(evgraft_proto::SLOW_PING_TIMEOUT / 2, transfers).await.unwrap();
    assert!(matches!(ended, (Err(TransferError::Call(_)), Err(TransferError::Call(_)))), "{ended:?}");
}

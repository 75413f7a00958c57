//! Workers' sessions, and the list of them.

use evgraft_proto::v1::fleet_service_client::FleetServiceClient;

use super::*;
use crate::{
    fleet::Greeting,
    schedule::{Amount, Capacity, Offer},
};

#[tokio::test]
async fn a_result_is_in_the_store_when_it_is_acknowledged() {
    let farm = Farm::start().await;
    farm.submit(&farm.sweep("lookup", 1).await, "").await.unwrap();
    let mut worker = farm.worker(PROTOCOL_VERSION).await.unwrap();
    let task = worker.answer(success()).await[0].id.parse().unwrap();
    let message = worker.inbox.message().await.unwrap().unwrap().message;
    assert_eq!(message, Some(work_response::Message::Acknowledgement(v1::Acknowledgement { messages: 1 })));
    assert!(farm.records.results(&[task]).await.unwrap()[0].is_some());
}

#[tokio::test]
async fn workers_are_listed_in_pages_and_a_process_only_once() {
    let farm = Farm::start().await;
    let fleet = farm.fleet.clone().unwrap();
    let device = Amount { compute: 1000, memory_mib: 80_000 };
    for instance in (0..1100).chain([7]) {
        let greeting = Greeting { name: instance.to_string(), ..Greeting::default() };
        let capacity = Capacity { host: Amount { compute: 2000, memory_mib: 4096 }, devices: vec![device; 2] };
        fleet.join(greeting, Offer { instance: Some(instance), capacity, claims: Vec::new() }).await;
    }
    let workers = list_workers(farm.channel()).await.unwrap();
    assert_eq!((workers.len(), workers[1099].name.as_str()), (1100, "7"));
    assert_eq!(workers, fleet.workers().await);

    let mut client = FleetServiceClient::new(farm.channel());
    let request = |page_size, page_token: &str| v1::ListWorkersRequest { page_size, page_token: page_token.into() };
    for (asked, given) in [(2, 2), (0, 500), (u32::MAX, 500)] {
        assert_eq!(client.list_workers(request(asked, "")).await.unwrap().into_inner().workers.len(), given);
    }
    assert_eq!(client.list_workers(request(1, "next")).await.unwrap_err().code(), Code::InvalidArgument);
}

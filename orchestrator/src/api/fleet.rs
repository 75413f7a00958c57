//! The fleet service, and its client.

use evgraft_proto::{
    Connection,
    v1::{self, fleet_service_client::FleetServiceClient, fleet_service_server::FleetService},
};
use tonic::{Request, Response, Status};

use super::{
    Api, Reply,
    wire::{Page, required, write_token},
};
use crate::{
    fleet::WorkerStatus,
    schedule::{Amount, Capacity, Load, WorkerId},
};

/// A Hello's texts and devices are limited, so this many stay under a message's limit.
const MOST_WORKERS_A_PAGE: usize = 500;

#[tonic::async_trait]
impl FleetService for Api {
    async fn list_workers(&self, request: Request<v1::ListWorkersRequest>) -> Reply<v1::ListWorkersResponse> {
        let v1::ListWorkersRequest { page_size, page_token } = request.into_inner();
        let Page { token, limit } = Page::read(page_size, &page_token)?;
        let (first, limit) = (WorkerId(token.unwrap_or(0)), limit.min(MOST_WORKERS_A_PAGE));
        let mut rest = self.0.workers().await.into_iter().skip_while(|worker| worker.id < first);
        let workers = rest.by_ref().take(limit).map(Into::into).collect();
        let next_page_token = write_token(rest.next().map(|next| next.id));
        Ok(Response::new(v1::ListWorkersResponse { workers, next_page_token }))
    }
}

/// Reads every page.
pub async fn list_workers(connection: Connection) -> Result<Vec<WorkerStatus>, Status> {
    let mut client = FleetServiceClient::new(connection);
    let (mut workers, mut page_token) = (Vec::new(), String::new());
    loop {
        let page = client.list_workers(v1::ListWorkersRequest { page_size: 0, page_token }).await?.into_inner();
        for worker in page.workers {
            workers.push(worker.try_into()?);
        }
        if page.next_page_token.is_empty() {
            return Ok(workers);
        }
        page_token = page.next_page_token;
    }
}

impl From<v1::Capacity> for Amount {
    fn from(v1::Capacity { compute, memory_mib }: v1::Capacity) -> Self {
        Self { compute, memory_mib }
    }
}

impl From<WorkerStatus> for v1::WorkerStatus {
    fn from(WorkerStatus { id, name, machine, version, load }: WorkerStatus) -> Self {
        let Load { capacity, used, tasks, draining } = load;
        let write = |Amount { compute, memory_mib }| Some(v1::Capacity { compute, memory_mib });
        let usage = |(capacity, used)| v1::Usage { capacity: write(capacity), used: write(used) };
        let host = Some(usage((capacity.host, used.host)));
        let devices = capacity.devices.into_iter().zip(used.devices).map(usage).collect();
        Self { worker_id: id.0, name, machine, version, host, devices, tasks, draining }
    }
}

impl TryFrom<v1::WorkerStatus> for WorkerStatus {
    type Error = Status;

    fn try_from(status: v1::WorkerStatus) -> Result<Self, Status> {
        let v1::WorkerStatus { worker_id, name, machine, version, host, devices, tasks, draining } = status;
        let host = required("host", host)?;
        let read = |part: fn(&v1::Usage) -> Option<v1::Capacity>| {
            let amount = |usage: &v1::Usage| Amount::from(part(usage).unwrap_or_default());
            Capacity { host: amount(&host), devices: devices.iter().map(amount).collect() }
        };
        let load = Load { capacity: read(|usage| usage.capacity), used: read(|usage| usage.used), tasks, draining };
        Ok(Self { id: WorkerId(worker_id), name, machine, version, load })
    }
}

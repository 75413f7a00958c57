//! The workers' page: what each offers, how much of it is in use, and what went wrong lately.

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    Page, Reader,
    layout::{badge, bar, log, pager, section, table},
};
use crate::{
    fleet::WorkerStatus,
    report::{counted, grouped},
    schedule::Amount,
};

const WORKERS_A_PAGE: usize = 200;
const LOG_LINES: usize = 50;

#[derive(Deserialize)]
pub(super) struct Place {
    #[serde(default)]
    from: u32,
}

pub(super) async fn page(reader: Reader, Query(place): Query<Place>) -> Page {
    let (workers, from) = (reader.fleet.workers().await, place.from as usize);
    let rows = html! { @for worker in workers.iter().skip(from).take(WORKERS_A_PAGE) { (row(worker)) } };
    let link = |first: usize| format!("/workers?from={first}");
    let previous = (from > 0).then(|| link(from.saturating_sub(WORKERS_A_PAGE)));
    let next = Some(from + WORKERS_A_PAGE).filter(|&next| next < workers.len()).map(link);
    let sections = html! {
        section #workers {
            h1 { "Workers" }
            @if workers.is_empty() {
                p.lead { "None is connected. Start one with " code { "evgraft worker --server URL" } "." }
            } @else {
                p.lead { (counted(workers.len(), "worker")) " connected. Use is what their tasks have reserved." }
                (table(7, &["Name", "Machine", "Version", "State", "Cores", "Memory (MiB)", "Devices", "Tasks"], rows))
                (pager([("Previous", previous), ("Next", next)]))
            }
        }
        (section("log", "Log of faults", log(&reader.fleet.incidents(None, LOG_LINES).await)))
    };
    Page::new(&reader, "Workers", sections)
}

fn row(WorkerStatus { name, machine, version, load, .. }: &WorkerStatus) -> Markup {
    let compute = |used: Amount, offered: Amount| {
        let units = |amount: Amount| f64::from(amount.compute) / 1000.0;
        html! { (bar(used.compute.into(), 0, offered.compute.into())) (units(used)) span.soft { " of " (units(offered)) } }
    };
    let (used, offered) = (load.used.host.memory_mib, load.capacity.host.memory_mib);
    html! {
        tr {
            td.text { (name) } td.text { (machine) } td { (version) }
            td { (badge(load.state())) }
            td { (compute(load.used.host, load.capacity.host)) }
            td { (bar(used.into(), 0, offered.into())) (grouped(used as usize)) span.soft { " of " (grouped(offered as usize)) } }
            td {
                @for (&used, &offered) in load.used.devices.iter().zip(&load.capacity.devices) { (compute(used, offered)) br; }
                @if load.capacity.devices.is_empty() { span.soft { "none" } }
            }
            td { (load.tasks) }
        }
    }
}

//! The front page: the fleet at a glance, and its jobs.

use std::time::SystemTime;

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    Page, Reader,
    census::Census,
    layout::{ago, badge, card, duration, pager, progress, section, table},
    search::searches_table,
};
use crate::{
    fleet::JobStatus,
    report::{counted, grouped},
    schedule::JobId,
};

pub(super) const JOBS_A_PAGE: usize = 50;

#[derive(Deserialize)]
pub(super) struct Place {
    /// Shows the jobs older than this one.
    pub after: Option<u64>,
}

pub(super) async fn page(reader: Reader, Query(Place { after }): Query<Place>) -> Page {
    let jobs = reader.fleet.jobs(after.map(JobId), JOBS_A_PAGE + 1).await;
    let census = Census::take(&reader.fleet).await;
    let searches = reader.fleet.searches(None, JOBS_A_PAGE, true).await;
    let sweeps = html! {
        @if jobs.is_empty() {
            p.soft { "None yet. Start one with " code { "evgraft sweep run SPEC --out DIR --server URL" } "." }
        } @else { (sweeps(&jobs, "/", after)) }
    };
    let sections = html! {
        section #summary { h1 { "Jobs" } (summary(&census)) }
        (section("searches", "Searches running", (!searches.is_empty()).then(|| searches_table(&searches))))
        (section("sweeps", "Sweeps", Some(sweeps)))
    };
    Page::new(&reader, "Jobs", sections)
}

fn summary(census: &Census) -> Markup {
    let waiting = census.tasks(|waiting| waiting.reasons().iter().map(|(_, count, _)| count).sum());
    let cells_left =
        census.running.iter().map(|(job, _)| (job.tally.cells - job.tally.done - job.tally.failed) as usize);
    let cores = |millis: u64| grouped(millis.div_ceil(1000) as usize);
    let used = cores(census.of_workers(|worker| worker.load.used.host.compute));
    let offered = cores(census.of_workers(|worker| worker.load.capacity.host.compute));
    let stuck = census.tasks(|waiting| waiting.no_worker + waiting.too_large);
    html! {
        div.cards {
            (card("m3", "Sweeps running", census.running.len(), &format!("{} to go", counted(cells_left.sum(), "cell"))))
            (card("m2", "Tasks running", census.tasks(|waiting| waiting.running) as usize, &format!("{} waiting", grouped(waiting as usize))))
            (card("m1", "Workers", census.workers.len(), &format!("{used} of {offered} cores in use")))
        }
        @if stuck > 0 { p.notice { "No connected worker can take " (counted(stuck as usize, "waiting task")) "." } }
    }
}

/// A page of the list at `path`. `jobs` has one more than fits if there are older ones.
pub(super) fn sweeps(jobs: &[JobStatus], path: &str, after: Option<u64>) -> Markup {
    let rows = html! {
        @for job in jobs.iter().take(JOBS_A_PAGE) {
            tr {
                td.soft { (job.id) }
                td.text { a href={ "/sweeps/" (job.id) } { (job.name) } }
                td.text { (job.owner) }
                td { (badge(job.state.name())) }
                td { (progress(job.tally.done, job.tally.failed, job.tally.cells)) }
                td { (job.priority) }
                td { (ago(job.submitted)) }
                td { (elapsed(job)) }
            }
        }
    };
    html! {
        (table(5, &["Id", "Name", "Owner", "State", "Cells done", "Priority", "Submitted", "Time"], rows))
        (older_and_newest(path, after, jobs.get(JOBS_A_PAGE).map(|job| job.id.0)))
    }
}

/// `next` is the id of the first job that did not fit.
pub(super) fn older_and_newest(path: &str, after: Option<u64>, next: Option<u64>) -> Markup {
    let older = next.map(|next| format!("{path}?after={}", next + 1));
    pager([("Newest", after.map(|_| path.into())), ("Older", older)])
}

pub(super) fn elapsed(job: &JobStatus) -> String {
    duration(job.ended.unwrap_or_else(SystemTime::now).duration_since(job.submitted).unwrap_or_default())
}

//! A sweep's page, and the list of its cells.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    Page, Reader, Site,
    layout::{ago, badge, bar, card, log, pager, section, table},
    overview::elapsed,
};
use crate::{
    fleet::{CellOutcome, CellReport, JobStatus},
    report::{counted, grouped, live},
    schedule::{JobId, Waiting},
    store::Tally,
};

const CELLS_A_PAGE: u32 = 100;
const LOG_LINES: usize = 20;

#[derive(Deserialize)]
pub(super) struct Place {
    /// The first target of the grid, or the first cell of the list.
    #[serde(default)]
    from: u32,
}

pub(super) async fn page(
    reader: Reader,
    State(site): State<Arc<Site>>,
    Path(id): Path<u64>,
    Query(Place { from }): Query<Place>,
) -> Result<Page, Page> {
    let (id, fleet) = (JobId(id), &reader.fleet);
    let (job, sweep) = fleet.job(id).await?;
    let (curves, grid, failures) = site
        .boards
        .with(fleet, id, &sweep, move |board| {
            let grid = live::Grid::new(board, from as usize);
            let link = |first: Option<usize>| first.map(|first| format!("/sweeps/{id}?from={first}#grid"));
            let grid = html! {
                (grid.render(|cell| format!("/sweeps/{id}/cells?from={cell}")))
                (pager([("Previous targets", link(grid.previous())), ("Next targets", link(grid.next()))]))
            };
            (live::curves(board), grid, live::failures(board))
        })
        .await?;
    let sections = html! {
        section #summary { (heading(&job)) (summary(&job, fleet.waiting(id).await)) }
        (section("failures", "Failed cells", failures))
        (section("curves", "Mean F1 by number of seeds", curves))
        (section("grid", "Cells", Some(grid)))
        (section("log", "Log of faults", log(&fleet.incidents(Some(&job), LOG_LINES).await)))
    };
    Ok(Page::new(&reader, &job.name, sections))
}

fn heading(job: &JobStatus) -> Markup {
    html! {
        p.kicker { a href={ "/sweeps/" (job.id) } { "Sweep " (job.id) }
            @if let Some(search) = job.search { " of " a href={ "/searches/" (search) } { "search " (search) } } }
        h1 { (job.name) }
        p.lead {
            (badge(job.state.name())) " Submitted " (ago(job.submitted))
            @if !job.owner.is_empty() { " by " bdi { (job.owner) } }
            ", with priority " (job.priority) ". "
            @if job.ended.is_some() { "It took " } @else { "It has run for " } (elapsed(job)) "."
        }
    }
}

fn summary(job: &JobStatus, waiting: Waiting) -> Markup {
    let Tally { cells, done, reused, failed } = job.tally;
    let all = format!("of {}, {} reused", counted(cells as usize, "cell"), grouped(reused as usize));
    html! {
        div.wide { (bar(done.into(), failed.into(), cells.into())) }
        div.cards {
            (card("m3", "Done", done as usize, &all))
            (card(if failed > 0 { "m6" } else { "m0" }, "Failed", failed as usize, ""))
            @if job.ended.is_some() {
                (card("m0", "Not run", (cells - done - failed) as usize, ""))
            } @else {
                (card("m0", "To go", (cells - done - failed) as usize, ""))
                (card("m2", "Tasks running", waiting.running as usize, &format!("{} connected", counted(job.workers as usize, "worker"))))
            }
        }
        ul.waiting {
            @for (_, count, words) in waiting.reasons() {
                @if count > 0 { li { strong { (counted(count as usize, "task")) } " " (words) } }
            }
        }
    }
}

pub(super) async fn cells(
    reader: Reader,
    Path(id): Path<u64>,
    Query(Place { from }): Query<Place>,
) -> Result<Page, Page> {
    let job = reader.fleet.status(JobId(id)).await?;
    let (cells, next) = reader.fleet.cells(job.id, from, CELLS_A_PAGE as usize).await?;
    let link = |first: u32| format!("/sweeps/{id}/cells?from={first}");
    let previous = (from > 0).then(|| link(from.saturating_sub(CELLS_A_PAGE)));
    let titles = ["Cell", "Method", "Target", "Seeds", "Draw", "Precision", "Recall", "F1"];
    let list = html! {
        (table(3, &titles, html! { @for cell in &cells { (row(cell)) } }))
        (pager([("Previous", previous), ("Next", next.map(link))]))
    };
    let sections = html! { section #summary { (heading(&job)) } (section("cells", "Cells", Some(list))) };
    Ok(Page::new(&reader, &job.name, sections))
}

fn row(cell: &CellReport) -> Markup {
    html! {
        tr {
            td.soft { (cell.index) } td { (cell.method) } td.text { (cell.target) } td { (cell.seeds) } td { (cell.draw) }
            @match &cell.outcome {
                CellOutcome::Pending => td.soft colspan="3" { "no result" },
                CellOutcome::Failed { cause } => td.text.trouble colspan="3" { (cause) },
                CellOutcome::Done { scores, .. } => {
                    @for score in [scores.precision, scores.recall, scores.f1] { td { (format!("{score:.1}")) } }
                },
            }
        }
    }
}

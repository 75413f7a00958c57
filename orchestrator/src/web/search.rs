//! The list of searches, and a search's page.

use axum::extract::{Path, Query};
use maud::{Markup, html};
use tokio::task::spawn_blocking;

use super::{
    Page, Reader,
    layout::{badge, bar, card, progress, section, table},
    overview::{JOBS_A_PAGE, Place, older_and_newest, sweeps},
};
use crate::{
    fleet::{FleetError, JobFilter, SearchStatus},
    report::{SearchResults, counted},
    schedule::JobId,
};

pub(super) async fn list(reader: Reader, Query(Place { after }): Query<Place>) -> Page {
    let searches = reader.fleet.searches(after, JOBS_A_PAGE + 1, false).await;
    let sections = html! {
        section #searches {
            h1 { "Searches" }
            @if searches.is_empty() {
                p.lead { "None yet. A spec with a " code { "[search]" } " table starts one." }
            } @else {
                (searches_table(searches.iter().take(JOBS_A_PAGE)))
                (older_and_newest("/searches", after, searches.get(JOBS_A_PAGE).map(|search| search.id)))
            }
        }
    };
    Page::new(&reader, "Searches", sections)
}

pub(super) fn searches_table<'a>(searches: impl IntoIterator<Item = &'a SearchStatus>) -> Markup {
    let rows = html! {
        @for search in searches {
            tr {
                td.soft { (search.id) }
                td.text { a href={ "/searches/" (search.id) } { (search.name) } }
                td.text { (search.owner) }
                td { (badge(search.state.name())) }
                td { (progress(scored(search), search.runs_failed, search.runs)) }
                td { (best_f1(search)) }
            }
        }
    };
    table(5, &["Id", "Name", "Owner", "State", "Trial runs scored", "Best dev F1"], rows)
}

fn scored(search: &SearchStatus) -> u32 {
    search.runs_ended.saturating_sub(search.runs_failed)
}

fn best_f1(search: &SearchStatus) -> String {
    search.best.map_or("–".into(), |best| format!("{:.1}", best.f1))
}

pub(super) async fn page(
    reader: Reader,
    Path(id): Path<u64>,
    Query(Place { after }): Query<Place>,
) -> Result<Page, Page> {
    let fleet = &reader.fleet;
    let (search, tuning, trials) =
        (fleet.search(id).await?, fleet.tuning(id).await?, fleet.trials(id, 0, usize::MAX).await?);
    let ranking = spawn_blocking(move || {
        let version = env!("CARGO_PKG_VERSION");
        SearchResults { tuning: &tuning, trials: &trials, note: None, has_report: false, version }.ranking()
    });
    let filter = JobFilter { search: Some(id), ..JobFilter::default() };
    let jobs = fleet.jobs_where(&filter, after.map(JobId), JOBS_A_PAGE + 1).await;
    let sections = html! {
        section #summary { (summary(&search)) }
        (section("ranking", "Ranking", ranking.await.map_err(FleetError::from)?))
        (section("sweeps", "Sweeps", (!jobs.is_empty()).then(|| sweeps(&jobs, &format!("/searches/{id}"), after))))
    };
    Ok(Page::new(&reader, &search.name, sections))
}

fn summary(search: &SearchStatus) -> Markup {
    html! {
        p.kicker { "Search " (search.id) }
        h1 { (search.name) }
        p.lead {
            (badge(search.state.name())) " Dev labels choose the settings, so these scores flatter the winner."
            @if let Some(sweep) = search.winner_sweep { " " a href={ "/sweeps/" (sweep) } { "Its scores on test" } "." }
        }
        div.wide { (bar(scored(search).into(), search.runs_failed.into(), search.runs.into())) }
        div.cards {
            (card("m3", "Scored", scored(search) as usize, &format!("of {}", counted(search.runs as usize, "trial run"))))
            (card(if search.runs_failed > 0 { "m6" } else { "m0" }, "Failed", search.runs_failed as usize, ""))
            div.card.m1 {
                "Best dev F1" strong { (best_f1(search)) }
                small { @if let Some(best) = search.best { "trial " (best.trial) } }
            }
        }
        @if let Some(cause) = &search.cause { pre.cause { (cause) } }
    }
}

//! The frame of every page, and the pieces that several pages share.

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use evgraft_proto::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::Reader;
use crate::{fleet::Incident, report::grouped};

pub(super) struct Page {
    pub status: StatusCode,
    title: String,
    /// The links, for a reader.
    menu: Markup,
    /// Whether the browser keeps it current. It replaces the children of `main`, which therefore have ids.
    live: bool,
    sections: Markup,
}

impl Page {
    pub fn new(reader: &Reader, title: &str, sections: Markup) -> Self {
        let menu = html! {
            nav { a href="/" { "Jobs" } a href="/searches" { "Searches" } a href="/workers" { "Workers" } }
            @if let Some(name) = &reader.name {
                form method="post" action="/logout" { span.soft { (name) } button { "Sign out" } }
            }
        };
        Self { status: StatusCode::OK, title: title.into(), menu, live: true, sections }
    }

    pub fn notice(status: StatusCode, title: &str, body: Markup) -> Self {
        let sections = html! { section.narrow id={ "status-" (status.as_u16()) } { h1 { (title) } (body) } };
        Self { status, title: title.into(), menu: html! {}, live: false, sections }
    }

    pub fn live(self) -> Self {
        Self { live: true, ..self }
    }

    pub fn render(&self) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · evgraft" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/report.css";
                    link rel="stylesheet" href="/dashboard.css";
                    @if self.live { script type="module" src="/live.js" {} }
                }
                body {
                    header.top { a.brand href="/" { img src="/icon.svg" alt=""; "evgraft" } (self.menu) }
                    p #offline .notice role="status" { "The orchestrator does not answer, so this page may be out of date." }
                    main { (self.sections) }
                }
            }
        }
    }
}

/// It is there even when it has nothing to show, so that a refresh can fill it.
pub(super) fn section(id: &str, title: &str, body: Option<Markup>) -> Markup {
    html! { section id=(id) { @if let Some(body) = body { h2 { (title) } (body) } } }
}

/// The first `text_columns` are set to the left, and the numbers after them to the right.
pub(super) fn table(text_columns: usize, titles: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table.list.(format!("text-{text_columns}")) {
            thead { tr { @for title in titles { th scope="col" { (title) } } } }
            tbody { (rows) }
        } }
    }
}

pub(super) fn card(tone: &str, title: &str, count: usize, note: &str) -> Markup {
    html! { div.card.(tone) { (title) strong { (grouped(count)) } small { (note) } } }
}

pub(super) fn badge(state: &str) -> Markup {
    html! { span.badge.(state) { (state) } }
}

/// An SVG, since the pages' policy allows no inline style to give a width.
pub(super) fn bar(good: u64, bad: u64, whole: u64) -> Markup {
    let width = |part: u64| format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64);
    html! {
        svg.bar aria-hidden="true" {
            rect.bad width=(width(good + bad)) height="100%" {}
            rect.good width=(width(good)) height="100%" {}
        }
    }
}

pub(super) fn progress(done: u32, failed: u32, whole: u32) -> Markup {
    html! {
        (bar(done.into(), failed.into(), whole.into())) (grouped(done as usize)) span.soft { " of " (grouped(whole as usize)) }
        @if failed > 0 { ", " span.trouble { (grouped(failed as usize)) " failed" } }
    }
}

/// Links to the neighbouring pages of a list.
pub(super) fn pager(links: [(&str, Option<String>); 2]) -> Markup {
    html! { p.pager { @for (title, link) in links { @if let Some(link) = link { a href=(link) { (title) } } } } }
}

pub(super) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// To the second, in UTC.
fn utc(time: SystemTime) -> Timestamp {
    Timestamp { nanos: 0, ..time.into() }
}

pub(super) fn ago(time: SystemTime) -> Markup {
    let since = time.elapsed().unwrap_or_default();
    html! { span title=(utc(time)) { @if since.as_secs() < 60 { "just now" } @else { (duration(since)) " ago" } } }
}

pub(super) fn log(incidents: &[Incident]) -> Option<Markup> {
    let rows = html! {
        @for incident in incidents {
            tr {
                td.soft { (utc(incident.time)) }
                td.text { (incident.worker) }
                td {
                    @for (job, cell) in &incident.work {
                        @match cell {
                            Some(cell) => a href={ "/sweeps/" (job) "/cells?from=" (cell) } { "sweep " (job) ", cell " (cell) },
                            None => a href={ "/sweeps/" (job) } { "sweep " (job) ", a shared task" },
                        }
                        br;
                    }
                }
                td.text { code { (incident.message) } }
            }
        }
    };
    (!incidents.is_empty()).then(|| table(4, &["Time", "Worker", "Task", "What happened"], rows))
}

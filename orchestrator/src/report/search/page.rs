//! `search.html`: the ranking, the rungs and each setting's effect, in one file that needs no network and no script.

use std::collections::BTreeMap;

use evgraft_core::spec::Dimension;
use maud::{Markup, html};

use super::{SearchResults, plots, show};
use crate::report::{
    counted, grouped,
    page::{document, tabs},
};

const SHOWN_TRIALS: usize = 100;
const SHOWN_CAUSES: usize = 20;

pub(super) fn render(results: &SearchResults, best_spec: Option<&str>) -> Markup {
    let is_scored = !results.study().best_at(0).is_empty();
    let halves = results.search().resource().filter(|_| is_scored);
    let sections = [
        ("failures", "Failed trials", failures(results)),
        ("ranking", "Ranking", is_scored.then(|| ranking(results))),
        ("rungs", "Rungs", halves.map(|resource| rungs(results, resource))),
        ("effects", "Each setting's effect", is_scored.then(|| effects(results))),
        ("order", "Trials in order", is_scored.then(|| in_order(results))),
        ("repeat", "Repeating this search", Some(recipe(results, best_spec))),
    ];
    document("search", &results.search().base().name, summary(results), sections)
}

fn summary(results: &SearchResults) -> Markup {
    let (search, study) = (results.search(), results.study());
    let winner = study.winner().and_then(|_| study.ranking().first().copied());
    html! {
        p.lead {
            "A " (search.sampler()) " search over " (counted(search.space().len(), "setting")) ", with "
            (counted(results.trials.len(), "trial")) ". A trial's score is its mean F1 on the dev set, over its methods, "
            "target types, seed sizes and draws. Every trial gets the same seeds."
        }
        p.notice {
            strong { "Dev labels chose the settings." }
            " The scores on this page flatter the winner, since it was picked by them. No trial was scored on the test set."
            @if results.has_report { " Report " a href="report.html" { "the winner's scores on test" } "." }
        }
        @if let Some(note) = results.note { p.notice { strong { "Incomplete:" } " " (note) "." } }
        @if let Some(winner) = winner {
            div.cards {
                div.card.m1 { "Winner: trial " (winner.trial) strong { (format!("{:.1}", winner.f1)) } small { "dev F1" } }
                @for (key, value) in results.keys().zip(results.values(winner.trial)) {
                    div.card.setting.m3 { (key) strong { (value) } }
                }
            }
        }
    }
}

fn failures(results: &SearchResults) -> Option<Markup> {
    let mut by_cause: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (number, cause) in results.trials.iter().enumerate().filter_map(|(n, trial)| Some((n, trial.failure()?))) {
        by_cause.entry(cause).or_default().push(number.to_string());
    }
    (!by_cause.is_empty()).then(|| {
        html! {
            @for (cause, trials) in by_cause.iter().take(SHOWN_CAUSES) {
                pre.cause { (cause) }
                p.note { (counted(trials.len(), "trial")) ": " (trials.join(", ")) }
            }
            @if by_cause.len() > SHOWN_CAUSES {
                p.note { "trials.csv lists " (counted(by_cause.len() - SHOWN_CAUSES, "more cause")) "." }
            }
        }
    })
}

pub(super) fn ranking(results: &SearchResults) -> Markup {
    let (ranking, winner, resource) =
        (results.study().ranking(), results.study().winner(), results.search().resource());
    html! {
        div.scroll { table {
            thead { tr {
                @for title in ["Rank", "Trial"].into_iter().chain(results.keys()).chain(resource) { th { (title) } }
                th { "Dev F1" }
            } }
            tbody {
                @for (place, &ranked) in ranking.iter().enumerate().take(SHOWN_TRIALS) {
                    tr.gain[winner == Some(ranked.trial)] {
                        th scope="row" { (place + 1) }
                        td { (ranked.trial) }
                        @for value in results.values(ranked.trial) { td { (value) } }
                        @if let Some(amount) = results.amount(ranked.rung) { td { (amount) } }
                        td { (results.score(ranked)) }
                    }
                }
            }
        } }
        p.note {
            @if resource.is_some() { "A trial that reached a higher rung ranks above one that did not. " }
            "The earlier trial wins a tie. With several draws, ± is the standard deviation over them."
            @if ranking.len() > SHOWN_TRIALS { " trials.csv has the other " (grouped(ranking.len() - SHOWN_TRIALS)) "." }
        }
    }
}

fn rungs(results: &SearchResults, resource: &str) -> Markup {
    html! {
        div.columns {
            figure { figcaption { "Each trial from rung to rung" } (plots::rungs(results, resource)) }
            div.scroll { table {
                thead { tr { th { "Rung" } th { (resource) } th { "Scored" } th { "Best" } th { "Worst" } } }
                tbody {
                    @for (number, rung) in results.search().rungs().iter().enumerate() {
                        @let scored = results.study().best_at(number);
                        tr {
                            th scope="row" { (number) }
                            td { (rung.amount.unwrap_or_default()) }
                            td { (scored.len()) " of " (rung.trials) }
                            @for trial in [scored.first(), scored.last()] {
                                @let f1 = trial.and_then(|&trial| results.trials[trial].f1(number));
                                td { @if let Some(f1) = f1 { (format!("{f1:.1}")) } }
                            }
                        }
                    }
                }
            } }
        }
    }
}

fn effects(results: &SearchResults) -> Markup {
    let search = results.search();
    let of_rung = |rung: usize| {
        let label = html! { (search.resource().unwrap_or_default()) " = " (results.amount(rung).unwrap_or_default()) };
        let plots = html! {
            div.columns {
                @for (key, dimension) in search.space() {
                    figure { figcaption { (key) } (plots::effect(results, key, dimension, rung)) }
                }
            }
        };
        (label, plots)
    };
    let scored_rungs = (0..search.rungs().len()).filter(|&rung| !results.study().best_at(rung).is_empty());
    html! {
        p.note {
            "A dot is a trial, the winner is orange, and a green bar is the mean of the trials above and below it. "
            "The other settings vary too, so a bar shows a tendency and not the setting's effect alone."
        }
        @if search.resource().is_some() { (tabs("rung", 0, scored_rungs.map(of_rung))) } @else { (of_rung(0).1) }
    }
}

fn in_order(results: &SearchResults) -> Markup {
    html! {
        p.note { "The line is the best score so far" @if results.search().resource().is_some() { ", at the first rung" } "." }
        div.scroll { (plots::in_order(results)) }
    }
}

fn recipe(results: &SearchResults, best_spec: Option<&str>) -> Markup {
    let (search, [train, dev]) = (results.search(), results.tuning.trial_corpora());
    html! {
        dl {
            dt { "Version" } dd { "evgraft " (results.version) }
            dt { "Sampler" }
            dd {
                (search.sampler()) ", " (counted(search.trials(), "trial")) ", at most " (search.parallel())
                " at once, random seed " (search.base().random_seed)
            }
            @for (key, dimension) in search.space() { dt { (key) } dd { (describe(dimension)) } }
            dt { "Trials' training set" } dd { code { (train) } }
            dt { "Dev set" }
            dd { code { (dev) } @if train != results.tuning.base().train() { ", cut from the training set" } }
        }
        @if let Some(spec) = best_spec { details { summary { strong { "best.toml" } } pre { (spec) } } }
    }
}

fn describe(dimension: &Dimension) -> String {
    match dimension {
        Dimension::Choices(choices) => choices.iter().map(show).collect::<Vec<_>>().join(", "),
        Dimension::Range(range) => {
            let scale = if range.log { ", logarithmic" } else { "" };
            format!("from {} to {}{scale}", show(&range.at(0.0)), show(&range.at(1.0)))
        }
    }
}

//! The page's account of the run: what failed, what it ran on, and how to run it again.

use std::collections::BTreeMap;

use evgraft_core::{
    cnn::{CnnSettings, Schedule},
    spec::{DEFAULT_MODEL, Design, Experiment},
    task::Vectors,
};
use evgraft_corpus::Stats;
use maud::{Markup, html};

use crate::report::{
    Results, Scoreboard,
    corpus_facts::{shared_sentences, stats_of_types},
    counted, grouped,
};

const SHOWN_CAUSES: usize = 20;
const SHOWN_CELLS: usize = 8;

/// The failed cells by cause; `None` when none failed.
pub(super) fn failures(board: &Scoreboard) -> Option<Markup> {
    let mut by_cause: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (place, cause) in board.cells().filter_map(|(place, state)| Some((place, state.cause()?))) {
        by_cause.entry(cause).or_default().push(place);
    }
    let mut causes: Vec<_> = by_cause.into_iter().collect();
    causes.sort_by_key(|(_, places)| std::cmp::Reverse(places.len()));
    (!causes.is_empty()).then(|| {
        html! {
            @for (cause, places) in causes.iter().take(SHOWN_CAUSES) {
                pre.cause { (cause) }
                ul.note {
                    @for &place in places.iter().take(SHOWN_CELLS) { li { (board.describe(place)) } }
                    @if places.len() > SHOWN_CELLS {
                        li { "and " (grouped(places.len() - SHOWN_CELLS)) " more, listed in results.csv" }
                    }
                }
            }
            @if causes.len() > SHOWN_CAUSES {
                p.note { "results.csv lists " (counted(causes.len() - SHOWN_CAUSES, "more cause")) "." }
            }
        }
    })
}

pub(super) fn data(results: &Results) -> Markup {
    let (experiment, split) = (results.board.experiment(), results.board.experiment().score_on);
    let stats =
        [results.train, results.scored].map(|corpus| stats_of_types(corpus, experiment, experiment.types.keys()));
    let targets = stats_of_types(results.scored, experiment, &results.board.targets);
    let shared = shared_sentences(results.train, results.scored);
    let row = |label: &str, count: &dyn Fn(&Stats) -> usize| {
        html! { tr { th scope="row" { (label) } @for stats in &stats { td { (grouped(count(stats))) } } } }
    };
    html! {
        div.columns {
            div.scroll { table {
                thead { tr { th {} th { "train" } th { (split) } } }
                tbody {
                    (row("Documents", &|stats| stats.documents))
                    (row("Sentences", &|stats| stats.sentences))
                    (row("Tokens", &|stats| stats.tokens))
                    @for name in experiment.types.keys() {
                        (row(&format!("{name} triggers"), &|stats| stats.types.get(name).copied().unwrap_or(0)))
                    }
                }
            } }
            div {
                h4 { "Sentences shared with the training set" }
                p {
                    (share(shared, targets.sentences)) " of the " (split) " set's sentences."
                    @if shared > 0 { " A method may have memorised these, which flatters its scores." }
                }
                h4 { "Triggers that do not align with token edges" }
                p {
                    (share(targets.unaligned_triggers, targets.triggers))
                    " of the targets' triggers in the " (split) " set."
                    @if targets.unaligned_triggers > 0 { " Methods predict whole tokens, so these are always missed." }
                }
            }
        }
    }
}

fn share(part: usize, whole: usize) -> String {
    format!("{} of {} ({:.1}%)", grouped(part), grouped(whole), 100.0 * part as f64 / whole.max(1) as f64)
}

pub(super) fn recipe(results: &Results) -> Markup {
    let (sweep, experiment) = (&results.board.sweep, results.board.experiment());
    html! {
        pre { (results.command) }
        dl {
            dt { "Version" } dd { "evgraft " (results.version) }
            @if experiment.uses_cnn() { dt { "Training" } dd { (experiment.cnn.schedule()) } }
            dt { "Training set" } dd { code { (sweep.train()) } }
            dt { "Scored set" } dd { code { (sweep.scored()) } }
            @if let Some(vectors) = sweep.vectors() {
                dt { "Word vectors" }
                dd {
                    @match vectors {
                        Vectors::Artifact(id) => {
                            code { (id) }
                            @if results.spec_text.parse::<toml::Table>().is_ok_and(leaves_vectors_to_default) {
                                ", derived from " (DEFAULT_MODEL)
                            }
                        },
                        Vectors::Random { dim } => { "random, " (counted(dim, "dimension")) },
                    }
                }
            }
        }
        p.note { "Each hash is the BLAKE3 of an input as evgraft stores it, so equal hashes mean equal inputs. \
                  Scores repeat exactly on processors with the same instruction set, and closely on others." }
        details open { summary { strong { "The spec as written" } } pre { (results.spec_text) } }
        details {
            summary { strong { "Every setting, with the defaults filled in" } }
            pre { (effective_settings(experiment)) }
        }
    }
}

/// A sweep that came through the API may have no spec at all.
fn leaves_vectors_to_default(spec: toml::Table) -> bool {
    spec.contains_key("corpus") && !spec.contains_key("vectors")
}

fn effective_settings(experiment: &Experiment) -> String {
    let Schedule { epochs, order, negatives, stage_one } = experiment.cnn.schedule();
    let design = Design {
        targets: Some(experiment.target_names().into_iter().map(String::from).collect()),
        cnn: CnnSettings {
            epochs,
            order: Some(order),
            negatives,
            stage_one: Some(stage_one),
            ..experiment.cnn.clone()
        },
        ..Design::clone(experiment)
    };
    toml::to_string(&design).unwrap_or_else(|error| format!("These settings have no TOML form: {error}"))
}

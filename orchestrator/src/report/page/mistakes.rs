//! The page's account of each type: its commonest triggers, and what each method gets wrong.

use evgraft_core::outcome::Verdict;
use maud::{Markup, html};

use super::{method_label, tabs};
use crate::{
    plan::triggers,
    report::{
        CellState, Results, counted, grouped,
        mistakes::{Word, rank},
        summary::{F1, best},
    },
};

const SHOWN_TRIGGERS: usize = 10;
const SHOWN_MISTAKES: usize = 5;

pub(super) fn by_type(results: &Results) -> Markup {
    let (board, focus) = (results.board, results.board.focus());
    let methods = board.methods().map(|method| {
        let content = html! {
            @for (target, name) in board.targets.iter().enumerate() {
                (mistakes(results, name, board.draws(method, target, focus), target == 0))
            }
        };
        (method_label(board.experiment().methods[method]), content)
    });
    html! {
        h3 { "Commonest triggers in the training set" }
        div.scroll { table.prose {
            thead { tr { th { "Type" } th { "Triggers" } th { "Share" } } }
            tbody { @for name in &board.targets { (commonest(results, name)) } }
        } }
        p.note { "The share is the part of the type's triggers that these words make up." }
        h3 { "Commonest mistakes at " (board.seeds(focus)) }
        (tabs("method", best(&board.means(F1, board.all_targets(), focus)).unwrap_or(0), methods))
    }
}

fn commonest(results: &Results, name: &str) -> Markup {
    let words = rank(triggers(results.train, &results.board.experiment().types[name]));
    let shown = &words[..words.len().min(SHOWN_TRIGGERS)];
    html! {
        tr {
            th scope="row" { (name) }
            td { @for word in shown { span.chip { bdi { (word.text) } " " small { (grouped(word.count)) } } " " } }
            td { ((100 * total(shown) + total(&words) / 2) / total(&words).max(1)) "%" }
        }
    }
}

fn mistakes(results: &Results, name: &str, draws: &[CellState], open: bool) -> Markup {
    let known = draws.iter().filter_map(CellState::details).count();
    let [misses, false_alarms] =
        [Verdict::Miss, Verdict::FalseAlarm].map(|verdict| results.words_judged(verdict, draws));
    html! {
        @if known == 0 {
            p.absent { strong { (name) } span.soft { "no predictions in this report" } }
        } @else {
            details open[open] {
                summary {
                    strong { (name) }
                    span.soft {
                        (grouped(total(&misses))) " missed and " (counted(total(&false_alarms), "false alarm"))
                        @if known < draws.len() { " in only " (known) " of " } @else { " in " }
                        (counted(draws.len(), "draw"))
                    }
                }
                div.columns { (examples("Misses", "miss", &misses)) (examples("False alarms", "alarm", &false_alarms)) }
            }
        }
    }
}

fn examples(title: &str, class: &str, words: &[Word]) -> Markup {
    html! {
        div.(class) {
            h4 { (title) }
            @if words.is_empty() { p.soft { "None." } }
            @for word in words.iter().take(SHOWN_MISTAKES) {
                @let [before, trigger, after] = word.example();
                div.example {
                    strong { bdi { (word.text) } } " " small { "× " (grouped(word.count)) }
                    p dir="auto" title={ "Document " (word.document.id) } { (before) mark { (trigger) } (after) }
                }
            }
        }
    }
}

fn total(words: &[Word]) -> usize {
    words.iter().map(|word| word.count).sum()
}

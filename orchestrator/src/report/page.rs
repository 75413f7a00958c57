//! `report.html`: one file that needs no network and no script.

mod chart;
pub(crate) mod live;
mod mistakes;
mod provenance;
mod scores;

use evgraft_core::spec::{Method, Split};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Results, Scoreboard, bootstrap::Bootstrap, counted};

pub(super) fn render(results: &Results) -> Markup {
    let (board, experiment) = (results.board, results.board.experiment());
    let bootstrap = Bootstrap::new(board, &super::bootstrap::Units::of(results.scored));
    let sections = [
        ("failures", "Failed cells", provenance::failures(board)),
        ("curves", "Scores by number of seeds", Some(scores::curves(board))),
        ("types", "Scores by type", Some(scores::by_type(board))),
        ("differences", "Paired differences", scores::differences(board, &bootstrap)),
        ("mistakes", "Triggers and mistakes", Some(mistakes::by_type(results))),
        ("data", "Data", Some(provenance::data(results))),
        ("repeat", "Repeating this run", Some(provenance::recipe(results))),
    ];
    let summary = html! { (introduction(board)) (scores::headline(board, &bootstrap)) };
    document("sweep", &experiment.name, summary, sections)
}

/// A whole page. Each section is an id, a title, and a body unless it has nothing to say.
pub(super) fn document<'a>(
    kind: &str,
    name: &str,
    summary: Markup,
    sections: impl IntoIterator<Item = (&'a str, &'a str, Option<Markup>)>,
) -> Markup {
    let sections: Vec<_> = sections.into_iter().filter_map(|(id, title, body)| Some((id, title, body?))).collect();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " · evgraft " (kind) }
                style { (PreEscaped(include_str!("page/style.css"))) }
            }
            body {
                header {
                    p.kicker { "evgraft " (kind) }
                    h1 { (name) }
                    (summary)
                    nav { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                }
                main { @for (id, title, body) in &sections { section id=(id) { h2 { (title) } (body) } } }
            }
        }
    }
}

fn introduction(board: &Scoreboard) -> Markup {
    let experiment = board.experiment();
    html! {
        p.lead {
            "Each type takes a turn as the target: it is known only by a few seeds, while the other types keep all \
             their labels. This sweep has " (counted(experiment.methods.len(), "method")) ", "
            (counted(board.targets.len(), "target type")) ", " (counted(experiment.seeds.len(), "seed size")) " and "
            (counted(board.draw_count(), "draw")) ", scored on the " (experiment.score_on) " set."
            @if experiment.uses_cnn() { " The CNN ran with " (experiment.cnn.schedule()) "." }
        }
        @if experiment.score_on == Split::Dev {
            p.notice {
                strong { "Scored on the dev set." }
                " These scores are for choosing settings. Report the scores of a run on the test set."
            }
        }
        @if experiment.chosen_on_dev {
            p.notice {
                strong { "Dev labels chose the settings." }
                " A search used the dev set's labels of the target types, which are more than the seeds."
            }
        }
        @if let Some(note) = board.unfinished_note() { p.notice { strong { "Incomplete." } " " (note) } }
    }
}

/// A method's colour and marker, which are the same in every report.
fn look(method: Method) -> usize {
    Method::ALL.iter().position(|&other| other == method).unwrap_or_default()
}

/// A method's name after its marker.
fn method_label(method: Method) -> Markup {
    let marker = chart::marker(method, 0.0, 0.0, true);
    html! { span.method { svg viewBox="-7 -7 14 14" aria-hidden="true" { (marker) } (method) } }
}

/// Panels of which the reader sees one at a time, made of radio buttons. Each is a label and its content.
pub(super) fn tabs(group: &str, selected: usize, panels: impl IntoIterator<Item = (Markup, Markup)>) -> Markup {
    html! {
        div.tabs {
            @for (position, (label, content)) in panels.into_iter().enumerate() {
                @let id = format!("{group}-{position}");
                input type="radio" name=(group) id=(id) checked[position == selected];
                label for=(id) { (label) }
                div.panel { (content) }
            }
        }
    }
}

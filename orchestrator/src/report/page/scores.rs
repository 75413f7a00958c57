//! The page's scores: the headline, the curves, the table by type, and the differences between methods.

use maud::{Markup, html};

use super::{chart, method_label, tabs};
use crate::report::{
    Scoreboard,
    bootstrap::{Bootstrap, REPLICATES},
    grouped,
    summary::{F1, Mean, best, other_metrics},
};

pub(super) fn headline(board: &Scoreboard, bootstrap: &Bootstrap) -> Markup {
    let focus = board.focus();
    html! {
        p.kicker { "Mean F1 at " (board.seeds(focus)) }
        div.cards {
            @for (position, mean) in board.means(F1, board.all_targets(), focus).iter().enumerate() {
                @let method = board.experiment().methods[position];
                div.card.(chart::colour(method)) {
                    (method_label(method))
                    strong { (mean) }
                    small {
                        @if let Some(interval) = bootstrap.mean(position, focus) {
                            (format!("95% interval {:.1} to {:.1}", interval.low, interval.high))
                        } @else if !mean.complete { "incomplete" }
                    }
                }
            }
        }
    }
}

pub(super) fn curves(board: &Scoreboard) -> Markup {
    let panels = [F1].into_iter().chain(other_metrics()).map(|metric| {
        let rows = html! {
            @for size in board.shown_sizes() {
                (row(&board.experiment().seeds[size].to_string(), &board.means(metric, board.all_targets(), size)))
            }
        };
        let content = html! {
            p.note { (metric.meaning) }
            (chart::render(board, metric))
            (table(board, "Seeds", html! { tbody { (rows) } }))
        };
        (html! { (metric.title) }, content)
    });
    html! {
        (tabs("metric", 0, panels))
        p.note {
            "Each value is a mean over the target types and the draws, from 0 to 100."
            @if board.draw_count() > 1 {
                " A band runs from the worst draw to the best, and ± is the standard deviation over draws."
            }
            @if board.unfinished_note().is_some() { " Hollow markers, dashed lines and * mark incomplete means." }
            @if let Some(note) = board.hidden_sizes_note() { " " (note) }
        }
    }
}

pub(super) fn by_type(board: &Scoreboard) -> Markup {
    let sizes = board.shown_sizes();
    let panels = sizes.iter().map(|&size| {
        let body = html! {
            tbody {
                @for (target, name) in board.targets.iter().enumerate() {
                    (row(name, &board.means(F1, target..target + 1, size)))
                }
            }
            tbody.total { (row("Mean F1", &board.means(F1, board.all_targets(), size))) }
            tbody.supporting {
                @for metric in other_metrics() { (row(metric.title, &board.means(metric, board.all_targets(), size))) }
            }
        };
        (html! { (board.seeds(size)) }, table(board, "F1 of the target", body))
    });
    tabs("size", sizes.partition_point(|&size| size < board.focus()), panels)
}

/// `None` when there is only one method.
pub(super) fn differences(board: &Scoreboard, bootstrap: &Bootstrap) -> Option<Markup> {
    let (methods, sizes) = (&board.experiment().methods, board.shown_sizes());
    let pairs = board.methods().rev().flat_map(|method| (0..method).map(move |baseline| (method, baseline)));
    let gaps = sizes.iter().any(|&size| board.methods().any(|method| bootstrap.mean(method, size).is_none()));
    (methods.len() > 1).then(|| {
        html! {
            @if bootstrap.is_empty() {
                p.note { "Intervals need the predictions of every cell of both methods, and this report lacks them." }
            } @else {
                div.scroll { table.differences {
                    thead { tr { th { "Difference in mean F1" } @for &size in &sizes { th { (board.seeds(size)) } } } }
                    tbody {
                        @for (method, baseline) in pairs {
                            tr {
                                th scope="row" { (methods[method]) span.soft { " − " (methods[baseline]) } }
                                @for &size in &sizes { (difference(board, bootstrap, [method, baseline], size)) }
                            }
                        }
                    }
                } }
                p.note {
                    "Under each difference is its 95% interval, from " (grouped(REPLICATES)) " paired resamples of the "
                    (board.experiment().score_on) " " (bootstrap.units)
                    @if board.draw_count() > 1 { " and of the draws." } @else {
                        ". With one draw, it leaves out the luck of the seeds, so it is too narrow."
                    }
                    " A difference is shaded where its interval excludes 0; there is no correction for the number of \
                     comparisons."
                @if gaps { " A dash means that a cell's predictions are missing." }
                }
            }
        }
    })
}

fn difference(board: &Scoreboard, bootstrap: &Bootstrap, pair: [usize; 2], size: usize) -> Markup {
    let means = pair.map(|method| board.mean(F1, method, board.all_targets(), size).value);
    let ([Some(ours), Some(theirs)], Some(interval)) = (means, bootstrap.difference(pair[0], pair[1], size)) else {
        return html! { td { "–" } };
    };

    html! {
        td.gain[interval.low > 0.0].loss[interval.high < 0.0] {
            (signed(ours - theirs))
            small { (signed(interval.low)) " to " (signed(interval.high)) }
        }
    }
}

fn signed(value: f64) -> String {
    if value == 0.0 { "0.0".into() } else { format!("{value:+.1}").replace('-', "−") }
}

/// A table with a column for each method.
fn table(board: &Scoreboard, corner: &str, body: Markup) -> Markup {
    html! {
        div.scroll { table.scores {
            thead { tr {
                th { (corner) }
                @for &method in &board.experiment().methods { th { (method_label(method)) } }
            } }
            (body)
        } }
    }
}

fn row(label: &str, means: &[Mean]) -> Markup {
    let best = best(means).and_then(|position| means[position].value);
    html! {
        tr {
            th scope="row" { (label) }
            @for mean in means {
                td.best[best.is_some() && mean.value == best] {
                    (mean)
                    @if let Some(spread) = mean.spread { " " small { (format!("± {:.1}", spread.deviation)) } }
                }
            }
        }
    }
}

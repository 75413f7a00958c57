//! What the dashboard shows of a sweep that may still be running: the report's curves and failures, and a grid of cells.

use std::ops::Range;

use maud::{Markup, html};

use super::{chart, method_label, provenance};
use crate::report::{CellState, Scoreboard, counted, grouped, summary::F1};

pub(crate) const STYLE: &str = include_str!("style.css");
const TARGETS_A_PAGE: usize = 20;
const MOST_COLUMNS: usize = 16;

/// `None` until a cell is done.
pub(crate) fn curves(board: &Scoreboard) -> Option<Markup> {
    board.cells().any(|(_, state)| state.scores().is_some()).then(|| {
        html! {
            (chart::render(board, F1))
            p.note {
                "A mean over the target types and the draws, on the " (board.experiment().score_on) " set."
                @if board.unfinished_note().is_some() { " Hollow markers and dashed lines mark means that lack some cells." }
            }
        }
    })
}

pub(crate) fn failures(board: &Scoreboard) -> Option<Markup> {
    provenance::failures(board)
}

/// For each method, a page of targets against the seed sizes. Its size does not grow with the sweep's.
pub(crate) struct Grid<'a> {
    board: &'a Scoreboard,
    targets: Range<usize>,
}

impl<'a> Grid<'a> {
    pub fn new(board: &'a Scoreboard, first_target: usize) -> Self {
        let first = first_target.min(board.targets.len().saturating_sub(1));
        Self { board, targets: first..board.targets.len().min(first + TARGETS_A_PAGE) }
    }

    pub fn previous(&self) -> Option<usize> {
        (self.targets.start > 0).then(|| self.targets.start.saturating_sub(TARGETS_A_PAGE))
    }

    pub fn next(&self) -> Option<usize> {
        Some(self.targets.end).filter(|&next| next < self.board.targets.len())
    }

    /// A square leads to the `link` of its first cell.
    pub fn render(&self, link: impl Fn(usize) -> String) -> Markup {
        let (board, seeds) = (self.board, &self.board.experiment().seeds);
        let width = seeds.len().div_ceil(MOST_COLUMNS);
        let columns: Vec<_> =
            (0..seeds.len()).step_by(width).map(|first| first..seeds.len().min(first + width)).collect();
        html! {
            div.grids {
                @for method in board.methods() {
                    div.scroll { table.squares {
                        caption { (method_label(board.experiment().methods[method])) }
                        tr {
                            th { "Seeds" }
                            @for sizes in &columns {
                                th scope="col" { (seeds[sizes.start]) @if sizes.len() > 1 { "–" (seeds[sizes.end - 1]) } }
                            }
                        }
                        @for target in self.targets.clone() {
                            tr {
                                th scope="row" title=(board.targets[target]) { (board.targets[target]) }
                                @for sizes in &columns {
                                    @let cells = sizes.clone().flat_map(|size| board.draws(method, target, size));
                                    td { (square(cells, &link(board.first_cell(method, target, sizes.start)))) }
                                }
                            }
                        }
                    } }
                }
            }
            p.note {
                "A square is the mean F1 of its finished cells, and leads to them. * marks one with cells to come, and an \
                 outline one with failures."
            }
        }
    }
}

fn square<'a>(cells: impl Iterator<Item = &'a CellState>, link: &str) -> Markup {
    let (mut all, mut done, mut failed, mut sum) = (0, 0, 0, 0.0);
    for cell in cells {
        all += 1;
        match cell {
            CellState::Pending => {}
            CellState::Failed { .. } => failed += 1,
            CellState::Done { scores, .. } => (done, sum) = (done + 1, sum + scores.f1),
        }
    }
    let mean = (done > 0).then(|| sum / done as f64);
    let shade = mean.map_or("empty".into(), |mean| format!("h{}", ((mean / 10.0) as u8).min(9)));
    html! {
        a.square.(shade).broken[failed > 0] href=(link) title={ (counted(all, "cell")) ": " (grouped(done)) " done, " (grouped(failed)) " failed" } {
            @match mean {
                Some(mean) => { (format!("{mean:.1}")) @if done + failed < all { "*" } },
                None if failed > 0 => "✕",
                None => "·",
            }
        }
    }
}

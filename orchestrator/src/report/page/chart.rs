//! The paper's Figure 1 as SVG: a mean score against the number of seeds, with a line for each method.

use evgraft_core::spec::Method;
use maud::{Markup, html};

use super::look;
use crate::report::{
    Scoreboard,
    summary::{Mean, Metric},
};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 380.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 150.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = HEIGHT - 50.0;
/// The least distances between the labels of the seed axis, and between those of the lines.
const TICK_GAP: f64 = 30.0;
const LABEL_GAP: f64 = 18.0;
/// A linear axis crowds the small sizes together once the largest is this many times the smallest.
const LOG_SCALE_RATIO: u32 = 40;

/// The outlines of the markers, so that no line is told apart by its colour alone.
const SHAPES: [&str; 8] = [
    "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "M-4-4h8v8h-8z",
    "M0-5 5 4H-5z",
    "M0-5.5 5.5 0 0 5.5-5.5 0z",
    "M0 5 5-4H-5z",
    "M-1.5-5h3v3.5H5v3H1.5V5h-3V1.5H-5v-3h3.5z",
    "M5 0-4 5V-5z",
    "M-5 0 4 5V-5z",
];

/// Filled for a complete mean, and hollow otherwise.
pub(super) fn marker(method: Method, x: f64, y: f64, complete: bool) -> Markup {
    let (shape, place) = (SHAPES[look(method) % SHAPES.len()], format!("translate({x:.1} {y:.1})"));
    html! { path.marker.(colour(method)).hollow[!complete] d=(shape) transform=(place) {} }
}

pub(super) fn colour(method: Method) -> String {
    format!("m{}", look(method) % SHAPES.len())
}

struct Point {
    size: usize,
    value: f64,
    mean: Mean,
}

struct Axes<'a> {
    seeds: &'a [u32],
    logarithmic: bool,
    step: u32,
    ceiling: u32,
}

impl<'a> Axes<'a> {
    fn new(seeds: &'a [u32], highest: f64) -> Self {
        let smallest = seeds.iter().copied().find(|&seeds| seeds > 0).unwrap_or(1);
        let logarithmic = seeds[seeds.len() - 1] / smallest >= LOG_SCALE_RATIO;
        let step = [1, 2, 5, 10].into_iter().find(|&step| highest <= f64::from(7 * step)).unwrap_or(20);
        let steps = (highest.clamp(1.0, 100.0) / f64::from(step)).ceil() as u32;
        Self { seeds, logarithmic, step, ceiling: steps * step }
    }

    fn x(&self, size: usize) -> f64 {
        let scale = |size: usize| f64::from(self.seeds[size]);
        let scale = |size| if self.logarithmic { scale(size).ln_1p() } else { scale(size) };
        let (first, last) = (scale(0), scale(self.seeds.len() - 1));
        let share = if last > first { (scale(size) - first) / (last - first) } else { 0.5 };
        LEFT + 14.0 + share * (RIGHT - LEFT - 28.0)
    }

    fn y(&self, score: f64) -> f64 {
        BOTTOM - score / f64::from(self.ceiling) * (BOTTOM - TOP)
    }

    fn polyline(&self, points: impl Iterator<Item = (usize, f64)>) -> String {
        points.map(|(size, score)| format!("{:.1},{:.1}", self.x(size), self.y(score))).collect::<Vec<_>>().join(" ")
    }

    fn render(&self, title: &str) -> Markup {
        let mut ticks: Vec<usize> = (0..self.seeds.len()).collect();
        ticks.dedup_by(|next, kept| self.x(*next) - self.x(*kept) < TICK_GAP);
        html! {
            @for score in (0..=self.ceiling).step_by(self.step as usize) {
                @let y = self.y(score.into()).round();
                line.grid.base[score == 0] x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
                text.tick x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (score) }
            }
            @for size in ticks {
                text.tick x=(self.x(size).round()) y=(BOTTOM + 22.0) text-anchor="middle" { (self.seeds[size]) }
            }
            text.tick x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" {
                "Seeds of the target type" @if self.logarithmic { " (logarithmic)" }
            }
            @let upright = format!("translate(14 {}) rotate(-90)", (TOP + BOTTOM) / 2.0);
            text.tick transform=(upright) text-anchor="middle" { (title) }
        }
    }
}

pub(super) fn render(board: &Scoreboard, metric: Metric) -> Markup {
    let experiment = board.experiment();
    let line = |method| {
        let means =
            (0..experiment.seeds.len()).map(|size| (size, board.mean(metric, method, board.all_targets(), size)));
        means.filter_map(|(size, mean)| Some(Point { size, value: mean.value?, mean })).collect::<Vec<_>>()
    };
    let lines: Vec<_> = board.methods().map(|method| (experiment.methods[method], line(method))).collect();
    let points = lines.iter().flat_map(|(_, points)| points);
    let highest =
        points.map(|point| point.mean.spread.map_or(point.value, |spread| spread.highest)).fold(0.0, f64::max);
    let axes = Axes::new(&experiment.seeds, highest);
    let shown = board.shown_sizes();
    let description = format!("{} against the number of seeds; the table below has the values", metric.title);
    html! {
        div.scroll { svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(description) {
            (axes.render(metric.title))
            @for (method, points) in &lines { g.(colour(*method)) { (band(&axes, points)) } }
            @for (method, points) in &lines {
                g.(colour(*method)) {
                    @for pair in points.windows(2) {
                        @let solid = pair.iter().all(|point| point.mean.complete);
                        @let ends = pair.iter().map(|point| (point.size, point.value));
                        polyline.line.dashed[!solid] points=(axes.polyline(ends)) {}
                    }
                }
                @for point in points.iter().filter(|point| shown.contains(&point.size)) {
                    g {
                        title { (method) ", " (board.seeds(point.size)) ": " (point.mean) }
                        (marker(*method, axes.x(point.size), axes.y(point.value), point.mean.complete))
                    }
                }
            }
            @for (method, y) in label_heights(&axes, &lines) {
                (marker(method, RIGHT + 16.0, y, true))
                text.name x=(RIGHT + 28.0) y=((y + 4.5).round()) { (method) }
            }
        } }
    }
}

/// The range from the worst draw to the best. It breaks off where a mean has no spread.
fn band(axes: &Axes, points: &[Point]) -> Markup {
    html! {
        @for run in points.split(|point| point.mean.spread.is_none()).filter(|run| !run.is_empty()) {
            @let spreads = || run.iter().filter_map(|point| Some((point.size, point.mean.spread?)));
            @let upper = spreads().map(|(size, spread)| (size, spread.highest));
            @let lower = spreads().rev().map(|(size, spread)| (size, spread.lowest));
            polygon.band.whisker[run.len() == 1] points=(axes.polyline(upper.chain(lower))) {}
        }
    }
}

/// Puts each method's name level with the end of its line, moving names apart where they would overlap.
fn label_heights(axes: &Axes, lines: &[(Method, Vec<Point>)]) -> Vec<(Method, f64)> {
    let ends = lines.iter().filter_map(|(method, points)| Some((*method, axes.y(points.last()?.value))));
    let mut labels: Vec<_> = ends.collect();
    labels.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut above = f64::NEG_INFINITY;
    for (_, y) in &mut labels {
        *y = y.max(above + LABEL_GAP);
        above = *y;
    }
    let mut below = BOTTOM + LABEL_GAP;
    for (_, y) in labels.iter_mut().rev() {
        *y = y.min(below - LABEL_GAP);
        below = *y;
    }
    labels
}

//! A search's plots as SVG: dev F1 against a setting, the rung, or the trial's number.

use std::collections::BTreeMap;

use evgraft_core::spec::Dimension;
use maud::{Markup, html};

use super::{SearchResults, show};

const HALF_WIDTH: f64 = 460.0;
const FULL_WIDTH: f64 = 950.0;
const HEIGHT: f64 = 260.0;
const LEFT: f64 = 52.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 46.0;
/// Keeps the dots and labels at the ends clear of the edges.
const INSET: f64 = 24.0;
const CHARACTER_WIDTH: f64 = 6.8;
const LABEL_CHARS: usize = 18;
/// A range is split into this many stretches for its means, unless it has no more values than `MOST_COLUMNS`.
const STRETCHES: usize = 5;
const MOST_COLUMNS: usize = 10;

/// A trial's score, at a position from 0 to 1.
#[derive(Clone, Copy)]
struct Dot {
    trial: usize,
    position: f64,
    f1: f64,
}

struct Plot {
    width: f64,
    dots: Vec<Dot>,
    winner: Option<usize>,
    /// The score axis runs between these multiples of `step`.
    steps: [f64; 2],
    step: f64,
}

impl Plot {
    fn new(results: &SearchResults, width: f64, dots: Vec<Dot>) -> Self {
        let scores = || dots.iter().map(|dot| dot.f1.clamp(0.0, 100.0));
        let (lowest, highest) = (scores().fold(100.0, f64::min), scores().fold(0.0, f64::max));
        let step = [0.5, 1.0, 2.0, 5.0, 10.0].into_iter().find(|step| highest - lowest <= 5.0 * step).unwrap_or(20.0);
        let floor = (lowest / step).floor();
        let steps = [floor, (highest / step).ceil().max(floor + 1.0)];
        Self { width, winner: results.study().winner(), dots, steps, step }
    }

    fn x(&self, position: f64) -> f64 {
        (LEFT + INSET + position * (self.width - LEFT - 2.0 * INSET)).round()
    }

    fn y(&self, f1: f64) -> f64 {
        let [floor, ceiling] = self.steps;
        (BOTTOM - (f1 / self.step - floor) / (ceiling - floor) * (BOTTOM - TOP)).round()
    }

    fn points(&self, points: impl IntoIterator<Item = (f64, f64)>) -> String {
        points.into_iter().map(|(position, f1)| format!("{},{} ", self.x(position), self.y(f1))).collect()
    }

    /// `ticks` are labels at ascending positions, and `lines` go over the dots.
    fn render(&self, title: &str, mut ticks: Vec<(f64, String)>, lines: Markup) -> Markup {
        for (_, label) in ticks.iter_mut().filter(|(_, label)| label.chars().count() > LABEL_CHARS) {
            *label = label.chars().take(LABEL_CHARS - 1).chain(['…']).collect();
        }
        let reach = |label: &str| (label.chars().count() + 1) as f64 * CHARACTER_WIDTH / 2.0;
        ticks.dedup_by(|next, kept| self.x(next.0) - self.x(kept.0) < reach(&next.1) + reach(&kept.1));
        let [floor, ceiling] = self.steps.map(|steps| steps as u32);
        let (winning, others): (Vec<Dot>, Vec<Dot>) = self.dots.iter().partition(|dot| Some(dot.trial) == self.winner);
        let mark = |dot: &Dot, class: &str, radius: u8| {
            let tip = format!("trial {}: {:.1}", dot.trial, dot.f1);
            html! { circle.marker.(class) cx=(self.x(dot.position)) cy=(self.y(dot.f1)) r=(radius) { title { (tip) } } }
        };
        let (view, description) = (format!("0 0 {} {HEIGHT}", self.width), format!("Dev F1 against {title}"));
        html! {
            svg.plot.chart[self.width == FULL_WIDTH] viewBox=(view) role="img" aria-label=(description) {
                @for steps in floor..=ceiling {
                    @let score = f64::from(steps) * self.step;
                    line.grid.base[steps == floor] x1=(LEFT) x2=(self.width) y1=(self.y(score)) y2=(self.y(score)) {}
                    text.tick x=(LEFT - 8.0) y=(self.y(score) + 4.0) text-anchor="end" { (score) }
                }
                @for (position, label) in &ticks {
                    text.tick x=(self.x(*position)) y=(BOTTOM + 20.0) text-anchor="middle" { (label) }
                }
                text.tick x=(self.x(0.5)) y=(HEIGHT - 6.0) text-anchor="middle" { (title) }
                @let upright = format!("translate(12 {}) rotate(-90)", (TOP + BOTTOM) / 2.0);
                text.tick transform=(upright) text-anchor="middle" { "Dev F1" }
                @for dot in &others { (mark(dot, "m3 faint", 3)) }
                (lines)
                @for dot in &winning { (mark(dot, "m1", 5)) }
            }
        }
    }
}

/// The scores at a rung, each at the position that `place` gives its trial.
fn dots(results: &SearchResults, rung: usize, place: impl Fn(usize) -> Option<f64>) -> Vec<Dot> {
    let dot = |trial: usize| Some(Dot { trial, position: place(trial)?, f1: results.trials[trial].f1(rung)? });
    (0..results.trials.len()).filter_map(dot).collect()
}

pub(super) fn effect(results: &SearchResults, key: &str, dimension: &Dimension, rung: usize) -> Markup {
    let place = |trial: usize| dimension.position(results.trials[trial].point.get(key)?);
    let plot = Plot::new(results, HALF_WIDTH, dots(results, rung, place));
    let (values, columns, is_logarithmic): (Vec<_>, _, _) = match dimension {
        Dimension::Choices(choices) => (choices.clone(), choices.len(), false),
        Dimension::Range(range) => match dimension.size() {
            Some(size @ ..=MOST_COLUMNS) if !range.log => {
                ((0..size).map(|nth| dimension.nth(nth)).collect(), size, false)
            }
            _ => ((0..=4).map(|quarter| range.at(f64::from(quarter) / 4.0)).collect(), STRETCHES, range.log),
        },
    };
    let ticks = values.iter().filter_map(|value| Some((dimension.position(value)?, show(value)))).collect();
    let mut by_column: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
    for dot in &plot.dots {
        by_column.entry(((dot.position * columns as f64) as usize).min(columns - 1)).or_default().push(dot.f1);
    }
    let means = html! {
        @for (&column, scores) in &by_column {
            @let mean = scores.iter().sum::<f64>() / scores.len() as f64;
            @let ends = [0.1, 0.9].map(|end| ((column as f64 + end) / columns as f64, mean));
            polyline.line.m2 points=(plot.points(ends)) { title { "mean: " (format!("{mean:.1}")) } }
        }
    };
    plot.render(&format!("{key}{}", if is_logarithmic { " (logarithmic)" } else { "" }), ticks, means)
}

pub(super) fn rungs(results: &SearchResults, resource: &str) -> Markup {
    let rungs = results.search().rungs();
    let place = |rung: usize| rung as f64 / (rungs.len() - 1) as f64;
    let dots = (0..rungs.len()).flat_map(|rung| dots(results, rung, |_| Some(place(rung))));
    let plot = Plot::new(results, HALF_WIDTH, dots.collect());
    let ticks = (0..rungs.len()).filter_map(|rung| Some((place(rung), results.amount(rung)?.to_string())));
    let lines = html! {
        @for (number, trial) in results.trials.iter().enumerate().filter(|(_, trial)| trial.f1(1).is_some()) {
            @let scores = (0..rungs.len()).map_while(|rung| Some((place(rung), trial.f1(rung)?)));
            polyline.line.(if plot.winner == Some(number) { "m1" } else { "m3 faint" }) points=(plot.points(scores)) {}
        }
    };
    plot.render(resource, ticks.collect(), lines)
}

pub(super) fn in_order(results: &SearchResults) -> Markup {
    let count = results.trials.len();
    let place = |trial: usize| trial as f64 / (count.max(2) - 1) as f64;
    let plot = Plot::new(results, FULL_WIDTH, dots(results, 0, |trial| Some(place(trial))));
    let gap = [1, 2, 5, 10, 20, 50, 100, 200].into_iter().find(|gap| count <= 20 * gap).unwrap_or(500);
    let ticks = (0..count).step_by(gap).map(|trial| (place(trial), trial.to_string()));
    let mut best = None;
    let stairs = plot.dots.iter().flat_map(|dot| {
        let before = best.unwrap_or(dot.f1);
        [(dot.position, before), (dot.position, *best.insert(dot.f1.max(before)))]
    });
    plot.render("Trial", ticks.collect(), html! { polyline.line.m2 points=(plot.points(stairs)) {} })
}

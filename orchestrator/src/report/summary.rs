//! Means of the cells' scores, which know whether they are complete.

use std::{fmt, ops::Range};

use evgraft_core::outcome::Scores;

use super::{CellState, Scoreboard};

/// One of a cell's scores.
#[derive(Clone, Copy)]
pub(super) struct Metric {
    pub column: &'static str,
    pub title: &'static str,
    pub meaning: &'static str,
    pub of: fn(&Scores) -> Option<f64>,
}

pub(super) const F1: Metric = Metric {
    column: "f1",
    title: "F1",
    meaning: "A trigger is correct when its type and both offsets match. The threshold comes from the labels that a \
              method may see, and a prediction on an auxiliary trigger is ignored.",
    of: |scores| Some(scores.f1),
};

/// In the order of the columns of `results.csv`.
pub(super) const METRICS: [Metric; 7] = [
    Metric {
        column: "precision",
        title: "Precision",
        meaning: "The share of predictions that are triggers of the target type.",
        of: |scores| Some(scores.precision),
    },
    Metric {
        column: "recall",
        title: "Recall",
        meaning: "The share of the target type's triggers that were found.",
        of: |scores| Some(scores.recall),
    },
    F1,
    Metric {
        column: "f1_argmax",
        title: "F1 by argmax",
        meaning: "The paper's rule: a token is a trigger when that is the likelier class. Unlabelled triggers are \
                  trained on as negatives, so this rule tends to predict too little.",
        of: |scores| Some(scores.f1_argmax),
    },
    Metric {
        column: "average_precision",
        title: "Average precision",
        meaning: "How well a method ranks the candidates, whatever the threshold.",
        of: |scores| Some(scores.average_precision),
    },
    Metric {
        column: "f1_unmasked",
        title: "F1 unmasked",
        meaning: "Predictions on auxiliary triggers count as false alarms, as they would on new text.",
        of: |scores| Some(scores.f1_unmasked),
    },
    Metric {
        column: "recall_unseen",
        title: "Recall on unseen words",
        meaning: "Recall on the triggers whose stems are not those of any seed: what a method finds beyond the words \
                  that it was given.",
        of: |scores| scores.recall_unseen,
    },
];

/// The metrics that support the headline.
pub(super) fn other_metrics() -> impl Iterator<Item = Metric> {
    METRICS.into_iter().filter(|metric| metric.column != F1.column)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mean {
    /// `None` when no cell has the score.
    pub value: Option<f64>,
    /// Whether every cell that belongs in it is done.
    pub complete: bool,
    /// Present for a complete mean of two draws or more.
    pub spread: Option<Spread>,
}

/// How the mean over the targets varies from draw to draw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub lowest: f64,
    pub highest: f64,
    pub deviation: f64,
}

impl Scoreboard {
    /// The mean over `targets` of each one's mean over its finished draws.
    pub(super) fn mean(&self, metric: Metric, method: usize, targets: Range<usize>, size: usize) -> Mean {
        let rows = || targets.clone().map(|target| self.draws(method, target, size));
        let score = |state: &CellState| state.scores().and_then(metric.of);
        let value = average(rows().filter_map(|draws| average(draws.iter().filter_map(score))));
        let complete = rows().flatten().all(|state| state.scores().is_some());
        let by_draw: Vec<f64> =
            (0..self.draw_count()).filter_map(|draw| average(rows().filter_map(|draws| score(&draws[draw])))).collect();
        // With no seeds every draw is the same run, so there is no spread to show.
        let varies = complete && self.experiment().seeds[size] > 0;
        Mean { value, complete, spread: Spread::of(&by_draw).filter(|_| varies) }
    }

    /// One mean for each method.
    pub(super) fn means(&self, metric: Metric, targets: Range<usize>, size: usize) -> Vec<Mean> {
        self.methods().map(|method| self.mean(metric, method, targets.clone(), size)).collect()
    }
}

impl Spread {
    fn of(values: &[f64]) -> Option<Self> {
        let mean = average(values.iter().copied()).filter(|_| values.len() > 1)?;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self {
            lowest: values.iter().copied().fold(f64::INFINITY, f64::min),
            highest: values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            deviation: (squares / (values.len() - 1) as f64).sqrt(),
        })
    }
}

impl fmt::Display for Mean {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.value {
            Some(value) => write!(f, "{value:.1}{}", if self.complete { "" } else { "*" }),
            None => f.write_str("–"),
        }
    }
}

/// The position of the highest mean above 0, where there are several and all of them are complete.
pub(super) fn best(means: &[Mean]) -> Option<usize> {
    if means.len() < 2 || means.iter().any(|mean| !mean.complete) {
        return None;
    }
    let values = means.iter().enumerate().filter_map(|(position, mean)| Some((position, mean.value?)));
    values.filter(|&(_, value)| value > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(position, _)| position)
}

fn average(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

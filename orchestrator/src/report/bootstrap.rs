//! A paired bootstrap of mean F1, over the scored documents and the draws of seeds.

use std::collections::BTreeMap;

use evgraft_core::{
    outcome::{CellDetails, Tally},
    random::{self, Rng},
};
use rand::Rng as _;

use super::Scoreboard;

pub(super) const REPLICATES: usize = 1000;
/// Replicates are worked out this many side by side, so that the inner loop is a vector operation on cached weights.
const LANES: usize = 40;

/// How often each replicate of a block picked one document or draw. `f32` counts exactly up to 2²⁴.
type Weights = [f32; LANES];

/// A cell's verdicts in each document that has any.
type Tallies = Vec<(usize, Tally)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

/// The mean F1 of each replicate, by method and size, where every cell of that mean has its details.
pub(super) struct Bootstrap(BTreeMap<(usize, usize), Vec<f64>>);

impl Bootstrap {
    /// Every method and size sees the same resamples, which is what makes their differences paired.
    pub fn new(board: &Scoreboard, documents: usize) -> Self {
        let points = board.shown_sizes().into_iter().flat_map(|size| board.methods().map(move |method| (method, size)));
        // For each point, its cells by target and then by draw.
        let cells: Vec<((usize, usize), Vec<Tallies>)> = points
            .filter_map(|(method, size)| {
                let states = board.all_targets().flat_map(|target| board.draws(method, target, size));
                Some(((method, size), states.map(|state| state.details().map(tallies)).collect::<Option<_>>()?))
            })
            .collect();

        let mut replicates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        if cells.is_empty() {
            return Self(replicates);
        }
        let mut rng = random::stream((board.experiment().random_seed, "bootstrap"));
        // Picking n − 1 of n draws makes up for the variance that a bootstrap loses on a small sample. Each target
        // drew its seeds independently of the others, so each has its own picks.
        let (draws, picks) = (board.draw_count(), (board.draw_count() - 1).max(1));
        let picked_cells = (picks * board.targets.len()) as f64;
        for _ in 0..REPLICATES / LANES {
            let by_document = resample(documents, documents, &mut rng);
            let by_cell: Vec<Weights> = board.all_targets().flat_map(|_| resample(draws, picks, &mut rng)).collect();
            for (point, cells) in &cells {
                let mut means = [0.0; LANES];
                for (cell, times) in cells.iter().zip(&by_cell) {
                    for (lane, tally) in weighted(cell, &by_document).iter().enumerate() {
                        means[lane] += tally.f1() * f64::from(times[lane]) / picked_cells;
                    }
                }
                replicates.entry(*point).or_default().extend(means);
            }
        }
        Self(replicates)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The 95% interval of a method's mean F1.
    pub fn mean(&self, method: usize, size: usize) -> Option<Interval> {
        Some(Interval::central(self.0.get(&(method, size))?.clone()))
    }

    /// The 95% interval of `method`'s mean F1 less `baseline`'s.
    pub fn difference(&self, method: usize, baseline: usize, size: usize) -> Option<Interval> {
        let pairs = self.0.get(&(method, size))?.iter().zip(self.0.get(&(baseline, size))?);
        Some(Interval::central(pairs.map(|(ours, theirs)| ours - theirs).collect()))
    }
}

impl Interval {
    fn central(mut replicates: Vec<f64>) -> Self {
        replicates.sort_unstable_by(f64::total_cmp);
        let tail = REPLICATES / 40;
        Self { low: replicates[tail - 1], high: replicates[REPLICATES - tail] }
    }
}

fn tallies(details: &CellDetails) -> Tallies {
    let by_document = details.mentions.chunk_by(|a, b| a.document == b.document);
    by_document.map(|run| (run[0].document as usize, run.iter().map(|mention| mention.verdict).collect())).collect()
}

/// Picks `picks` of `items` with replacement, once for each lane.
fn resample(items: usize, picks: usize, rng: &mut Rng) -> Vec<Weights> {
    let mut weights = vec![[0.0; LANES]; items];
    for _ in 0..picks {
        (0..LANES).for_each(|lane| weights[rng.random_range(0..items)][lane] += 1.0);
    }
    weights
}

/// A cell's tally over the documents that each lane picked.
fn weighted(cell: &Tallies, by_document: &[Weights]) -> [Tally; LANES] {
    // One pass for each kind of verdict keeps its sums in registers.
    let total = |count: fn(&Tally) -> u32| {
        let mut sums = [0.0; LANES];
        for (document, tally) in cell {
            let count = count(tally) as f32;
            if count > 0.0 {
                sums.iter_mut().zip(&by_document[*document]).for_each(|(sum, weight)| *sum += count * weight);
            }
        }
        sums.map(|sum| sum as u32)
    };
    let (hits, misses) = (total(|tally| tally.hits), total(|tally| tally.misses));
    let false_alarms = total(|tally| tally.false_alarms);
    std::array::from_fn(|lane| Tally { hits: hits[lane], misses: misses[lane], false_alarms: false_alarms[lane] })
}

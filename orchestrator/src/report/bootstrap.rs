//! A paired bootstrap of mean F1, over the scored documents and the draws of seeds.

use std::collections::BTreeMap;

use evgraft_core::{
    outcome::{CellDetails, Mention, Tally},
    random::{self, Rng},
};
use evgraft_corpus::{ByteSpan, Corpus, Document};
use rand::Rng as _;

use super::Scoreboard;

pub(super) const REPLICATES: usize = 1000;
/// Replicates are worked out this many side by side, so that the inner loop is a vector operation on cached weights.
const LANES: usize = 40;

/// How often each replicate of a block picked one document or draw. `f32` counts exactly up to 2²⁴.
type Weights = [f32; LANES];

/// Resampling fewer documents than this would make intervals far too narrow.
const FEWEST_DOCUMENTS: usize = 20;

/// What is resampled: documents, or sentences where there are few documents.
pub(super) struct Units<'a> {
    count: usize,
    /// Each document with the number of its first sentence, when the units are sentences.
    by_sentence: Option<Vec<(&'a Document, usize)>>,
}

impl<'a> Units<'a> {
    pub fn documents(count: usize) -> Self {
        Self { count, by_sentence: None }
    }

    pub fn of(corpus: &'a Corpus) -> Self {
        if corpus.documents.len() >= FEWEST_DOCUMENTS {
            return Self::documents(corpus.documents.len());
        }
        let (mut count, mut documents) = (0, Vec::new());
        for document in &corpus.documents {
            documents.push((document, count));
            count += document.sentences.len();
        }
        Self { count, by_sentence: Some(documents) }
    }

    fn holding(&self, mention: &Mention) -> usize {
        let Some(documents) = &self.by_sentence else { return mention.document as usize };
        let (document, first) = documents[mention.document as usize];
        let tokens = document.tokens_in(ByteSpan::new(mention.bytes.start, mention.bytes.end));
        (first + document.sentence_of(tokens.start)).min(self.count.saturating_sub(1))
    }
}

struct Tallies {
    f1: f64,
    /// A cell's verdicts in each unit that has any.
    by_unit: Vec<(usize, Tally)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

/// The mean F1 of each replicate, by method and size, where every cell of that mean has its details.
pub(super) struct Bootstrap {
    replicates: BTreeMap<(usize, usize), Vec<f64>>,
    /// What was resampled, in the plural.
    pub units: &'static str,
}

impl Bootstrap {
    /// Every method and size sees the same resamples, which is what makes their differences paired.
    pub fn new(board: &Scoreboard, units: &Units) -> Self {
        let name = if units.by_sentence.is_some() { "sentences" } else { "documents" };
        let points = board.shown_sizes().into_iter().flat_map(|size| board.methods().map(move |method| (method, size)));
        // For each point, its cells by target and then by draw.
        let cells: Vec<((usize, usize), Vec<Tallies>)> = points
            .filter_map(|(method, size)| {
                let states = board.all_targets().flat_map(|target| board.draws(method, target, size));
                Some((
                    (method, size),
                    states
                        .map(|state| state.details().map(|details| tallies(details, units)))
                        .collect::<Option<_>>()?,
                ))
            })
            .collect();

        let mut replicates: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        if cells.is_empty() {
            return Self { replicates, units: name };
        }
        let mut rng = random::stream((board.experiment().random_seed, "bootstrap"));
        // Picking n − 1 of n draws makes up for the variance that a bootstrap loses on a small sample. Each target
        // drew its seeds independently of the others, so each has its own picks.
        let (draws, picks) = (board.draw_count(), (board.draw_count() - 1).max(1));
        let picked_cells = (picks * board.targets.len()) as f64;
        for _ in 0..REPLICATES / LANES {
            let by_unit = resample(units.count, units.count, &mut rng);
            let by_cell: Vec<Weights> = board.all_targets().flat_map(|_| resample(draws, picks, &mut rng)).collect();
            for (point, cells) in &cells {
                let mut means = [0.0; LANES];
                for (cell, times) in cells.iter().zip(&by_cell) {
                    for (lane, tally) in weighted(cell, &by_unit).iter().enumerate() {
                        // A resample that holds none of a rare type's triggers says nothing of its F1.
                        let f1 = if tally.hits + tally.misses == 0 { cell.f1 } else { tally.f1() };
                        means[lane] += f1 * f64::from(times[lane]) / picked_cells;
                    }
                }
                replicates.entry(*point).or_default().extend(means);
            }
        }
        Self { replicates, units: name }
    }

    pub fn is_empty(&self) -> bool {
        self.replicates.is_empty()
    }

    /// The 95% interval of a method's mean F1.
    pub fn mean(&self, method: usize, size: usize) -> Option<Interval> {
        Some(Interval::central(self.replicates.get(&(method, size))?.clone()))
    }

    /// The 95% interval of `method`'s mean F1 less `baseline`'s.
    pub fn difference(&self, method: usize, baseline: usize, size: usize) -> Option<Interval> {
        let pairs = self.replicates.get(&(method, size))?.iter().zip(self.replicates.get(&(baseline, size))?);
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

fn tallies(details: &CellDetails, units: &Units) -> Tallies {
    let runs = details.mentions.chunk_by(|a, b| units.holding(a) == units.holding(b));
    let by_unit = runs.map(|run| (units.holding(&run[0]), run.iter().map(|mention| mention.verdict).collect()));
    Tallies { f1: details.scores.f1, by_unit: by_unit.collect() }
}

/// Picks `picks` of `items` with replacement, once for each lane.
fn resample(items: usize, picks: usize, rng: &mut Rng) -> Vec<Weights> {
    let mut weights = vec![[0.0; LANES]; items];
    for _ in 0..picks {
        (0..LANES).for_each(|lane| weights[rng.random_range(0..items)][lane] += 1.0);
    }
    weights
}

/// A cell's tally over the units that each lane picked.
fn weighted(cell: &Tallies, by_unit: &[Weights]) -> [Tally; LANES] {
    // One pass for each kind of verdict keeps its sums in registers.
    let total = |count: fn(&Tally) -> u32| {
        let mut sums = [0.0; LANES];
        for (unit, tally) in &cell.by_unit {
            let count = count(tally) as f32;
            if count > 0.0 {
                sums.iter_mut().zip(&by_unit[*unit]).for_each(|(sum, weight)| *sum += count * weight);
            }
        }
        sums.map(|sum| sum as u32)
    };
    let (hits, misses) = (total(|tally| tally.hits), total(|tally| tally.misses));
    let false_alarms = total(|tally| tally.false_alarms);
    std::array::from_fn(|lane| Tally { hits: hits[lane], misses: misses[lane], false_alarms: false_alarms[lane] })
}

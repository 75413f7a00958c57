//! Chooses the next trial's settings: from a grid, at random, or by the tree-structured Parzen estimator.

use rand::Rng;
use rand_for_tpe::{SeedableRng, rngs::Xoshiro256PlusPlus};
use toml::Value;
use tpe::TpeOptimizer;

use super::{Outcome, Study, Trial};
use crate::{
    random,
    spec::{Dimension, Point, Sampler},
};

/// TPE draws a third of its trials at random first, but no fewer and no more than these.
const RANDOM_START: [usize; 2] = [4, 10];
/// A point that was tried is drawn again: this often by TPE, which may keep to its favourite, and then at random.
const TPE_DRAWS: usize = 8;
const RANDOM_DRAWS: usize = 1_000;

/// `None` while TPE waits for an outcome.
pub(super) fn propose(Study { search, trials }: Study) -> Option<Point> {
    let (number, space) = (trials.len(), search.space());
    let start = (search.trials() / 3).clamp(RANDOM_START[0], RANDOM_START[1]);
    // TPE sees a prefix that the trial's number fixes, even if later trials have ended, so that timing cannot matter.
    let seen = match search.sampler() {
        Sampler::Grid => return Some(grid_point(space, number)),
        Sampler::Tpe if number >= start => &trials[..start.max((number + 1).saturating_sub(search.parallel()))],
        Sampler::Tpe | Sampler::Random => &[],
    };
    if seen.iter().any(|trial| trial.runs.first().is_none_or(|run| run.outcome == Outcome::Running)) {
        return None;
    }
    let mut rng = random::stream((search.base().random_seed, "trial", number));
    let mut draw = |attempt: usize| -> Point {
        let value = |(key, dimension): &(String, Dimension)| {
            let learned = (attempt < TPE_DRAWS && !seen.is_empty()).then(|| ask(key, dimension, seen, rng.random()));
            (key.clone(), learned.flatten().unwrap_or_else(|| dimension.at(rng.random())))
        };
        space.iter().map(value).collect()
    };
    let is_new = |point: &Point| trials.iter().all(|trial| trial.point != *point);
    (0..RANDOM_DRAWS).map(&mut draw).find(is_new).or_else(|| Some(draw(RANDOM_DRAWS)))
}

/// The last setting varies fastest.
fn grid_point(space: &[(String, Dimension)], mut number: usize) -> Point {
    let value = |(key, dimension): &(String, Dimension)| {
        let size = dimension.size().unwrap_or(1);
        let index = number % size;
        number /= size;
        (key.clone(), dimension.nth(index))
    };
    let backwards: Vec<_> = space.iter().rev().map(value).collect();
    backwards.into_iter().rev().collect()
}

/// TPE's value for one setting, from the scores at the first rung. A failed trial counts as the worst.
fn ask(key: &str, dimension: &Dimension, seen: &[Trial], seed: u64) -> Option<Value> {
    let (estimator, width) = match dimension.size() {
        Some(size) if !dimension.is_ordered() => (tpe::histogram_estimator(), size as f64),
        _ => (tpe::parzen_estimator(), 1.0),
    };
    let mut optimizer = TpeOptimizer::new(estimator, tpe::range(0.0, width).ok()?);
    for trial in seen {
        let position = dimension.position(trial.point.get(key)?)? * width;
        let loss = trial.f1(0).map_or(f64::INFINITY, |f1| -f1);
        optimizer.tell(position.clamp(0.0, width.next_down()), loss).ok()?;
    }
    let Ok(position) = optimizer.ask(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
    Some(if dimension.is_ordered() { dimension.at(position) } else { dimension.nth(position as usize) })
}

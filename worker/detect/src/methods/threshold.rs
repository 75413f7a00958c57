//! Chooses how much to predict from permitted labels alone.
//!
//! Unlabelled triggers were trained on as negatives, so a trigger's probability is far below one half, and by a factor
//! that differs from type to type. So the choice is a share of the unlabelled tokens, which carries over from the
//! pilot models that estimate it to the final model.

use crate::protocol::Masked;

/// The best share to predict is about this much of a type's frequency, as a detector misses its rarer triggers.
const SHARE_OF_FREQUENCY: f64 = 0.7;
/// The auxiliary types count for as much as this many held-out seeds.
const PRIOR_WEIGHT: f64 = 7.0;
/// A held-out seed counts as found gradually, over about this much of log share, which steadies the maximum.
const SMOOTHING: f64 = 0.4;
/// No type of event is commoner than this.
const LARGEST_SHARE: f64 = 0.25;
const SHARES_TRIED: u32 = 200;

/// What is known of the target type's frequency.
pub struct Evidence {
    /// For each held-out seed, the share of unlabelled tokens that scored above it.
    pub ranks: Vec<f64>,
    /// Tokens in no known trigger.
    unlabelled: f64,
    seed_tokens: f64,
    /// The tokens in the triggers of an average auxiliary type.
    auxiliary_tokens: Option<f64>,
}

impl Evidence {
    pub fn new(masked: &Masked, unlabelled: usize) -> Self {
        let auxiliary: usize = masked.auxiliary_triggers().map(ExactSizeIterator::len).sum();
        Self {
            ranks: Vec::new(),
            unlabelled: unlabelled.max(1) as f64,
            seed_tokens: masked.seeds.iter().map(ExactSizeIterator::len).sum::<usize>() as f64,
            auxiliary_tokens: (auxiliary > 0).then(|| auxiliary as f64 / masked.auxiliary.len() as f64),
        }
    }

    /// The share of unlabelled tokens to predict, or `None` if nothing is known.
    ///
    /// It maximises recall² over the number predicted, which is precision times recall but for a constant (Lee and
    /// Liu 2003). A prior that the type is as common as the auxiliary ones fades as the seeds grow.
    pub fn best_share(&self) -> Option<f64> {
        let expected = self.auxiliary_tokens.map(|tokens| SHARE_OF_FREQUENCY * tokens);
        if self.ranks.is_empty() {
            return expected.map(|tokens| (tokens / self.unlabelled).min(LARGEST_SHARE));
        }
        let held_out = self.ranks.len() as f64;
        let merit = |share: f64| {
            let found = self.ranks.iter().map(|rank| 1.0 / (1.0 + (rank / share).powf(1.0 / SMOOTHING)));
            let recall = found.sum::<f64>() / held_out;
            let predicted = share * self.unlabelled + recall * self.seed_tokens;
            let surprise = expected.map_or(0.0, |expected| (predicted / expected).ln().powi(2));
            (recall * recall / predicted).ln() - PRIOR_WEIGHT / held_out * surprise
        };
        let span = (LARGEST_SHARE * self.unlabelled).max(1.0);
        let shares =
            (0..=SHARES_TRIED).map(|step| LARGEST_SHARE / span.powf(f64::from(step) / f64::from(SHARES_TRIED)));
        shares.map(|share| (share, merit(share))).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(share, _)| share)
    }
}

/// The scores of a sample of unlabelled tokens.
pub struct Ranking(Vec<f32>);

impl Ranking {
    pub fn new(mut scores: Vec<f32>) -> Self {
        scores.sort_unstable_by(|a, b| b.total_cmp(a));
        Self(scores)
    }

    /// The share of the sample above `score`; never quite 0, as the sample is finite.
    pub fn rank(&self, score: f32) -> f64 {
        (self.0.partition_point(|&other| other > score) as f64 + 0.5) / self.0.len().max(1) as f64
    }

    /// The score that `share` of the sample is above.
    pub fn cut(&self, share: f64) -> Option<f32> {
        self.0.get((share * self.0.len() as f64) as usize).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A detector that puts 60% of `triggers` hidden triggers at the top, and the rest far down.
    fn evidence(seeds: u32, triggers: f64, auxiliary_tokens: Option<f64>) -> Evidence {
        let rank = |quantile: f64| if quantile < 0.6 { quantile * triggers / 1e5 } else { quantile - 0.4 };
        let ranks = (0..seeds).map(|seed| rank((f64::from(seed) + 0.5) / f64::from(seeds))).collect();
        Evidence { ranks, unlabelled: 1e5, seed_tokens: seeds.into(), auxiliary_tokens }
    }

    #[test]
    fn many_seeds_find_where_the_triggers_end() {
        for triggers in [300.0, 3000.0] {
            let predicted = evidence(200, triggers, Some(1000.0)).best_share().unwrap() * 1e5;
            assert!((0.7..1.4).contains(&(predicted / (0.6 * triggers))), "{predicted} for {triggers}");
        }
    }

    #[test]
    fn few_seeds_lean_on_the_auxiliary_types() {
        assert!((evidence(0, 300.0, Some(3000.0)).best_share().unwrap() - 0.021).abs() < 1e-9);
        let [few, many] = [5, 200].map(|seeds| evidence(seeds, 300.0, Some(3000.0)).best_share().unwrap());
        assert!(many < 0.004 && (0.012..0.021).contains(&few), "{few} and {many}");
        assert_eq!(evidence(0, 300.0, None).best_share(), None);
    }

    #[test]
    fn a_cut_leaves_its_share_above_it() {
        let ranking = Ranking::new((0..100).map(|score| score as f32).collect());
        assert_eq!(ranking.cut(0.1), Some(89.0));
        assert_eq!(ranking.rank(89.5), 0.105);
        assert_eq!(Ranking::new(Vec::new()).cut(0.1), None);
    }
}

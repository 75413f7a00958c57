//! Chooses how much to predict from permitted labels alone.
//!
//! Unlabelled triggers were trained on as negatives, so a trigger's probability is far below one half, and by a factor
//! that differs from type to type. So the choice is a share of the unlabelled tokens, which carries over from the
//! pilot models that estimate it to the final model.

use std::ops::Range;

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
const ARGMAX_MARGIN: f32 = 0.0;
/// Well short of where probabilities round to 1, which nothing could pass.
const HIGHEST_MARGIN: f32 = 10.0;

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
        let types = masked.auxiliary.iter().filter(|triggers| !triggers.is_empty()).count();
        Self {
            ranks: Vec::new(),
            unlabelled: unlabelled.max(1) as f64,
            seed_tokens: masked.seeds.iter().map(ExactSizeIterator::len).sum::<usize>() as f64,
            auxiliary_tokens: (auxiliary > 0).then(|| auxiliary as f64 / types as f64),
        }
    }

    /// The threshold for a model that gave `ranking`, as log odds.
    pub fn threshold(&self, ranking: &Ranking) -> f32 {
        let Some(share) = self.best_share() else { return ARGMAX_MARGIN };
        // Where the seeds are most of what is predicted, few triggers are hidden, and the paper's rule is nearly right.
        // The ranking would go far lower, as a small training set's negatives are learnt by heart.
        let found = self.recall(share) * self.seed_tokens;
        let least = 0.5 * (found / (found + share * self.unlabelled)).powi(2);
        let least = (least / (1.0 - least)).ln() as f32;
        ranking.cut(share).map_or(ARGMAX_MARGIN, |cut| cut.clamp(least, HIGHEST_MARGIN))
    }

    fn recall(&self, share: f64) -> f64 {
        let found = self.ranks.iter().map(|rank| 1.0 / (1.0 + (rank / share).powf(1.0 / SMOOTHING)));
        found.sum::<f64>() / self.ranks.len().max(1) as f64
    }

    /// The share of unlabelled tokens to predict, or `None` if nothing is known.
    ///
    /// It maximises recall² over the number predicted, which is precision times recall but for a constant (Lee and
    /// Liu 2003). A prior that the type is as common as the auxiliary ones fades as the seeds grow.
    fn best_share(&self) -> Option<f64> {
        let expected = self.auxiliary_tokens.map(|tokens| SHARE_OF_FREQUENCY * tokens);
        if self.ranks.is_empty() {
            return expected.map(|tokens| (tokens / self.unlabelled).min(LARGEST_SHARE));
        }
        let held_out = self.ranks.len() as f64;
        let merit = |share: f64| {
            let recall = self.recall(share);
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

    /// The positions of the scores that equal `score`.
    fn tied(&self, score: f32) -> Range<usize> {
        self.0.partition_point(|&other| other > score)..self.0.partition_point(|&other| other >= score)
    }

    /// The share of the sample above `score`, with ties counting half; never quite 0, as the sample is finite.
    pub fn rank(&self, score: f32) -> f64 {
        let tied = self.tied(score);
        (tied.start + tied.end + 1) as f64 / 2.0 / self.0.len().max(1) as f64
    }

    /// A score that about `share` of the sample is above. Tied scores fall on one side of it: the nearer side, unless
    /// that would leave nothing above.
    fn cut(&self, share: f64) -> Option<f32> {
        let wanted = (share * self.0.len() as f64) as usize;
        let tied = self.tied(*self.0.get(wanted)?);
        let without = 2 * wanted < tied.start + tied.end && (tied.start > 0 || wanted == 0);
        let above = if without { tied.start } else { tied.end };
        Some(self.0[above.saturating_sub(1)].midpoint(*self.0.get(above)?))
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
        assert_eq!(ranking.cut(0.1), Some(89.5));
        assert_eq!(ranking.rank(89.5), 0.105);
        assert_eq!(Ranking::new(Vec::new()).cut(0.1), None);
    }

    #[test]
    fn one_word_that_always_scores_highest_is_predicted() {
        let ranking = Ranking::new([vec![-2.0; 40], vec![-8.0; 9960]].concat());
        let ranks = vec![ranking.rank(-2.0); 10];
        let evidence = Evidence { ranks, unlabelled: 1e4, seed_tokens: 10.0, auxiliary_tokens: Some(10.0) };
        assert!((-8.0..-2.0).contains(&evidence.threshold(&ranking)));
    }

    #[test]
    fn with_no_hidden_triggers_the_threshold_nears_the_papers() {
        let ranking = Ranking::new((0..10_000).map(|at| -6.0 - at as f32 / 1e3).collect());
        let evidence = Evidence { ranks: vec![1e-4; 60], unlabelled: 1e4, seed_tokens: 60.0, auxiliary_tokens: None };
        assert!((-1.0..0.0).contains(&evidence.threshold(&ranking)));
    }
}

//! What each way of training the CNN learns from, and for how long. The constants were chosen on dev data.

use evgraft_core::cnn::Schedule;

use crate::{
    cnn::{Budget, Examples, Label},
    protocol::Masked,
    text::indices,
};

/// An epoch samples as many negative tokens as the sentences with positives hold, and at least this many.
const FEWEST_NEGATIVE_TOKENS: usize = 2500;

/// Which triggers a training run takes as positives. Known triggers of the other kind are no negatives either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positives {
    /// D_T: TARGET, and stage II.
    Seeds,
    /// D_A: stage I.
    Auxiliary,
    /// Both: UNION.
    Both,
}

impl Positives {
    pub fn labels(self, masked: &Masked) -> Vec<Label> {
        let mut labels = vec![Label::Negative; masked.text.len() as usize];
        let seeds = masked.seeds.iter().map(|tokens| (tokens, self != Self::Auxiliary));
        for (tokens, positive) in masked.auxiliary_triggers().map(|tokens| (tokens, self != Self::Seeds)).chain(seeds) {
            for label in labels[indices(tokens)].iter_mut().filter(|label| **label != Label::Positive) {
                *label = if positive { Label::Positive } else { Label::LeftOut };
            }
        }
        labels
    }

    /// The training set over the sentences of D' that are `wanted`.
    pub fn examples(self, masked: &Masked, wanted: impl Fn(usize) -> bool) -> Examples {
        let eventful = masked.eventful();
        let sentences = masked.text.sentences.iter().enumerate().filter(|&(at, _)| eventful[at] && wanted(at));
        Examples::new(self.labels(masked), sentences.map(|(_, tokens)| tokens.clone()))
    }

    /// Fills in what `schedule` leaves open.
    pub fn budget(self, schedule: Schedule, examples: &Examples) -> Budget {
        let (with_positives, without) = examples.sizes();
        let balanced = with_positives.max(FEWEST_NEGATIVE_TOKENS) as f64 / without.max(1) as f64;
        let negatives = schedule.negatives.unwrap_or(balanced.min(1.0));
        let epoch = (with_positives as f64 + negatives * without as f64).max(1.0);
        let (candidates, fewest, most) = match self {
            Self::Seeds => (200_000.0, 7, 32),
            // Each further epoch mostly learns that the hidden target triggers are no triggers.
            Self::Auxiliary | Self::Both => (100_000.0, 1, 4),
        };
        Budget { epochs: schedule.epochs.unwrap_or(((candidates / epoch) as u32).clamp(fewest, most)), negatives }
    }
}

/// A pilot model only has to rank held-out seeds, so it stops sooner, unless the epochs are set.
pub fn pilot_budget(schedule: Schedule, full: Budget) -> Budget {
    Budget { epochs: schedule.epochs.unwrap_or((5 * full.epochs).div_ceil(8)), ..full }
}

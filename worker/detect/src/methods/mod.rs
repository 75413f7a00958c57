//! The methods that a sweep compares. Each learns from a masked corpus, and only then meets the text to label.

mod cnn;
mod lookup;
mod schedule;
mod threshold;

use std::sync::atomic::AtomicBool;

pub use cnn::Trainer;
use evgraft_core::outcome::LossCurve;
pub use lookup::Lookup;
pub use schedule::Positives;

use crate::{Error, text::Tokens};

/// A trained detector of one type.
pub trait Detector {
    /// The text in the form that this method reads.
    type Text;

    /// The probability that each span is a trigger.
    fn score(&self, text: &Self::Text, spans: &[Tokens], cancel: &AtomicBool) -> Result<Vec<f32>, Error>;

    /// The probability above which a span is predicted.
    fn threshold(&self) -> f32;

    fn losses(&self) -> Vec<LossCurve> {
        Vec::new()
    }
}

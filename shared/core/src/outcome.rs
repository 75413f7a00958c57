//! What a finished cell leaves behind: its scores, and the details that they come from.

use serde::{Deserialize, Serialize};

use crate::stored::Stored;

/// A cell's scores, from 0 to 100.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    /// F1 under the paper's rule: a token is a trigger when that is the likelier class.
    pub f1_argmax: f64,
    pub average_precision: f64,
    /// F1 when predictions on auxiliary triggers count as false alarms.
    pub f1_unmasked: f64,
    /// Recall on the triggers whose stems are not those of a seed; `None` when there are no such triggers.
    pub recall_unseen: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CellDetails {
    pub scores: Scores,
    /// The probability above which a token was predicted.
    pub threshold: f64,
    /// The text of each seed, in the order drawn.
    pub seeds: Vec<String>,
    /// Every prediction and every gold trigger of the target type, in corpus order.
    pub mentions: Vec<Mention>,
    pub losses: Vec<LossCurve>,
}

impl Stored for CellDetails {
    const KIND: &'static str = "cell";
    const VERSION: u32 = 1;
}

/// A span of the scored corpus that was predicted, is a trigger of the target type, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mention {
    /// The document's position in the scored corpus.
    pub document: u32,
    /// The span in bytes of the document's text, end exclusive.
    pub bytes: std::ops::Range<u32>,
    pub verdict: Verdict,
    /// The detector's probability; `None` for a miss.
    pub score: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Hit,
    Miss,
    FalseAlarm,
    /// Predicted on an auxiliary trigger, which the paper's protocol leaves out of the score.
    Ignored,
}

/// The mean training loss of each epoch of one training run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LossCurve {
    pub stage: String,
    pub epochs: Vec<f32>,
}

/// Counts of verdicts, and the scores that follow from them. A ratio with nothing to count is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub hits: u32,
    pub misses: u32,
    pub false_alarms: u32,
}

impl Tally {
    pub fn add(&mut self, verdict: Verdict, times: u32) {
        match verdict {
            Verdict::Hit => self.hits += times,
            Verdict::Miss => self.misses += times,
            Verdict::FalseAlarm => self.false_alarms += times,
            Verdict::Ignored => {}
        }
    }

    pub fn precision(self) -> f64 {
        percent(self.hits, self.hits + self.false_alarms)
    }

    pub fn recall(self) -> f64 {
        percent(self.hits, self.hits + self.misses)
    }

    pub fn f1(self) -> f64 {
        percent(2 * self.hits, 2 * self.hits + self.misses + self.false_alarms)
    }
}

impl FromIterator<Verdict> for Tally {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        let mut tally = Self::default();
        verdicts.into_iter().for_each(|verdict| tally.add(verdict, 1));
        tally
    }
}

fn percent(part: u32, whole: u32) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * f64::from(part) / f64::from(whole) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users hold files in this layout. Changing it needs a new version, and a migration that reads these bytes.
    #[test]
    fn version_1_is_read() {
        let scores = [[0; 8].as_slice(), &[0; 8], &50f64.to_le_bytes(), &[0; 24], &[0]].concat();
        let mention = [[1, 2, 3, 7, 2, 1].as_slice(), &0.75f32.to_le_bytes()].concat();
        let losses = [b"\x01\x01I\x01".as_slice(), &0.25f32.to_le_bytes()].concat();
        let bytes =
            [b"evgraft cell 1\n".as_slice(), &scores, &0.5f64.to_le_bytes(), b"\x01\x04fled", &mention, &losses];
        let expected = CellDetails {
            scores: Scores { f1: 50.0, ..Scores::default() },
            threshold: 0.5,
            seeds: vec!["fled".into()],
            mentions: vec![Mention { document: 2, bytes: 3..7, verdict: Verdict::FalseAlarm, score: Some(0.75) }],
            losses: vec![LossCurve { stage: "I".into(), epochs: vec![0.25] }],
        };
        assert_eq!(CellDetails::from_bytes(&bytes.concat()).unwrap(), expected);
    }
}

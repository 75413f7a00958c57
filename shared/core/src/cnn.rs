//! The `[cnn]` table of a spec: the network's sizes and its training schedule.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The sizes default to those of Nguyen et al. 2016, section 6.1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CnnSettings {
    /// Tokens on each side of the candidate that the convolution sees.
    pub window: usize,
    /// Tokens on each side of the candidate whose vectors go straight to the softmax.
    pub local_window: usize,
    pub widths: Vec<usize>,
    /// Feature maps for each width.
    pub maps: usize,
    pub position_dim: usize,
    /// 0 leaves the entity table out, as does a training corpus without entities.
    pub entity_dim: usize,
    pub dropout: f32,
    pub batch: usize,
    pub max_norm: f32,
    /// AdaDelta's decay.
    pub rho: f32,
    /// AdaDelta's smoothing term.
    pub epsilon: f32,
    /// The defaults of the four keys below.
    pub schedule: Preset,
    pub epochs: Option<u32>,
    pub order: Option<Order>,
    /// The share of sentences without a positive that an epoch samples.
    pub negatives: Option<f64>,
    pub stage_one: Option<StageOne>,
}

impl Default for CnnSettings {
    fn default() -> Self {
        Self {
            window: 15,
            local_window: 5,
            widths: vec![2, 3, 4, 5],
            maps: 150,
            position_dim: 50,
            entity_dim: 50,
            dropout: 0.5,
            batch: 50,
            max_norm: 3.0,
            rho: 0.95,
            epsilon: 1e-6,
            schedule: Preset::Fast,
            epochs: None,
            order: None,
            negatives: None,
            stage_one: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    Fast,
    Paper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Sentences are shuffled, and a batch is consecutive tokens.
    Sentence,
    /// Candidates are shuffled one by one.
    Shuffled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StageOne {
    /// Trained once for each target type, on the zero-seed data.
    Shared,
    /// Trained for each set of seeds, with those left out of its negatives.
    PerDraw,
}

/// The schedule that the preset and its overrides add up to. `None` is fitted to the training set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub epochs: Option<u32>,
    pub order: Order,
    pub negatives: Option<f64>,
    pub stage_one: StageOne,
}

impl Schedule {
    const FAST: Self = Self { epochs: None, order: Order::Sentence, negatives: None, stage_one: StageOne::Shared };
    const PAPER: Self =
        Self { epochs: Some(7), order: Order::Shuffled, negatives: Some(1.0), stage_one: StageOne::PerDraw };
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::FAST => f.write_str("the fast schedule: ")?,
            Self::PAPER => f.write_str("the paper's schedule: ")?,
            _ => f.write_str("a custom schedule: ")?,
        }
        f.write_str(match self.order {
            Order::Sentence => "batches in sentence order, ",
            Order::Shuffled => "shuffled candidates, ",
        })?;
        match self.negatives {
            None => f.write_str("sampled negative sentences, ")?,
            Some(1.0) => f.write_str("all negatives, ")?,
            Some(share) => write!(f, "a share of {share} of the negative sentences in each epoch, ")?,
        }
        match self.epochs {
            None => f.write_str("epochs fitted to the training set, ")?,
            Some(1) => f.write_str("1 epoch a stage, ")?,
            Some(epochs) => write!(f, "{epochs} epochs a stage, ")?,
        }
        f.write_str(match self.stage_one {
            StageOne::Shared => "stage I once for each target type",
            StageOne::PerDraw => "stage I for each draw of seeds",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`cnn.{key}` is {value}, but must be {allowed}")]
pub struct BadSetting {
    pub key: &'static str,
    value: String,
    allowed: String,
}

impl CnnSettings {
    pub fn schedule(&self) -> Schedule {
        let preset = match self.schedule {
            Preset::Fast => Schedule::FAST,
            Preset::Paper => Schedule::PAPER,
        };
        Schedule {
            epochs: self.epochs.or(preset.epochs),
            order: self.order.unwrap_or(preset.order),
            negatives: self.negatives.or(preset.negatives),
            stage_one: self.stage_one.unwrap_or(preset.stage_one),
        }
    }

    /// Refuses values that make no network, or one far larger than any in use.
    pub fn check(&self) -> Result<(), BadSetting> {
        within("window", self.window, 0, 200)?;
        let allowed = format!("at most `cnn.window`, which is {}: set it too", self.window);
        require("local_window", self.local_window, self.local_window <= self.window, &allowed)?;
        require("widths", format!("{:?}", self.widths), (1..=16).contains(&self.widths.len()), "1 to 16 widths")?;
        for &width in &self.widths {
            within("widths", width, 1, (2 * self.window + 1).min(16))?;
        }
        within("maps", self.maps, 1, 2048)?;
        within("position_dim", self.position_dim, 1, 1024)?;
        within("entity_dim", self.entity_dim, 0, 1024)?;
        within("batch", self.batch, 1, 4096)?;
        // Sizes that are each allowed can still multiply to more than any machine holds.
        let (maps, filters) = (self.maps * self.widths.len(), self.maps * self.widths.iter().sum::<usize>());
        require("maps", self.maps, filters <= 32_768, "such that maps × the sum of the widths is at most 32,768")?;
        let responses = self.batch * (2 * self.window + 1) * maps;
        let allowed = "such that batch × (2 × window + 1) × maps × the number of widths is at most 200 million";
        require("batch", self.batch, responses <= 200_000_000, allowed)?;
        require("dropout", self.dropout, (0.0..1.0).contains(&self.dropout), "at least 0 and below 1")?;
        require("rho", self.rho, self.rho > 0.0 && self.rho < 1.0, "above 0 and below 1")?;
        require("epsilon", self.epsilon, (1e-20..=1.0).contains(&self.epsilon), "from 1e-20 to 1")?;
        require("max_norm", self.max_norm, self.max_norm > 0.0 && self.max_norm.is_finite(), "finite and above 0")?;
        if let Some(share) = self.negatives {
            require("negatives", share, share > 0.0 && share <= 1.0, "above 0 and at most 1")?;
        }
        self.epochs.map_or(Ok(()), |epochs| within("epochs", epochs as usize, 1, 10_000))
    }
}

fn within(key: &'static str, value: usize, least: usize, most: usize) -> Result<(), BadSetting> {
    require(key, value, (least..=most).contains(&value), &format!("from {least} to {most}"))
}

fn require(key: &'static str, value: impl fmt::Display, holds: bool, allowed: &str) -> Result<(), BadSetting> {
    if holds { Ok(()) } else { Err(BadSetting { key, value: value.to_string(), allowed: allowed.into() }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_limited_alone_and_together() {
        let fault = |settings: CnnSettings| settings.check().err().map(|error| error.key);
        let paper = CnnSettings::default;
        assert_eq!(fault(CnnSettings { maps: 2048, ..paper() }), None);
        assert_eq!(fault(CnnSettings { batch: 4096, ..paper() }), None);
        assert_eq!(fault(CnnSettings { maps: 2048, batch: 4096, ..paper() }), Some("batch"));
        assert_eq!(fault(CnnSettings { maps: 2048, widths: vec![9, 9], ..paper() }), Some("maps"));
        assert_eq!(fault(CnnSettings { window: 1, local_window: 1, ..paper() }), Some("widths"));
        assert_eq!(fault(CnnSettings { dropout: f32::NAN, ..paper() }), Some("dropout"));
    }

    #[test]
    fn a_key_overrides_its_preset() {
        let schedule = CnnSettings { schedule: Preset::Paper, epochs: Some(2), ..CnnSettings::default() }.schedule();
        assert_eq!(schedule, Schedule { epochs: Some(2), ..Schedule::PAPER });
        assert!(schedule.to_string().starts_with("a custom schedule: shuffled candidates, all negatives, 2 epochs"));
    }
}

//! The baseline that anyone would try first: tag whatever has the stems of a seed.

use std::{collections::BTreeSet, sync::atomic::AtomicBool};

use rustc_hash::FxHashSet;

use super::Detector;
use crate::{
    Error,
    protocol::Masked,
    text::{Text, Tokens},
};

pub struct Lookup(BTreeSet<Vec<String>>);

impl Lookup {
    pub fn learn(masked: &Masked) -> Self {
        Self(masked.seeds.iter().map(|seed| masked.text.stems().phrase(seed)).collect())
    }
}

impl Detector for Lookup {
    type Text = Text;

    fn score(&self, text: &Text, spans: &[Tokens], _: &AtomicBool) -> Result<Vec<f32>, Error> {
        let stems = text.stems();
        let known: FxHashSet<Vec<u32>> = self.0.iter().filter_map(|phrase| stems.number(phrase)).collect();
        Ok(spans.iter().map(|span| f32::from(known.contains(stems.of(span)))).collect())
    }

    fn threshold(&self) -> f32 {
        0.5
    }
}

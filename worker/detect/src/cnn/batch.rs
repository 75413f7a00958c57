//! Turns candidates into index tensors in which overlapping windows share their tokens and each word occurs once.

use candle_core::{Device, Result, Tensor};

use super::{kernels::padded, shape::Shape};
use crate::text::Text;

/// A batch's view of one embedding table.
pub struct Lookup {
    /// The distinct table rows in use, after the padding row 0.
    pub used: Vec<u32>,
    /// Row 0, then `used`, then row 0 again up to a whole number of SIMD lanes.
    pub rows: Tensor,
    /// For each slot, an index into `rows`.
    pub slots: Tensor,
}

impl Lookup {
    pub fn new(used: Vec<u32>, slots: &[u32], device: &Device) -> Result<Self> {
        let mut rows = [&[0], &used[..]].concat();
        rows.resize(padded(rows.len()), 0);
        Ok(Self { used, rows: Tensor::new(rows, device)?, slots: Tensor::new(slots, device)? })
    }
}

/// A slot is a token, or padding, in one or more of the batch's windows.
pub struct Batch {
    pub words: Lookup,
    pub entities: Option<Lookup>,
    /// `[batch]`: the first slot of each candidate's window.
    pub starts: Tensor,
    /// `[batch, local window]`: indices into the words' rows.
    pub local: Tensor,
}

/// Makes batches from one text, whose word `i` and tag `i` are row `i + 1` of their tables.
pub struct Batcher<'a> {
    shape: Shape,
    text: &'a Text,
    /// The sentence of each token.
    sentences: Vec<u32>,
    words: Renumbering,
    entities: Option<Renumbering>,
    device: Device,
}

impl<'a> Batcher<'a> {
    pub fn new(text: &'a Text, shape: &Shape, entities: bool, device: &Device) -> Self {
        let sentences = (0..).zip(&text.sentences).flat_map(|(index, tokens)| tokens.clone().map(move |_| index));
        Self {
            shape: shape.clone(),
            text,
            sentences: sentences.collect(),
            words: Renumbering(vec![0; text.words.len()]),
            entities: entities.then(|| Renumbering(vec![0; text.tags.len()])),
            device: device.clone(),
        }
    }

    /// `candidates` are tokens of the text, in any order.
    pub fn batch(&mut self, candidates: &[u32]) -> Result<Batch> {
        let (slots, starts) = self.lay_out(candidates);
        let (text, device) = (self.text, &self.device);
        let (used, word_slots) = self.words.apply(&slots, &text.token_words);
        let (skip, width) = (self.shape.reach - self.shape.local_reach, self.shape.local_window());
        let local: Vec<u32> =
            starts.iter().flat_map(|&start| &word_slots[start as usize + skip..][..width]).copied().collect();
        let entities = self.entities.as_mut().map(|renumbering| renumbering.apply(&slots, &text.token_tags));
        Ok(Batch {
            words: Lookup::new(used, &word_slots, device)?,
            entities: entities.map(|(used, slots)| Lookup::new(used, &slots, device)).transpose()?,
            starts: Tensor::new(starts, device)?,
            local: Tensor::from_vec(local, (candidates.len(), width), device)?,
        })
    }

    /// The token in each slot, and each candidate's first slot.
    fn lay_out(&self, candidates: &[u32]) -> (Vec<Option<u32>>, Vec<u32>) {
        let (reach, window) = (self.shape.reach as i64, self.shape.window());
        let (mut slots, mut starts) = (Vec::new(), Vec::with_capacity(candidates.len()));
        let mut previous: Option<u32> = None;
        for &candidate in candidates {
            let sentence = &self.text.sentences[self.sentences[candidate as usize] as usize];
            let token_at = |at: i64| u32::try_from(at).ok().filter(|at| sentence.contains(at));
            let centre = i64::from(candidate);
            let shared = match previous.replace(candidate) {
                Some(previous) if (sentence.start..=candidate).contains(&previous) => {
                    window.saturating_sub((candidate - previous) as usize)
                }
                // One sentence's closing padding can open the next.
                _ => {
                    let opening = (reach - i64::from(candidate - sentence.start)).max(0) as usize;
                    slots.iter().rev().take(opening).take_while(|slot| Option::is_none(slot)).count()
                }
            };
            starts.push((slots.len() - shared) as u32);
            slots.extend((centre - reach + shared as i64..=centre + reach).map(token_at));
        }
        (slots, starts)
    }
}

/// For each id, its index in the batch being made; all zeros between batches.
struct Renumbering(Vec<u32>);

impl Renumbering {
    /// The table rows in use, and for each slot its place among them, counted from 1; padding is 0.
    fn apply(&mut self, slots: &[Option<u32>], ids: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let mut used = Vec::new();
        let mut place = |token: u32| {
            let id = ids[token as usize];
            let place = &mut self.0[id as usize];
            if *place == 0 {
                used.push(id + 1);
                *place = used.len() as u32;
            }
            *place
        };
        let places = slots.iter().map(|slot| slot.map_or(0, &mut place)).collect();
        used.iter().for_each(|&row| self.0[row as usize - 1] = 0);
        (used, places)
    }
}

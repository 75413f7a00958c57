//! The network's parameters, by name and freshly drawn.

use candle_core::{Device, Result, Tensor};
use evgraft_core::{cnn::CnnSettings, random::Rng};
use rand::Rng as _;

use super::{kernels::padded, shape::Shape};

/// Embeddings that nothing was learnt for are drawn from this far on each side of zero.
const EMBEDDING_RANGE: f32 = 0.25;

/// An embedding table and the part of every filter that reads it.
#[derive(Clone, Debug)]
pub struct Channel<T> {
    /// `[1 + entries, dim]`; row 0 is padding, and stays zero.
    pub table: T,
    /// `[filters, dim]`
    pub filters: T,
}

/// One `T` for each parameter. As tensors, all are matrices whose rows are padded with zeros.
#[derive(Clone, Debug)]
pub struct Weights<T = Tensor> {
    pub words: Channel<T>,
    pub positions: Channel<T>,
    pub entities: Option<Channel<T>>,
    /// `[1, maps]`
    pub map_bias: T,
    /// `[2, maps + local window * word dim]`: "no trigger", then "trigger".
    pub output: T,
    /// `[2, 1]`
    pub output_bias: T,
}

impl<T> Weights<T> {
    /// Calls `convert` with each parameter and its name, always in the same order.
    pub fn try_map<'a, U>(&'a self, mut convert: impl FnMut(&str, &'a T) -> Result<U>) -> Result<Weights<U>> {
        let mut channel = |name: &str, channel: &'a Channel<T>| -> Result<Channel<U>> {
            Ok(Channel {
                table: convert(&format!("{name}.table"), &channel.table)?,
                filters: convert(&format!("{name}.filters"), &channel.filters)?,
            })
        };
        Ok(Weights {
            words: channel("words", &self.words)?,
            positions: channel("positions", &self.positions)?,
            entities: self.entities.as_ref().map(|entities| channel("entities", entities)).transpose()?,
            map_bias: convert("map_bias", &self.map_bias)?,
            output: convert("output", &self.output)?,
            output_bias: convert("output_bias", &self.output_bias)?,
        })
    }

    pub fn named(&self) -> Result<Vec<(String, &T)>> {
        let mut named = Vec::new();
        self.try_map(|name, parameter| {
            named.push((name.to_owned(), parameter));
            Ok(())
        })?;
        Ok(named)
    }
}

impl Weights<()> {
    pub fn outline(entities: bool) -> Self {
        let channel = || Channel { table: (), filters: () };
        let entities = entities.then(channel);
        Self { words: channel(), positions: channel(), entities, map_bias: (), output: (), output_bias: () }
    }
}

impl Weights {
    /// Random weights around a given word table. With no `tags` there is no entity table.
    pub fn random(settings: &CnnSettings, words: Tensor, word_dim: usize, tags: usize, rng: &mut Rng) -> Result<Self> {
        let (shape, device) = (Shape::new(settings), &words.device().clone());
        let entity_dim = if tags == 0 { 0 } else { settings.entity_dim };
        let token_dim = word_dim + settings.position_dim + entity_dim;

        // Glorot's range for each filter; 0 for padding.
        let mut filter_ranges = vec![0.0; shape.filters];
        for tap in &shape.taps {
            for (range, width) in filter_ranges[tap.first_filter..].iter_mut().zip(&shape.widths[..tap.maps]) {
                *range = (6.0 / (width * (token_dim + settings.maps)) as f32).sqrt();
            }
        }
        let word_filters = uniform(&filter_ranges, word_dim, rng, device)?;
        let mut channel = |entries: usize, dim: usize| -> Result<Channel<Tensor>> {
            let ranges = [vec![0.0], vec![EMBEDDING_RANGE.min(settings.max_norm / (dim as f32).sqrt()); entries]];
            Ok(Channel {
                table: uniform(&ranges.concat(), dim, rng, device)?,
                filters: uniform(&filter_ranges, dim, rng, device)?,
            })
        };
        let zeros = |rows, columns| super::kernels::zeros::<f32>((rows, padded(columns)), device);
        Ok(Self {
            positions: channel(shape.window(), settings.position_dim)?,
            entities: (entity_dim > 0).then(|| channel(tags, entity_dim)).transpose()?,
            map_bias: zeros(1, shape.maps())?,
            output: zeros(2, shape.maps() + shape.local_window() * padded(word_dim))?,
            output_bias: zeros(2, 1)?,
            words: Channel { table: words, filters: word_filters },
        })
    }
}

/// A row of `dim` values for each range, drawn from that far on each side of zero.
fn uniform(ranges: &[f32], dim: usize, rng: &mut Rng, device: &Device) -> Result<Tensor> {
    let mut values = vec![0.0; ranges.len() * padded(dim)];
    for (row, range) in values.chunks_exact_mut(padded(dim)).zip(ranges) {
        row[..dim].fill_with(|| range * (2.0 * rng.random::<f32>() - 1.0));
    }
    Tensor::from_vec(values, (ranges.len(), padded(dim)), device)
}

//! The forward pass of the CNN in section 3.2 of Nguyen et al. 2016.
//!
//! Convolution is linear, so it is taken apart: each distinct row of each table is multiplied by the filters once, and
//! a candidate only adds those products and takes their maximum. A softmax over two classes depends only on the
//! difference of its two rows, so the output is one margin for each candidate.

use candle_core::{Device, Result, Tensor};
use evgraft_core::cnn::CnnSettings;

use super::{
    batch::{Batch, Batcher, Lookup},
    kernels::{AddGrams, AddMargins, DropoutMask, Features, Kernel, MaxPool, Transpose, zeros},
    shape::Shape,
    weights::{Channel, Weights},
};
use crate::text::Text;

pub struct Network {
    pub(super) shape: Shape,
    pub(super) weights: Weights,
    /// The whole position table, in order: every window reads it alike.
    pub(super) positions: Lookup,
    /// `[window, maps]`: minus infinity where a map's n-gram would overhang the window, and otherwise 0.
    overhang: Tensor,
    pub(super) device: Device,
}

/// The dropout of one training step.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    pub rate: f32,
    /// The keys of the masks on the global and on the local features.
    pub keys: [u32; 2],
}

/// A forward pass, with what the backward pass needs.
pub(super) struct Pass {
    pub margins: Tensor,
    pub rows: Rows,
    /// `[batch, maps]`
    pub pooled: Tensor,
    /// `[batch, maps]`: the position that won each map. Kept only in training.
    pub winners: Option<Tensor>,
    pub global: Head,
    pub local: Head,
}

/// The rows that a batch took from each table.
pub(super) struct Rows {
    pub words: Tensor,
    pub positions: Tensor,
    pub entities: Option<Tensor>,
}

/// One part of the feature vector, and its share of the output layer.
pub(super) struct Head {
    pub features: Features,
    /// "Trigger" less "no trigger", scaled up to make good what dropout drops.
    pub weights: Tensor,
}

impl Network {
    pub fn new(settings: &CnnSettings, weights: Weights) -> Result<Self> {
        let (shape, device) = (Shape::new(settings), weights.output.device().clone());
        let window = shape.window();
        let mut overhang = vec![0.0f32; window * shape.maps()];
        for (position, row) in overhang.chunks_exact_mut(shape.maps()).enumerate() {
            row[..shape.widths.partition_point(|width| position + width > window)].fill(f32::NEG_INFINITY);
        }
        let in_order: Vec<u32> = (1..=window as u32).collect();
        Ok(Self {
            positions: Lookup::new(in_order.clone(), &in_order, &device)?,
            overhang: Tensor::from_vec(overhang, (window, shape.maps()), &device)?,
            shape,
            weights,
            device,
        })
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// A batcher for the text whose words and tags this network's tables hold.
    pub fn batcher<'a>(&self, text: &'a Text) -> Batcher<'a> {
        Batcher::new(text, &self.shape, self.weights.entities.is_some(), &self.device)
    }

    /// The log odds that each candidate is a trigger.
    pub fn margins(&self, batch: &Batch) -> Result<Tensor> {
        Ok(self.forward(batch, None)?.margins)
    }

    pub(super) fn forward(&self, batch: &Batch, dropout: Option<Dropout>) -> Result<Pass> {
        let Self { weights, device, .. } = self;
        let (size, maps) = (batch.starts.dim(0)?, self.shape.maps());

        let grams = zeros::<f32>((batch.words.slots.dim(0)?, maps), device)?;
        let by_position = self.aligned(&self.overhang.broadcast_add(&weights.map_bias)?)?;
        let entities = weights.entities.as_ref().zip(batch.entities.as_ref());
        let rows = Rows {
            words: self.convolve(&weights.words, &batch.words, &grams)?,
            positions: self.convolve(&weights.positions, &self.positions, &by_position)?,
            entities: entities.map(|(channel, lookup)| self.convolve(channel, lookup, &grams)).transpose()?,
        };
        let pool = MaxPool { grams: &grams, by_position: &by_position, starts: &batch.starts };
        let pool = pool.output((if dropout.is_some() { 2 } else { 1 }, size, maps), device)?;
        let (pooled, winners) = (pool.get(0)?, dropout.map(|_| pool.get(1)).transpose()?);

        let kept = 1.0 - f64::from(dropout.map_or(0.0, |dropout| dropout.rate));
        let difference = ((weights.output.get(1)? - weights.output.get(0)?)? / kept)?;
        let bias = (weights.output_bias.get(1)? - weights.output_bias.get(0)?)?;
        let margins = bias.narrow(0, 0, 1)?.broadcast_as(size)?.force_contiguous()?;
        let head = |part: usize, source: &Tensor, index: Tensor, first: usize| -> Result<Head> {
            let width = index.dim(1)? * source.dim(1)?;
            let mask = |Dropout { rate, keys }| DropoutMask { key: keys[part], rate }.output((size, width), device);
            let features = Features { source: source.clone(), index, mask: dropout.map(mask).transpose()? };
            let weights = difference.narrow(0, first, width)?;
            AddMargins { features: &features, weights: &weights }.apply(&margins)?;
            Ok(Head { features, weights })
        };
        let global = head(0, &pooled, Tensor::arange(0, size as u32, device)?.unsqueeze(1)?, 0)?;
        let local = head(1, &rows.words, batch.local.clone(), maps)?;
        Ok(Pass { margins, rows, pooled, winners, global, local })
    }

    /// Adds one channel's responses to `grams`, and returns the rows that it read.
    fn convolve(&self, channel: &Channel<Tensor>, lookup: &Lookup, grams: &Tensor) -> Result<Tensor> {
        let rows = self.aligned(&channel.table.index_select(&lookup.rows, 0)?)?;
        // This way round, the matrix product repacks the few rows and not the many filters.
        let products = channel.filters.matmul(&rows.t()?)?;
        let projected = Transpose(&products).output((rows.dim(0)?, self.shape.filters), &self.device)?;
        AddGrams { projected: &projected, slots: &lookup.slots, taps: &self.shape.taps }.apply(grams)?;
        Ok(rows)
    }

    fn aligned(&self, tensor: &Tensor) -> Result<Tensor> {
        let copy = zeros::<f32>(tensor.shape(), &self.device)?;
        copy.slice_set(tensor, 0, 0)?;
        Ok(copy)
    }
}

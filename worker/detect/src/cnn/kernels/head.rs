//! Dropout and the output layer, over features that are read where they lie and never joined into one matrix.

use candle_core::{Result, Tensor};
use pulp::Simd;

use super::{Kernel, LANES, read, vectors, vectors_mut};

/// Writes 1 for each feature that dropout keeps. The mask is a hash of `key` and the index, so that it is the same on
/// every device.
pub struct DropoutMask {
    pub key: u32,
    pub rate: f32,
}

impl Kernel for DropoutMask {
    type Element = u8;
    const NAME: &'static str = "dropout-mask";

    #[inline(always)]
    fn cpu<S: Simd>(&self, _: S, out: &mut [u8]) -> Result<()> {
        let (key, least) = (self.key, (f64::from(self.rate) * f64::from(u32::MAX)) as u32);
        for (index, kept) in out.iter_mut().enumerate() {
            // MurmurHash3's finaliser, on a counter.
            let mut hash = (index as u32).wrapping_mul(0x9e37_79b9) ^ key;
            hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
            hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
            *kept = u8::from(hash >= least);
        }
        Ok(())
    }
}

/// A part of each candidate's feature vector: some rows of a matrix, one after another.
pub struct Features {
    /// `[rows, dim]`
    pub source: Tensor,
    /// `[batch, pieces]`: the rows of `source` that each candidate takes.
    pub index: Tensor,
    /// `[batch, pieces * dim]`, or `None` to keep every feature.
    pub mask: Option<Tensor>,
}

/// Runs `$body` for each piece of each candidate, with its range in the source, its range in the weights and its mask.
macro_rules! for_pieces {
    ($features:expr, |$candidate:ident, $row:ident, $columns:ident, $mask:ident| $body:block) => {
        read!(index: u32 = &$features.index);
        let (dim, pieces) = ($features.source.dim(1)?, $features.index.dim(1)?);
        let masks = $features.mask.as_ref().map(super::Host::of);
        let (masks, all): (Option<&[u8]>, _) = (masks.as_ref().map(|masks| masks.values()).transpose()?, vec![1; dim]);
        for ($candidate, rows) in index.chunks_exact(pieces).enumerate() {
            for (piece, &row) in rows.iter().enumerate() {
                let ($row, $columns) = (row as usize * dim..(row as usize + 1) * dim, piece * dim..(piece + 1) * dim);
                let $mask = masks.map_or(&all[..], |masks| &masks[($candidate * pieces + piece) * dim..][..dim]);
                $body
            }
        }
    };
}

/// `value` where dropout kept it, and otherwise zero.
#[inline(always)]
fn masked(value: &[f32; LANES], mask: &[u8; LANES]) -> [f32; LANES] {
    let mut out = *value;
    for lane in 0..LANES {
        out[lane] *= f32::from(mask[lane]);
    }
    out
}

#[inline(always)]
fn add_masked<S: Simd>(simd: S, sums: &mut [f32], scale: f32, values: &[f32], mask: &[u8]) {
    let values = values.as_chunks().0.iter().zip(mask.as_chunks().0);
    for (sums, (values, mask)) in sums.as_chunks_mut::<LANES>().0.iter_mut().zip(values) {
        for (sum, &value) in vectors_mut::<S>(sums).iter_mut().zip(vectors::<S>(&masked(values, mask))) {
            *sum = simd.mul_add_e_f32s(simd.splat_f32s(scale), value, *sum);
        }
    }
}

/// Adds each candidate's features times `weights` to `[batch]`.
pub struct AddMargins<'a> {
    pub features: &'a Features,
    pub weights: &'a Tensor,
}

impl Kernel for AddMargins<'_> {
    type Element = f32;
    const NAME: &'static str = "add-margins";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, margins: &mut [f32]) -> Result<()> {
        read!(source: f32 = &self.features.source, weights: f32 = self.weights);
        for_pieces!(self.features, |candidate, row, columns, mask| {
            let mut sum = simd.splat_f32s(0.0);
            let values = source[row].as_chunks().0.iter().zip(mask.as_chunks().0);
            for ((values, mask), weights) in values.zip(weights[columns].as_chunks::<LANES>().0) {
                let kept = masked(values, mask);
                for (&value, &weight) in vectors::<S>(&kept).iter().zip(vectors::<S>(weights)) {
                    sum = simd.mul_add_e_f32s(value, weight, sum);
                }
            }
            margins[candidate] += simd.reduce_sum_f32s(sum);
        });
        Ok(())
    }
}

/// Adds the gradient of the weights to `[pieces * dim]`.
pub struct AddWeightGradient<'a> {
    pub features: &'a Features,
    /// `[batch]`: the gradient of the margins.
    pub errors: &'a Tensor,
}

impl Kernel for AddWeightGradient<'_> {
    type Element = f32;
    const NAME: &'static str = "add-weight-gradient";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, out: &mut [f32]) -> Result<()> {
        read!(source: f32 = &self.features.source, errors: f32 = self.errors);
        for_pieces!(self.features, |candidate, row, columns, mask| {
            add_masked(simd, &mut out[columns], errors[candidate], &source[row], mask);
        });
        Ok(())
    }
}

/// Adds the gradient of the features' source to `[rows, dim]`.
pub struct AddFeatureGradient<'a> {
    pub features: &'a Features,
    pub weights: &'a Tensor,
    /// `[batch]`: the gradient of the margins.
    pub errors: &'a Tensor,
}

impl Kernel for AddFeatureGradient<'_> {
    type Element = f32;
    const NAME: &'static str = "add-feature-gradient";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, out: &mut [f32]) -> Result<()> {
        read!(weights: f32 = self.weights, errors: f32 = self.errors);
        for_pieces!(self.features, |candidate, row, columns, mask| {
            add_masked(simd, &mut out[row], errors[candidate], &weights[columns], mask);
        });
        Ok(())
    }
}

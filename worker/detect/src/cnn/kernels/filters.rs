//! The backward pass of convolution, as sparse products that touch only the n-grams that won a map.

use candle_core::{Result, Tensor};
use pulp::Simd;

use super::{AdaDelta, Kernel, adadelta::planes, block, block_mut, for_blocks, read, vectors, vectors_mut};
use crate::cnn::shape::Tap;

/// Which rows each filter owes its gradient to.
#[derive(Clone, Copy)]
pub struct Credit<'a> {
    /// The lists that [`super::Route`] writes.
    pub routes: &'a Tensor,
    /// `[slots]`: the row in each slot.
    pub slots: &'a Tensor,
    pub taps: &'a [Tap],
}

/// Runs `$body` for each filter, with its list of (slot, gradient bits) and the row that it sees from each slot.
macro_rules! for_filters {
    ($credit:expr, |$filter:ident, $list:ident, $rows:ident| $body:block) => {
        read!(routes: u32 = $credit.routes, slots: u32 = $credit.slots);
        let stride = $credit.routes.dim(1)?;
        for (offset, tap) in $credit.taps.iter().enumerate() {
            let lists = routes.as_chunks::<2>().0.chunks_exact(stride).take(tap.maps);
            for ($filter, list) in (tap.first_filter..).zip(lists) {
                let ($list, $rows) = (&list[1..=list[0][0] as usize], &slots[offset..]);
                $body
            }
        }
    };
}

/// Adds the gradient of a batch's rows to `[rows, dim]`.
pub struct AddRowGradient<'a> {
    pub credit: Credit<'a>,
    /// `[filters, dim]`
    pub filters: &'a Tensor,
}

impl Kernel for AddRowGradient<'_> {
    type Element = f32;
    const NAME: &'static str = "add-row-gradient";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, out: &mut [f32]) -> Result<()> {
        read!(filters: f32 = self.filters);
        let dim = self.filters.dim(1)? / S::F32_LANES;
        let (filters, out) = (vectors::<S>(filters), vectors_mut::<S>(out));
        for_filters!(self.credit, |filter, list, rows| {
            for_blocks!(dim, [10, 9, 8, 4, 2, 1], |at, N| {
                let weights = *block::<N, _>(filters, filter * dim + at);
                for &[slot, bits] in list {
                    let gradient = simd.splat_f32s(f32::from_bits(bits));
                    let sums = block_mut::<N, _>(out, rows[slot as usize] as usize * dim + at);
                    for i in 0..N {
                        sums[i] = simd.mul_add_e_f32s(gradient, weights[i], sums[i]);
                    }
                }
            });
        });
        Ok(())
    }
}

/// Updates filters `[3, filters, dim]`. Their gradient lives only in registers.
pub struct StepFilters<'a> {
    pub credit: Credit<'a>,
    /// `[rows, dim]`: the batch's rows.
    pub inputs: &'a Tensor,
    pub optimiser: AdaDelta,
}

impl Kernel for StepFilters<'_> {
    type Element = f32;
    const NAME: &'static str = "step-filters";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, state: &mut [f32]) -> Result<()> {
        read!(inputs: f32 = self.inputs);
        let (dim, optimiser) = (self.inputs.dim(1)? / S::F32_LANES, self.optimiser);
        let (inputs, [weights, squares, steps]) = (vectors::<S>(inputs), planes(vectors_mut::<S>(state)));
        for_filters!(self.credit, |filter, list, rows| {
            for_blocks!(dim, [10, 9, 8, 4, 2, 1], |at, N| {
                let mut sums = [simd.splat_f32s(0.0); N];
                for &[slot, bits] in list {
                    let gradient = simd.splat_f32s(f32::from_bits(bits));
                    let input = block::<N, _>(inputs, rows[slot as usize] as usize * dim + at);
                    for i in 0..N {
                        sums[i] = simd.mul_add_e_f32s(gradient, input[i], sums[i]);
                    }
                }
                let at = filter * dim + at;
                let weights = block_mut::<N, _>(weights, at);
                let (squares, steps) = (block_mut::<N, _>(squares, at), block_mut::<N, _>(steps, at));
                for i in 0..N {
                    optimiser.update(simd, sums[i], [&mut weights[i], &mut squares[i], &mut steps[i]]);
                }
            });
        });
        Ok(())
    }
}

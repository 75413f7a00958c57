//! The backward pass of pooling: each map's gradient goes only to the slots that won it.

use candle_core::{Result, Tensor};
use pulp::Simd;

use super::{Kernel, LANES, block, read};

/// Takes a gradient back through the `tanh` whose output is given.
pub struct TanhGradient<'a>(pub &'a Tensor);

impl Kernel for TanhGradient<'_> {
    type Element = f32;
    const NAME: &'static str = "tanh-gradient";

    #[inline(always)]
    fn cpu<S: Simd>(&self, _: S, gradient: &mut [f32]) -> Result<()> {
        read!(output: f32 = self.0);
        for (gradient, output) in gradient.iter_mut().zip(output) {
            *gradient *= 1.0 - output * output;
        }
        Ok(())
    }
}

/// Writes `[maps, 1 + batch, 2]`: for each map, the length of a list, then the list's (slot, gradient bits) pairs.
///
/// Neighbouring candidates mostly share their winners, so the lists are far shorter than the batch.
pub struct Route<'a> {
    /// `[batch, maps]`
    pub gradient: &'a Tensor,
    /// `[batch, maps]`: the winning position in the window, as the bits of a `u32`.
    pub winners: &'a Tensor,
    /// `[batch]`: the first slot of each window.
    pub starts: &'a Tensor,
    /// At least the width of a window.
    pub window: usize,
}

impl Kernel for Route<'_> {
    type Element = u32;
    const NAME: &'static str = "route";

    #[inline(always)]
    fn cpu<S: Simd>(&self, _: S, out: &mut [u32]) -> Result<()> {
        read!(gradient: f32 = self.gradient, winners: f32 = self.winners, starts: u32 = self.starts);
        let (batch, maps) = self.gradient.dims2()?;
        let slots = starts.iter().max().map_or(0, |&last| last as usize + self.window);
        // A group of maps at a time: one map's next winner is often its last, and would wait for that sum.
        let mut sums = vec![[0.0f32; LANES]; slots];
        for (group, lists) in out.as_chunks_mut::<2>().0.chunks_exact_mut(LANES * (1 + batch)).enumerate() {
            let mut ends: [usize; LANES] = std::array::from_fn(|lane| lane * (1 + batch) + 1);
            for (candidate, &start) in starts.iter().enumerate() {
                let at = candidate * maps + group * LANES;
                let (gradient, winners) = (block::<LANES, _>(gradient, at), block::<LANES, _>(winners, at));
                // No branches: dropout makes every one of them a coin toss.
                for lane in 0..LANES {
                    let slot = start + winners[lane].to_bits();
                    let sum = &mut sums[slot as usize][lane];
                    lists[ends[lane]][0] = slot;
                    ends[lane] += usize::from((sum.to_bits() << 1 == 0) & (gradient[lane].to_bits() << 1 != 0));
                    *sum += gradient[lane];
                }
            }
            for (lane, list) in lists.chunks_exact_mut(1 + batch).enumerate() {
                let length = ends[lane] - lane * (1 + batch) - 1;
                list[0][0] = length as u32;
                for [slot, bits] in &mut list[1..=length] {
                    *bits = std::mem::take(&mut sums[*slot as usize][lane]).to_bits();
                }
            }
        }
        Ok(())
    }
}

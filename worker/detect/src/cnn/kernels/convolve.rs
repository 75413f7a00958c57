//! The forward pass of convolution and pooling, from each distinct row's product with the filters.

use candle_core::{Result, Tensor};
use pulp::Simd;

use super::{Kernel, LANES, block, block_mut, for_blocks, read, vectors, vectors_mut};
use crate::cnn::shape::Tap;

/// Writes the transpose of a matrix whose sides are multiples of [`LANES`].
pub struct Transpose<'a>(pub &'a Tensor);

impl Kernel for Transpose<'_> {
    type Element = f32;
    const NAME: &'static str = "transpose";

    #[inline(always)]
    fn cpu<S: Simd>(&self, _: S, out: &mut [f32]) -> Result<()> {
        read!(matrix: f32 = self.0);
        let (height, width) = self.0.dims2()?;
        for top in (0..height).step_by(LANES) {
            for left in (0..width).step_by(LANES) {
                let mut tile = [0.0; LANES * LANES];
                for row in 0..LANES {
                    *block_mut(&mut tile, row * LANES) = *block::<LANES, _>(matrix, (top + row) * width + left);
                }
                // Four perfect shuffles transpose a 16 x 16 tile, and the compiler turns each into SIMD permutes.
                let tile = riffle(riffle(riffle(riffle(tile))));
                for row in 0..LANES {
                    *block_mut(out, (left + row) * height + top) = *block::<LANES, _>(&tile, row * LANES);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn riffle(values: [f32; LANES * LANES]) -> [f32; LANES * LANES] {
    const HALF: usize = LANES * LANES / 2;
    let mut out = [0.0; LANES * LANES];
    for i in 0..HALF {
        out[2 * i] = values[i];
        out[2 * i + 1] = values[HALF + i];
    }
    out
}

/// Adds to `[slots, maps]` each map's response to the n-gram that starts at each slot.
pub struct AddGrams<'a> {
    /// `[rows, filters]`; row 0 is padding, and adds nothing.
    pub projected: &'a Tensor,
    /// `[slots]`: the row in each slot.
    pub slots: &'a Tensor,
    pub taps: &'a [Tap],
}

impl Kernel for AddGrams<'_> {
    type Element = f32;
    const NAME: &'static str = "add-grams";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, out: &mut [f32]) -> Result<()> {
        read!(projected: f32 = self.projected, slots: u32 = self.slots);
        let (filters, maps) = (self.projected.dim(1)?, out.len() / slots.len());
        for (slot, sums) in out.chunks_exact_mut(maps).enumerate() {
            for (tap, &row) in self.taps.iter().zip(&slots[slot..]) {
                if row == 0 {
                    continue;
                }
                let terms = &projected[row as usize * filters + tap.first_filter..][..super::padded(tap.maps)];
                for (sum, &term) in vectors_mut::<S>(sums).iter_mut().zip(vectors::<S>(terms)) {
                    *sum = simd.add_f32s(*sum, term);
                }
            }
        }
        Ok(())
    }
}

/// Writes `tanh` of each map's greatest response in each candidate's window, as `[1, batch, maps]`. Given
/// `[2, batch, maps]`, it also writes where in the window that was, as the bits of a `u32`.
/// Of tied positions the first wins.
pub struct MaxPool<'a> {
    /// `[slots, maps]`: the part of a response that comes from the tokens.
    pub grams: &'a Tensor,
    /// `[window, maps]`: the part that comes from the position; minus infinity where a filter overhangs the window.
    pub by_position: &'a Tensor,
    /// `[batch]`: the first slot of each window.
    pub starts: &'a Tensor,
}

impl Kernel for MaxPool<'_> {
    type Element = f32;
    const NAME: &'static str = "max-pool";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, out: &mut [f32]) -> Result<()> {
        read!(grams: f32 = self.grams, by_position: f32 = self.by_position, starts: u32 = self.starts);
        let maps = self.grams.dim(1)?;
        let (pooled, winners) = out.split_at_mut(starts.len() * maps);
        let (grams, by_position, maps) = (vectors::<S>(grams), vectors::<S>(by_position), maps / S::F32_LANES);
        let (best, winners) = (vectors_mut::<S>(pooled), vectors_mut::<S>(winners));
        for_blocks!(maps, [4, 2, 1], |at, N| {
            for (candidate, &start) in starts.iter().enumerate() {
                let (grams, to) = (&grams[start as usize * maps..], candidate * maps + at);
                if winners.is_empty() {
                    *block_mut(best, to) = pool::<S, N, false>(simd, grams, by_position, maps, at).0;
                } else {
                    (*block_mut(best, to), *block_mut(winners, to)) =
                        pool::<S, N, true>(simd, grams, by_position, maps, at);
                }
            }
        });
        for value in pooled {
            *value = tanh(*value);
        }
        Ok(())
    }
}

#[inline(always)]
fn pool<S: Simd, const N: usize, const WINNERS: bool>(
    simd: S,
    grams: &[S::f32s],
    by_position: &[S::f32s],
    maps: usize,
    at: usize,
) -> ([S::f32s; N], [S::f32s; N]) {
    let (mut best, mut winner) = ([simd.splat_f32s(f32::NEG_INFINITY); N], [simd.splat_f32s(0.0); N]);
    for (position, (grams, by_position)) in (0..).zip(grams.chunks_exact(maps).zip(by_position.chunks_exact(maps))) {
        let position = simd.splat_f32s(f32::from_bits(position));
        let (grams, by_position) = (block::<N, _>(grams, at), block::<N, _>(by_position, at));
        for i in 0..N {
            let response = simd.add_f32s(grams[i], by_position[i]);
            if WINNERS {
                winner[i] = simd.select_f32s(simd.greater_than_f32s(response, best[i]), position, winner[i]);
            }
            best[i] = simd.max_f32s(best[i], response);
        }
    }
    (best, winner)
}

/// `tanh` to within 3e-7, without the library call that would stop the loop from being vectorised.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    /// Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    // e^2x = 2^n e^r, with |r| at most half of ln 2.
    let doubled = 2.0 * x.clamp(-10.0, 10.0);
    let rounded = doubled * std::f32::consts::LOG2_E + ROUND;
    let r = doubled - (rounded - ROUND) * std::f32::consts::LN_2;
    let mut series = 1.0 / 720.0;
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series * r + coefficient;
    }
    let exp = f32::from_bits(series.to_bits().wrapping_add(rounded.to_bits() << 23));
    (exp - 1.0) / (exp + 1.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tanh_is_close_everywhere() {
        for x in (-120_000..=120_000).map(|i| i as f32 / 1e4).chain([f32::INFINITY, f32::NEG_INFINITY]) {
            assert!((f64::from(super::tanh(x)) - f64::from(x).tanh()).abs() < 3e-7, "at {x}");
        }
    }
}

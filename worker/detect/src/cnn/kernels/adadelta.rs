//! The AdaDelta update, on parameters stored as three planes: weights, mean square gradients and mean square steps.

use candle_core::{Result, Tensor};
use pulp::Simd;

use super::{Kernel, read, vectors, vectors_mut};

/// The means stop decaying here, far below any epsilon, and so never become denormal numbers, which are slow.
const SMALLEST_MEAN: f32 = 1e-30;

#[derive(Clone, Copy, Debug)]
pub struct AdaDelta {
    pub rho: f32,
    pub epsilon: f32,
}

impl AdaDelta {
    #[inline(always)]
    pub(super) fn update<S: Simd>(self, simd: S, gradient: S::f32s, [weight, squares, steps]: [&mut S::f32s; 3]) {
        let epsilon = simd.splat_f32s(self.epsilon);
        *squares = self.running_mean(simd, *squares, gradient);
        let ratio = simd.div_f32s(simd.add_f32s(*steps, epsilon), simd.add_f32s(*squares, epsilon));
        let step = simd.mul_f32s(gradient, simd.sqrt_f32s(ratio));
        *steps = self.running_mean(simd, *steps, step);
        *weight = simd.sub_f32s(*weight, step);
    }

    #[inline(always)]
    fn running_mean<S: Simd>(self, simd: S, mean: S::f32s, value: S::f32s) -> S::f32s {
        let kept = simd.mul_add_e_f32s(mean, simd.splat_f32s(self.rho), simd.splat_f32s(SMALLEST_MEAN));
        simd.mul_add_e_f32s(simd.mul_f32s(value, simd.splat_f32s(1.0 - self.rho)), value, kept)
    }
}

#[inline(always)]
pub(super) fn planes<T>(state: &mut [T]) -> [&mut [T]; 3] {
    let (weights, means) = state.split_at_mut(state.len() / 3);
    let (squares, steps) = means.split_at_mut(weights.len());
    [weights, squares, steps]
}

/// Updates some rows of a parameter `[3, rows, dim]`.
///
/// A step with a zero gradient only decays a row's two means, so rows that are not in use catch up when they next are.
pub struct StepRows<'a> {
    /// `[n]`, distinct.
    pub rows: &'a Tensor,
    /// `[n]`: rho to the power of the steps that each row has missed.
    pub decay: &'a Tensor,
    /// `[n, dim]`
    pub gradient: &'a Tensor,
    pub optimiser: AdaDelta,
    pub max_norm: Option<f32>,
}

impl Kernel for StepRows<'_> {
    type Element = f32;
    const NAME: &'static str = "step-rows";

    #[inline(always)]
    fn cpu<S: Simd>(&self, simd: S, state: &mut [f32]) -> Result<()> {
        read!(rows: u32 = self.rows, decay: f32 = self.decay, gradient: f32 = self.gradient);
        let dim = self.gradient.dim(1)? / S::F32_LANES;
        let [weights, squares, steps] = planes(vectors_mut::<S>(state));
        for ((&row, &decay), gradient) in rows.iter().zip(decay).zip(vectors::<S>(gradient).chunks_exact(dim)) {
            let (first, decay) = (row as usize * dim, simd.splat_f32s(decay));
            let mut norm = simd.splat_f32s(0.0);
            for (at, &gradient) in (first..).zip(gradient) {
                squares[at] = simd.mul_f32s(squares[at], decay);
                steps[at] = simd.mul_f32s(steps[at], decay);
                self.optimiser.update(simd, gradient, [&mut weights[at], &mut squares[at], &mut steps[at]]);
                norm = simd.mul_add_e_f32s(weights[at], weights[at], norm);
            }
            let norm = simd.reduce_sum_f32s(norm).sqrt();
            if let Some(most) = self.max_norm.filter(|&most| norm > most) {
                for weight in &mut weights[first..first + dim] {
                    *weight = simd.mul_f32s(*weight, simd.splat_f32s(most / norm));
                }
            }
        }
        Ok(())
    }
}

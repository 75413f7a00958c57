//! One training step: the backward pass, AdaDelta and the max-norm constraint.

use candle_core::{Context, Result, Tensor};
use evgraft_core::cnn::CnnSettings;

use super::{
    batch::{Batch, Lookup},
    kernels::{
        AdaDelta, AddFeatureGradient, AddRowGradient, AddWeightGradient, Credit, Kernel, Route, StepFilters, StepRows,
        TanhGradient, zeros,
    },
    network::{Dropout, Head, Network, Pass},
    weights::{Channel, Weights},
};

/// Margins are clamped to this for the gradient. It changes a probability by under 1e-13, and keeps the squares of
/// gradients from becoming denormal numbers, which are slow.
const WIDEST_MARGIN: f32 = 30.0;

pub struct Learner {
    /// Its weights are views of `parameters`, so it always scores with the latest.
    network: Network,
    pub(super) parameters: Weights<Parameter>,
    rule: Rule,
}

/// What the updates of one step have in common.
#[derive(Clone, Copy)]
struct Rule {
    optimiser: AdaDelta,
    max_norm: f32,
    /// Counted from 1.
    step: u32,
}

pub(super) struct Parameter {
    /// `[3, rows, dim]`: the weights and AdaDelta's two running means.
    pub state: Tensor,
    /// The step that last updated each row.
    updated: Vec<u32>,
}

impl Learner {
    /// Starts from a copy of `weights`, with AdaDelta's means at zero.
    pub fn new(settings: &CnnSettings, weights: &Weights) -> Result<Self> {
        let parameters = weights.try_map(|_, weights| Parameter::new(weights))?;
        let network = Network::new(settings, parameters.try_map(|_, parameter| parameter.state.get(0))?)?;
        let optimiser = AdaDelta { rho: settings.rho, epsilon: settings.epsilon };
        Ok(Self { network, parameters, rule: Rule { optimiser, max_norm: settings.max_norm, step: 0 } })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Takes a step down the batch's mean cross-entropy, and returns the margins from before it.
    /// `labels` is 1 for a trigger and otherwise 0.
    pub fn step(&mut self, batch: &Batch, labels: &Tensor, dropout: Dropout) -> Result<Tensor> {
        let Pass { margins, rows, pooled, winners, global, local } = self.network.forward(batch, Some(dropout))?;
        let Self { network, parameters, rule } = self;
        let (device, size, maps) = (&network.device, labels.dim(0)?, network.shape.maps());
        rule.step += 1;

        let likelihood = candle_nn::ops::sigmoid(&margins.clamp(-WIDEST_MARGIN, WIDEST_MARGIN)?)?;
        let errors = ((likelihood - labels)? / size as f64)?;
        let back = |Head { features, weights }: &Head| -> Result<(Tensor, Tensor)> {
            Ok((
                AddWeightGradient { features, errors: &errors }.output(weights.shape(), device)?,
                AddFeatureGradient { features, weights, errors: &errors }.output(features.source.shape(), device)?,
            ))
        };
        let ((global_gradient, map_gradient), (local_gradient, word_gradient)) = (back(&global)?, back(&local)?);
        TanhGradient(&pooled).apply(&map_gradient)?;

        // The two classes' gradients are each other's negatives.
        let both_classes = |gradient: Tensor| Tensor::stack(&[gradient.neg()?, gradient], 0);
        let output_gradient = (Tensor::cat(&[global_gradient, local_gradient], 0)? / f64::from(1.0 - dropout.rate))?;
        parameters.output.step_rows(&[0, 1], &both_classes(output_gradient)?, *rule, true)?;
        let bias_gradient = errors.sum_keepdim(0)?.pad_with_zeros(0, 0, parameters.output_bias.state.dim(2)? - 1)?;
        parameters.output_bias.step_rows(&[0, 1], &both_classes(bias_gradient)?, *rule, false)?;
        // A product, as Candle's sum down columns is slow.
        let summed = errors.ones_like()?.unsqueeze(0)?.matmul(&map_gradient)?;
        parameters.map_bias.step_rows(&[0], &summed, *rule, false)?;

        let winners = winners.context("a training pass keeps its winners")?;
        let route = |starts| {
            Route { gradient: &map_gradient, winners: &winners, starts, window: network.shape.window() }
                .output((maps, 1 + size, 2), device)
        };
        let channel_step = |channel: &mut Channel<Parameter>, input: Input, constrained| -> Result<()> {
            let Input { lookup, rows, routes, gradient } = input;
            let credit = Credit { routes, slots: &lookup.slots, taps: &network.shape.taps };
            AddRowGradient { credit, filters: &channel.filters.state.get(0)? }.apply(&gradient)?;
            StepFilters { credit, inputs: rows, optimiser: rule.optimiser }.apply(&channel.filters.state)?;
            channel.table.step_rows(&lookup.used, &gradient.narrow(0, 1, lookup.used.len())?, *rule, constrained)
        };
        let same_start = batch.starts.zeros_like()?;
        let (by_slot, by_position) = (route(&batch.starts)?, route(&same_start)?);
        let words = Input { lookup: &batch.words, rows: &rows.words, routes: &by_slot, gradient: word_gradient };
        channel_step(&mut parameters.words, words, false)?;
        channel_step(&mut parameters.positions, Input::new(&network.positions, &rows.positions, &by_position)?, true)?;
        if let (Some(channel), Some(lookup), Some(rows)) = (&mut parameters.entities, &batch.entities, &rows.entities) {
            channel_step(channel, Input::new(lookup, rows, &by_slot)?, true)?;
        }
        Ok(margins)
    }
}

/// What one channel read in the forward pass, and the gradient that has reached those rows so far.
struct Input<'a> {
    lookup: &'a Lookup,
    rows: &'a Tensor,
    routes: &'a Tensor,
    gradient: Tensor,
}

impl<'a> Input<'a> {
    fn new(lookup: &'a Lookup, rows: &'a Tensor, routes: &'a Tensor) -> Result<Self> {
        Ok(Self { lookup, rows, routes, gradient: zeros::<f32>(rows.shape(), rows.device())? })
    }
}

impl Parameter {
    fn new(weights: &Tensor) -> Result<Self> {
        let (rows, dim) = weights.dims2()?;
        let state = zeros::<f32>((3, rows, dim), weights.device())?;
        state.slice_set(&weights.unsqueeze(0)?, 0, 0)?;
        Ok(Self { state, updated: vec![0; rows] })
    }

    /// `constrained` rows are kept within the max norm.
    fn step_rows(&mut self, rows: &[u32], gradient: &Tensor, rule: Rule, constrained: bool) -> Result<()> {
        let device = self.state.device();
        let decay = rows.iter().map(|&row| {
            let missed = rule.step - 1 - std::mem::replace(&mut self.updated[row as usize], rule.step);
            // Past this point a mean is zero beside epsilon, and the product could be a denormal number.
            Some(rule.optimiser.rho.powf(missed as f32)).filter(|&decay| decay > 1e-20).unwrap_or(0.0)
        });
        StepRows {
            rows: &Tensor::new(rows, device)?,
            decay: &Tensor::from_iter(decay, device)?,
            gradient,
            optimiser: rule.optimiser,
            max_norm: constrained.then_some(rule.max_norm),
        }
        .apply(&self.state)
    }
}

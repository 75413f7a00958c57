//! The paper's network as plain loops in f64: one window at a time, a two-row softmax, and dense AdaDelta.

use std::collections::BTreeMap;

use evgraft_core::cnn::CnnSettings;

use crate::cnn::shape::Shape;

pub type Matrix = Vec<Vec<f64>>;
pub type Parameters = BTreeMap<String, Matrix>;

/// One candidate: for each channel, the table row at each position of its window.
pub struct Example {
    pub channels: Vec<(&'static str, Vec<usize>)>,
    /// The factor that dropout applies to each feature.
    pub dropout: Vec<f64>,
    pub label: usize,
}

pub struct Reference {
    pub settings: CnnSettings,
    pub weights: Parameters,
    squares: Parameters,
    steps: Parameters,
    /// Maxima so far that several positions shared.
    pub ties: usize,
}

struct Forward {
    features: Vec<f64>,
    winners: Vec<usize>,
    probabilities: [f64; 2],
    margin: f64,
}

fn zeros_like(parameters: &Parameters) -> Parameters {
    parameters.iter().map(|(name, rows)| (name.clone(), vec![vec![0.0; rows[0].len()]; rows.len()])).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(gradients: &mut Parameters, name: &str, row: usize, scale: f64, values: &[f64]) {
    for (sum, value) in gradients.get_mut(name).unwrap()[row].iter_mut().zip(values) {
        *sum += scale * value;
    }
}

impl Reference {
    pub fn new(settings: CnnSettings, weights: Parameters) -> Self {
        Self { settings, squares: zeros_like(&weights), steps: zeros_like(&weights), weights, ties: 0 }
    }

    fn local<'a>(&self, example: &'a Example) -> &'a [usize] {
        let CnnSettings { window, local_window, .. } = self.settings;
        &example.channels[0].1[window - local_window..=window + local_window]
    }

    fn forward(&mut self, example: &Example) -> Forward {
        let shape = Shape::new(&self.settings);
        let (mut features, mut winners) = (vec![0.0; shape.maps()], Vec::new());
        for (map, &width) in shape.widths.iter().enumerate() {
            let mut responses = vec![self.weights["map_bias"][0][map]; shape.window() - width + 1];
            for (channel, rows) in &example.channels {
                let table = &self.weights[&format!("{channel}.table")];
                let filters = &self.weights[&format!("{channel}.filters")];
                for (position, response) in responses.iter_mut().enumerate() {
                    for offset in 0..width {
                        *response +=
                            dot(&table[rows[position + offset]], &filters[shape.taps[offset].first_filter + map]);
                    }
                }
            }
            let best = responses.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            self.ties += usize::from(responses.iter().filter(|&&response| response == best).count() > 1);
            winners.push(responses.iter().position(|&response| response == best).unwrap());
            features[map] = best.tanh();
        }
        for &row in self.local(example) {
            features.extend(&self.weights["words.table"][row]);
        }
        let dropped: Vec<f64> = features.iter().zip(&example.dropout).map(|(value, keep)| value * keep).collect();
        let logits =
            [0, 1].map(|class| dot(&dropped, &self.weights["output"][class]) + self.weights["output_bias"][class][0]);
        let probabilities = logits.map(|logit| logit.exp() / (logits[0].exp() + logits[1].exp()));
        Forward { features, winners, probabilities, margin: logits[1] - logits[0] }
    }

    pub fn margins(&mut self, batch: &[Example]) -> Vec<f64> {
        batch.iter().map(|example| self.forward(example).margin).collect()
    }

    pub fn loss(&mut self, batch: &[Example]) -> f64 {
        let losses = batch.iter().map(|example| -self.forward(example).probabilities[example.label].ln());
        losses.sum::<f64>() / batch.len() as f64
    }

    pub fn gradients(&mut self, batch: &[Example]) -> Parameters {
        let (shape, mut gradients) = (Shape::new(&self.settings), zeros_like(&self.weights));
        for example in batch {
            let Forward { features, winners, probabilities, .. } = self.forward(example);
            let mut back = vec![0.0; features.len()];
            for (class, probability) in probabilities.into_iter().enumerate() {
                let error = (probability - f64::from(class == example.label)) / batch.len() as f64;
                add(&mut gradients, "output_bias", class, error, &[1.0]);
                for (at, keep) in example.dropout.iter().enumerate() {
                    gradients.get_mut("output").unwrap()[class][at] += error * keep * features[at];
                    back[at] += error * keep * self.weights["output"][class][at];
                }
            }
            let pieces = back[shape.maps()..].chunks(self.weights["words.table"][0].len());
            for (&row, piece) in self.local(example).iter().zip(pieces) {
                add(&mut gradients, "words.table", row, 1.0, piece);
            }
            for (map, (&width, winner)) in shape.widths.iter().zip(winners).enumerate() {
                let back = back[map] * (1.0 - features[map] * features[map]);
                gradients.get_mut("map_bias").unwrap()[0][map] += back;
                for (channel, rows) in &example.channels {
                    let (table, filters) = (format!("{channel}.table"), format!("{channel}.filters"));
                    for offset in 0..width {
                        let (row, filter) = (rows[winner + offset], shape.taps[offset].first_filter + map);
                        add(&mut gradients, &filters, filter, back, &self.weights[&table][row]);
                        add(&mut gradients, &table, row, back, &self.weights[&filters][filter]);
                    }
                }
            }
        }
        for (_, table) in gradients.iter_mut().filter(|(name, _)| name.ends_with(".table")) {
            table[0].fill(0.0);
        }
        gradients
    }

    /// Returns the names of the parameters that the max norm held back.
    pub fn step(&mut self, batch: &[Example]) -> Vec<String> {
        let [rho, epsilon, max_norm] =
            [self.settings.rho, self.settings.epsilon, self.settings.max_norm].map(f64::from);
        let mut constrained = Vec::new();
        for (name, gradient) in self.gradients(batch) {
            for (row, gradient) in gradient.iter().enumerate() {
                let [weights, squares, steps] = [&mut self.weights, &mut self.squares, &mut self.steps]
                    .map(|parameters| &mut parameters.get_mut(&name).unwrap()[row]);
                for (at, gradient) in gradient.iter().enumerate() {
                    squares[at] = rho * squares[at] + (1.0 - rho) * gradient * gradient;
                    let step = gradient * (steps[at] + epsilon).sqrt() / (squares[at] + epsilon).sqrt();
                    steps[at] = rho * steps[at] + (1.0 - rho) * step * step;
                    weights[at] -= step;
                }
                let norm = dot(weights, weights).sqrt();
                if ["output", "positions.table", "entities.table"].contains(&name.as_str()) && norm > max_norm {
                    weights.iter_mut().for_each(|weight| *weight *= max_norm / norm);
                    constrained.push(name.clone());
                }
            }
        }
        constrained
    }
}

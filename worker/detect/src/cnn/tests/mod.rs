//! Checks the fused network against plain loops, on every instruction set that this machine has.

mod reference;

use std::sync::{Arc, atomic::AtomicBool};

use candle_core::{DType, Device, Tensor};
use evgraft_core::{
    cnn::CnnSettings,
    random::{Rng, stream},
};
use evgraft_language::WordVectors;
use rand::{Rng as _, seq::SliceRandom};
use reference::{Example, Matrix, Parameters, Reference};

use super::{
    Dropout, EmbeddedText, Learner, Model, Weights,
    kernels::{DropoutMask, INSTRUCTION_SET, Kernel},
    shape::Shape,
};
use crate::{testing::corpus, text::Text};

const CPU: &Device = &Device::Cpu;

/// Short and long sentences, so windows are padded on either side or neither; repeats, so there can be ties.
const SENTENCES: &str = "
    go
    the <PER|head of state> left <LOC|town>
    no no no no no no no no no no no no
    a b a b a b a b <PER|a> b a b c d e f g h i j k l m n o p q r s t u v w x y z <ORG|one two> three four five six seven
    <ORG|guards> held the bridge until dawn";

struct Case {
    text: Arc<Text>,
    learner: Learner,
    reference: Reference,
    rng: Rng,
}

fn small() -> CnnSettings {
    let widths = vec![3, 1, 4];
    CnnSettings { window: 4, local_window: 2, widths, maps: 7, position_dim: 5, entity_dim: 18, ..Default::default() }
}

fn matrix(tensor: &Tensor) -> Matrix {
    tensor.to_dtype(DType::F64).unwrap().to_vec2().unwrap()
}

fn parameters(weights: &Weights) -> Parameters {
    weights.named().unwrap().into_iter().map(|(name, tensor)| (name, matrix(tensor))).collect()
}

fn on_each_instruction_set(test: impl Fn()) {
    let mut sets = vec![pulp::Arch::Scalar, pulp::Arch::new()];
    #[cfg(target_arch = "x86_64")]
    sets.extend(pulp::x86::V3::try_new().map(pulp::Arch::V3));
    for set in sets {
        INSTRUCTION_SET.set(set);
        test();
    }
}

#[track_caller]
fn assert_close(name: &str, found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len(), "{name}");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{name}[{at}] is {found}, not {expected}");
    }
}

/// A model whose output layer and biases are not zero, so that a gradient reaches every parameter.
fn model(settings: &CnnSettings, text: &EmbeddedText, rng: &mut Rng) -> Model {
    let mut model = Model::random(settings, text, rng).unwrap();
    let (shape, dim) = (Shape::new(settings), model.weights.words.table.dim(1).unwrap());
    let word = model.weights.words.table.get(1).unwrap().to_vec1::<f32>().unwrap();
    let is_real = |at: usize| at < shape.widths.len() || (at >= shape.maps() && word[(at - shape.maps()) % dim] != 0.0);
    let mut fill = |tensor: &mut Tensor, is_real: &dyn Fn(usize) -> bool| {
        let columns = tensor.dim(1).unwrap();
        let values = (0..tensor.elem_count()).map(|at| f32::from(is_real(at % columns)) * rng.random_range(-0.3..0.3));
        *tensor = Tensor::from_iter(values, CPU).unwrap().reshape(tensor.shape()).unwrap();
    };
    fill(&mut model.weights.output, &is_real);
    fill(&mut model.weights.map_bias, &is_real);
    fill(&mut model.weights.output_bias, &|at| at == 0);
    model
}

fn embedded(sentences: &str, dim: usize) -> EmbeddedText {
    EmbeddedText::new(Arc::new(Text::new(&corpus(sentences))), &WordVectors::random(dim), CPU).unwrap()
}

impl Case {
    fn new(settings: CnnSettings, dim: usize, adjust: impl Fn(&mut Weights)) -> Self {
        let (text, mut rng) = (embedded(SENTENCES, dim), stream(dim));
        let mut weights = model(&settings, &text, &mut rng).weights;
        adjust(&mut weights);
        let learner = Learner::new(&settings, &weights).unwrap();
        Self { text: text.text, learner, reference: Reference::new(settings, parameters(&weights)), rng }
    }

    fn examples(&mut self, candidates: &[u32], dropout: Option<Dropout>) -> Vec<Example> {
        let (text, shape) = (&self.text, Shape::new(&self.reference.settings));
        let features = self.reference.weights["output"][0].len();
        let masks = dropout.map(|Dropout { rate, keys }| {
            let mask = |key, width| DropoutMask { key, rate }.output((candidates.len(), width), CPU).unwrap();
            let both = Tensor::cat(&[mask(keys[0], shape.maps()), mask(keys[1], features - shape.maps())], 1).unwrap();
            matrix(&(both.to_dtype(DType::F64).unwrap() / (1.0 - f64::from(rate))).unwrap())
        });
        let example = |(index, &candidate): (usize, &u32)| {
            let sentence = &text.sentences[text.sentence_of(candidate)];
            let window = |ids: &[u32]| -> Vec<usize> {
                let tokens = (0..shape.window() as u32).map(|at| (candidate + at).checked_sub(shape.reach as u32));
                tokens
                    .map(|at| at.filter(|at| sentence.contains(at)).map_or(0, |at| ids[at as usize] as usize + 1))
                    .collect()
            };
            let mut channels =
                vec![("words", window(&text.token_words)), ("positions", (1..=shape.window()).collect())];
            if self.reference.settings.entity_dim > 0 {
                channels.push(("entities", window(&text.token_tags)));
            }
            let dropout = masks.as_ref().map_or(vec![1.0; features], |masks| masks[index].clone());
            Example { channels, dropout, label: self.rng.random_range(0..2) }
        };
        candidates.iter().enumerate().map(example).collect()
    }

    /// Steps the fused network, and returns the batch for the reference.
    fn step(&mut self, candidates: &[u32]) -> Vec<Example> {
        let dropout = Dropout { rate: self.reference.settings.dropout, keys: self.rng.random() };
        let examples = self.examples(candidates, Some(dropout));
        let labels = Tensor::from_iter(examples.iter().map(|example| example.label as f32), CPU).unwrap();
        let batch = self.learner.network().batcher(&self.text).batch(candidates).unwrap();
        let margins = self.learner.step(&batch, &labels, dropout).unwrap().unsqueeze(0).unwrap();
        assert_close("training margins", &matrix(&margins)[0], &self.reference.margins(&examples), 1e-4);
        examples
    }

    fn check_outputs(&mut self, candidates: &[u32]) {
        let network = self.learner.network();
        let margins = network.margins(&network.batcher(&self.text).batch(candidates).unwrap()).unwrap();
        let examples = self.examples(candidates, None);
        assert_close("margins", &matrix(&margins.unsqueeze(0).unwrap())[0], &self.reference.margins(&examples), 1e-4);
    }

    /// A first step leaves `(1 - rho) g²` in AdaDelta's mean, and moves each weight against `g`.
    fn check_gradients(&mut self, candidates: &[u32]) {
        let examples = self.step(candidates);
        let (expected, rho) = (self.reference.gradients(&examples), f64::from(self.reference.settings.rho));
        for (name, parameter) in self.learner.parameters.named().unwrap() {
            let [after, squares] = [0, 1].map(|plane| matrix(&parameter.state.get(plane).unwrap()).concat());
            let moved =
                self.reference.weights[&name].concat().into_iter().zip(after).map(|(before, after)| before - after);
            let found: Vec<f64> =
                moved.zip(squares).map(|(moved, square)| (square / (1.0 - rho)).sqrt().copysign(moved)).collect();
            assert_close(&name, &found, &expected[&name].concat(), 2e-6);
        }
    }

    /// Consecutive tokens with gaps, or shuffled ones.
    fn candidates(&mut self, size: usize, shuffled: bool) -> Vec<u32> {
        let first = self.rng.random_range(0..self.text.len());
        let tokens = (first..self.text.len()).chain(0..first);
        let mut candidates: Vec<u32> = tokens.filter(|_| self.rng.random_bool(0.9)).collect();
        if shuffled {
            candidates.shuffle(&mut self.rng);
        }
        candidates.truncate(size);
        candidates
    }
}

/// Sizes that reach each register block of the kernels, and the paper's own.
fn sizes() -> Vec<(CnnSettings, usize)> {
    let no_entities = CnnSettings { entity_dim: 0, dropout: 0.0, ..small() };
    let one_token = CnnSettings { window: 0, local_window: 0, widths: vec![1], dropout: 0.2, ..small() };
    vec![(small(), 20), (no_entities, 130), (one_token, 120), (CnnSettings { maps: 20, ..Default::default() }, 300)]
}

#[test]
fn the_reference_gradients_are_the_slopes_of_its_loss() {
    let mut case = Case::new(small(), 6, |_| {});
    let candidates = case.candidates(9, true);
    let examples = case.examples(&candidates, Some(Dropout { rate: 0.5, keys: [1, 2] }));
    let reference = &mut case.reference;
    for (name, gradient) in reference.gradients(&examples) {
        let mut steep = 0;
        for (row, gradient) in gradient.iter().enumerate().skip(name.ends_with(".table").into()) {
            let column = if name == "output_bias" { 0 } else { case.rng.random_range(0..5) };
            let mut loss_after = |change: f64| {
                reference.weights.get_mut(&name).unwrap()[row][column] += change;
                reference.loss(&examples)
            };
            let slope = (loss_after(1e-6) - loss_after(-2e-6)) / 2e-6;
            loss_after(1e-6);
            assert_close(&name, &[gradient[column]], &[slope], 1e-7);
            steep += usize::from(slope.abs() > 1e-5);
        }
        assert!(steep > 0, "no gradient reached {name}");
    }
}

#[test]
fn outputs_and_every_gradient_match_plain_loops() {
    on_each_instruction_set(|| {
        for (settings, dim) in sizes() {
            for (size, shuffled) in [(1, false), (50, false), (23, true)] {
                let mut case = Case::new(CnnSettings { max_norm: 1e3, ..settings.clone() }, dim, |_| {});
                let candidates = case.candidates(size, shuffled);
                case.check_outputs(&candidates);
                case.check_gradients(&candidates);
            }
        }
    });
}

#[test]
fn the_first_of_tied_positions_takes_the_whole_gradient() {
    on_each_instruction_set(|| {
        let forget_positions =
            |weights: &mut Weights| weights.positions.table = weights.positions.table.zeros_like().unwrap();
        let mut case = Case::new(CnnSettings { max_norm: 1e3, ..small() }, 20, forget_positions);
        let candidates: Vec<u32> = (0..case.text.len()).collect();
        case.check_gradients(&candidates);
        assert!(case.reference.ties > 500, "only {} ties", case.reference.ties);
    });
}

#[test]
fn several_steps_match_dense_adadelta_with_max_norm() {
    on_each_instruction_set(|| {
        // Small batches leave most words idle between uses; a large epsilon makes the steps large.
        let mut case = Case::new(CnnSettings { max_norm: 0.3, epsilon: 1e-3, rho: 0.8, ..small() }, 20, |_| {});
        let mut constrained = Vec::new();
        for step in 0..40 {
            let candidates = case.candidates(2 + step % 5, step % 2 == 0);
            let examples = case.step(&candidates);
            constrained.extend(case.reference.step(&examples));
            for (name, found) in parameters(case.learner.network().weights()) {
                assert_close(&name, &found.concat(), &case.reference.weights[&name].concat(), 1e-5);
            }
        }
        for name in ["output", "positions.table", "entities.table"] {
            assert!(constrained.iter().any(|found| found == name), "the max norm never held {name}");
        }
    });
}

#[test]
fn dropout_drops_its_share_and_differs_by_key() {
    let mask = |key, rate| DropoutMask { key, rate }.output(200_000, CPU).unwrap().to_vec1::<u8>().unwrap();
    let share = |kept: usize| kept as f64 / 200_000.0;
    for rate in [0.0, 0.1, 0.5] {
        assert_close(
            "kept",
            &[share(mask(7, rate).iter().filter(|&&kept| kept == 1).count())],
            &[1.0 - f64::from(rate)],
            0.005,
        );
    }
    let (one, other) = (mask(7, 0.5), mask(8, 0.5));
    assert_close("agreed", &[share(one.iter().zip(&other).filter(|(a, b)| a == b).count())], &[0.5], 0.005);
    assert_close("repeated", &[share(one.windows(2).filter(|pair| pair[0] == pair[1]).count())], &[0.5], 0.005);
}

#[test]
fn a_saved_model_scores_a_sentence_the_same_in_any_text() {
    let (train, cancel) = (embedded(SENTENCES, 20), AtomicBool::new(false));
    let mut model = model(&small(), &train, &mut stream("saved"));
    // As after training, the table differs from the pretrained vectors.
    model.weights.words.table = (&model.weights.words.table * 2.0).unwrap();
    let loaded = Model::from_bytes(&model.to_bytes().unwrap(), CPU).unwrap();
    let last_six = |model: &Model, text: &EmbeddedText| -> Vec<f64> {
        let margins = model.margins(text, &Vec::from_iter(0..text.text.len()), &cancel).unwrap();
        margins[margins.len() - 6..].iter().map(|&margin| margin.into()).collect()
    };
    let known = embedded("<NEW|quite> new <LOC|words>\n<ORG|Guards> held the bridge until dawn", 20);
    assert_close("known words", &last_six(&loaded, &known), &last_six(&model, &train), 1e-5);

    let alone = last_six(&loaded, &embedded("guards held a <NEW|novel> bridge there", 20));
    let after_others = last_six(&model, &embedded("there it is\nguards held a novel bridge there", 20));
    assert_close("new words", &alone, &after_others, 1e-5);
}

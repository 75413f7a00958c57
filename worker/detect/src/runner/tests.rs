//! The protocol, from a task to its scores, on small corpora.

use std::{collections::BTreeSet, sync::atomic::AtomicBool};

use evgraft_core::{
    cnn::{CnnSettings, Preset},
    id::ArtifactId,
    outcome::{CellDetails, Verdict},
    random::stream,
    stored::Stored,
    task::{CellTask, CnnRecipe, Detector, EventType, Problem, SeedDraw, Task, Vectors},
};
use evgraft_corpus::{ByteSpan, Corpus, Event};
use rand::{Rng, seq::IndexedRandom};
use tempfile::TempDir;

use super::Runner;
use crate::{
    Error, Inputs,
    cnn::Label,
    methods::Positives,
    protocol::{Labelled, Masked, Trigger, draw_seeds},
    testing::corpus,
};

struct Lab {
    folder: TempDir,
    inputs: Inputs,
    problem: Problem,
    test: ArtifactId,
}

fn problem(train: ArtifactId) -> Problem {
    let kind = |name: &str| EventType { name: name.into(), labels: [name.into()].into() };
    Problem { train, target: kind("Hit"), auxiliary: [kind("Go"), kind("Say")].into(), random_seed: 0 }
}

impl Lab {
    fn new(train: &Corpus, test: &Corpus) -> Self {
        let (folder, mut inputs) = (TempDir::new().unwrap(), Inputs::default());
        let [train, test] = [train, test].map(|corpus| {
            let id = ArtifactId::of(&corpus.to_bytes());
            let path = folder.path().join(id.to_string());
            std::fs::write(&path, corpus.to_bytes()).unwrap();
            inputs.artifacts.insert(id, path);
            id
        });
        Self { folder, inputs, problem: problem(train), test }
    }

    fn task(&self, detector: Detector, seeds: usize) -> Task {
        let seeds = SeedDraw::new(seeds as u32, 0);
        Task::Cell(CellTask { problem: self.problem.clone(), seeds, detector, test: self.test })
    }

    fn cell(&mut self, detector: Detector, seeds: &[Trigger]) -> CellDetails {
        let (task, cancel, mut runner) = (self.task(detector, seeds.len()), AtomicBool::new(false), Runner::default());
        for dependency in task.dependencies() {
            let Task::StageOne(stage_one) = &dependency else { panic!("a cell depends on a cell") };
            let seeds = &seeds[..stage_one.seeds.size as usize];
            let path = self.folder.path().join(dependency.id().to_string());
            let output = runner.run_with_seeds(&dependency, seeds, &self.inputs, &cancel).unwrap();
            std::fs::write(&path, output.artifact).unwrap();
            self.inputs.dependencies.insert(dependency.id(), path);
        }
        CellDetails::from_bytes(&runner.run_with_seeds(&task, seeds, &self.inputs, &cancel).unwrap().artifact).unwrap()
    }
}

fn seeds(train: &Corpus, size: u32, draw: u32) -> Vec<Trigger> {
    draw_seeds(&Labelled::new(train.clone()), &problem(ArtifactId::of(b"")), SeedDraw::new(size, draw)).unwrap()
}

/// Sentences with up to two events each.
fn generated(name: &str, sentences: usize) -> Corpus {
    let mut rng = stream(name);
    let fillers = ["the", "a", "then", "<PER|guards>", "<LOC|the town>", "by", "night", "old", "at", "once", "and"];
    let triggers = ["[Hit|struck]", "[Hit|raided]", "[Hit|set upon]", "[Go|left]", "[Go|fled]", "[Say|told]", "saw"];
    let mut line = || {
        let mut words: Vec<&str> = (0..rng.random_range(4..10)).map(|_| *fillers.choose(&mut rng).unwrap()).collect();
        for _ in 0..rng.random_range(0..3) {
            words.insert(rng.random_range(0..words.len()), triggers.choose(&mut rng).unwrap());
        }
        words.join(" ") + "\n"
    };
    corpus(&(0..sentences).map(|_| line()).collect::<String>())
}

fn methods(schedule: Preset) -> [Detector; 4] {
    let sizes = CnnSettings { window: 3, local_window: 1, widths: vec![2, 3], maps: 8, ..Default::default() };
    let settings = CnnSettings { position_dim: 4, entity_dim: 4, schedule, ..sizes };
    let cnn = || CnnRecipe { vectors: Vectors::Random { dim: 32 }, settings: settings.clone() };
    [Detector::Lookup, Detector::CnnTarget(cnn()), Detector::CnnUnion(cnn()), Detector::CnnTwoStage(cnn())]
}

fn predictions(details: &CellDetails) -> Vec<(u32, std::ops::Range<u32>, f32)> {
    details.mentions.iter().filter_map(|m| Some((m.document, m.bytes.clone(), m.score?))).collect()
}

#[test]
fn hidden_target_labels_change_no_prediction() {
    let (train, test) = (generated("train", 120), generated("test", 40));
    for size in [0, 12] {
        let seeds = seeds(&train, size, 0);
        // Every target label but the seeds is removed, and false ones are put on first words; in the test set too.
        let scramble = |corpus: &Corpus, kept: &[Trigger]| {
            let mut corpus = corpus.clone();
            for (at, document) in corpus.documents.iter_mut().enumerate() {
                document.events.retain(|event| event.label != "Hit" || kept.contains(&(at, event.trigger)));
                let trigger = ByteSpan::new(0, document.tokens[at % 2].end);
                document.events.push(Event { label: "Hit".into(), trigger, arguments: Vec::new() });
            }
            corpus
        };
        let (mut honest, mut scrambled) =
            (Lab::new(&train, &test), Lab::new(&scramble(&train, &seeds), &scramble(&test, &[])));
        for method in [Preset::Fast, Preset::Paper].into_iter().flat_map(methods) {
            let (one, other) = (honest.cell(method.clone(), &seeds), scrambled.cell(method.clone(), &seeds));
            assert_eq!(predictions(&one), predictions(&other), "{method:?}");
            assert_eq!((one.threshold, &one.losses), (other.threshold, &other.losses), "{method:?}");
            assert!(size == 0 || !predictions(&one).is_empty(), "{method:?}");
        }
    }
}

#[test]
fn the_test_text_changes_neither_training_nor_threshold() {
    let train = generated("train", 120);
    let seeds = seeds(&train, 12, 0);
    for method in methods(Preset::Fast) {
        let [one, other] = [generated("test", 40), corpus("wholly <NEW|other> [Hit|words]")]
            .map(|test| Lab::new(&train, &test).cell(method.clone(), &seeds));
        assert_eq!((one.threshold, one.losses), (other.threshold, other.losses), "{method:?}");
    }
}

#[test]
fn every_method_learns_an_easy_type_from_few_or_nearly_all_of_its_triggers() {
    let (train, test) = (generated("train", 400), generated("test", 100));
    let mut lab = Lab::new(&train, &test);
    for size in [50, 150] {
        for method in methods(Preset::Fast) {
            let details = lab.cell(method.clone(), &seeds(&train, size, 0));
            let least = if matches!(method, Detector::CnnUnion(_)) { 40.0 } else { 75.0 };
            assert!(details.scores.f1 > least, "{size} seeds, {method:?}: {:?}", details.scores);
        }
    }
}

#[test]
fn with_no_seeds_target_predicts_nothing_and_the_others_are_stage_one() {
    let mut lab = Lab::new(&generated("train", 120), &generated("test", 40));
    let [lookup, target, union, two_stage] = methods(Preset::Fast).map(|method| lab.cell(method, &[]));
    assert!(predictions(&lookup).is_empty() && predictions(&target).is_empty());
    assert!(!predictions(&two_stage).is_empty());
    assert_eq!(union, two_stage);
    assert_eq!(Vec::from_iter(two_stage.losses.iter().map(|curve| &curve.stage)), ["stage I"]);
}

#[test]
fn set_epochs_are_all_run() {
    let train = generated("train", 120);
    let [.., two_stage] = methods(Preset::Paper);
    let details = Lab::new(&train, &generated("test", 40)).cell(two_stage, &seeds(&train, 12, 0));
    let curves: Vec<_> = details.losses.iter().map(|curve| (curve.stage.as_str(), curve.epochs.len())).collect();
    assert_eq!(curves, [("stage I", 7), ("stage II", 7)]);
    assert!(details.losses.iter().all(|curve| curve.epochs[6] < curve.epochs[0]));
}

#[test]
fn seeds_are_nested_within_a_draw_and_differ_between_draws() {
    let train = generated("train", 120);
    assert_eq!(seeds(&train, 20, 1)[..5], seeds(&train, 5, 1));
    assert_ne!(seeds(&train, 20, 1), seeds(&train, 20, 2));
    assert_eq!(BTreeSet::from_iter(seeds(&train, 20, 1)).len(), 20);
}

#[test]
fn training_sets_follow_the_paper() {
    let train =
        Labelled::new(corpus("[Hit|struck] then [Go|left]\nthey [Hit|raided]\n[Go|fled] [Hit|raided]\nno event"));
    let masked = Masked::new(&train, &problem(ArtifactId::of(b"")), &[(0, ByteSpan::new(0, 6))]);
    assert_eq!(masked.eventful(), [true, false, true, false]);
    let spelt = |positives: Positives| -> String {
        let letter = |label| match label {
            Label::Positive => '+',
            Label::Negative => '-',
            Label::LeftOut => '.',
        };
        positives.labels(&masked).into_iter().map(letter).collect()
    };
    assert_eq!(spelt(Positives::Seeds), "+-.--.---");
    assert_eq!(spelt(Positives::Auxiliary), ".-+--+---");
    assert_eq!(spelt(Positives::Both), "+-+--+---");
}

#[test]
fn spans_are_scored_by_both_offsets_and_auxiliary_triggers_are_ignored() {
    let train = corpus("they [Hit|set upon] it\nthey [Hit|struck] it\nit [Hit|fired]");
    let mut test = corpus(
        "he [Hit|Sets upon] it\nwe [Hit|struck] oil\nthe clock struck\nshe [Go|fired off]\nthey [Go|fired]
         they [Hit|struck down] it\nthey [Hit|raided] it\nset it upon that",
    );
    let also_target = Event { label: "Hit".into(), ..test.documents[4].events[0].clone() };
    test.documents[4].events.push(also_target);
    let details = Lab::new(&train, &test).cell(Detector::Lookup, &seeds(&train, 3, 0));

    let judged = details.mentions.iter().map(|mention| {
        let span = ByteSpan::new(mention.bytes.start, mention.bytes.end);
        (test.documents[mention.document as usize].slice(span), mention.verdict)
    });
    use Verdict::{FalseAlarm, Hit, Ignored, Miss};
    assert_eq!(
        Vec::from_iter(judged),
        [
            ("Sets upon", Hit),
            ("struck", Hit),
            ("struck", FalseAlarm),
            ("fired", Ignored),
            ("fired", Hit),
            ("struck", FalseAlarm),
            ("struck down", Miss),
            ("raided", Miss)
        ]
    );
    let scores = details.scores;
    assert_eq!((scores.precision, scores.recall, scores.f1, scores.f1_argmax), (60.0, 60.0, 60.0, 60.0));
    assert_eq!((scores.average_precision, scores.f1_unmasked, scores.recall_unseen), (36.0, 600.0 / 11.0, Some(0.0)));
}

#[test]
fn a_phrase_that_is_seldom_the_whole_trigger_is_not_joined() {
    let train = corpus("[Hit|gene expression] rose\ngene [Hit|expression] fell\ngene [Hit|expression] held");
    let details = Lab::new(&train, &corpus("no gene [Hit|expression]")).cell(Detector::Lookup, &seeds(&train, 3, 0));
    assert_eq!(details.scores.f1, 100.0);
}

#[test]
fn where_triggers_are_mostly_long_predicted_neighbours_are_one_span() {
    let train = corpus("[Go|离 开] 了\n[Go|到 达] 了\n[Say|宣 布] 了\n他 [Hit|攻] 了\n他 [Hit|击] 了");
    let test = corpus("他 [Hit|攻 击] 了\n他 [Hit|攻]\n[Hit|击] 了");
    assert_eq!(Lab::new(&train, &test).cell(Detector::Lookup, &seeds(&train, 2, 0)).scores.f1, 100.0);
}

#[test]
fn a_task_stops_when_cancelled_and_refuses_more_seeds_than_there_are() {
    let lab = Lab::new(&generated("train", 120), &generated("test", 40));
    let [lookup, target, ..] = methods(Preset::Fast);
    let run = |task, cancel| Runner::default().run(&task, &lab.inputs, &AtomicBool::new(cancel)).map(|_| ());
    assert!(matches!(run(lab.task(target, 5), true), Err(Error::Cancelled)));
    assert!(matches!(run(lab.task(lookup, 5000), false), Err(Error::TooFewTriggers { wanted: 5000, .. })));
}

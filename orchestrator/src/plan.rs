//! From an experiment to its cells, and the checks against the corpora that come before any training.

#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeSet, HashMap};

use evgraft_core::{
    random,
    spec::{Experiment, Method, Split, Sweep},
    suggest::{hint, quoted},
    task::{CellTask, EventType, Problem, SeedDraw, Task},
};
use evgraft_corpus::{ByteSpan, Corpus, Document};
use rand::seq::SliceRandom;

/// A dev set cut from the training corpus takes one document in this many.
const DEV_ONE_IN: usize = 5;

/// One row of the results. Several cells may share a task, as all draws of no seeds do.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub method: Method,
    pub target: String,
    pub seeds: u32,
    /// Counted from 0.
    pub draw: u32,
    pub task: Task,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    #[error("the training set (`corpus.train`) has no sentences")]
    EmptyTraining,
    #[error("the {0} set (`corpus.{0}`) has no sentences")]
    EmptyScored(Split),
    #[error("neither the training set nor the {0} set has any labelled events: a sweep needs an annotated corpus")]
    Unlabelled(Split),
    #[error(
        "the label {} of the type {} is in neither the training set nor the {split} set{hint}",
        quoted(label),
        quoted(name)
    )]
    UnknownLabel { label: String, name: String, split: Split, hint: String },
    #[error(
        "the target {} has no trigger in the {split} set, so it cannot be scored: leave it out with `targets = [...]`",
        quoted(target)
    )]
    NothingToScore { target: String, split: Split },
    #[error(
        "`seeds` asks for {asked}, but {} has only {available} in the training set: \
         the largest valid size is {available}",
        quoted(target)
    )]
    TooManySeeds { target: String, asked: u32, available: usize },
    #[error(
        "`{method}` learns from the auxiliary types, but no type other than {} has a trigger in the training set: \
         add one under `[types]`, or leave the method out",
        quoted(target)
    )]
    NoAuxiliary { method: Method, target: String },
    #[error("a dev set is cut by document, and the training set has only {0}: name a dev set in `corpus.dev`")]
    TooFewDocuments(usize),
}

/// Refuses an experiment that these corpora cannot carry.
pub fn check(experiment: &Experiment, train: &Corpus, scored: &Corpus) -> Result<(), PlanError> {
    let split = experiment.score_on;
    let is_empty = |corpus: &Corpus| corpus.documents.iter().all(|document| document.sentences.is_empty());
    if is_empty(train) {
        return Err(PlanError::EmptyTraining);
    }
    if is_empty(scored) {
        return Err(PlanError::EmptyScored(split));
    }
    check_labels(experiment, train, scored)?;

    let (in_train, in_scored) = (trigger_counts(experiment, train), trigger_counts(experiment, scored));
    let targets = experiment.target_names();
    if let Some(&target) = targets.iter().find(|&target| in_scored[target] == 0) {
        return Err(PlanError::NothingToScore { target: target.into(), split });
    }
    // Naming the scarcest target makes the size in the message valid for all of them.
    if let (Some(&target), Some(&asked)) =
        (targets.iter().min_by_key(|&target| in_train[target]), experiment.seeds.last())
        && asked as usize > in_train[target]
    {
        return Err(PlanError::TooManySeeds { target: target.into(), asked, available: in_train[target] });
    }
    let all_triggers: usize = in_train.values().sum();
    if let Some(&method) = experiment.methods.iter().find(|method| method.learns_from_auxiliary())
        && let Some(&target) = targets.iter().find(|&target| in_train[target] == all_triggers)
    {
        return Err(PlanError::NoAuxiliary { method, target: target.into() });
    }
    Ok(())
}

fn check_labels(experiment: &Experiment, train: &Corpus, scored: &Corpus) -> Result<(), PlanError> {
    let split = experiment.score_on;
    let events = train.documents.iter().chain(&scored.documents).flat_map(|document| &document.events);
    let known: BTreeSet<&str> = events.map(|event| event.label.as_str()).collect();
    if known.is_empty() {
        return Err(PlanError::Unlabelled(split));
    }
    for (name, labels) in &experiment.types {
        if let Some(label) = labels.iter().find(|label| !known.contains(label.as_str())) {
            let hint = hint(label, known.iter().copied());
            return Err(PlanError::UnknownLabel { label: label.clone(), name: name.clone(), split, hint });
        }
    }
    Ok(())
}

fn trigger_counts<'a>(experiment: &'a Experiment, corpus: &Corpus) -> HashMap<&'a str, usize> {
    experiment.types.iter().map(|(name, labels)| (name.as_str(), triggers(corpus, labels).count())).collect()
}

/// The distinct trigger spans of the type that has these `labels`.
pub(crate) fn triggers<'a>(corpus: &'a Corpus, labels: &[String]) -> impl Iterator<Item = (&'a Document, ByteSpan)> {
    corpus.documents.iter().flat_map(move |document| {
        let spans = document.triggers(|label| labels.iter().any(|member| member == label));
        spans.into_iter().map(move |span| (document, span))
    })
}

/// Cuts a fifth of the documents out as a dev set. Returns `(train, dev)`, each in the corpus's order.
pub fn cut_dev(corpus: Corpus, random_seed: u64) -> Result<(Corpus, Corpus), PlanError> {
    let documents = corpus.documents.len();
    if documents < 2 {
        return Err(PlanError::TooFewDocuments(documents));
    }
    let mut in_dev: Vec<bool> = (0..documents).map(|position| position % DEV_ONE_IN == 0).collect();
    in_dev.shuffle(&mut random::stream((random_seed, "dev")));
    let (mut train, mut dev) = (Corpus::default(), Corpus::default());
    for (document, in_dev) in corpus.documents.into_iter().zip(in_dev) {
        if in_dev { &mut dev } else { &mut train }.documents.push(document);
    }
    Ok((train, dev))
}

/// Every cell, by method, then target, then seed size, then draw. A cell's position in this order is its number.
pub fn cells(sweep: &Sweep) -> impl Iterator<Item = Cell> {
    let experiment = sweep.experiment();
    sweep.detectors().flat_map(move |(method, detector)| {
        problems(sweep).flat_map(move |problem| {
            let detector = detector.clone();
            let draws = experiment.seeds.iter().flat_map(|&seeds| (0..experiment.draws).map(move |draw| (seeds, draw)));
            draws.map(move |(seeds, draw)| Cell {
                method,
                target: problem.target.name.clone(),
                seeds,
                draw,
                task: Task::Cell(CellTask {
                    problem: problem.clone(),
                    seeds: SeedDraw::new(seeds, draw),
                    detector: detector.clone(),
                    test: sweep.scored(),
                }),
            })
        })
    })
}

fn problems(sweep: &Sweep) -> impl Iterator<Item = Problem> {
    let experiment = sweep.experiment();
    experiment.target_names().into_iter().filter_map(move |name| {
        let mut auxiliary: BTreeSet<EventType> = experiment.event_types().collect();
        let target = auxiliary.extract_if(.., |event_type| event_type.name == name).next()?;
        Some(Problem { train: sweep.train(), target, auxiliary, random_seed: experiment.random_seed })
    })
}

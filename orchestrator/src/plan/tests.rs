//! Plans and their refusals, on corpora of a few words.

use std::{collections::HashSet, path::Path};

use evgraft_core::{id::ArtifactId, spec::SweepSpec, task::Vectors};
use evgraft_corpus::Event;

use super::*;

const TYPES: &str = "Life = ['Die', 'Injure']\nConflict = ['Attack']";

/// A document for each text, with an event wherever it has one of a few words.
pub(crate) fn corpus(texts: &[&str]) -> Corpus {
    let lexicon = [("died", "Die"), ("hurt", "Injure"), ("slain", "Die"), ("slain", "Injure"), ("shot", "Attack")];
    let document = |(number, text): (usize, &&str)| {
        let mut document = Document::from_text(format!("doc-{number}"), (*text).into());
        for (word, label) in lexicon {
            for (start, _) in text.match_indices(word) {
                let trigger = ByteSpan::new(start as u32, (start + word.len()) as u32);
                document.events.push(Event { label: label.into(), trigger, arguments: Vec::new() });
            }
        }
        document
    };
    Corpus { documents: texts.iter().enumerate().map(document).collect() }
}

/// A sweep from the top-level keys of a spec and the body of its `[types]`.
pub(crate) fn sweep(keys: &str, types: &str) -> Sweep {
    let text = format!("{keys}\n[corpus]\ntrain = 'a'\ntest = 'b'\n[types]\n{types}");
    let experiment = SweepSpec::parse(&text, Path::new("news.toml")).unwrap().experiment;
    Sweep::new(experiment, ArtifactId::of(b"a"), ArtifactId::of(b"b"), Some(Vectors::Random { dim: 8 })).unwrap()
}

#[test]
fn refuses_what_the_corpora_cannot_carry() {
    let full = corpus(&["One died and one was slain.", "They shot and shot and shot, and one was hurt.", "Some shot."]);
    let (peaceful, empty, bare) = (corpus(&["One died."]), corpus(&[" "]), corpus(&["Nothing."]));
    let lookup = "methods = ['lookup']\nseeds = [0, 1]";
    let union = "methods = ['cnn-union']\nseeds = [1]\ntargets = ['Life']";
    for (keys, types, train, scored, expected) in [
        (lookup, TYPES, &empty, &full, "the training set (`corpus.train`) has no sentences"),
        (lookup, TYPES, &full, &empty, "the test set (`corpus.test`) has no sentences"),
        (lookup, TYPES, &bare, &bare, "a sweep needs an annotated corpus"),
        (lookup, "Conflict = ['attacks']", &full, &full, "the nearest is `Attack`"),
        (lookup, TYPES, &full, &peaceful, "the target `Conflict` has no trigger in the test set"),
        // "slain" has two of the type's labels, and is one trigger.
        ("methods = ['lookup']\nseeds = [5, 1]", TYPES, &full, &full, "`Life` has only 3 in the training set"),
        (union, TYPES, &peaceful, &full, "`cnn-union` learns from the auxiliary types"),
    ] {
        let message = check(sweep(keys, types).experiment(), train, scored).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(check(sweep("methods = ['cnn-union']\nseeds = [3]", TYPES).experiment(), &full, &full), Ok(()));
    assert_eq!(check(sweep(union, TYPES).experiment(), &full, &peaceful), Ok(()));
}

fn task_ids(keys: &str, types: &str) -> HashSet<evgraft_core::id::TaskId> {
    cells(&sweep(keys, types)).map(|cell| cell.task.id()).collect()
}

#[test]
fn cells_share_the_tasks_that_are_equal() {
    let keys = "methods = ['lookup', 'cnn-two-stage']\ndraws = 3\nseeds = [0, 5]";
    assert_eq!(cells(&sweep(keys, TYPES)).count(), 24);
    let ids = task_ids(keys, TYPES);
    assert_eq!(ids.len(), 2 * 2 * (1 + 3));
    assert_eq!(task_ids(keys, "Conflict = ['Attack']\nLife = ['Injure', 'Die']"), ids);
    assert!(task_ids(&keys.replace("5]", "5, 9]"), TYPES).is_superset(&ids));
    assert!(task_ids(&format!("{keys}\ntargets = ['Life']"), TYPES).is_subset(&ids));
    assert!(task_ids(&format!("{keys}\nrandom_seed = 1"), TYPES).is_disjoint(&ids));
    // Only the CNN's cells depend on its settings.
    assert_eq!(task_ids(keys, &format!("{TYPES}\n[cnn]\nmaps = 9")).intersection(&ids).count(), 8);
}

#[test]
fn a_type_that_takes_no_turn_is_still_auxiliary() {
    let sweep = sweep("methods = ['lookup']\nseeds = [1]\ntargets = ['Conflict']", TYPES);
    let Some(Cell { task: Task::Cell(task), .. }) = cells(&sweep).next() else { panic!("no cell") };
    assert_eq!(task.problem.target.name, "Conflict");
    assert_eq!(task.problem.auxiliary.iter().map(|other| &*other.name).collect::<Vec<_>>(), ["Life"]);
}

#[test]
fn a_dev_set_is_a_seeded_fifth_of_the_documents() {
    let whole = corpus(&["Text."; 50]);
    let (train, dev) = cut_dev(whole.clone(), 0).unwrap();
    assert_eq!((train.documents.len(), dev.documents.len()), (40, 10));
    assert!(dev.documents.iter().all(|document| !train.documents.contains(document)));
    assert_eq!(cut_dev(whole.clone(), 0).unwrap().1, dev);
    assert_ne!(cut_dev(whole, 1).unwrap().1, dev);
    assert_eq!(cut_dev(corpus(&["Text."]), 0), Err(PlanError::TooFewDocuments(1)));
}

#[test]
fn the_examples_are_valid() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    for benchmark in ["maven6.toml", "cancer6.toml"] {
        assert_eq!(SweepSpec::load(examples.join(benchmark)).unwrap().experiment.types.len(), 6);
    }
    let spec = SweepSpec::load(examples.join("quickstart/sweep.toml")).unwrap();
    let [train, test] = [spec.corpus.train, spec.corpus.test].map(|path| evgraft_corpus::read(&path).unwrap());
    assert_eq!(check(&spec.experiment, &train, &test), Ok(()));
}

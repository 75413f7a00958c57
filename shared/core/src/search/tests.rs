//! Searches over made-up objectives, and the messages that bad `[search]` tables get.

use std::{collections::HashSet, path::Path};

use rand::{Rng, seq::IteratorRandom};

use super::*;
use crate::{
    id::ArtifactId,
    random,
    spec::{SpecError, Split, Sweep, SweepSpec, Tuning},
    task::Vectors,
};

/// Eight lines, after which a test's `[search]` table goes.
const HEAD: &str = r#"methods = ["lookup", "cnn-target"]
seeds = [5]
corpus = { train = "train.jsonl", test = "test.jsonl" }
vectors = { random = true, dim = 8 }
[types]
Life = ["Die"]
Conflict = ["Attack"]
[search]
"#;
const SMOOTH: &str = "[search.space]
cnn.dropout = { low = 0, high = 0.9 }
cnn.epsilon = { low = 1e-9, high = 1e-1, log = true }
cnn.maps = { low = 10, high = 400 }
cnn.widths = [[2], [2, 3], [3, 4, 5]]";

fn spec(seed: u64, table: &str) -> Result<SweepSpec, SpecError> {
    let head = if seed == 0 { HEAD.into() } else { format!("random_seed = {seed}\n{HEAD}") };
    SweepSpec::parse(&(head + table), Path::new("s.toml"))
}

fn search(seed: u64, table: &str) -> Search {
    spec(seed, table).unwrap().search.unwrap()
}

fn float(point: &Point, key: &str) -> f64 {
    point[key].as_float().unwrap_or_else(|| point[key].as_integer().unwrap() as f64)
}

fn smooth(point: &Point, _rung: usize) -> f64 {
    let widths = point["cnn.widths"].as_array().unwrap().len();
    70.0 - 100.0 * (float(point, "cnn.dropout") - 0.3).powi(2)
        - (float(point, "cnn.epsilon").log10() + 6.0).powi(2)
        - ((float(point, "cnn.maps") - 300.0) / 60.0).powi(2)
        - if widths == 2 { 0.0 } else { 4.0 }
}

/// Runs a search to its end. `timing` decides when runs start, and in which order they end.
fn play(search: &Search, timing: u64, objective: impl Fn(&Point, usize) -> f64) -> Vec<Trial> {
    let (mut trials, mut rng) = (Vec::<Trial>::new(), random::stream(timing));
    while !(Study { search, trials: &trials }).is_over() {
        if rng.random_bool(0.7)
            && let Some(Step { trial, rung, point }) = (Study { search, trials: &trials }).next()
        {
            trials.extend((rung == 0).then(|| Trial { point, runs: Vec::new() }));
            assert_eq!(trials[trial].runs.len(), rung);
            trials[trial].runs.push(Run { sweep: None, outcome: Outcome::Running });
            assert!(trials.iter().filter(|trial| trial.is_running()).count() <= search.parallel());
        } else if let Some(trial) = trials.iter_mut().filter(|trial| trial.is_running()).choose(&mut rng) {
            let rung = trial.runs.len() - 1;
            trial.runs[rung].outcome = Outcome::of_cells(&[(0, objective(&trial.point, rung))]);
        }
    }
    trials
}

fn best(search: &Search, trials: &[Trial]) -> f64 {
    trials[Study { search, trials }.winner().unwrap()].last().unwrap().outcome.f1().unwrap()
}

#[test]
fn tpe_beats_random_on_average() {
    let regret = |sampler: &str| {
        let searches = (0..30).map(|seed| search(seed, &format!("sampler = '{sampler}'\ntrials = 50\n{SMOOTH}")));
        searches.map(|search| 70.0 - best(&search, &play(&search, 0, smooth))).sum::<f64>() / 30.0
    };
    let (tpe, random) = (regret("tpe"), regret("random"));
    println!("mean distance from the optimum: TPE {tpe:.2}, random {random:.2}");
    assert!(tpe < 0.7 * random, "{tpe} against {random}");
}

#[test]
fn timing_changes_no_trial_and_the_seed_changes_them() {
    let table = format!("trials = 30\n{SMOOTH}\n[search.halving]\nresource = 'draws'\nleast = 1\nmost = 4\neta = 2");
    let first = play(&search(1, &table), 0, smooth);
    (1..8).for_each(|timing| assert_eq!(play(&search(1, &table), timing, smooth), first));
    assert_ne!(play(&search(2, &table), 0, smooth), first);
}

#[test]
fn ranges_are_uniform_on_their_scale_and_keep_to_their_ends() {
    let table = "sampler = 'random'\ntrials = 1000\n[search.space]
        cnn.epsilon = { low = 1e-8, high = 1e-4, log = true }
        cnn.batch = { low = 4, high = 4000, log = true }
        cnn.maps = { low = 1, high = 4 }
        cnn.max_norm = { low = 1, high = 5 }";
    let trials = play(&search(0, table), 0, |_, _| 0.0);
    for (key, edges) in [
        ("cnn.epsilon", &[1e-8, 1e-7, 1e-6, 1e-5, 1.0001e-4][..]),
        ("cnn.batch", &[4.0, 40.0, 400.0, 4001.0]),
        ("cnn.maps", &[1.0, 2.0, 3.0, 4.0, 5.0]),
        ("cnn.max_norm", &[1.0, 1.8, 2.6, 3.4, 4.2, 5.0001]),
    ] {
        let count = |bin: &[f64]| trials.iter().filter(|t| (bin[0]..bin[1]).contains(&float(&t.point, key))).count();
        let counts: Vec<_> = edges.windows(2).map(count).collect();
        assert_eq!(counts.iter().sum::<usize>(), 1000, "{key}");
        assert!(counts.iter().all(|count| count.abs_diff(1000 / counts.len()) < 50), "{key}: {counts:?}");
    }
}

#[test]
fn every_sampler_tries_each_point_of_a_small_space_once() {
    let space = "trials = 18\n[search.space]\nmethod = ['lookup', 'cnn-target']
        'cnn.epsilon' = { low = 1e-8, high = 1e-4, log = true, steps = 3 }\n'cnn.maps' = { low = 2, high = 4 }";
    for sampler in ["grid", "random", "tpe"] {
        let trials = play(&search(0, &format!("sampler = '{sampler}'\n{space}")), 0, |p, _| float(p, "cnn.maps"));
        let points: HashSet<_> = trials.iter().map(|trial| trial.point.to_string()).collect();
        assert_eq!((trials.len(), points.len()), (18, 18), "{sampler}");
        assert!(trials.iter().all(|trial| [1e-8, 1e-6, 1e-4].contains(&float(&trial.point, "cnn.epsilon"))));
    }
}

#[test]
fn halving_keeps_the_best_and_spends_the_stated_budget() {
    let table = "sampler = 'grid'\nspace.cnn.maps = { low = 1, high = 27 }
        halving = { resource = 'cnn.epochs', least = 1, most = 10 }";
    let search = search(0, table);
    // Maps near 20 are best after one epoch, and more maps after that.
    let objective = |point: &Point, rung| {
        let maps = float(point, "cnn.maps");
        if rung == 0 { 50.0 - (maps - 20.0).abs() } else { maps }
    };
    let trials = play(&search, 3, objective);
    let reached = |rung: usize| (1..=27).filter(|maps| trials[maps - 1].runs.len() > rung).collect::<Vec<_>>();
    assert_eq!((reached(1), reached(2)), ((16..=24).collect(), vec![22, 23, 24]));
    let epochs = |trial: &Trial| -> u32 {
        (0..trial.runs.len()).map(|rung| search.trial(0, &trial.point, rung).unwrap().cnn.epochs.unwrap()).sum()
    };
    assert_eq!(trials.iter().map(epochs).sum::<u32>(), 27 + 9 * 3 + 3 * 10);
    let study = Study { search: &search, trials: &trials };
    assert_eq!((study.winner(), study.ranking()[0].trial, study.ranking()[3].trial), (Some(23), 23, 20));
}

#[test]
fn a_score_that_is_not_a_number_never_wins() {
    let halving = "halving = { resource = 'draws', least = 1, most = 3 }";
    let search = search(0, &format!("trials = 12\nspace.cnn.maps = {{ low = 1, high = 12 }}\n{halving}"));
    let objective = |point: &Point, rung| match (float(point, "cnn.maps"), rung) {
        (12.0, _) | (10.0, 1) => f64::NAN,
        (11.0, _) => f64::INFINITY,
        (maps, _) => maps,
    };
    let trials = play(&search, 0, objective);
    assert_eq!((best(&search, &trials), Study { search: &search, trials: &trials }.ranking().len()), (9.0, 9));
    assert_eq!(Study { search: &search, trials: &play(&search, 0, |_, _| f64::NAN) }.winner(), None);
    assert_eq!(Outcome::of_cells(&[(0, 90.0), (1, f64::NAN)]).f1(), None);
}

#[test]
fn draws_are_replicates() {
    let cells = [(0, 10.0), (1, 30.0), (2, 50.0), (0, 20.0), (1, 20.0), (2, 20.0)];
    assert_eq!(Outcome::of_cells(&cells), Outcome::Scored { f1: 25.0, deviation: Some(10.0) });
}

#[test]
fn only_the_winner_meets_the_test_set_and_its_spec_repeats_it() {
    let spec = spec(u64::MAX >> 1, &format!("trials = 3\n{SMOOTH}")).unwrap();
    let [train, test, rest, dev] = [1, 2, 3, 4].map(|byte| ArtifactId([byte; 32]));
    let sweep = Sweep::new(spec.experiment.clone(), train, test, Some(Vectors::Random { dim: 8 })).unwrap();
    let tune = |dev| Tuning::new(sweep.clone(), spec.search.clone().unwrap(), [rest, dev], spec.sources().unwrap());
    assert!(tune(test).unwrap_err().to_string().contains("the dev set is the test set"));
    let tuning = tune(dev).unwrap();
    assert_eq!(serde_json::from_str::<Tuning>(&serde_json::to_string(&tuning).unwrap()).unwrap(), tuning);

    let point = &play(tuning.search(), 0, smooth)[0].point;
    let (trial, winner) = (tuning.trial(0, point, 0).unwrap(), tuning.winner(point).unwrap());
    assert_eq!((trial.artifacts(), trial.experiment().score_on), (vec![rest, dev], Split::Dev));
    assert_eq!((winner.artifacts(), winner.experiment().chosen_on_dev), (vec![train, test], true));
    assert_eq!(winner.experiment().cnn.maps as f64, float(point, "cnn.maps"));
    let best = SweepSpec::parse(&tuning.winner_spec(point).unwrap(), Path::new("/out/best.toml")).unwrap();
    assert_eq!((&best.experiment, best.search, best.vectors), (winner.experiment(), None, spec.vectors));
    assert_eq!(best.corpus.test, std::path::absolute("test.jsonl").unwrap());
}

#[test]
fn values_that_only_clash_with_each_other_are_left_to_their_trial() {
    let search = search(0, "sampler = 'grid'\n[search.space]\ncnn.window = [3, 20]\ncnn.local_window = [1, 18]");
    let trials = play(&search, 0, |_, _| 0.0);
    let valid: Vec<_> = trials.iter().map(|trial| search.trial(0, &trial.point, 0).is_ok()).collect();
    assert_eq!(valid, [true, false, true, true]);
}

#[test]
fn refusals_name_the_line_the_cause_and_the_nearest_value() {
    let halving = |keys: &str| format!("space.cnn.maps = [1, 2]\nhalving = {{ {keys} }}");
    let cases = [
        ("trails = 3", ":9: unknown key `trails`; the nearest is `trials`"),
        ("sampler = 'tpee'", ":9: unknown value `tpee`; the nearest is `tpe`"),
        ("trials = 3", ":8: missing key `space`"),
        ("space = {}", ":9: `search.space` is empty"),
        (
            "[search.space]\ncnn.maps = [1]\ncnn.dropuot = [0.1]",
            ":11: cannot search `cnn.dropuot`: unknown key `dropuot`; the nearest is `dropout`",
        ),
        ("space.'cnn.epoch' = { low = 1, high = 3 }", "the nearest is `epochs`"),
        ("space.dropout = { low = 0, high = 0.5 }", "; the nearest is `cnn.dropout`"),
        ("space.cn.maps = [1]", "; the nearest is `cnn.maps`"),
        ("space.methods = [['lookup']]", "; the nearest is `method`"),
        ("space.seeds = [[1], [2]]", ":9: cannot search `seeds`: a search varies"),
        ("space.method = ['cnn-union']", "`cnn-union` is not among the spec's `methods`"),
        ("space.cnn.order = ['shuffle']", "the nearest is `shuffled`"),
        ("space.cnn.maps = 5", "expected a list of values to try"),
        ("space.cnn.maps = []", "`cnn.maps` is empty"),
        ("space.cnn.maps = [4, 4]", "lists `4` twice"),
        ("space.cnn.widths = [2, 3]", "expected a list in square brackets"),
        (
            "[search.space]\ncnn.rho = [0.9]\ncnn.maps = [8, 9000]",
            ":11: cannot search `cnn.maps`: `cnn.maps` is 9000, but must be from 1 to 2048",
        ),
        ("space.cnn.dropout = { low = 0, high = 1 }", "`cnn.dropout` is 1, but must be at least 0 and below 1"),
        ("space.cnn.dropout = [0.1, nan]", "`cnn.dropout` is NaN"),
        ("space.cnn.window = [2, 9]", ":9: cannot search `cnn.window`: `cnn.local_window` is 5"),
        ("space.cnn.maps = { low = 1.5, high = 3 }", "expected a whole number"),
        ("space.cnn.maps = { low = 3, high = 3 }", "`low` the smaller"),
        ("space.cnn.maps = { low = 3, hihg = 9 }", "the nearest is `high`"),
        ("space.cnn.dropout = { low = 0, high = 0.5, log = true }", "must be above 0"),
        (
            "sampler = 'grid'\nspace.cnn.rho = { low = 0.8, high = 0.9 }",
            ":10: cannot search `cnn.rho`: a grid needs `steps`",
        ),
        (
            "sampler = 'grid'\n[search.space]\ncnn.maps = { low = 1, high = 2000 }\ncnn.batch = [1, 2, 3]",
            ":10: the grid has 2000 × 3 points, and the limit is 5000",
        ),
        (
            "sampler = 'grid'\ntrials = 1\nspace.cnn.maps = [1, 2]",
            ":10: `search.trials` is 1, but a grid tries all of its 2",
        ),
        ("trials = 3\nspace.cnn.maps = [1, 2]", ":9: `search.trials` is 3, but the space has 2 points"),
        ("parallel = 0\nspace.cnn.maps = [1, 2]", ":9: `search.parallel` is 0, but must be from 1 to 256"),
        (
            &halving("resource = 'cnn.epoch', least = 1, most = 9"),
            ":10: `cnn.epoch` cannot be the resource: unknown key `epoch`; the nearest is `epochs`",
        ),
        (&halving("resource = 'epochs', least = 1, most = 9"), "such as `cnn.epochs`"),
        (&halving("resource = 'cnn.maps', least = 1, most = 9"), "it is in `search.space` too"),
        (&halving("resource = 'draws', least = 9, most = 9"), "`search.halving.least` is 9, but must be from 1 to 8"),
        (&halving("resource = 'draws', least = 1, most = 9, eta = 1"), "`search.halving.eta` is 1"),
        (
            &halving("resource = 'cnn.epochs', least = 1, most = 20000"),
            ":10: in `[search.halving]`, `cnn.epochs` is 20000",
        ),
        (&halving("resource = 'draws', least = 100000, most = 200000"), ":8: the trials have 1600000 cells"),
    ];
    let wrong = cases.into_iter().filter_map(|(table, expected)| {
        let message = spec(0, table).err().map(|error| error.to_string()).unwrap_or_default();
        (!message.contains(expected)).then(|| format!("{table}\n  gave {message}\n"))
    });
    assert_eq!(wrong.collect::<String>(), "");
}

#[test]
fn work_counts_a_run_by_the_resource_that_it_adds() {
    let run = |outcome| Run { sweep: Some(1), outcome };
    let runs = vec![run(Outcome::Scored { f1: 1.0, deviation: None }), run(Outcome::Running)];
    let trials = &[Trial { point: Point::new(), runs }];
    for (resource, expected) in [("cnn.epochs", (2.5, 9.0 + 9.0 + 9.0 + 9.0)), ("draws", (2.0, 9.0 + 6.0 + 6.0 + 9.0))]
    {
        let table = format!("trials = 9\nhalving = {{ resource = '{resource}', least = 1, most = 9 }}\n{SMOOTH}");
        assert_eq!(Study { search: &search(0, &table), trials }.work(|_| 0.5), expected);
    }
}

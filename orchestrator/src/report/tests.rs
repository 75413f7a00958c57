//! The outputs and their statistics, on results small enough to work out by hand.

use std::{fs, path::Path, sync::Arc};

use evgraft_core::{
    outcome::{CellDetails, LossCurve, Scores, Tally, Verdict},
    spec::Sweep,
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    bootstrap::{Bootstrap, Units},
    summary::F1,
    *,
};
use crate::plan::{
    self, Cell,
    tests::{corpus, sweep},
};

const TYPES: &str = "Life = ['Die']\nConflict = ['Attack']";
const ONE_TYPE: &str = "Life = ['Die']";
const PAIR: &str = "methods = ['lookup', 'cnn-target']\nseeds = [10]";

fn board(sweep: Sweep, state: impl FnMut(Cell) -> CellState) -> Scoreboard {
    let states = plan::cells(&sweep).map(state).collect();
    Scoreboard::new(sweep, states).unwrap()
}

fn results<'a>(board: &'a Scoreboard, corpus: &'a Corpus) -> Results<'a> {
    Results { board, train: corpus, scored: corpus, spec_text: "# </pre>", command: "evgraft", version: "1" }
}

fn scored(f1: f64) -> CellState {
    CellState::Done { scores: Scores { f1, ..Scores::default() }, details: None }
}

/// A cell with one verdict in each document, on the same bytes of each.
fn judged(bytes: std::ops::Range<u32>, verdicts: impl IntoIterator<Item = Verdict>) -> CellState {
    let mention = |(document, verdict)| Mention {
        document,
        bytes: bytes.clone(),
        verdict,
        score: (verdict != Verdict::Miss).then_some(0.5),
    };
    let mentions: Vec<_> = (0..).zip(verdicts).map(mention).collect();
    let scores = Scores { f1: Tally::from_iter(mentions.iter().map(|m| m.verdict)).f1(), ..Scores::default() };
    let losses = vec![LossCurve { stage: "stage II".into(), epochs: vec![0.5, 0.25] }];
    let details = CellDetails { scores, threshold: 0.125, seeds: vec!["died".into()], mentions, losses };
    CellState::Done { scores, details: Some(Arc::new(details)) }
}

fn hit_if(hit: bool) -> Verdict {
    if hit { Verdict::Hit } else { Verdict::Miss }
}

fn file_names(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(dir).unwrap().map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name != ".evgraft-files");
    names.sort();
    names
}

#[test]
fn the_csv_has_a_row_for_every_cell_and_no_formula() {
    let board = board(sweep("methods = ['lookup']\nseeds = [5]\ndraws = 3", "'=1+1' = ['Die']"), |cell| {
        [scored(100.0 / 3.0), CellState::Failed { cause: "@no, \"disk\"\n".into() }, CellState::Pending]
            [cell.draw as usize]
            .clone()
    });
    let expected = "\
method,target,seeds,draw,precision,recall,f1,f1_argmax,average_precision,f1_unmasked,recall_unseen,scored_on,status,cause
lookup,'=1+1,5,0,0.0000,0.0000,33.3333,0.0000,0.0000,0.0000,,test,done,
lookup,'=1+1,5,1,,,,,,,,test,failed,\"'@no, \"\"disk\"\"\\n\"
lookup,'=1+1,5,2,,,,,,,,test,pending,
";
    assert_eq!(String::from_utf8(board.csv()).unwrap(), expected);
    assert!(matches!(Scoreboard::new(board.sweep, Vec::new()), Err(ReportError::CellCount { expected: 3, found: 0 })));
}

#[test]
fn a_mean_that_lacks_cells_is_marked_and_never_ranked() {
    let board = board(sweep(&format!("{PAIR}\ndraws = 2"), TYPES), |cell| {
        match (cell.method.name(), &*cell.target, cell.draw) {
            ("lookup", "Life", draw) => scored(10.0 + 20.0 * f64::from(draw)),
            ("lookup", _, _) => scored(40.0),
            (_, "Life", 0) => CellState::Failed { cause: "out of memory".into() },
            (_, "Life", _) => scored(90.0),
            _ => scored(60.0),
        }
    });
    // The draws of lookup average 25 and 35. A type that lacks a draw keeps its full weight.
    let table = board.table();
    assert!(table.contains("30.0 ± 7.1") && table.contains("75.0*") && table.contains("90.0*"), "{table}");
    assert!(table.contains("7 of 8 cells done, 1 failed, 0 pending"), "{table}");
    assert_eq!([0..2, 1..2].map(|targets| summary::best(&board.means(F1, targets, 0))), [None, Some(1)]);

    let html = results(&board, &corpus(&["One died."])).html().unwrap();
    assert!(html.contains("Incomplete.") && html.contains("75.0*") && html.contains("out of memory"));
    assert!(html.contains("cnn-target on Life, 10 seeds, draw 0"));
    assert!(!html.contains(">75.0<"));
}

#[test]
fn intervals_match_the_binomial_and_are_paired() {
    // Both methods find the same half of 400 triggers, and the second finds 8 more.
    let board = board(sweep(PAIR, ONE_TYPE), |cell| {
        let found = if cell.method.uses_cnn() { 208 } else { 200 };
        judged(0..1, (0..400).map(|document| hit_if(document < found)))
    });
    let bootstrap = Bootstrap::new(&board, &Units::documents(400));
    // Recall is 0.5 ± 1.96 × 0.025, and F1 is 2r ÷ (1 + r).
    let mean = bootstrap.mean(0, 0).unwrap();
    assert!((mean.low - 62.2).abs() < 0.6 && (mean.high - 70.9).abs() < 0.6, "{mean:?}");
    // Unpaired, the interval around this difference of 1.75 would be about 12 wide.
    let gain = bootstrap.difference(1, 0, 0).unwrap();
    assert!((0.4..0.9).contains(&gain.low) && (2.7..3.4).contains(&gain.high), "{gain:?}");
    assert_eq!(Bootstrap::new(&board, &Units::documents(400)).difference(1, 0, 0), Some(gain));
}

#[test]
fn intervals_include_the_luck_of_the_draws() {
    let board = board(sweep(&format!("{PAIR}\ndraws = 2"), ONE_TYPE), |cell| judged(0..1, [hit_if(cell.draw == 0); 9]));
    let bootstrap = Bootstrap::new(&board, &Units::documents(9));
    assert_eq!(bootstrap.mean(0, 0).map(|mean| (mean.low, mean.high)), Some((0.0, 100.0)));
    assert_eq!(bootstrap.difference(1, 0, 0).map(|gain| (gain.low, gain.high)), Some((0.0, 0.0)));
}

#[test]
fn one_long_document_is_resampled_by_sentence() {
    let scored = corpus(&[&"It died. ".repeat(100)]);
    let board = board(sweep(PAIR, ONE_TYPE), |_| {
        let mut state = judged(3..7, (0..100).map(|sentence| hit_if(sentence < 50)));
        let CellState::Done { details: Some(details), .. } = &mut state else { panic!("the cell is done") };
        for mention in &mut std::sync::Arc::make_mut(details).mentions {
            let start = 9 * std::mem::take(&mut mention.document) + 3;
            mention.bytes = start..start + 4;
        }
        state
    });
    let mean = Bootstrap::new(&board, &Units::of(&scored)).mean(0, 0).unwrap();
    assert!((55.0..60.0).contains(&mean.low) && (72.0..77.0).contains(&mean.high), "{mean:?}");
}

#[test]
fn resamples_without_a_rare_type_do_not_score_zero() {
    let board = board(sweep(PAIR, ONE_TYPE), |_| judged(0..1, [Verdict::Hit]));
    let mean = Bootstrap::new(&board, &Units::documents(100)).mean(0, 0).unwrap();
    assert_eq!((mean.low, mean.high), (100.0, 100.0));
}

#[test]
fn the_page_keeps_text_as_text_and_says_what_ran() {
    let keys = format!("{PAIR}\nname = '<script>'\nscore_on = 'dev'");
    let sweep = sweep(&keys, "'<script>' = ['Die']\n[cnn]\nschedule = 'paper'");
    let board = board(sweep, |_| judged(9..13, [Verdict::Miss]));
    let (train, dev) = (corpus(&["It studied."]), corpus(&["<script> died & more.", "It  studied."]));
    let html = Results { train: &train, ..results(&board, &dev) }.html().unwrap();
    assert!(!html.contains("<script") && !html.contains("# </pre>") && !html.contains("://"));
    for expected in [
        "&lt;script&gt; <mark>died</mark> &amp; more.",
        "Scored on the dev set.",
        "the paper's schedule",
        "epochs = 7",
        "rho = 0.95\n",
        "1 of 2 (50.0%) of the dev set's sentences",
        "1 of 2 (50.0%) of the targets' triggers",
        &board.sweep.train().to_string(),
    ] {
        assert!(html.contains(expected), "{expected}");
    }
}

#[test]
fn predictions_count_code_points() {
    let (corpus, dir) = (corpus(&["😀 é\r\ndied"]), tempfile::tempdir().unwrap());
    let one_cell = || sweep("methods = ['lookup']\nseeds = [1]", ONE_TYPE);
    results(&board(one_cell(), |_| judged(9..13, [Verdict::Hit])), &corpus).write(dir.path()).unwrap();
    let read = |end| fs::read_to_string(dir.path().join(format!("cells/lookup_Life_seeds-1_draw-0.{end}"))).unwrap();
    let expected = r#"{"doc":"doc-0","start":5,"end":9,"text":"died","type":"Life","score":0.5,"verdict":"hit"}"#;
    assert_eq!(read("predictions.jsonl"), format!("{expected}\n"));
    assert!(read("training.json").contains(r#""threshold":0.125,"seeds":["died"],"losses":[{"stage":"stage II""#));

    for foreign in [judged(1..4, [Verdict::Hit]), judged(9..99, [Verdict::Hit]), judged(9..13, [Verdict::Hit; 2])] {
        let board = board(one_cell(), |_| foreign.clone());
        assert!(matches!(results(&board, &corpus).write(dir.path()), Err(ReportError::ForeignDetails { .. })));
    }
}

#[test]
fn a_new_run_clears_its_own_old_files_and_no_others() {
    let (corpus, dir) = (corpus(&["died"]), tempfile::tempdir().unwrap());
    let cells = dir.path().join("cells");
    let write = |types: &str| {
        let board = board(sweep("methods = ['lookup']\nseeds = [1]", types), |_| judged(0..4, [Verdict::Hit]));
        results(&board, &corpus).write(dir.path()).unwrap();
    };
    write(&format!("'../a' = ['1']\n'..:a' = ['2']\nLife = ['3']\nLIFE = ['4']\n'{}' = ['5']", "𠀀".repeat(200)));
    let distinct: std::collections::HashSet<_> = file_names(&cells).iter().map(|name| name.to_lowercase()).collect();
    assert_eq!(distinct.len(), 10);

    fs::write(cells.join("mine.predictions.jsonl"), "").unwrap();
    write(ONE_TYPE);
    let stem = "lookup_Life_seeds-1_draw-0";
    let expected = [&format!("{stem}.predictions.jsonl"), &format!("{stem}.training.json"), "mine.predictions.jsonl"];
    assert_eq!(file_names(&cells), expected);
    assert_eq!(file_names(dir.path()), ["cells", "report.html", "results.csv"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_board_is_reported_in_the_order_of_the_plan(
        seeds in prop::collection::btree_set(0..2000u32, 1..16),
        draws in 1..3u32,
        kinds in prop::collection::vec(0..4u8, 1..6),
        span in (0..=19u32, 0..=19u32),
    ) {
        let keys = format!("methods = ['cnn-union', 'lookup']\nseeds = {:?}\ndraws = {draws}", Vec::from_iter(seeds));
        let mut kinds = kinds.into_iter().cycle();
        let board = board(sweep(&keys, TYPES), |_| match kinds.next() {
            Some(0) => CellState::Pending,
            Some(1) => scored(0.0),
            _ => judged(span.0.min(span.1)..span.0.max(span.1), [Verdict::FalseAlarm]),
        });
        let csv = String::from_utf8(board.csv()).unwrap();
        prop_assert_eq!(csv.lines().count(), 1 + board.experiment().cell_count());
        for (row, Cell { method, target, seeds, draw, .. }) in csv.lines().skip(1).zip(plan::cells(&board.sweep)) {
            prop_assert!(row.starts_with(&format!("{method},{target},{seeds},{draw},")), "{row}");
        }
        let html = results(&board, &corpus(&[" One died.  Two.   "])).html().unwrap();
        prop_assert!(!html.contains("NaN") && !board.table().contains("NaN"));
        prop_assert_eq!(html.contains("Incomplete."), csv.contains("pending"));
    }
}

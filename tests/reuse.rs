//! A result is computed once, whatever the workers, and never outlives a change to its inputs.

use std::fs;

use crate::project::{CELLS, Project};

#[test]
fn three_workers_give_the_results_of_one_and_train_stage_one_once_a_target() {
    let project = Project::new();
    let run = project.sweep("--out out --workers 3");
    assert_eq!(run.run_and_reused(), (CELLS, 0));
    assert_eq!((run.count("started stage I"), run.count("started cell")), (2, CELLS));
    assert!(run.stdout.contains("cnn-two-stage") && project.read("out/report.html").contains("Conflict"));
    assert_eq!(project.read("out/results.csv").lines().count() as u32, 1 + CELLS);
    project.assert_as_undisturbed("out");
}

#[test]
fn a_second_run_does_nothing_and_a_new_seed_size_runs_only_its_cells() {
    let project = Project::new();
    project.sweep("--out out");
    let results = project.read("out/results.csv");
    let again = project.sweep("--out out");
    assert_eq!((again.run_and_reused(), again.count("joined")), ((0, CELLS), 0));
    assert_eq!(project.read("out/results.csv"), results);

    project.edit("sweep.toml", "[0, 4]", "[0, 2, 4]");
    let grown = project.sweep("--out other --state out/state");
    assert_eq!(grown.run_and_reused(), (8, CELLS));
    assert_eq!((grown.count("started stage I"), grown.count("started cell")), (0, 8));
}

#[test]
fn an_edit_runs_again_every_cell_that_reads_what_changed() {
    let project = Project::new();
    project.sweep("--out out");
    // The four cells of `lookup` read neither the vectors nor `[cnn]`.
    for (file, old, new, reused) in [
        ("train.jsonl", "army", "navy", 0),
        ("test.jsonl", "army", "navy", 0),
        ("vectors.txt", "0.000", "0.500", 4),
        ("sweep.toml", "maps = 8", "maps = 6", 4),
        ("sweep.toml", "draws = 1", "draws = 1\nrandom_seed = 7", 0),
    ] {
        project.edit(file, old, new);
        assert_eq!(project.sweep("--out out").run_and_reused(), (CELLS - reused, reused), "{file}: {new}");
    }
    project.assert_as_undisturbed("out");
}

#[test]
fn lost_or_damaged_artifacts_are_made_again() {
    let project = Project::new();
    project.sweep("--out out");
    let results = project.read("out/results.csv");
    let damage = |folder| project.artifacts(folder).iter().for_each(|path| fs::write(path, "rubbish").unwrap());

    project.artifacts("out/state/artifacts").iter().for_each(|path| fs::remove_file(path).unwrap());
    damage("cache/artifacts");
    let run = project.sweep("--out out");
    assert!(run.run_and_reused() == (CELLS, 0) && run.log.contains("is damaged, and is fetched again"), "{}", run.log);
    assert_eq!(project.read("out/results.csv"), results);

    damage("out/state/artifacts");
    assert_eq!(project.sweep("--out out").run_and_reused(), (CELLS, 0));
    assert_eq!(project.read("out/results.csv"), results);
}

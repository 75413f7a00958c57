//! Where tasks of unlike sizes go, and why the others wait.

use super::*;

fn sized(memory_mib: u32) -> Class {
    Class { needs: Needs { host: amount(1000, memory_mib), device: None }, ..plain() }
}

#[test]
fn one_worker_is_emptied_for_a_large_task_while_the_others_go_on() {
    let mut bench = Bench::new();
    bench.add_as(1, "a", 0, tasks(sized(500), 1..100));
    for worker in [1, 2] {
        bench.join_with(worker, amount(2000, 1000), Vec::new());
    }
    bench.add_as(2, "b", 0, tasks(sized(1000), [100]));
    let done = |task| Effect::Succeeded(id(task));
    assert_eq!(bench.report(&assign(1, 1, 1), Ok(LONG)), [done(1)]);
    assert_eq!(bench.report(&assign(2, 3, 3), Ok(LONG)), [done(3), assign(2, 5, 5)]);
    assert_eq!(bench.report(&assign(1, 2, 2), Ok(LONG)), [done(2), assign(1, 6, 100)]);
}

#[test]
fn an_owner_who_comes_late_gets_half_the_slots_as_they_free_up() {
    let mut bench = Bench::new();
    bench.add_as(1, "a", 0, tasks(plain(), 0..50));
    let first = bench.join(1, 8);
    bench.add_as(2, "b", 0, tasks(plain(), 50..100));
    first.iter().for_each(|assignment| drop(bench.report(assignment, Ok(LONG))));
    assert_eq!([1, 2].map(|job| bench.scheduler.waiting(JobId(job)).running), [4, 4]);
}

#[test]
fn the_one_worker_of_a_hundred_that_has_an_input_is_found() {
    let reading = || Class { artifacts: vec![ArtifactId::of(b"vectors")], ..plain() };
    let mut bench = Bench::new();
    bench.join(100, 1);
    bench.add(1, tasks(reading(), [1]));
    (1..100).for_each(|worker| drop(bench.join(worker, 4)));
    bench.report(&assign(100, 1, 1), Ok(LONG));
    assert_eq!(bench.add(1, tasks(reading(), [2])), [assign(100, 2, 2)]);
}

#[test]
fn each_waiting_task_has_its_reason_and_one_that_fits_nowhere_blocks_nothing() {
    let mut bench = Bench::new();
    bench.add(1, [chain(), tasks(sized(9000), [4]), tasks(plain(), [5, 6])].concat());
    let waiting = Waiting { dependency: 2, ..Waiting::default() };
    assert_eq!(bench.scheduler.waiting(JobId(1)), Waiting { no_worker: 4, ..waiting });
    bench.join_with(1, amount(1000, 1000), Vec::new());
    assert_eq!(bench.report(&assign(1, 1, 1), Err(Fault::Transient)), [assign(1, 2, 5)]);
    assert_eq!(bench.scheduler.waiting(JobId(1)), Waiting { running: 1, too_large: 1, busy: 1, backoff: 1, ..waiting });
    let load = bench.scheduler.load(WorkerId(1)).unwrap();
    assert_eq!((load.used.host, load.tasks), (amount(1000, 100), 1));
}

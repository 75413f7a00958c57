//! Workers that drain, break or come back, and tasks that hang.

use super::*;

impl Bench {
    /// A process of one slot opens another session, with a task for each claim.
    fn rejoin(&mut self, worker: u64, instance: u64, claims: &[(u64, Option<Place>, u32)]) -> Vec<Effect> {
        let claim = |&(attempt, place, task)| Claim { attempt: Attempt(attempt), place, tasks: vec![id(task)] };
        let capacity = Capacity { host: amount(1000, 1000), devices: Vec::new() };
        let offer = Offer { instance: Some(instance), capacity, claims: claims.iter().map(claim).collect() };
        self.send(Event::WorkerJoined { worker: WorkerId(worker), offer })
    }
}

const RUNNING: Option<Place> = Some(Place::Cpu);

fn cancel(worker: u64, attempt: u64, task: u32) -> Effect {
    Effect::Cancel { worker: WorkerId(worker), attempt: Attempt(attempt), task: id(task) }
}

#[test]
fn a_task_outlives_any_number_of_broken_connections() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1]));
    bench.join(1, 1);
    bench.join(99, 1);
    for worker in 2..10 {
        // Every other break goes unnoticed by the orchestrator.
        if worker % 2 == 0 {
            assert_eq!(bench.send(Event::WorkerLost(WorkerId(worker - 1))), []);
        }
        assert_eq!(bench.wait(1), []);
        assert_eq!(bench.rejoin(worker, 1, &[(1, RUNNING, 1)]), []);
    }
    assert_eq!(bench.report(&assign(8, 1, 1), Ok(LONG)), []);
    assert_eq!(bench.report(&assign(9, 1, 1), Ok(LONG)), [Effect::Succeeded(id(1))]);
}

#[test]
fn an_assignment_that_never_arrived_is_made_again_and_not_held_against_its_task() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1]));
    for worker in 1..10 {
        assert_eq!(bench.rejoin(worker, 1, &[]), [assign(worker, worker, 1)]);
    }
}

#[test]
fn a_worker_that_was_given_up_clears_its_task_by_coming_back() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1]));
    bench.join(1, 1);
    for worker in 2..10 {
        assert_eq!(bench.lose(worker - 1), []);
        assert_eq!(bench.rejoin(worker, 1, &[(1, RUNNING, 1)]), []);
    }
    assert_eq!(bench.report(&assign(9, 1, 1), Ok(LONG)), [Effect::Succeeded(id(1))]);
}

#[test]
fn a_new_leader_adopts_tasks_and_results_and_hands_out_the_rest_after_its_grace() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), 1..=3));
    bench.send(Event::TookOver);
    assert_eq!(bench.join(1, 1), []);
    assert_eq!(bench.rejoin(2, 2, &[(6, None, 1), (7, RUNNING, 2)]), []);
    assert_eq!(bench.report(&assign(2, 6, 1), Ok(LONG)), [Effect::Succeeded(id(1))]);
    assert_eq!(bench.wait(2), [assign(1, 8, 3)]);

    // Too late for one task, and the other is needed no more.
    assert_eq!(bench.rejoin(3, 3, &[(4, RUNNING, 3), (5, RUNNING, 9)]), [cancel(3, 4, 3), cancel(3, 5, 9)]);
    assert_eq!(bench.report(&assign(3, 4, 3), Ok(LONG)), []);
}

#[test]
fn a_leader_that_inherits_nothing_starts_at_once() {
    let mut bench = Bench::new();
    bench.send(Event::TookOver);
    bench.join(1, 1);
    assert_eq!(bench.add(1, tasks(plain(), [1])), [assign(1, 1, 1)]);
}

#[test]
fn a_claim_on_room_that_the_worker_lacks_is_refused() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), 1..=3));
    let claims = [(1, Some(Place::Device(7)), 1), (2, RUNNING, 2), (3, RUNNING, 3)];
    assert_eq!(bench.rejoin(1, 1, &claims), [cancel(1, 1, 1), cancel(1, 3, 3)]);
}

#[test]
fn a_draining_worker_finishes_its_task_and_gets_no_other() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1, 2]));
    bench.join(1, 1);
    bench.send(Event::WorkerDraining(WorkerId(1)));
    assert_eq!(bench.report(&assign(1, 1, 1), Ok(LONG)), [Effect::Succeeded(id(1))]);
    assert_eq!(bench.scheduler.waiting(JobId(1)), Waiting { no_worker: 1, ..Waiting::default() });
}

#[test]
fn a_worker_that_fails_everything_is_rested_and_uses_up_no_tasks_retries() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1, 2]));
    bench.join(1, 1);
    bench.join(2, 1);
    for attempt in [2, 3] {
        bench.report(&assign(2, attempt, 2), Err(Fault::Transient));
        assert_eq!(bench.wait(2), [assign(2, attempt + 1, 2)]);
    }
    for attempt in 4..10 {
        let rested = Effect::Rested { worker: WorkerId(2), cause: "why".into() };
        assert_eq!(bench.report(&assign(2, attempt, 2), Err(Fault::Transient)), [rested]);
        bench.now += Duration::from_secs(60);
        [1, 2].into_iter().for_each(|worker| drop(bench.send(Event::Heartbeat(WorkerId(worker)))));
        assert_eq!(bench.wait(0), [assign(2, attempt + 1, 2)]);
    }
    bench.report(&assign(2, 10, 2), Err(Fault::Transient));
    assert_eq!(bench.report(&assign(1, 1, 1), Ok(LONG)), [Effect::Succeeded(id(1)), assign(1, 11, 2)]);
}

#[test]
fn a_task_that_keeps_hanging_fails() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1]));
    bench.join(1, 1);
    for attempt in [1, 2] {
        assert_eq!(bench.report(&assign(1, attempt, 1), Err(Fault::Hung)), [assign(1, attempt + 1, 1)]);
    }
    assert_eq!(bench.report(&assign(1, 3, 1), Err(Fault::Hung)), [failed(1, Fault::Hung, "why (tried 3 times)")]);
}

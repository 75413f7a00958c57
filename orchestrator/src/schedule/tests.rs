//! Events in, and the exact effects out.

use evgraft_core::id::ArtifactId;

use super::*;

mod placement;
mod presence;

pub(super) const POLICY: Policy = Policy {
    lease: Duration::from_secs(30),
    grace: Duration::from_secs(2),
    retries: 2,
    backoff: Duration::from_secs(1),
    crash_limit: 3,
};
const LONG: Duration = Duration::from_secs(5);
const INSTANT: Duration = Duration::from_micros(100);

pub(super) fn id(number: u32) -> TaskId {
    let mut bytes = [0; 32];
    bytes[..4].copy_from_slice(&number.to_be_bytes());
    TaskId(bytes)
}

pub(super) fn amount(compute: u32, memory_mib: u32) -> Amount {
    Amount { compute, memory_mib }
}

pub(super) fn plain() -> Class {
    let needs = Needs { host: amount(1000, 100), device: None };
    Class { name: "plain", needs, rank: 0, artifacts: Vec::new(), largest_group: 64 }
}

pub(super) fn failure(fault: Fault) -> Failure {
    Failure { fault, message: "why".into() }
}

fn tasks(class: Class, numbers: impl IntoIterator<Item = u32>) -> Vec<NewTask> {
    let class = Arc::new(class);
    numbers
        .into_iter()
        .map(|number| NewTask { id: id(number), class: class.clone(), dependencies: Vec::new() })
        .collect()
}

fn assign(worker: u64, attempt: u64, task: u32) -> Effect {
    Effect::Assign { worker: WorkerId(worker), attempt: Attempt(attempt), place: Place::Cpu, tasks: vec![id(task)] }
}

fn failed(task: u32, fault: Fault, message: &str) -> Effect {
    Effect::Failed { task: id(task), failure: Failure { fault, message: message.into() } }
}

struct Bench {
    scheduler: Scheduler,
    now: Duration,
}

impl Bench {
    fn new() -> Self {
        Self { scheduler: Scheduler::new(POLICY), now: Duration::ZERO }
    }

    fn send(&mut self, event: Event) -> Vec<Effect> {
        let effects = self.scheduler.handle(self.now, event);
        self.scheduler.check_invariants();
        effects
    }

    fn add_as(&mut self, job: u64, owner: &str, priority: i32, tasks: Vec<NewTask>) -> Vec<Effect> {
        self.send(Event::TasksAdded { job: JobId(job), share: Share { priority, owner: owner.into() }, tasks })
    }

    fn add(&mut self, job: u64, tasks: Vec<NewTask>) -> Vec<Effect> {
        self.add_as(job, "", 0, tasks)
    }

    fn join_with(&mut self, worker: u64, host: Amount, devices: Vec<Amount>) -> Vec<Effect> {
        let offer = Offer { instance: Some(worker), capacity: Capacity { host, devices }, claims: Vec::new() };
        self.send(Event::WorkerJoined { worker: WorkerId(worker), offer })
    }

    fn join(&mut self, worker: u64, slots: u32) -> Vec<Effect> {
        self.join_with(worker, amount(1000 * slots, u32::MAX), Vec::new())
    }

    /// The worker dies, and its grace passes.
    fn lose(&mut self, worker: u64) -> Vec<Effect> {
        assert_eq!(self.send(Event::WorkerLost(WorkerId(worker))), []);
        self.wait(POLICY.grace.as_secs())
    }

    fn report(&mut self, assignment: &Effect, outcome: Result<Duration, Fault>) -> Vec<Effect> {
        let Effect::Assign { worker, attempt, tasks, .. } = assignment else { panic!("{assignment:?}") };
        let reports = tasks.iter().map(|&task| Report { task, outcome: outcome.map_err(failure) }).collect();
        self.send(Event::Reported { worker: *worker, attempt: *attempt, reports })
    }

    fn wait(&mut self, seconds: u64) -> Vec<Effect> {
        self.now += Duration::from_secs(seconds);
        self.send(Event::Tick)
    }

    /// Runs one worker of one slot until nothing is left, and returns its assignments' tasks.
    fn drain(&mut self, took: Duration) -> Vec<Vec<TaskId>> {
        let (mut effects, mut groups) = (self.join(1, 1), Vec::new());
        while let Some(assignment @ Effect::Assign { tasks, .. }) = effects.last() {
            groups.push(tasks.clone());
            effects = self.report(assignment, Ok(took));
        }
        groups
    }
}

/// Task 2 needs task 1, and task 3 needs task 2.
fn chain() -> Vec<NewTask> {
    let mut chain = tasks(plain(), 1..=3);
    chain[1].dependencies = vec![id(1)];
    chain[2].dependencies = vec![id(2)];
    chain
}

#[test]
fn three_workers_that_start_together_get_a_task_each() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), 1..=3));
    for number in 1..=3 {
        assert_eq!(bench.join(number, 1), [assign(number, number, number as u32)]);
    }
}

#[test]
fn dependencies_go_first_and_then_the_lower_rank() {
    let mut bench = Bench::new();
    let late = tasks(Class { rank: 1, ..plain() }, [8]);
    bench.add(1, [late, tasks(plain(), [9]), chain()].concat());
    assert_eq!(bench.drain(LONG).concat(), [1, 2, 9, 3, 8].map(id));
}

#[test]
fn a_failure_spreads_to_dependants_and_no_further() {
    let mut bench = Bench::new();
    bench.add(1, [chain(), tasks(plain(), [4])].concat());
    bench.join(1, 1);
    let inherited = |task| failed(task, Fault::Task, "a task that it needs failed: why");
    let expected = [failed(1, Fault::Task, "why"), inherited(2), inherited(3), assign(1, 2, 4)];
    assert_eq!(bench.report(&assign(1, 1, 1), Err(Fault::Task)), expected);
}

#[test]
fn transient_faults_back_off_and_then_give_up() {
    let mut bench = Bench::new();
    bench.join(1, 1);
    bench.add(1, tasks(plain(), [1]));
    assert_eq!(bench.report(&assign(1, 1, 1), Err(Fault::Transient)), []);
    assert_eq!(bench.wait(1), [assign(1, 2, 1)]);
    bench.report(&assign(1, 2, 1), Err(Fault::Transient));
    assert_eq!(bench.wait(1), []);
    assert_eq!(bench.wait(1), [assign(1, 3, 1)]);
    let last = bench.report(&assign(1, 3, 1), Err(Fault::Transient));
    assert_eq!(last, [failed(1, Fault::Transient, "why (tried 3 times)")]);
}

#[test]
fn a_silent_worker_loses_its_task_and_its_late_result_is_refused() {
    let mut bench = Bench::new();
    bench.join(1, 1);
    bench.add(1, tasks(plain(), [1]));
    bench.wait(20);
    bench.join(2, 1);
    assert_eq!(bench.wait(10), [Effect::Expired(WorkerId(1)), assign(2, 2, 1)]);
    assert_eq!(bench.report(&assign(1, 1, 1), Ok(LONG)), []);
    assert_eq!(bench.report(&assign(2, 2, 1), Ok(LONG)), [Effect::Succeeded(id(1))]);
    assert_eq!(bench.report(&assign(2, 2, 1), Ok(LONG)), []);
}

#[test]
fn a_task_that_keeps_crashing_workers_fails_without_its_neighbour() {
    let mut bench = Bench::new();
    bench.add(1, tasks(plain(), [1, 2]));
    for worker in [1, 2] {
        assert_eq!(bench.join(worker, 2).len(), 2);
        assert_eq!(bench.lose(worker), []);
    }
    assert_eq!(bench.join(3, 2), [assign(3, 5, 1)]);
    let cause = "its worker died or lost its connection (tried 3 times)";
    assert_eq!(bench.lose(3), [failed(1, Fault::WorkerLost { in_group: false }, cause)]);
    assert_eq!(bench.join(4, 2), [assign(4, 6, 2)]);
}

#[test]
fn a_shared_task_runs_once_and_lives_while_any_job_needs_it() {
    let mut bench = Bench::new();
    bench.join(1, 2);
    assert_eq!(bench.add(1, tasks(plain(), [1])), [assign(1, 1, 1)]);
    assert_eq!(bench.add(2, tasks(plain(), [1])), []);
    assert_eq!(bench.send(Event::JobClosed(JobId(1))), []);
    let cancel = Effect::Cancel { worker: WorkerId(1), attempt: Attempt(1), task: id(1) };
    assert_eq!(bench.send(Event::JobClosed(JobId(2))), [cancel, Effect::Dropped(id(1))]);
    // The cancelled attempt holds its slot until it reports, and its result is not the new attempt's.
    assert_eq!(bench.add(3, tasks(plain(), [1, 2])), [assign(1, 2, 1)]);
    assert_eq!(bench.report(&assign(1, 1, 1), Ok(LONG)), [assign(1, 3, 2)]);
}

#[test]
fn priority_comes_first_and_owners_take_turns_however_many_jobs_they_have() {
    let mut bench = Bench::new();
    bench.add_as(1, "a", 0, tasks(plain(), [1, 2]));
    bench.add_as(2, "a", 0, tasks(plain(), [3]));
    bench.add_as(3, "b", 0, tasks(plain(), [11, 12, 13]));
    bench.add_as(4, "c", 1, tasks(plain(), [21, 22]));
    assert_eq!(bench.drain(LONG).concat(), [21, 22, 1, 11, 2, 12, 3, 13].map(id));
}

#[test]
fn capacity_is_counted_for_each_device_and_for_memory() {
    let class = Class { needs: Needs { host: amount(100, 100), device: Some(amount(150, 1)) }, ..plain() };
    let mut bench = Bench::new();
    bench.add(1, tasks(class, 0..100));
    let on_devices = bench.join_with(1, amount(64_000, 100_000), vec![amount(1000, 80_000); 8]);
    assert_eq!(on_devices.len(), 48);
    assert!(on_devices.iter().all(|effect| matches!(effect, Effect::Assign { place: Place::Device(_), .. })));
    assert_eq!(bench.join_with(2, amount(64_000, 250), Vec::new()), [assign(2, 49, 48), assign(2, 50, 49)]);
}

#[test]
fn a_worker_that_has_the_inputs_is_preferred() {
    let reading = || Class { artifacts: vec![ArtifactId::of(b"vectors")], ..plain() };
    let mut bench = Bench::new();
    bench.join(2, 1);
    bench.add(1, tasks(reading(), [1]));
    bench.join(1, 4);
    bench.report(&assign(2, 1, 1), Ok(LONG));
    assert_eq!(bench.add(1, tasks(reading(), [2, 3])), [assign(2, 2, 2), assign(1, 3, 3)]);
}

#[test]
fn only_tasks_that_were_timed_as_short_go_in_groups() {
    let sizes = |took| {
        let mut bench = Bench::new();
        bench.add(1, tasks(plain(), 0..200));
        bench.drain(took).iter().map(Vec::len).collect::<Vec<_>>()
    };
    assert_eq!(sizes(INSTANT), [1, 1, 2, 4, 8, 16, 32, 64, 64, 8]);
    assert_eq!(sizes(LONG), [1; 200]);
}

//! A seeded fleet with random faults, against which the scheduler must keep its invariants and finish every job.

use std::collections::{BTreeMap, HashSet};

use evgraft_core::random::{self, Rng};
use rand::Rng as _;

use super::{
    fault::Standing,
    tasks::State,
    tests::{POLICY, amount, failure, id, plain},
    *,
};

impl Scheduler {
    /// Works everything out from scratch, and compares it with what the scheduler keeps up to date.
    pub(super) fn check_invariants(&self) {
        let mut listed: HashSet<(JobId, TaskId)> = HashSet::new();
        for (share, lane, tasks) in self.queues.lanes() {
            assert_eq!(*share, self.jobs[&lane.job].share);
            assert!(tasks.values().all(|&task| listed.insert((lane.job, task))), "a task is in two lanes of a job");
        }
        let (mut ready, mut backing_off) = (BTreeMap::new(), BTreeSet::new());
        for (&id, task) in &self.tasks {
            assert!(!task.jobs.is_empty() && task.jobs.iter().all(|job| self.jobs.contains_key(job)));
            let unfinished = task.dependencies.iter().filter(|id| self.tasks.contains_key(id)).count();
            assert_eq!((task.waiting_for as usize, task.state == State::Waiting), (unfinished, unfinished > 0));
            match task.state {
                State::Waiting => {}
                State::Ready => {
                    assert!(task.jobs.iter().all(|&job| listed.remove(&(job, id))), "a ready task is in no lane");
                    let needs = self.classes.by_id[&task.class].class.needs;
                    *ready.entry(Fit { needs, suspect: task.history.standing == Standing::Suspect }).or_insert(0) += 1;
                }
                State::Running { worker, attempt } => {
                    assert!(self.pool.workers[&worker].grants[&attempt].outstanding.contains(&id));
                }
                State::BackingOff { until } => assert!(backing_off.insert((until, id))),
            }
        }
        assert!(listed.is_empty(), "a lane holds a task that is not ready");
        assert_eq!(backing_off, self.backing_off);
        assert!(self.ready.iter().filter(|&(_, &count)| count > 0).eq(&ready));
        for worker in self.pool.workers.values() {
            assert!(ready.keys().all(|&fit| worker.takes(fit).is_none()), "a worker idles beside a task that fits");
        }
        assert_eq!(self.queues.running(), self.pool.workers.values().map(|worker| worker.grants.len()).sum::<usize>());
        assert_eq!(self.classes.by_id.len(), self.tasks.values().map(|task| task.class).collect::<HashSet<_>>().len());
    }
}

/// Each block of this many tasks depends on its first one, and is of one class.
const BLOCK: u32 = 10;

/// A worker's side of things.
struct Machine {
    capacity: Capacity,
    /// A frozen one sends nothing until its lease has run out.
    frozen: bool,
    holding: BTreeMap<Attempt, (Needs, Place, Vec<TaskId>)>,
}

struct World {
    scheduler: Scheduler,
    rng: Rng,
    now: Duration,
    check_every: u64,
    events: u64,
    classes: [Arc<Class>; 3],
    machines: BTreeMap<WorkerId, Machine>,
    last_worker: u64,
    /// In the order given out. Those of lost workers stay, and come back as stale results.
    assignments: Vec<(WorkerId, Attempt, Vec<TaskId>)>,
    unfinished: HashSet<TaskId>,
    done: HashSet<TaskId>,
}

fn number(task: TaskId) -> u32 {
    u32::from_be_bytes(task.0[..4].try_into().unwrap())
}

impl World {
    fn class(&self, task: TaskId) -> &Arc<Class> {
        &self.classes[(number(task) / BLOCK % 3) as usize]
    }

    fn send(&mut self, event: Event) {
        for effect in self.scheduler.handle(self.now, event) {
            match effect {
                Effect::Assign { worker, attempt, place, tasks } => self.take(worker, attempt, place, tasks),
                Effect::Cancel { worker, attempt, task } => {
                    assert!(self.machines[&worker].holding[&attempt].2.contains(&task));
                }
                Effect::Succeeded(task) => assert!(self.unfinished.remove(&task) && self.done.insert(task)),
                Effect::Failed { task, .. } | Effect::Dropped(task) => assert!(self.unfinished.remove(&task)),
                Effect::Expired(worker) => assert!(self.machines.remove(&worker).unwrap().frozen),
            }
        }
        self.events += 1;
        if self.events.is_multiple_of(self.check_every) {
            self.scheduler.check_invariants();
            assert_eq!(self.scheduler.tasks.len(), self.unfinished.len());
        }
    }

    fn take(&mut self, worker: WorkerId, attempt: Attempt, place: Place, tasks: Vec<TaskId>) {
        for &task in &tasks {
            let first = id(number(task) / BLOCK * BLOCK);
            assert!(self.unfinished.contains(&task) && (task == first || self.done.contains(&first)));
        }
        let needs = self.class(tasks[0]).needs;
        let machine = self.machines.get_mut(&worker).unwrap();
        machine.holding.insert(attempt, (needs, place, tasks.clone()));
        let within = |offered: Amount, share: &dyn Fn(Needs, Place) -> Option<Amount>| {
            let mut used = Amount::default();
            machine.holding.values().filter_map(|held| share(held.0, held.1)).for_each(|amount| used += amount);
            used.compute <= offered.compute && used.memory_mib <= offered.memory_mib
        };
        assert!(within(machine.capacity.host, &|needs, _| Some(needs.host)));
        for (index, &device) in machine.capacity.devices.iter().enumerate() {
            assert!(within(device, &|needs, place| needs.device.filter(|_| place == Place::Device(index))));
        }
        self.assignments.push((worker, attempt, tasks));
    }

    fn join(&mut self) {
        self.last_worker += 1;
        let host = amount(1000 * self.rng.random_range(1..=4), self.rng.random_range(1000..4000));
        let capacity = Capacity { host, devices: vec![amount(1000, 1000); self.rng.random_range(0..3)] };
        let worker = WorkerId(self.last_worker);
        self.machines.insert(worker, Machine { capacity: capacity.clone(), frozen: false, holding: BTreeMap::new() });
        self.send(Event::WorkerJoined { worker, capacity });
    }

    fn add(&mut self, job: u64, blocks: std::ops::Range<u32>) {
        let numbers = (blocks.start * BLOCK..blocks.end * BLOCK).filter(|&number| !self.done.contains(&id(number)));
        let new = |number: u32| NewTask {
            id: id(number),
            class: self.class(id(number)).clone(),
            dependencies: Some(number / BLOCK * BLOCK).filter(|&first| first != number).map(id).into_iter().collect(),
        };
        let tasks: Vec<NewTask> = numbers.map(new).collect();
        self.unfinished.extend(tasks.iter().map(|task| task.id));
        let share = Share { priority: i32::from(job.is_multiple_of(5)), owner: (job % 3).to_string().into() };
        self.send(Event::TasksAdded { job: JobId(job), share, tasks });
    }

    /// Reports some of a random assignment's tasks.
    fn report(&mut self) {
        let index = self.rng.random_range(0..self.assignments.len());
        let (worker, attempt, tasks) = &mut self.assignments[index];
        let (worker, attempt) = (*worker, *attempt);
        if self.machines.get(&worker).is_some_and(|machine| machine.frozen) {
            return;
        }
        let reported = tasks.split_off(self.rng.random_range(0..tasks.len()));
        if tasks.is_empty() {
            self.assignments.swap_remove(index);
            self.machines.get_mut(&worker).map(|machine| machine.holding.remove(&attempt));
        }
        let mut report = |task| {
            let outcome = match self.rng.random_range(0..200) {
                0 => Err(Fault::Task),
                1..=10 => Err(Fault::Transient),
                11..=15 => Err(Fault::Returned),
                _ if self.class(task).name == "plain" => Ok(Duration::from_millis(1)),
                _ => Ok(Duration::from_secs(1)),
            };
            Report { task, outcome: outcome.map_err(failure) }
        };
        let reports = reported.into_iter().map(&mut report).collect();
        self.send(Event::Reported { worker, attempt, reports });
    }

    fn harm_a_worker(&mut self) {
        let from = WorkerId(self.rng.random_range(0..=self.last_worker));
        let Some((&worker, machine)) = self.machines.range_mut(from..).next() else { return };
        if self.rng.random_bool(0.3) {
            machine.frozen = true;
        } else {
            self.machines.remove(&worker);
            self.send(Event::WorkerLost(worker));
        }
    }

    fn pass_time(&mut self) {
        self.now += POLICY.lease / 4;
        let awake: Vec<_> = self.machines.iter().filter(|(_, machine)| !machine.frozen).map(|(&id, _)| id).collect();
        awake.into_iter().for_each(|worker| self.send(Event::Heartbeat(worker)));
        self.send(Event::Tick);
    }
}

/// Jobs overlap, grow and are cancelled, while workers die and freeze. Returns how many tasks succeeded.
fn simulate(seed: u64, workers: usize, tasks: u32, check_every: u64) -> usize {
    let needing = |name, host, device| Class { name, needs: Needs { host, device }, ..plain() };
    let classes =
        [plain(), needing("large", amount(1000, 900), None), needing("gpu", amount(250, 100), Some(amount(300, 400)))];
    let mut world = World {
        scheduler: Scheduler::new(POLICY),
        rng: random::stream(("simulation", seed)),
        now: Duration::ZERO,
        check_every,
        events: 0,
        classes: classes.map(Arc::new),
        machines: BTreeMap::new(),
        last_worker: 0,
        assignments: Vec::new(),
        unfinished: HashSet::new(),
        done: HashSet::new(),
    };
    let blocks = tasks / BLOCK;
    (0..10).for_each(|job| world.add(job.into(), job * blocks / 10..(job + 1) * blocks / 10));
    let mut changes_left = 20;
    while !world.unfinished.is_empty() || !world.assignments.is_empty() {
        while world.machines.len() < workers {
            world.join();
        }
        if world.assignments.is_empty() || world.rng.random_ratio(1, 10 * workers as u32) {
            world.pass_time();
        } else if world.rng.random_ratio(1, 50) {
            world.harm_a_worker();
        } else if changes_left > 0 && world.rng.random_ratio(30, tasks) {
            changes_left -= 1;
            let (job, first) = (world.rng.random_range(8..16), world.rng.random_range(0..blocks));
            if world.rng.random_bool(0.6) {
                world.add(job, first..(first + blocks / 5).min(blocks));
            } else {
                world.send(Event::JobClosed(JobId(job)));
            }
        } else {
            world.report();
        }
    }
    (0..16).for_each(|job| world.send(Event::JobClosed(JobId(job))));
    world.scheduler.check_invariants();
    assert!(
        world.scheduler.tasks.is_empty() && world.scheduler.jobs.is_empty() && world.scheduler.queues.running() == 0
    );
    world.done.len()
}

#[test]
fn small_fleets_keep_the_invariants_after_every_event() {
    for seed in 0..12 {
        assert!(simulate(seed, 1 + seed as usize % 6, 200, 1) > 100, "seed {seed}");
    }
}

#[test]
#[ignore = "long: run it with --release"]
fn a_thousand_workers_and_a_million_tasks() {
    assert!(simulate(0, 1000, 1_000_000, 100_000) > 750_000);
}

//! A seeded fleet with random faults, against which the scheduler must keep its invariants and finish every job.

use std::collections::{BTreeMap, HashSet};

use evgraft_core::random::{self, Rng};
use rand::Rng as _;

use super::{
    tests::{POLICY, amount, failure, id, plain},
    *,
};

/// Each block of this many tasks depends on its first one, and is of one class.
const BLOCK: u32 = 10;

/// A worker's side of things.
struct Machine {
    instance: u64,
    capacity: Capacity,
    /// Frozen or cut off: it hears and sends nothing until it connects again.
    silent: bool,
    draining: bool,
    /// It fails every task.
    broken: bool,
    holding: BTreeMap<Attempt, Held>,
}

struct Held {
    needs: Needs,
    /// `None` once it has only results to deliver.
    place: Option<Place>,
    tasks: Vec<TaskId>,
}

impl Machine {
    fn release(&mut self, attempt: Attempt, tasks: &[TaskId]) {
        let Some(held) = self.holding.get_mut(&attempt) else { return };
        held.tasks.retain(|task| !tasks.contains(task));
        if held.tasks.is_empty() {
            self.holding.remove(&attempt);
        }
    }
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
    /// How many tasks a worker kept from one session to the next.
    adopted: usize,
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
                    if let Some(machine) = self.machines.get_mut(&worker).filter(|machine| !machine.silent) {
                        machine.release(attempt, &[task]);
                    }
                }
                Effect::Succeeded(task) => assert!(self.unfinished.remove(&task) && self.done.insert(task)),
                Effect::Failed { task, .. } | Effect::Dropped(task) => assert!(self.unfinished.remove(&task)),
                Effect::Rested { worker, .. } => assert!(self.scheduler.pool.workers[&worker].resting),
                Effect::Expired(worker) => assert!(self.machines.get(&worker).is_none_or(|machine| machine.silent)),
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
        assert!(!machine.draining, "a draining worker was given a task");
        let held = Held { needs, place: Some(place), tasks: tasks.clone() };
        assert!(machine.holding.insert(attempt, held).is_none(), "a worker has two attempts of one number");
        let within = |offered: Amount, share: &dyn Fn(Needs, Place) -> Option<Amount>| {
            let mut used = Amount::default();
            machine
                .holding
                .values()
                .filter_map(|held| share(held.needs, held.place?))
                .for_each(|amount| used += amount);
            used.compute <= offered.compute && used.memory_mib <= offered.memory_mib
        };
        assert!(within(machine.capacity.host, &|needs, _| Some(needs.host)));
        for (index, &device) in machine.capacity.devices.iter().enumerate() {
            assert!(within(device, &|needs, place| needs.device.filter(|_| place == Place::Device(index))));
        }
        self.assignments.push((worker, attempt, tasks));
    }

    fn join(&mut self) {
        let host = amount(1000 * self.rng.random_range(1..=4), self.rng.random_range(1000..4000));
        let capacity = Capacity { host, devices: vec![amount(1000, 1000); self.rng.random_range(0..3)] };
        let instance = self.last_worker;
        self.connect(Machine {
            instance,
            capacity,
            silent: false,
            draining: false,
            broken: false,
            holding: BTreeMap::new(),
        });
    }

    fn connect(&mut self, machine: Machine) {
        self.last_worker += 1;
        let worker = WorkerId(self.last_worker);
        let claim = |(&attempt, held): (_, &Held)| Claim { attempt, place: held.place, tasks: held.tasks.clone() };
        let claims: Vec<Claim> = machine.holding.iter().map(claim).collect();
        let offer =
            Offer { instance: Some(machine.instance), capacity: machine.capacity.clone(), claims: claims.clone() };
        self.machines.insert(worker, Machine { silent: false, draining: false, ..machine });
        self.send(Event::WorkerJoined { worker, offer });
        for Claim { attempt, tasks, .. } in claims {
            self.adopted += tasks.iter().filter(|&&task| self.scheduler.is_running(task, worker, attempt)).count();
            self.assignments.push((worker, attempt, tasks));
        }
    }

    /// What it owed its earlier session still arrives there, as stale results.
    fn reconnect(&mut self, worker: WorkerId) {
        let mut machine = self.machines.remove(&worker).unwrap();
        // Some assignments never arrived, and some have ended meanwhile.
        machine.holding.retain(|_, _| self.rng.random_bool(0.9));
        machine.holding.values_mut().filter(|_| self.rng.random_bool(0.3)).for_each(|held| held.place = None);
        self.connect(machine);
    }

    /// A new scheduler learns the unfinished tasks from the store, and the rest from the workers that come back.
    fn change_leader(&mut self) {
        let old = std::mem::replace(&mut self.scheduler, Scheduler::new(POLICY));
        let mut jobs: BTreeMap<JobId, BTreeSet<u32>> = BTreeMap::new();
        for (&id, task) in &old.tasks {
            task.jobs.iter().for_each(|&job| _ = jobs.entry(job).or_default().insert(number(id)));
        }
        self.unfinished.clear();
        self.machines.values_mut().for_each(|machine| machine.silent = true);
        jobs.into_iter().for_each(|(job, numbers)| self.add_tasks(job.0, numbers));
        self.send(Event::TookOver);
        let prompt: Vec<_> = self.machines.keys().copied().filter(|_| self.rng.random_bool(0.8)).collect();
        prompt.into_iter().for_each(|worker| self.reconnect(worker));
    }

    fn add(&mut self, job: u64, blocks: std::ops::Range<u32>) {
        self.add_tasks(job, blocks.start * BLOCK..blocks.end * BLOCK);
    }

    fn add_tasks(&mut self, job: u64, numbers: impl IntoIterator<Item = u32>) {
        let numbers = numbers.into_iter().filter(|&number| !self.done.contains(&id(number)));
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
        if self.machines.get(&worker).is_some_and(|machine| machine.silent) {
            return;
        }
        let reported = tasks.split_off(self.rng.random_range(0..tasks.len()));
        if tasks.is_empty() {
            self.assignments.swap_remove(index);
        }
        if let Some(machine) = self.machines.get_mut(&worker) {
            machine.release(attempt, &reported);
        }
        let broken = self.machines.get(&worker).is_some_and(|machine| machine.broken);
        let mut report = |task| {
            let outcome = match self.rng.random_range(0..200) {
                _ if broken => Err(Fault::Transient),
                0 => Err(Fault::Task),
                1..=10 => Err(Fault::Transient),
                11..=15 => Err(Fault::Returned),
                16..=17 => Err(Fault::Hung),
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
        let has_others = self.machines.values().filter(|machine| !machine.broken).nth(2).is_some();
        let Some((&worker, machine)) = self.machines.range_mut(from..).next() else { return };
        match self.rng.random_range(0..6) {
            0 => machine.silent = true,
            3 if has_others => machine.broken = !machine.broken,
            1 if !machine.silent => {
                machine.draining = true;
                self.send(Event::WorkerDraining(worker));
            }
            2 => {
                machine.silent = true;
                if self.rng.random() {
                    self.send(Event::WorkerLost(worker));
                }
                self.reconnect(worker);
            }
            _ => self.kill(worker),
        }
    }

    fn kill(&mut self, worker: WorkerId) {
        self.machines.remove(&worker);
        self.send(Event::WorkerLost(worker));
    }

    fn pass_time(&mut self) {
        self.now += POLICY.lease / 4;
        for worker in self.machines.keys().copied().collect::<Vec<_>>() {
            match &self.machines[&worker] {
                Machine { silent: true, .. } if self.rng.random_bool(0.2) => self.reconnect(worker),
                Machine { silent: true, .. } => {}
                Machine { draining: true, holding, .. } if holding.is_empty() => self.kill(worker),
                _ => self.send(Event::Heartbeat(worker)),
            }
        }
        self.send(Event::Tick);
    }
}

/// Jobs overlap, grow and are cancelled, while tasks fail and hang, the leader changes, and workers die, freeze, break, drain
/// and reconnect. Returns how many tasks succeeded, and how many were adopted.
fn simulate(seed: u64, workers: usize, tasks: u32, check_every: u64) -> (usize, usize) {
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
        adopted: 0,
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
        } else if world.rng.random_ratio(4, tasks) {
            world.change_leader();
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
    // The lost and the silent may still hold cancelled tasks.
    world.machines.clear();
    world.now += POLICY.lease;
    world.send(Event::Tick);
    (0..16).for_each(|job| world.send(Event::JobClosed(JobId(job))));
    world.scheduler.check_invariants();
    assert!(
        world.scheduler.tasks.is_empty() && world.scheduler.jobs.is_empty() && world.scheduler.queues.running() == 0
    );
    (world.done.len(), world.adopted)
}

#[test]
fn small_fleets_keep_the_invariants_after_every_event() {
    for seed in 0..12 {
        let (done, adopted) = simulate(seed, 1 + seed as usize % 6, 200, 1);
        assert!(done > 100 && adopted > 0, "seed {seed}: {done} done, {adopted} adopted");
    }
}

#[test]
fn fifty_workers_and_ten_thousand_tasks() {
    assert!(simulate(0, 50, 10_000, 2_000).0 > 7_500);
}

#[test]
#[ignore = "long: run it with --release"]
fn a_thousand_workers_and_a_million_tasks() {
    assert!(simulate(0, 1000, 1_000_000, 100_000).0 > 750_000);
}

//! Workers' sessions: their messages become the scheduler's events, and its effects their orders.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use evgraft_core::{
    id::{ArtifactId, TaskId},
    outcome::Scores,
    suggest::quoted,
};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use super::{Fleet, State};
use crate::schedule::{Attempt, Effect, Event, Failure, Fault, JobId, Load, Offer, Place, Report, Waiting, WorkerId};

pub(super) struct Session {
    greeting: Greeting,
    instance: Option<u64>,
    /// Unbounded, but the scheduler gives a worker no more than it has room for.
    orders: mpsc::UnboundedSender<Order>,
    acknowledged: u64,
    /// For each later message of the worker, the tasks whose outputs it brought.
    unacknowledged: VecDeque<Vec<TaskId>>,
}

/// Who a worker says that it is.
#[derive(Clone, Debug, Default)]
pub struct Greeting {
    pub name: String,
    pub machine: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerStatus {
    pub id: WorkerId,
    pub name: String,
    pub machine: String,
    pub version: String,
    pub load: Load,
}

#[derive(Debug)]
pub enum Order {
    Run {
        attempt: Attempt,
        place: Place,
        tasks: Vec<AssignedTask>,
    },
    Cancel {
        attempt: Attempt,
        task: TaskId,
    },
    /// The worker may forget this many of its messages, from the first on.
    Acknowledge {
        messages: u64,
    },
}

#[derive(Debug)]
pub struct AssignedTask {
    pub id: TaskId,
    pub encoded: Bytes,
    pub dependencies: Vec<(TaskId, ArtifactId)>,
}

pub struct TaskReport {
    pub task: TaskId,
    pub took: Duration,
    pub outcome: Result<Output, Failure>,
}

pub struct Output {
    pub payload: Payload,
    pub scores: Option<Scores>,
}

pub enum Payload {
    Inline(Bytes),
    Uploaded { artifact: ArtifactId, size: u64 },
}

impl Fleet {
    /// The orders end when the worker's lease runs out, or the same process joins again.
    pub async fn join(&self, greeting: Greeting, offer: Offer) -> (WorkerId, mpsc::UnboundedReceiver<Order>) {
        let mut state = self.state.lock().await;
        state.last_worker.0 += 1;
        let (worker, instance) = (state.last_worker, offer.instance);
        tracing::info!(
            machine = greeting.machine,
            cores = offer.capacity.host.compute / 1000,
            devices = offer.capacity.devices.len(),
            claims = offer.claims.len(),
            "worker {} joined",
            quoted(&greeting.name)
        );
        state.sessions.retain(|_, session| instance.is_none() || session.instance != instance);
        let (orders, receiver) = mpsc::unbounded_channel();
        let session = Session { greeting, instance, orders, acknowledged: 0, unacknowledged: VecDeque::new() };
        state.sessions.insert(worker, session);
        state.tell(Event::WorkerJoined { worker, offer });
        state.wake_watchers();
        (worker, receiver)
    }

    /// The connected workers, oldest session first.
    pub async fn workers(&self) -> Vec<WorkerStatus> {
        let state = self.state.lock().await;
        let status = |(&id, session): (&WorkerId, &Session)| {
            let Greeting { name, machine, version } = session.greeting.clone();
            Some(WorkerStatus { id, name, machine, version, load: state.scheduler.load(id)? })
        };
        let mut workers: Vec<WorkerStatus> = state.sessions.iter().filter_map(status).collect();
        workers.sort_by_key(|worker| worker.id);
        workers
    }

    pub async fn waiting(&self, job: JobId) -> Waiting {
        self.state.lock().await.waiting(job)
    }

    pub async fn drain(&self, worker: WorkerId) {
        let mut state = self.state.lock().await;
        let Some(session) = state.sessions.get_mut(&worker) else { return };
        tracing::info!("worker {} is draining", quoted(&session.greeting.name));
        session.unacknowledged.push_back(Vec::new());
        state.tell(Event::WorkerDraining(worker));
        state.wake_watchers();
    }

    pub async fn heartbeat(&self, worker: WorkerId) {
        self.state.lock().await.tell(Event::Heartbeat(worker));
    }

    pub async fn leave(&self, worker: WorkerId) {
        let mut state = self.state.lock().await;
        if let Some(session) = state.close_session(worker) {
            tracing::info!("worker {} left", quoted(&session.greeting.name));
            if state.scheduler.load(worker).is_some_and(|load| load.tasks > 0) {
                state.monitor.note_lost(&session.greeting.name, "its connection ended while it had tasks");
            }
        }
        state.tell(Event::WorkerLost(worker));
    }

    pub async fn report(&self, worker: WorkerId, attempt: Attempt, reports: Vec<TaskReport>) {
        let mut state = self.state.lock().await;
        if let Some(name) = state.sessions.get(&worker).map(|session| session.greeting.name.clone()) {
            state.note_reports(&name, &reports);
        }
        let mut outputs = FxHashMap::default();
        let mut keep_output = |TaskReport { task, took, outcome }| {
            let outcome = outcome.and_then(|output| state.check_output(task, output)).map(|output| {
                outputs.entry(task).or_insert(output);
                took
            });
            Report { task, outcome }
        };
        let reports = reports.into_iter().map(&mut keep_output).collect();
        if let Some(session) = state.sessions.get_mut(&worker) {
            session.unacknowledged.push_back(outputs.keys().copied().collect());
        }
        state.tell_with(Event::Reported { worker, attempt, reports }, outputs);
    }
}

impl State {
    pub(super) fn waiting(&self, job: JobId) -> Waiting {
        self.scheduler.waiting(job)
    }

    pub(super) fn tell(&mut self, event: Event) {
        if matches!(event, Event::Tick) {
            self.acknowledge();
        }
        self.tell_with(event, FxHashMap::default());
    }

    /// Hands an event to the scheduler, and carries out the effects. `outputs` are those that the event reports.
    fn tell_with(&mut self, event: Event, mut outputs: FxHashMap<TaskId, Output>) {
        for effect in self.scheduler.handle(self.clock.read(), event) {
            match effect {
                Effect::Assign { worker, attempt, place, tasks } => {
                    let tasks = tasks.into_iter().filter_map(|task| self.describe(task)).collect();
                    self.order(worker, Order::Run { attempt, place, tasks });
                }
                Effect::Cancel { worker, attempt, task } => self.order(worker, Order::Cancel { attempt, task }),
                Effect::Succeeded(task) => {
                    if let Some(output) = outputs.remove(&task) {
                        self.save_result(task, output);
                    }
                }
                Effect::Failed { task, failure } => self.save_failure(task, failure),
                Effect::Dropped(task) => drop(self.live.remove(&task)),
                Effect::Rested { worker, cause } => {
                    if let Some(session) = self.sessions.get(&worker) {
                        tracing::warn!(
                            "worker {} keeps failing, and gets no tasks for a while: {cause}",
                            quoted(&session.greeting.name)
                        );
                    }
                }
                Effect::Expired(worker) => {
                    if let Some(session) = self.close_session(worker) {
                        self.monitor.note_lost(&session.greeting.name, "it stopped answering, and lost its lease");
                        tracing::warn!(
                            "worker {} stopped answering, so its tasks go elsewhere",
                            quoted(&session.greeting.name)
                        );
                    }
                }
            }
        }
    }

    /// Tells each worker how many of its messages hold no result that is still on its way to the store.
    fn acknowledge(&mut self) {
        let is_saving = |task: &TaskId| self.live.get(task).is_some_and(|live| live.saving);
        for session in self.sessions.values_mut() {
            let settled = session.unacknowledged.iter().take_while(|tasks| !tasks.iter().any(is_saving)).count();
            if settled > 0 {
                session.unacknowledged.drain(..settled);
                session.acknowledged += settled as u64;
                session.orders.send(Order::Acknowledge { messages: session.acknowledged }).ok();
            }
        }
    }

    /// A cell must have scores, and any other task an artifact of its own for its dependants to fetch.
    fn check_output(&self, task: TaskId, output: Output) -> Result<Output, Failure> {
        let whole = match self.live.get(&task) {
            Some(live) if live.is_cell => output.scores.is_some(),
            _ => matches!(output.payload, Payload::Uploaded { .. }),
        };
        let incomplete = || Failure { fault: Fault::Task, message: "the worker sent an incomplete result".into() };
        whole.then_some(output).ok_or_else(incomplete)
    }

    fn describe(&self, id: TaskId) -> Option<AssignedTask> {
        let live = self.live.get(&id)?;
        let dependencies = live.dependencies.iter().filter_map(|(task, product)| Some((*task, *product.get()?)));
        Some(AssignedTask { id, encoded: live.encoded.clone(), dependencies: dependencies.collect() })
    }

    fn order(&self, worker: WorkerId, order: Order) {
        // A closed channel means that the worker is about to leave, which takes its tasks back.
        if let Some(session) = self.sessions.get(&worker) {
            session.orders.send(order).ok();
        }
    }

    fn close_session(&mut self, worker: WorkerId) -> Option<Session> {
        let session = self.sessions.remove(&worker)?;
        self.wake_watchers();
        Some(session)
    }

    fn wake_watchers(&self) {
        self.jobs.values().filter(|job| job.is_running()).for_each(|job| job.changed.send_replace(()));
    }
}

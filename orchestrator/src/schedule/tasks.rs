//! The life of a task, from the job that adds it to its result.

use std::time::Duration;

use evgraft_core::id::TaskId;

use super::{
    Attempt, ClassId, Effect, Failure, JobId, NewTask, Scheduler, Share, Waiting, WorkerId,
    fault::{History, Standing, Verdict},
    locality::Input,
    pool::Fit,
    queues::Lane,
};

/// ```text
/// Waiting ──▶ Ready ◀──▶ Running ──▶ succeeded
///               ▲           │
///               └ BackingOff ◀┘         any state ──▶ failed, dropped
/// ```
/// A task that succeeds, fails or is dropped is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// For its dependencies.
    Waiting,
    /// In a lane of each of its jobs.
    Ready,
    Running {
        worker: WorkerId,
        attempt: Attempt,
    },
    BackingOff {
        until: Duration,
    },
}

pub(super) struct Task {
    pub state: State,
    pub class: ClassId,
    pub arrival: u64,
    pub history: History,
    /// Never empty.
    pub jobs: Vec<JobId>,
    pub dependencies: Box<[TaskId]>,
    /// How many of its dependencies are unfinished.
    pub waiting_for: u32,
    /// With their arrivals, since a dependant may have been dropped and added anew.
    pub dependants: Vec<(TaskId, u64)>,
}

pub(super) struct Job {
    pub share: Share,
    /// Counts its tasks, but for the ready ones.
    pub unready: Waiting,
    /// Finished ones included.
    tasks: Vec<TaskId>,
}

impl Scheduler {
    pub(super) fn add_tasks(&mut self, job: JobId, share: Share, tasks: Vec<NewTask>) {
        let ids: Vec<TaskId> = tasks.iter().map(|task| task.id).collect();
        self.jobs
            .entry(job)
            .or_insert(Job { share, unready: Waiting::default(), tasks: Vec::new() })
            .tasks
            .extend(&ids);
        for new in tasks {
            match self.tasks.get(&new.id) {
                Some(task) if task.jobs.contains(&job) => {}
                Some(_) => self.update(new.id, |task| task.jobs.push(job)),
                None => self.create(job, new),
            }
        }
        // Only now is it known which of the tasks have dependants, and so which lanes they belong in.
        ids.into_iter().for_each(|id| self.wake(id));
    }

    fn create(&mut self, job: JobId, new: NewTask) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        let unfinished: Vec<_> = new.dependencies.iter().filter(|id| self.tasks.contains_key(id)).collect();
        for &&dependency in &unfinished {
            self.update(dependency, |task| task.dependants.push((new.id, arrival)));
        }
        let task = Task {
            state: State::Waiting,
            class: self.classes.add_task(new.class),
            arrival,
            history: History::default(),
            jobs: vec![job],
            waiting_for: unfinished.len() as u32,
            dependencies: new.dependencies.into(),
            dependants: Vec::new(),
        };
        self.tasks.insert(new.id, Box::new(task));
        self.list(new.id, true);
    }

    pub(super) fn close_job(&mut self, job: JobId) {
        let ids = self.jobs.get_mut(&job).map(|job| std::mem::take(&mut job.tasks)).unwrap_or_default();
        for id in ids {
            let Some(task) = self.tasks.get(&id) else { continue };
            if task.jobs != [job] {
                self.update(id, |task| task.jobs.retain(|&other| other != job));
                continue;
            }
            if let State::Running { worker, attempt } = task.state {
                self.effects.push(Effect::Cancel { worker, attempt, task: id });
            }
            self.forget(id);
            self.effects.push(Effect::Dropped(id));
        }
        self.jobs.remove(&job);
    }

    /// The fence: only the attempt that now holds a task can end it.
    pub(super) fn is_running(&self, id: TaskId, worker: WorkerId, attempt: Attempt) -> bool {
        self.tasks.get(&id).is_some_and(|task| task.state == State::Running { worker, attempt })
    }

    pub(super) fn succeed(&mut self, id: TaskId, worker: WorkerId, took: Duration) {
        let output = self.tasks.get(&id).filter(|task| !task.dependants.is_empty()).map(|_| Input::OutputOf(id));
        let inputs = self.inputs(id).into_iter().chain(output);
        self.pool.locality.remember(worker, inputs);
        let Some(task) = self.forget(id) else { return };
        if let Some(measured) = self.classes.by_id.get_mut(&task.class) {
            measured.observe(took);
        }
        self.effects.push(Effect::Succeeded(id));
        for dependant in self.living_dependants(&task) {
            self.update(dependant, |task| task.waiting_for -= 1);
            self.wake(dependant);
        }
    }

    pub(super) fn suffer(&mut self, id: TaskId, mut failure: Failure) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        match task.history.judge(failure.fault, &self.policy) {
            Verdict::Retry { after: Duration::ZERO } => self.make_ready(id),
            Verdict::Retry { after } => {
                let until = self.now + after;
                self.update(id, |task| task.state = State::BackingOff { until });
                self.backing_off.insert((until, id));
            }
            Verdict::GiveUp { attempts } => {
                if attempts > 1 {
                    failure.message = format!("{} (tried {attempts} times)", failure.message).into();
                }
                self.fail(id, failure);
            }
        }
    }

    fn fail(&mut self, id: TaskId, failure: Failure) {
        let message = format!("a task that it needs failed: {}", failure.message).into();
        let inherited = Failure { fault: failure.fault, message };
        let mut doomed = vec![(id, failure)];
        while let Some((id, failure)) = doomed.pop() {
            let Some(task) = self.forget(id) else { continue };
            self.effects.push(Effect::Failed { task: id, failure });
            doomed.extend(self.living_dependants(&task).into_iter().map(|dependant| (dependant, inherited.clone())));
        }
    }

    fn living_dependants(&self, task: &Task) -> Vec<TaskId> {
        let lives = |&&(id, arrival): &&(TaskId, u64)| self.tasks.get(&id).is_some_and(|task| task.arrival == arrival);
        task.dependants.iter().filter(lives).map(|&(id, _)| id).collect()
    }

    pub(super) fn inputs(&self, id: TaskId) -> Vec<Input> {
        let Some(task) = self.tasks.get(&id) else { return Vec::new() };
        let artifacts = self.classes.by_id.get(&task.class).into_iter().flat_map(|measured| &measured.class.artifacts);
        artifacts.copied().map(Input::Artifact).chain(task.dependencies.iter().copied().map(Input::OutputOf)).collect()
    }

    fn wake(&mut self, id: TaskId) {
        if self.tasks.get(&id).is_some_and(|task| task.state == State::Waiting && task.waiting_for == 0) {
            self.make_ready(id);
        }
    }

    pub(super) fn make_ready(&mut self, id: TaskId) {
        self.update(id, |task| task.state = State::Ready);
    }

    fn forget(&mut self, id: TaskId) -> Option<Task> {
        self.list(id, false);
        let task = self.tasks.remove(&id)?;
        if let State::BackingOff { until } = task.state {
            self.backing_off.remove(&(until, id));
        }
        self.classes.remove_task(task.class);
        Some(*task)
    }

    /// Changes a task, and keeps the queues in step with it.
    pub(super) fn update(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        self.list(id, false);
        if let Some(task) = self.tasks.get_mut(&id) {
            change(task);
        }
        self.list(id, true);
    }

    /// Puts a task into its jobs' counts or, if it is ready, their lanes; or takes it out of them.
    fn list(&mut self, id: TaskId, listed: bool) -> Option<()> {
        let task = self.tasks.get(&id)?;
        if task.state != State::Ready {
            for job in &task.jobs {
                let count = self.jobs.get_mut(job)?.unready.count_of(task.state)?;
                *count = if listed { *count + 1 } else { *count - 1 };
            }
            return Some(());
        }
        let class = &self.classes.by_id.get(&task.class)?.class;
        let standing = task.history.standing;
        for (&job, Job { share, .. }) in task.jobs.iter().filter_map(|job| self.jobs.get_key_value(job)) {
            let lane = Lane { job, leaf: task.dependants.is_empty(), rank: class.rank, class: task.class, standing };
            if listed {
                self.queues.push(share, lane, task.arrival, id);
            } else {
                self.queues.remove(share, lane, task.arrival);
            }
        }
        let fit = Fit { needs: class.needs, suspect: standing == Standing::Suspect };
        self.pool.track(fit);
        let ready = self.ready.entry(fit).or_default();
        *ready = if listed { *ready + 1 } else { *ready - 1 };
        Some(())
    }
}

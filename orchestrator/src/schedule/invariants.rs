//! What must hold of the scheduler after every event.

use std::collections::HashSet;

use super::{fault::Standing, tasks::State, *};

impl Scheduler {
    /// Works everything out from scratch, and compares it with what the scheduler keeps up to date.
    pub(super) fn check_invariants(&self) {
        let mut listed: HashSet<(JobId, TaskId)> = HashSet::new();
        for (share, lane, tasks) in self.queues.lanes() {
            assert_eq!(*share, self.jobs[&lane.job].share);
            assert!(tasks.values().all(|&task| listed.insert((lane.job, task))), "a task is in two lanes of a job");
        }
        let (mut ready, mut backing_off) = (BTreeMap::new(), BTreeSet::new());
        let mut unready: BTreeMap<JobId, Waiting> = self.jobs.keys().map(|&job| (job, Waiting::default())).collect();
        for (&id, task) in &self.tasks {
            for job in &task.jobs {
                unready.get_mut(job).unwrap().count_of(task.state).into_iter().for_each(|count| *count += 1);
            }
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
        assert!(self.jobs.iter().all(|(id, job)| job.unready == unready[id]));
        let reserved: Vec<WorkerId> = ready.keys().filter_map(|&fit| self.pool.reservation(fit)).collect();
        for (id, worker) in &self.pool.workers {
            let is_full = ready.keys().all(|&fit| worker.takes(fit).is_none());
            assert!(is_full || reserved.contains(id) || self.is_in_grace(), "a worker idles beside a task that fits");
            let mut free = worker.capacity.clone();
            worker.grants.values().for_each(|grant| free.take(grant.fit.needs, grant.place));
            assert_eq!(free, worker.free);
        }
        assert_eq!(self.queues.running(), self.pool.workers.values().map(|worker| worker.grants.len()).sum::<usize>());
        assert_eq!(self.classes.by_id.len(), self.tasks.values().map(|task| task.class).collect::<HashSet<_>>().len());
    }
}

//! The ready tasks, in the order in which they should start.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use evgraft_core::id::TaskId;

use super::{ClassId, JobId, Share, fault::Standing};

/// A queue of interchangeable tasks. The fields are in the order that decides which of a share's lanes goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub job: JobId,
    /// Tasks that others wait for go first, so that workers do not idle at the end.
    pub leaf: bool,
    pub rank: u8,
    pub class: ClassId,
    pub standing: Standing,
}

/// The fields are in the order that decides which share goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    priority: Reverse<i32>,
    usage: Usage,
    share: Share,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Usage {
    /// Assignments in progress.
    running: u32,
    /// Makes owners take turns where there are fewer slots than owners.
    last_served: u64,
}

#[derive(Default)]
struct Account {
    usage: Usage,
    /// Never holds an empty lane. Tasks are keyed by their order of arrival.
    lanes: BTreeMap<Lane, BTreeMap<u64, TaskId>>,
}

#[derive(Default)]
pub(super) struct Queues {
    accounts: BTreeMap<Share, Account>,
    /// The shares that have ready tasks.
    turns: BTreeSet<Turn>,
    served: u64,
}

impl Queues {
    pub fn push(&mut self, share: &Share, lane: Lane, arrival: u64, task: TaskId) {
        self.update(share, |account| {
            account.lanes.entry(lane).or_default().insert(arrival, task);
        });
    }

    pub fn remove(&mut self, share: &Share, lane: Lane, arrival: u64) {
        self.update(share, |account| {
            let Some(tasks) = account.lanes.get_mut(&lane) else { return };
            tasks.remove(&arrival);
            if tasks.is_empty() {
                account.lanes.remove(&lane);
            }
        });
    }

    pub fn charge(&mut self, share: &Share) {
        self.served += 1;
        let last_served = self.served;
        self.update(share, |account| account.usage = Usage { running: account.usage.running + 1, last_served });
    }

    pub fn refund(&mut self, share: &Share) {
        self.update(share, |account| account.usage.running -= 1);
    }

    /// Every lane with its tasks, the most deserving first.
    pub fn lanes(&self) -> impl Iterator<Item = (&Share, Lane, &BTreeMap<u64, TaskId>)> {
        let accounts = self.turns.iter().filter_map(|turn| self.accounts.get_key_value(&turn.share));
        accounts.flat_map(|(share, account)| account.lanes.iter().map(move |(&lane, tasks)| (share, lane, tasks)))
    }

    /// One job's lanes, with their lengths.
    pub fn lanes_of(&self, share: &Share, job: JobId) -> impl Iterator<Item = (Lane, usize)> {
        let first = Lane { job, leaf: false, rank: 0, class: ClassId::default(), standing: Standing::Clean };
        let lanes = self.accounts.get(share).into_iter().flat_map(move |account| account.lanes.range(first..));
        lanes.take_while(move |(lane, _)| lane.job == job).map(|(&lane, tasks)| (lane, tasks.len()))
    }

    #[cfg(test)]
    pub fn running(&self) -> usize {
        self.accounts.values().map(|account| account.usage.running as usize).sum()
    }

    fn update(&mut self, share: &Share, change: impl FnOnce(&mut Account)) {
        let turn = |account: &Account| {
            let priority = Reverse(share.priority);
            (!account.lanes.is_empty()).then(|| Turn { priority, usage: account.usage, share: share.clone() })
        };
        let account = self.accounts.entry(share.clone()).or_default();
        let before = turn(account);
        change(account);
        let after = turn(account);
        if after.is_none() && account.usage.running == 0 {
            self.accounts.remove(share);
        }
        if before != after {
            if let Some(before) = before {
                self.turns.remove(&before);
            }
            self.turns.extend(after);
        }
    }
}

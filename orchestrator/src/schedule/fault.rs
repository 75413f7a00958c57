//! The one place that decides what a fault means for a task.

use std::time::Duration;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Why an attempt gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The task would fail anywhere.
    Task,
    /// The machine or the network was at fault.
    Transient,
    /// An input is no longer stored. Only whoever planned the task can make it again.
    InputLost,
    /// The worker did not run the task.
    Returned,
    /// The task ran past its worker's time limit.
    Hung,
    /// The worker died or fell silent, while holding this task alone or in a group.
    WorkerLost { in_group: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// A worker is dropped after this long without a message.
    pub lease: Duration,
    /// How long tasks are kept for a worker that has no connection.
    pub grace: Duration,
    /// How often a task is run again after transient faults.
    pub retries: u8,
    /// The wait before the first retry. It doubles each time.
    pub backoff: Duration,
    /// A task fails once it has hung or lost its worker this many times.
    pub crash_limit: u8,
}

/// How far a task is trusted not to take others down with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    #[default]
    Clean,
    /// Never grouped, so that another lost worker can be laid at its door.
    Solo,
    /// One lost worker from failing. A worker runs one such task at a time, so that a task that merely ran beside the
    /// culprit does not fail with it.
    Suspect,
}

/// A task's faults so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    transient: u8,
    crashes: u8,
    pub standing: Standing,
}

pub(super) enum Verdict {
    Retry { after: Duration },
    GiveUp { attempts: u8 },
}

impl History {
    /// A worker that was lost with this task turned out to be alive.
    pub fn forgive_crash(&mut self) {
        self.crashes = self.crashes.saturating_sub(1);
        self.standing = self.standing.min(if self.crashes == 0 { Standing::Clean } else { Standing::Solo });
    }

    pub fn judge(&mut self, fault: Fault, policy: &Policy) -> Verdict {
        match fault {
            Fault::Task | Fault::InputLost => return Verdict::GiveUp { attempts: 1 },
            Fault::Returned => {}
            Fault::Transient if self.transient >= policy.retries => {
                return Verdict::GiveUp { attempts: self.transient.saturating_add(1) };
            }
            Fault::Transient => {
                let after = policy.backoff.saturating_mul(2u32.saturating_pow(self.transient.into()));
                self.transient += 1;
                return Verdict::Retry { after: after.min(LONGEST_BACKOFF) };
            }
            Fault::WorkerLost { in_group: true } => self.standing = Standing::Solo,
            Fault::WorkerLost { in_group: false } | Fault::Hung => {
                self.crashes += 1;
                self.standing = match policy.crash_limit.saturating_sub(self.crashes) {
                    0 => return Verdict::GiveUp { attempts: self.crashes },
                    1 => Standing::Suspect,
                    _ => Standing::Solo,
                };
            }
        }
        Verdict::Retry { after: Duration::ZERO }
    }
}

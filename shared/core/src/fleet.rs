//! The numbers that an orchestrator gives out, and the form in which it sends a task.

use std::fmt;

use crate::{stored::Stored, task::Task};

macro_rules! number_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number_id! {
    /// A submitted graph of tasks, such as a sweep.
    JobId
}

number_id! {
    /// One session of a worker. A worker that connects again gets a new one.
    WorkerId
}

number_id! {
    /// One assignment of tasks to a worker. A result counts only if it names its task's current attempt.
    Attempt
}

impl Stored for Task {
    const KIND: &'static str = "task";
    const VERSION: u32 = 1;
}

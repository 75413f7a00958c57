//! The compute threads. Each keeps its own runner, and so the inputs that it parsed last.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use evgraft_detect::Runner;
use tokio::{
    sync::{Semaphore, oneshot, watch},
    time::{sleep, timeout},
};

type Thread = mpsc::Sender<Box<dyn FnOnce(&mut Runner) + Send>>;

#[derive(Debug, thiserror::Error)]
pub enum SlotError {
    #[error("internal error: {0}")]
    Panic(String),
    #[error("it ran past its worker's `task_limit_seconds` of {}", .0.as_secs_f64())]
    Hung(Duration),
    #[error("cannot start a compute thread: {0}")]
    Start(#[from] io::Error),
    #[error("the compute thread is gone")]
    Gone,
}

pub struct Slots {
    count: usize,
    limit: Duration,
    /// How long a thread that was told to stop may keep its slot.
    patience: Duration,
    free: Semaphore,
    /// A stack, so that the thread with the warmest inputs is used first. Threads are started as they are needed.
    idle: Mutex<Vec<Thread>>,
    /// How many threads have lost their slots and still run.
    stuck: watch::Sender<usize>,
}

impl Slots {
    pub fn new(count: usize, limit: Duration, patience: Duration) -> Arc<Self> {
        let (free, idle, stuck) = (Semaphore::new(count), Mutex::default(), watch::Sender::new(0));
        Arc::new(Self { count, limit, patience, free, idle, stuck })
    }

    /// Runs `work` on a free thread. Its flag is set when it passes the time limit or the caller stops waiting.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Runner, &AtomicBool) -> T + Send + 'static,
    ) -> Result<T, SlotError> {
        let (caller, result) = oneshot::channel();
        tokio::spawn(self.clone().supervise(work, caller));
        result.await.map_err(|_| SlotError::Gone)?
    }

    /// Holds the slot for as long as its thread is busy, which may be longer than the caller waits.
    async fn supervise<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&mut Runner, &AtomicBool) -> T + Send + 'static,
        mut caller: oneshot::Sender<Result<T, SlotError>>,
    ) -> Option<()> {
        let slot = self.free.acquire().await.ok().filter(|_| !caller.is_closed())?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let thread = match idle.map_or_else(start_thread, Ok) {
            Ok(thread) => thread,
            Err(error) => return caller.send(Err(error.into())).ok(),
        };
        let stop = Arc::new(AtomicBool::new(false));
        let (flag, (reply, mut result)) = (stop.clone(), oneshot::channel());
        thread
            .send(Box::new(move |runner| drop(reply.send(catch_panic(runner, |runner| work(runner, &flag))))))
            .ok()?;

        let answer = tokio::select! {
            biased;
            answer = &mut result => answer.ok()?,
            () = caller.closed() => Err(SlotError::Gone),
            () = sleep(self.limit) => Err(SlotError::Hung(self.limit)),
        };
        caller.send(answer).ok();
        stop.store(true, Ordering::Relaxed);
        if result.is_terminated() || timeout(self.patience, &mut result).await.is_ok() {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(thread);
            return Some(());
        }
        // A thread cannot be killed. This one ends if its work ever does, and another takes its slot.
        tracing::warn!("a compute thread does not stop, and is left behind");
        drop((thread, slot));
        self.stuck.send_modify(|stuck| *stuck += 1);
        result.await.ok();
        self.stuck.send_modify(|stuck| *stuck -= 1);
        Some(())
    }

    /// Returns once more threads are stuck than there are slots. Only a new process gets their cores back.
    pub async fn overrun(&self) {
        self.stuck.subscribe().wait_for(|&stuck| stuck > self.count).await.ok();
    }
}

fn start_thread() -> io::Result<Thread> {
    let (thread, queue): (Thread, _) = mpsc::channel();
    thread::Builder::new().name("slot".into()).spawn(move || {
        let mut runner = Runner::default();
        queue.into_iter().for_each(|work| work(&mut runner));
    })?;
    Ok(thread)
}

fn catch_panic<T>(runner: &mut Runner, work: impl FnOnce(&mut Runner) -> T) -> Result<T, SlotError> {
    panic::catch_unwind(AssertUnwindSafe(|| work(runner))).map_err(|payload| {
        // What it had parsed may be half updated.
        *runner = Runner::default();
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        SlotError::Panic(text.unwrap_or("no message").to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);
    const SOON: Duration = Duration::from_millis(10);

    #[tokio::test]
    async fn a_panic_is_an_error_and_the_thread_works_on() {
        let slots = Slots::new(1, NEVER, NEVER);
        let error = slots.run(|_, _| -> u8 { panic!("plain") }).await.unwrap_err();
        assert_eq!(error.to_string(), "internal error: plain");
        assert!(slots.run(|_, _| Vec::<u8>::new().remove(3)).await.unwrap_err().to_string().contains('3'));
        assert_eq!(slots.run(|_, _| 7).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn work_that_nobody_waits_for_is_told_to_stop_and_its_thread_is_used_again() {
        let slots = Slots::new(1, NEVER, NEVER);
        let (started, thread) = oneshot::channel();
        let endless = slots.run(|_, stop| {
            started.send(thread::current().id()).unwrap();
            while !stop.load(Ordering::Relaxed) {
                thread::yield_now();
            }
        });
        let thread = tokio::select! {
            _ = endless => panic!("it stopped by itself"),
            thread = thread => thread.unwrap(),
        };
        assert_eq!(slots.run(|_, _| thread::current().id()).await.unwrap(), thread);
    }

    #[tokio::test]
    async fn a_thread_that_ignores_its_flag_loses_its_slot() {
        let slots = Slots::new(1, SOON, SOON);
        let mut holds = Vec::new();
        for _ in 0..2 {
            let (hold, held) = mpsc::channel::<()>();
            holds.push(hold);
            assert!(matches!(slots.run(move |_, _| held.recv()).await, Err(SlotError::Hung(SOON))));
        }
        slots.overrun().await;
        drop(holds);
        slots.stuck.subscribe().wait_for(|&stuck| stuck == 0).await.unwrap();
    }
}

//! The compute threads. Each keeps its own runner, and so the inputs that it parsed last.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

use evgraft_detect::Runner;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

type Work = Box<dyn FnOnce(&mut Runner) + Send>;
/// A stack, so that the thread with the warmest inputs is used first.
type Idle = Arc<Mutex<Vec<mpsc::Sender<Work>>>>;

pub struct Slots {
    idle: Idle,
    free: Arc<Semaphore>,
}

/// The use of one thread, until it is dropped.
struct Claim {
    thread: mpsc::Sender<Work>,
    idle: Idle,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(self.thread.clone());
    }
}

impl Slots {
    pub fn start(count: usize) -> io::Result<Self> {
        let start = |number| {
            let (sender, receiver) = mpsc::channel::<Work>();
            thread::Builder::new().name(format!("slot-{number}")).spawn(move || {
                let mut runner = Runner::default();
                receiver.into_iter().for_each(|work| work(&mut runner));
            })?;
            Ok(sender)
        };
        let idle = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Self { idle: Arc::new(Mutex::new(idle)), free: Arc::new(Semaphore::new(count)) })
    }

    /// Runs `work` on a free thread. A panic comes back as its message. If the caller stops waiting, the thread stays
    /// taken until `work` returns.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Runner) -> T + Send + 'static,
    ) -> Result<T, String> {
        let gone = || "the compute thread is gone".to_owned();
        let permit = self.free.clone().acquire_owned().await.map_err(|_| gone())?;
        let thread = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop().ok_or_else(gone)?;
        let claim = Claim { thread: thread.clone(), idle: self.idle.clone(), _permit: permit };
        let (reply, result) = oneshot::channel();
        let guarded = move |runner: &mut Runner| {
            let result = panic::catch_unwind(AssertUnwindSafe(|| work(runner))).map_err(|payload| {
                // What it had parsed may be half updated.
                *runner = Runner::default();
                let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
                text.unwrap_or("no message").to_owned()
            });
            drop(claim);
            reply.send(result).ok();
        };
        thread.send(Box::new(guarded)).map_err(|_| gone())?;
        result.await.map_err(|_| gone())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_and_the_thread_works_on() {
        let slots = Slots::start(1).unwrap();
        assert_eq!(slots.run(|_| -> u8 { panic!("plain") }).await, Err("plain".into()));
        assert_eq!(slots.run(|_| Vec::<u8>::new().remove(3)).await.map_err(|text| text.contains('3')), Err(true));
        assert_eq!(slots.run(|_| 7).await, Ok(7));
    }
}

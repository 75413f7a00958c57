//! What tells a process to stop.

use std::{io, thread};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C and SIGTERM. Once this exists, they no longer end the process by themselves.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Waits for one, and gives the exit code that shells expect after it.
    pub async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }
}

/// Lets Ctrl-C and SIGTERM end the process again after [`Interrupts`], whose handlers cannot be removed.
pub fn exit_on_interrupt() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut interrupts = runtime.block_on(async { Interrupts::catch() })?;
    thread::Builder::new().spawn(move || std::process::exit(runtime.block_on(interrupts.next()).into())).map(drop)
}

/// What asks a service to stop.
///
/// A supervised one leaves Ctrl-C to its parent, which still needs it to write the partial results. It exits when its
/// standard input closes, which the system sees to however the parent dies.
pub struct StopRequests {
    interrupts: Interrupts,
    supervised: bool,
}

impl StopRequests {
    pub fn catch(supervised: bool) -> io::Result<Self> {
        if supervised {
            thread::Builder::new().spawn(|| {
                io::copy(&mut io::stdin(), &mut io::sink()).ok();
                std::process::exit(0);
            })?;
        }
        Ok(Self { interrupts: Interrupts::catch()?, supervised })
    }

    pub async fn next(&mut self) {
        if self.supervised {
            std::future::pending::<()>().await;
        }
        self.interrupts.next().await;
    }
}

/// Runs a service until it fails or is told to stop.
pub async fn run_service(supervised: bool, service: impl Future<Output = anyhow::Error>) -> anyhow::Result<()> {
    let mut stop = StopRequests::catch(supervised)?;
    tokio::select! {
        error = service => Err(error),
        () = stop.next() => Ok(()),
    }
}

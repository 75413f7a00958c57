//! A running evgraft, whose log a test follows.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Only so that a hang fails its test.
const SILENCE: Duration = Duration::from_secs(120);

pub struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
    lines: Receiver<String>,
    log: String,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub log: String,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stderr).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, stdout: BufReader::new(stdout), lines, log: String::new() }
    }

    fn next_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(SILENCE) {
            Ok(line) => {
                self.log += &format!("{line}\n");
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("evgraft or one of its children hangs:\n{}", self.log),
        }
    }

    /// What follows `text` in the next line of the log that has it.
    pub fn wait_for(&mut self, text: &str) -> String {
        while let Some(line) = self.next_line() {
            if let Some((_, rest)) = line.split_once(text) {
                return rest.into();
            }
        }
        panic!("the log never said `{text}`:\n{}", self.log)
    }

    /// For a line that may have come before one that was waited for.
    pub fn wait_until_said(&mut self, text: &str) {
        if !self.log.contains(text) {
            self.wait_for(text);
        }
    }

    /// Passes over what has been logged so far.
    pub fn catch_up(&mut self) {
        self.log.extend(self.lines.try_iter().map(|line| line + "\n"));
    }

    /// The address that `serve` prints.
    pub fn url(&mut self) -> String {
        let mut url = String::new();
        self.stdout.read_line(&mut url).unwrap();
        url.trim().into()
    }

    /// The next worker to join.
    pub fn next_worker(&mut self) -> Pid {
        loop {
            if let Some((pid, _)) = self.wait_for("worker `pid ").split_once("` joined") {
                return Pid::from_raw(pid.parse().unwrap()).unwrap();
            }
        }
    }

    /// Freezes a worker that logs here once it has delivered a result. Left alone, it could run the whole sweep while a
    /// slow disk saves that one.
    fn freeze_after_a_cell(&mut self, worker: Pid) {
        self.wait_for("finished cell");
        self.wait_for("started cell");
        kill_process(worker, Signal::STOP).unwrap();
    }

    /// Returns once a local run has saved a cell, with its first worker, which is frozen and holds a task.
    pub fn hold_mid_sweep(&mut self) -> Pid {
        let worker = self.next_worker();
        self.freeze_after_a_cell(worker);
        self.wait_until_said("saved cell");
        worker
    }

    /// Returns once this orchestrator has saved a cell, while its only worker has most of the sweep before it.
    pub fn wait_mid_sweep(&mut self, worker: &mut Self) {
        worker.freeze_after_a_cell(Pid::from_child(&worker.child));
        self.wait_for("saved cell");
        worker.signal(Signal::CONT);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// A terminal signals the command and all its children.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// Children share the command's standard error, so this returns only when none is left behind.
    pub fn finish(mut self) -> Finished {
        while self.next_line().is_some() {}
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        Finished { status: self.child.wait().unwrap(), stdout, log: std::mem::take(&mut self.log) }
    }

    pub fn succeed(self) -> Finished {
        let finished = self.finish();
        assert!(finished.status.success(), "{}", finished.log);
        finished
    }

    /// Checks that it fails, without a panic, and says each of `texts`.
    pub fn fail(self, texts: &[&str]) -> Finished {
        let finished = self.finish();
        let explained = texts.iter().all(|text| finished.log.contains(text)) && !finished.log.contains("panicked");
        assert!(!finished.status.success() && explained, "expected a failure with {texts:?}:\n{}", finished.log);
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Finished {
    pub fn count(&self, text: &str) -> u32 {
        self.log.matches(text).count() as u32
    }

    /// How many cells the summary says were run, and how many reused.
    pub fn run_and_reused(&self) -> (u32, u32) {
        let summary = self.log.lines().rfind(|line| line.contains(" run, ")).expect(&self.log);
        let numbers: Vec<u32> = summary.split(' ').filter_map(|word| word.parse().ok()).collect();
        (numbers[1], numbers[2])
    }
}

//! Cells done and time left: a bar on a terminal, and elsewhere a line now and then.

use std::time::{Duration, Instant};

use evgraft_orchestrator::{fleet::JobStatus, store::Tally};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::terminal::{BARS, say};

const REDRAW: Duration = Duration::from_millis(200);
/// The gap between plain lines doubles from the first of these to the second.
const FIRST_GAP: Duration = Duration::from_secs(2);
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// Shows `activity` until it is dropped.
pub fn spinner(activity: &'static str) -> ProgressBar {
    animate(ProgressBar::new_spinner().with_message(activity))
}

fn animate(bar: ProgressBar) -> ProgressBar {
    let bar = BARS.add(bar.with_finish(ProgressFinish::AndClear));
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW);
    }
    bar
}

/// What a bar shows. The tally counts in `unit`.
#[derive(Clone, Copy)]
pub struct Gauge {
    pub unit: &'static str,
    pub tally: Tally,
    pub work_done: u64,
    pub work_left: u64,
    pub workers: u32,
}

impl From<&JobStatus> for Gauge {
    fn from(&JobStatus { tally, work_done, work_left, workers, .. }: &JobStatus) -> Self {
        Self { unit: "cells", tally, work_done, work_left, workers }
    }
}

pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    /// The work that was done before this command looked.
    work_before: u64,
    next_line: Instant,
    gap: Duration,
    /// Whether workers are on their way, so that there being none is no news.
    expects_workers: bool,
}

impl Progress {
    pub fn new(status: impl Into<Gauge>, expects_workers: bool) -> Self {
        let status: Gauge = status.into();
        let style = ProgressStyle::with_template("{elapsed_precise} {bar:30} {pos}/{len} {msg}");
        let bar = ProgressBar::new(status.tally.cells.into()).with_style(style.expect("the template is valid"));
        let started = Instant::now();
        let work_before = status.work_done;
        let mut progress =
            Self { bar: animate(bar), started, work_before, next_line: started, gap: FIRST_GAP, expects_workers };
        progress.update(status);
        progress
    }

    pub fn update(&mut self, status: impl Into<Gauge>) {
        let status: Gauge = status.into();
        let (tally, waiting) = (status.tally, status.workers == 0 && !self.expects_workers);
        if tally.done + tally.failed == tally.cells {
            return;
        }
        let mut notes = String::from(status.unit);
        if tally.failed > 0 {
            notes += &format!(", {} failed", tally.failed);
        }
        if waiting {
            notes += ", waiting for a worker to connect";
        } else if let Some(left) = time_left(status, self.work_before, self.started.elapsed()) {
            notes += &format!(", about {} left", HumanDuration(left));
        }
        if self.bar.is_hidden() && Instant::now() >= self.next_line {
            say(format_args!("{}/{} {notes}", tally.done, tally.cells));
            self.next_line = Instant::now() + self.gap;
            self.gap = (self.gap * 2).min(LONGEST_GAP);
        }
        self.bar.set_position(tally.done.into());
        self.bar.set_message(notes);
    }
}

/// By work and not by cells, since cells differ a thousandfold. The first twentieth is mostly start-up, so says nothing.
fn time_left(status: Gauge, work_before: u64, elapsed: Duration) -> Option<Duration> {
    let ratio = status.work_left as f64 / status.work_done.saturating_sub(work_before) as f64;
    (ratio < 20.0).then(|| elapsed.mul_f64(ratio))
}

//! Fetches a search's trials and its winner's results, and prints or writes them.

use std::{
    io::{self, Write},
    path::Path,
};

use evgraft_core::{search::Trial, spec::Tuning};
use evgraft_orchestrator::{
    api::{Client, SearchDescription},
    fleet::SearchStatus,
    report::SearchResults,
    store::JobState,
};

use super::{describe, to_json};
use crate::{
    sweep::{
        export::{Harvest, name_leftovers},
        show::print_json,
    },
    terminal::say,
};

pub struct Outputs {
    pub status: SearchStatus,
    tuning: Tuning,
    trials: Vec<Trial>,
    winner: Option<Harvest>,
}

impl Outputs {
    pub async fn of_trials(client: &mut Client, id: u64) -> anyhow::Result<Self> {
        let SearchDescription { status, tuning, trials } = client.describe_search(id).await?;
        Ok(Self { status, tuning: serde_json::from_str(&tuning)?, trials, winner: None })
    }

    /// With the winner's results, if they can be had. Without them the trials are still worth writing.
    pub async fn fetch(client: &mut Client, id: u64) -> anyhow::Result<(Self, anyhow::Result<()>)> {
        let mut outputs = Self::of_trials(client, id).await?;
        let Some(sweep) = outputs.status.winner_sweep else { return Ok((outputs, Ok(()))) };
        let fetched = Harvest::fetch(client, sweep).await.map(|(harvest, _)| outputs.winner = Some(harvest));
        Ok((outputs, fetched))
    }

    fn results(&self) -> SearchResults<'_> {
        SearchResults {
            tuning: &self.tuning,
            trials: &self.trials,
            note: match self.status.state {
                JobState::Running => Some("the search is still running"),
                JobState::Cancelled => Some("the search was cancelled"),
                JobState::Failed => self.status.cause.as_deref(),
                JobState::Succeeded => None,
            },
            has_report: self.winner.is_some(),
            version: env!("CARGO_PKG_VERSION"),
        }
    }

    /// The best trials and a blank line, or nothing if no trial has a score.
    fn table(&self) -> String {
        self.status.best.map(|_| self.results().table() + "\n").unwrap_or_default()
    }

    pub fn print(&self, json: bool) -> anyhow::Result<()> {
        if json {
            let mut value = to_json(&self.status);
            value["trials"] = serde_json::to_value(&self.trials)?;
            return print_json(&value);
        }
        Ok(writeln!(io::stdout(), "{}{}", self.table(), describe(&self.status))?)
    }

    pub fn write(self, out: &Path, with_cells: bool) -> anyhow::Result<()> {
        self.results().write(out)?;
        // A closed pipe must not cost the winner's files, whose own table meets any other error again.
        io::stdout().write_all(self.table().as_bytes()).ok();
        say(format_args!("wrote {} and {}", out.join("trials.csv").display(), out.join("search.html").display()));
        match self.winner {
            Some(winner) => {
                say(format_args!("wrote the winner's spec to {}", out.join("best.toml").display()));
                winner.write(out, with_cells)?;
            }
            None => name_leftovers(out, &["best.toml", "results.csv", "report.html"]),
        }
        say(describe(&self.status));
        Ok(())
    }
}

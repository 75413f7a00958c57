//! A search's results as a terminal table, `trials.csv`, `search.html` and `best.toml`.

mod page;
mod plots;

use std::{collections::HashMap, io::Write, path::Path};

use evgraft_core::{
    search::{Outcome, Ranked, Study, Trial},
    spec::{Search, Tuning},
    suggest::printable,
};
use toml::Value;

use super::{ReportError, counted, files::replace, sheet::as_text, terminal::layout};

const TERMINAL_ROWS: usize = 10;

/// All that a search's report is made from.
#[derive(Clone, Copy)]
pub struct SearchResults<'a> {
    pub tuning: &'a Tuning,
    pub trials: &'a [Trial],
    /// Why the search has stopped short, or that it is still running.
    pub note: Option<&'a str>,
    /// Whether the winner's own report is written beside this one.
    pub has_report: bool,
    /// evgraft's version.
    pub version: &'a str,
}

impl<'a> SearchResults<'a> {
    fn search(&self) -> &'a Search {
        self.tuning.search()
    }

    fn study(&self) -> Study<'a> {
        Study { search: self.search(), trials: self.trials }
    }

    fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.search().space().iter().map(|(key, _)| key.as_str())
    }

    /// A trial's values as text, in the order of [`SearchResults::keys`].
    fn values(&self, trial: usize) -> impl Iterator<Item = String> + use<'a> {
        let point = &self.trials[trial].point;
        self.keys().map(|key| point.get(key).map(show).unwrap_or_default())
    }

    fn amount(&self, rung: usize) -> Option<u32> {
        self.search().rungs().get(rung)?.amount
    }

    /// A run's score, with its spread over draws.
    fn score(&self, Ranked { trial, rung, f1 }: Ranked) -> String {
        match self.trials[trial].runs[rung].outcome {
            Outcome::Scored { deviation: Some(deviation), .. } => format!("{f1:.1} ±{deviation:4.1}"),
            _ => format!("{f1:.1}"),
        }
    }

    /// The winner's spec, once there is a winner.
    fn best_spec(&self) -> Option<Result<String, ReportError>> {
        let winner = &self.trials[self.study().winner()?];
        Some(self.tuning.winner_spec(&winner.point).map_err(ReportError::Winner))
    }

    /// Writes `trials.csv`, `search.html`, and `best.toml` if there is a winner.
    pub fn write(&self, dir: &Path) -> Result<(), ReportError> {
        replace(dir, "trials.csv", |file| Ok(self.write_rows(csv::Writer::from_writer(file))?))?;
        let best = self.best_spec().transpose()?;
        let page = page::render(self, best.as_deref()).into_string();
        replace(dir, "search.html", |file| file.write_all(page.as_bytes()))?;
        best.map_or(Ok(()), |best| replace(dir, "best.toml", |file| file.write_all(best.as_bytes())))
    }

    /// A row for each rung of each trial, with nothing in it that timing could change.
    fn write_rows(&self, mut sheet: csv::Writer<impl Write>) -> csv::Result<()> {
        let (study, resource) = (self.study(), self.search().resource());
        let settings = resource.into_iter().chain(self.keys());
        let scores = ["dev_f1", "dev_f1_sd", "rank", "status", "cause"];
        sheet.write_record(["trial", "rung"].into_iter().chain(settings).chain(scores))?;
        let places = |rung| study.best_at(rung).into_iter().zip(1..).map(move |(trial, rank)| ((trial, rung), rank));
        let ranks: HashMap<_, usize> = (0..self.search().rungs().len()).flat_map(places).collect();
        let winner = study.winner();
        let decimals = |score: Option<f64>| score.map(|score| format!("{score:.4}")).unwrap_or_default();
        for (number, trial) in self.trials.iter().enumerate() {
            for (rung, run) in trial.runs.iter().enumerate() {
                let (status, deviation, cause) = match &run.outcome {
                    Outcome::Running => ("pending", None, ""),
                    Outcome::Failed { cause } => ("failed", None, cause.as_str()),
                    Outcome::Scored { deviation, .. } if rung + 1 < trial.runs.len() => ("promoted", *deviation, ""),
                    Outcome::Scored { deviation, .. } if winner == Some(number) => ("winner", *deviation, ""),
                    Outcome::Scored { deviation, .. } => ("done", *deviation, ""),
                };
                let place = [number, rung].map(|count| count.to_string());
                let values = self.amount(rung).map(|amount| amount.to_string()).into_iter().chain(self.values(number));
                let rank = ranks.get(&(number, rung)).map(usize::to_string).unwrap_or_default();
                let scores = [decimals(run.outcome.f1()), decimals(deviation), rank, status.into(), printable(cause)];
                let fields = place.into_iter().chain(values).chain(scores);
                sheet.write_record(fields.map(|field| as_text(&field).into_owned()))?;
            }
        }
        Ok(sheet.flush()?)
    }

    /// The page's ranking, for the dashboard; `None` until a trial is scored.
    pub(crate) fn ranking(&self) -> Option<maud::Markup> {
        (!self.study().best_at(0).is_empty()).then(|| page::ranking(self))
    }

    /// The best trials, as a table for the terminal.
    pub fn table(&self) -> String {
        let (search, ranking) = (self.search(), self.study().ranking());
        let header = ["trial"].into_iter().chain(self.keys()).chain(search.resource()).chain(["dev F1"]);
        let row = |&ranked: &Ranked| {
            let amount = self.amount(ranked.rung).map(|amount| amount.to_string());
            let values = self.values(ranked.trial).chain(amount).chain([self.score(ranked)]);
            [ranked.trial.to_string()].into_iter().chain(values).collect()
        };
        format!(
            "{}: the best {} of {}, by mean F1 on the dev set\n\n{}\n",
            search.base().name,
            ranking.len().min(TERMINAL_ROWS),
            counted(self.trials.len(), &format!("{} trial", search.sampler())),
            layout(header, ranking.iter().take(TERMINAL_ROWS).map(row)),
        )
    }
}

/// A value as one would type it, without quotes.
fn show(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Float(number) => format!("{number:?}"),
        other => printable(&other.to_string()),
    }
}

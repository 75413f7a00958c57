//! `results.csv`: a row for each cell, and nothing that varies between runs with equal scores.

use std::borrow::Cow;

use evgraft_core::suggest::printable;

use super::{CellState, Scoreboard, summary::METRICS};

impl Scoreboard {
    /// The text of `results.csv`.
    pub fn csv(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_rows(csv::Writer::from_writer(&mut bytes)).expect("rows of one length write into memory");
        bytes
    }

    fn write_rows(&self, mut sheet: csv::Writer<&mut Vec<u8>>) -> csv::Result<()> {
        let experiment = self.experiment();
        let keys = ["method", "target", "seeds", "draw"].into_iter();
        sheet.write_record(keys.chain(METRICS.map(|metric| metric.column)).chain(["scored_on", "status", "cause"]))?;
        let split = experiment.score_on.to_string();
        for (place, state) in self.cells() {
            sheet.write_field(experiment.methods[place.method].name())?;
            sheet.write_field(&*as_text(&self.targets[place.target]))?;
            sheet.write_field(experiment.seeds[place.size].to_string())?;
            sheet.write_field(place.draw.to_string())?;
            for metric in METRICS {
                let score = state.scores().and_then(metric.of);
                sheet.write_field(score.map(|score| format!("{score:.4}")).unwrap_or_default())?;
            }
            let status = match state {
                CellState::Pending => "pending",
                CellState::Failed { .. } => "failed",
                CellState::Done { .. } => "done",
            };
            let cause = printable(state.cause().unwrap_or_default());
            sheet.write_record([&split, status, &as_text(&cause)])?;
        }
        Ok(sheet.flush()?)
    }
}

/// A leading apostrophe stops a spreadsheet from running a field as a formula.
pub(super) fn as_text(field: &str) -> Cow<'_, str> {
    if field.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{field}").into() } else { field.into() }
}

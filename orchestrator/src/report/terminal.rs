//! The paper's Figure 1 and Table 1, as tables for the terminal.

use comfy_table::{CellAlignment, Table, TableComponent, presets};
use evgraft_core::spec::Split;

use super::{
    Scoreboard, counted,
    summary::{F1, Mean},
};

impl Scoreboard {
    /// The tables for the terminal.
    pub fn table(&self) -> String {
        let (experiment, focus) = (self.experiment(), self.focus());
        let by_size = self
            .shown_sizes()
            .into_iter()
            .map(|size| (experiment.seeds[size].to_string(), self.means(F1, self.all_targets(), size)));
        let by_target = self.targets.iter().enumerate();
        let by_target = by_target.map(|(target, name)| (name.clone(), self.means(F1, target..target + 1, focus)));
        let mut text = format!(
            "{}: mean F1 on the {} set, over {} and {}\n\n{}\n\nF1 of each type at {}\n\n{}\n",
            experiment.name,
            experiment.score_on,
            counted(self.targets.len(), "target type"),
            counted(self.draw_count(), "draw"),
            self.layout("seeds", by_size),
            self.seeds(focus),
            self.layout("target", by_target),
        );
        let notes = [
            (self.draw_count() > 1).then(|| "± is the standard deviation over draws.".into()),
            (experiment.score_on == Split::Dev)
                .then(|| "Dev scores are for choosing settings, not for reporting.".into()),
            experiment.chosen_on_dev.then(|| "Dev labels chose the settings.".into()),
            self.hidden_sizes_note(),
            self.unfinished_note(),
        ];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        if !notes.is_empty() {
            text += &format!("\n{}\n", notes.join("\n"));
        }
        text
    }

    fn layout(&self, corner: &str, rows: impl Iterator<Item = (String, Vec<Mean>)>) -> String {
        let header = [corner].into_iter().chain(self.experiment().methods.iter().map(|method| method.name()));
        let show = |mean: Mean| match mean.spread {
            Some(spread) => format!("{mean} ±{:4.1}", spread.deviation),
            None => mean.to_string(),
        };
        layout(header, rows.map(|(label, means)| [label].into_iter().chain(means.into_iter().map(show)).collect()))
    }
}

/// A table whose first column is text, and whose others are set to the right.
pub(super) fn layout<'a>(header: impl Iterator<Item = &'a str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_style(TableComponent::HeaderLines, '─');
    table.set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

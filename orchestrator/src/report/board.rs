//! The state of every cell of a sweep.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use evgraft_core::{
    outcome::{CellDetails, Scores},
    spec::{Experiment, Sweep},
};

use super::{ReportError, counted, grouped};

/// The seed size of the paper's Table 1.
const PAPER_SEEDS: u32 = 100;
/// Tables leave sizes out beyond this many; the chart and the CSV have them all.
const MAX_SHOWN_SIZES: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub enum CellState {
    Pending,
    Failed {
        cause: String,
    },
    /// The table, the CSV and the report's curves need only `scores`. Intervals, mistakes and the cell's files need
    /// `details`, and are left out without them.
    Done {
        scores: Scores,
        details: Option<Arc<CellDetails>>,
    },
}

impl CellState {
    pub(super) fn scores(&self) -> Option<&Scores> {
        if let Self::Done { scores, .. } = self { Some(scores) } else { None }
    }

    pub(super) fn details(&self) -> Option<&CellDetails> {
        if let Self::Done { details, .. } = self { details.as_deref() } else { None }
    }

    pub(super) fn cause(&self) -> Option<&str> {
        if let Self::Failed { cause } = self { Some(cause) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Scoreboard {
    pub(super) sweep: Sweep,
    pub(super) targets: Vec<String>,
    states: Vec<CellState>,
}

/// A cell, by its positions in the experiment's lists.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub method: usize,
    pub target: usize,
    pub size: usize,
    pub draw: usize,
}

impl Scoreboard {
    /// `states` has one entry for each of [`crate::plan::cells`], in that order.
    pub fn new(sweep: Sweep, states: Vec<CellState>) -> Result<Self, ReportError> {
        let (expected, found) = (sweep.experiment().cell_count(), states.len());
        if expected != found {
            return Err(ReportError::CellCount { expected, found });
        }
        Ok(Self::of(sweep, states))
    }

    /// A board that [`Scoreboard::set`] fills in as cells end.
    pub(crate) fn pending(sweep: Sweep) -> Self {
        let states = vec![CellState::Pending; sweep.experiment().cell_count()];
        Self::of(sweep, states)
    }

    fn of(sweep: Sweep, states: Vec<CellState>) -> Self {
        let targets = sweep.experiment().target_names().into_iter().map(String::from).collect();
        Self { sweep, targets, states }
    }

    pub(crate) fn set(&mut self, cell: usize, state: CellState) {
        if let Some(slot) = self.states.get_mut(cell) {
            *slot = state;
        }
    }

    pub(super) fn experiment(&self) -> &Experiment {
        self.sweep.experiment()
    }

    pub(super) fn methods(&self) -> Range<usize> {
        0..self.experiment().methods.len()
    }

    pub(super) fn all_targets(&self) -> Range<usize> {
        0..self.targets.len()
    }

    pub(super) fn draw_count(&self) -> usize {
        self.experiment().draws as usize
    }

    /// The cells that differ only in their draw.
    pub(super) fn draws(&self, method: usize, target: usize, size: usize) -> &[CellState] {
        &self.states[self.first_cell(method, target, size)..][..self.draw_count()]
    }

    /// The number of the first of [`Scoreboard::draws`].
    pub(super) fn first_cell(&self, method: usize, target: usize, size: usize) -> usize {
        ((method * self.targets.len() + target) * self.experiment().seeds.len() + size) * self.draw_count()
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = (Place, &CellState)> {
        let (targets, sizes, draws) = (self.targets.len(), self.experiment().seeds.len(), self.draw_count());
        self.states.iter().enumerate().map(move |(number, state)| {
            let (row, draw) = (number / draws, number % draws);
            (Place { method: row / sizes / targets, target: row / sizes % targets, size: row % sizes, draw }, state)
        })
    }

    pub(super) fn details(&self) -> impl Iterator<Item = (Place, &CellDetails)> {
        self.cells().filter_map(|(place, state)| Some((place, state.details()?)))
    }

    pub(super) fn describe(&self, Place { method, target, size, draw }: Place) -> String {
        format!("{} on {}, {}, draw {draw}", self.experiment().methods[method], self.targets[target], self.seeds(size))
    }

    /// A seed size in words.
    pub(super) fn seeds(&self, size: usize) -> String {
        counted(self.experiment().seeds[size] as usize, "seed")
    }

    /// The size that the headline is given at: the paper's if the sweep has it, and otherwise the largest.
    pub(super) fn focus(&self) -> usize {
        let seeds = &self.experiment().seeds;
        seeds.binary_search(&PAPER_SEEDS).unwrap_or(seeds.len() - 1)
    }

    /// The sizes that tables show: all of them, or an even selection that includes the focus.
    pub(super) fn shown_sizes(&self) -> Vec<usize> {
        let last = self.experiment().seeds.len() - 1;
        let even = (0..MAX_SHOWN_SIZES).map(|step| step * last / (MAX_SHOWN_SIZES - 1));
        even.chain([self.focus()]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A sentence on the sizes that tables leave out, if they leave any out.
    pub(super) fn hidden_sizes_note(&self) -> Option<String> {
        let (shown, all) = (self.shown_sizes().len(), self.experiment().seeds.len());
        (shown < all).then(|| format!("The tables show {shown} of the {all} seed sizes; results.csv has them all."))
    }

    /// A sentence on the cells without scores, if there are any.
    pub(super) fn unfinished_note(&self) -> Option<String> {
        let failed = self.states.iter().filter_map(CellState::cause).count();
        let done = self.states.iter().filter_map(CellState::scores).count();
        let pending = self.states.len() - done - failed;
        (done < self.states.len()).then(|| {
            format!(
                "{} of {} done, {} failed, {} pending. A mean marked * lacks some of its cells, so it cannot be \
                 compared with the others.",
                grouped(done),
                counted(self.states.len(), "cell"),
                grouped(failed),
                grouped(pending)
            )
        })
    }
}

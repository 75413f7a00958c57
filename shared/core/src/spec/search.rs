//! The `[search]` table: which settings to vary, how to draw them, and when to stop a poor trial.

use std::fmt;

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{
    Design, Dimension, Experiment, Invalid, MAX_CELLS, Point, Split,
    experiment::MAX_NAME_CHARS,
    space::{METHOD, blame, check_key, overlay, read_space},
};
use crate::{random, suggest::quoted};

const MAX_TRIALS: usize = 5_000;
const MAX_PARALLEL: usize = 256;
const DEFAULT_TRIALS: usize = 20;
/// TPE learns only from trials that have ended, so it does best with few at a time.
const DEFAULT_TPE_PARALLEL: usize = 4;
const DEFAULT_PARALLEL: usize = 32;
/// How many combinations of the other settings a value is tried with before it is refused.
const COMBINATIONS: usize = 200;
/// What a trial's number and rung may add to the experiment's name.
const SUFFIX_CHARS: usize = 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[search]` table")]
pub(super) struct SearchTable {
    #[serde(default)]
    sampler: Sampler,
    trials: Option<usize>,
    parallel: Option<usize>,
    space: Table,
    halving: Option<Halving>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sampler {
    Grid,
    Random,
    #[default]
    Tpe,
}

impl fmt::Display for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Grid => "grid",
            Self::Random => "random",
            Self::Tpe => "TPE",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[search.halving]` table with `resource`, `least` and `most`")]
struct Halving {
    resource: String,
    least: u32,
    most: u32,
    eta: Option<u32>,
}

/// One round of a search. Without halving there is just one, and it has no amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rung {
    pub trials: usize,
    /// How much of the resource each trial gets.
    pub amount: Option<u32>,
}

/// A search that passed its checks against the experiment that it varies.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub(super) table: SearchTable,
    base: Experiment,
    space: Vec<(String, Dimension)>,
    rungs: Vec<Rung>,
}

impl Search {
    pub(super) fn new(table: SearchTable, base: Experiment) -> Result<Self, Invalid> {
        if base.score_on == Split::Dev {
            let cause = "a search scores its trials on dev and its winner on test: remove `score_on`";
            return Err(Invalid::at(&["score_on"], cause));
        }
        let space = read_space(&table.space, &base)?;
        let trials = count_trials(&table, &space)?;
        within("parallel", table.parallel.unwrap_or(1), 1, MAX_PARALLEL)?;
        let rungs = match &table.halving {
            Some(halving) => halving.rungs(trials, &space, &base)?,
            None => vec![Rung { trials, amount: None }],
        };
        let search = Self { table, base, space, rungs };
        search.check_values()?;
        search.check_cells()?;
        Ok(search)
    }

    /// The experiment with the settings that the spec gives outside `[search]`.
    pub fn base(&self) -> &Experiment {
        &self.base
    }

    pub fn sampler(&self) -> Sampler {
        self.table.sampler
    }

    pub fn space(&self) -> &[(String, Dimension)] {
        &self.space
    }

    /// Never empty.
    pub fn rungs(&self) -> &[Rung] {
        &self.rungs
    }

    pub fn trials(&self) -> usize {
        self.rungs[0].trials
    }

    /// The most trials that run at once.
    pub fn parallel(&self) -> usize {
        self.table.parallel.unwrap_or(if self.sampler() == Sampler::Tpe {
            DEFAULT_TPE_PARALLEL
        } else {
            DEFAULT_PARALLEL
        })
    }

    /// The setting that halving hands out.
    pub fn resource(&self) -> Option<&str> {
        self.table.halving.as_ref().map(|halving| halving.resource.as_str())
    }

    /// The experiment that scores a trial on dev. It is an error if the point's values do not go together.
    pub fn trial(&self, number: usize, point: &Point, rung: usize) -> Result<Experiment, Invalid> {
        let stem: String = self.base.name.chars().take(MAX_NAME_CHARS - SUFFIX_CHARS).collect();
        let name = format!("{stem}, trial {number}, rung {rung}");
        Design { name, score_on: Split::Dev, ..self.design(point, rung)? }.try_into()
    }

    /// The experiment that scores the winner on test.
    pub fn winner(&self, point: &Point) -> Result<Experiment, Invalid> {
        Design { chosen_on_dev: true, ..self.design(point, self.rungs.len() - 1)? }.try_into()
    }

    fn design(&self, point: &Point, rung: usize) -> Result<Design, Invalid> {
        let mut point = point.clone();
        let amount = self.rungs.get(rung).and_then(|rung| rung.amount);
        point.extend(self.resource().zip(amount).map(|(key, amount)| (key.into(), Value::from(amount))));
        overlay(&self.base, &point).map_err(|cause| Invalid::at(&["search"], cause))
    }

    /// Refuses a value that no combination of the other settings makes valid. The rest is for trials to find out.
    fn check_values(&self) -> Result<(), Invalid> {
        let extremes: Vec<_> = self.space.iter().map(|(key, dimension)| (key, dimension.extremes())).collect();
        let mut rng = random::stream("combinations");
        let mut combine = |key: &String, value: &Value| {
            let others =
                extremes.iter().filter_map(|(key, values)| Some(((*key).clone(), values.choose(&mut rng)?.clone())));
            let mut point: Point = others.collect();
            point.insert(key.clone(), value.clone());
            point
        };
        for (key, value) in extremes.iter().flat_map(|(key, values)| values.iter().map(move |value| (*key, value))) {
            let attempts = (0..COMBINATIONS).map(|_| {
                let point = combine(key, value);
                self.trial(0, &point, 0).and_then(|_| self.winner(&point))
            });
            let errors: Option<Vec<Invalid>> = attempts.map(Result::err).collect();
            let Some(errors) = errors else { continue };
            let Some(error) = errors.iter().find(|error| error.keys.join(".") == *key).or(errors.first()) else {
                continue;
            };
            let faulty = error.keys.join(".");
            return Err(if self.resource() == Some(&faulty) {
                Invalid::at(&["search", "halving"], format!("in `[search.halving]`, {error}"))
            } else {
                let is_searched = self.space.iter().any(|(key, _)| *key == faulty);
                let culprit = if is_searched { &faulty } else { key };
                blame(&self.table.space, culprit, &error.to_string())
            });
        }
        Ok(())
    }

    /// The cells of all the trials of a rung.
    pub fn cells_of(&self, rung: &Rung) -> usize {
        let is_searched = self.space.iter().any(|(key, _)| key == METHOD);
        let methods = if is_searched { 1 } else { self.base.methods.len() };
        let draws = rung.amount.filter(|_| self.resource() == Some("draws")).unwrap_or(self.base.draws);
        let factors = [rung.trials, methods, self.base.target_names().len(), self.base.seeds.len(), draws as usize];
        factors.into_iter().fold(1, usize::saturating_mul)
    }

    fn check_cells(&self) -> Result<(), Invalid> {
        match self.rungs.iter().map(|rung| self.cells_of(rung)).fold(0, usize::saturating_add) {
            ..=MAX_CELLS => Ok(()),
            cells => Err(Invalid::at(
                &["search"],
                format!("the trials have {cells} cells in all, and the limit is {MAX_CELLS}"),
            )),
        }
    }
}

fn count_trials(table: &SearchTable, space: &[(String, Dimension)]) -> Result<usize, Invalid> {
    let size = space.iter().try_fold(1_usize, |size, (_, dimension)| Some(size.saturating_mul(dimension.size()?)));
    if table.sampler != Sampler::Grid {
        let size = size.unwrap_or(usize::MAX);
        let trials = table.trials.unwrap_or(DEFAULT_TRIALS.min(size));
        if trials > size {
            let cause = format!("`search.trials` is {trials}, but the space has {size} points: ask for at most {size}");
            return Err(Invalid::at(&["search", "trials"], cause));
        }
        return within("trials", trials, 1, MAX_TRIALS).map(|()| trials);
    }
    if let Some((key, _)) = space.iter().find(|(_, dimension)| dimension.size().is_none()) {
        return Err(blame(&table.space, key, "a grid needs `steps` in a range of real numbers"));
    }
    match (size.unwrap_or(usize::MAX), table.trials) {
        (size, _) if size > MAX_TRIALS => {
            let sizes: Vec<_> = space.iter().filter_map(|(_, dimension)| Some(dimension.size()?.to_string())).collect();
            let cause = format!(
                "the grid has {} points, and the limit is {MAX_TRIALS}: try fewer values, or `sampler = \"tpe\"`",
                sizes.join(" × ")
            );
            Err(Invalid::at(&["search", "space"], cause))
        }
        (size, Some(trials)) if trials != size => {
            let cause =
                format!("`search.trials` is {trials}, but a grid tries all of its {size} points: remove the key");
            Err(Invalid::at(&["search", "trials"], cause))
        }
        (size, _) => Ok(size),
    }
}

/// `key` is the path of a setting under `[search]`.
fn within(key: &str, value: usize, least: usize, most: usize) -> Result<(), Invalid> {
    if (least..=most).contains(&value) {
        return Ok(());
    }
    let keys: Vec<_> = ["search"].into_iter().chain(key.split('.')).collect();
    Err(Invalid::at(&keys, format!("`search.{key}` is {value}, but must be from {least} to {most}")))
}

impl Halving {
    const DEFAULT_ETA: u32 = 3;

    fn rungs(&self, mut trials: usize, space: &[(String, Dimension)], base: &Experiment) -> Result<Vec<Rung>, Invalid> {
        let Self { resource, least, most, eta } = self;
        let eta = eta.unwrap_or(Self::DEFAULT_ETA);
        within("halving.eta", eta as usize, 2, 100)?;
        within("halving.most", *most as usize, 2, MAX_CELLS)?;
        within("halving.least", *least as usize, 1, *most as usize - 1)?;
        let refuse = |cause: String| {
            Invalid::at(
                &["search", "halving", "resource"],
                format!("{} cannot be the resource: {cause}", quoted(resource)),
            )
        };
        if space.iter().any(|(key, _)| key == resource) {
            return Err(refuse("it is in `search.space` too".into()));
        }
        if resource != "draws" {
            check_key(resource, base)
                .map_err(|_| refuse("name `draws` or a method's setting, such as `cnn.epochs`".into()))?;
        }
        overlay(base, &Point::from_iter([(resource.clone(), Value::from(*least))])).map_err(refuse)?;

        // A step that would come within a factor of eta of the most is left out: it would cost nearly as much.
        let steps = std::iter::successors(Some(*least), |amount| {
            Some(amount * eta).filter(|next| next.saturating_mul(eta) <= *most)
        });
        let rung = |amount| {
            let rung = Rung { trials, amount: Some(amount) };
            trials = trials.div_ceil(eta as usize);
            rung
        };
        Ok(steps.chain([*most]).map(rung).collect())
    }
}

//! The experiment: the part of a spec that names no file, and the rules that make it valid.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    hash::Hash,
    ops::Deref,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Method;
use crate::{
    cnn::CnnSettings,
    suggest::{hint, quoted},
    task::EventType,
};

/// The most cells (methods × targets × seed sizes × draws) that one sweep may have.
pub const MAX_CELLS: usize = 1_000_000;
/// Every task lists every type, so a sweep's size grows with the square of this.
const MAX_TYPES: usize = 1_000;
pub(super) const MAX_NAME_CHARS: usize = 200;

/// An experiment's settings before they are checked. [`Experiment::try_from`] checks them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Design {
    pub name: String,
    pub methods: Vec<Method>,
    /// The sizes of the seed sets; ascending in an [`Experiment`].
    pub seeds: Vec<u32>,
    pub draws: u32,
    /// Each type's corpus labels, in the spec's order.
    pub types: IndexMap<String, Vec<String>>,
    /// The types that take a turn as the target; `None` is all of them.
    pub targets: Option<Vec<String>>,
    #[serde(default)]
    pub cnn: CnnSettings,
    #[serde(default)]
    pub random_seed: u64,
    #[serde(default)]
    pub score_on: Split,
    /// Dev labels chose these settings, which the report then says.
    #[serde(default)]
    pub chosen_on_dev: bool,
}

/// The corpus that cells are scored on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Split {
    #[default]
    Test,
    /// For choosing settings, so that the test set stays unseen.
    Dev,
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Test => "test",
            Self::Dev => "dev",
        })
    }
}

/// A [`Design`] that passed its checks. Its fields are read through `Deref`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Design")]
pub struct Experiment(Design);

/// A setting that makes no experiment.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Invalid {
    /// The keys that lead to the setting, and its position if it is in a list.
    pub(super) keys: Vec<String>,
    pub(super) item: Option<usize>,
    cause: String,
}

impl Invalid {
    pub(super) fn at(keys: &[&str], cause: impl Into<String>) -> Self {
        Self { keys: keys.iter().map(|&key| key.into()).collect(), item: None, cause: cause.into() }
    }

    fn item(self, item: usize) -> Self {
        Self { item: Some(item), ..self }
    }
}

impl Experiment {
    /// The names of the types that take a turn as the target.
    pub fn target_names(&self) -> Vec<&str> {
        match &self.targets {
            Some(targets) => targets.iter().map(String::as_str).collect(),
            None => self.types.keys().map(String::as_str).collect(),
        }
    }

    /// Every type, in the spec's order.
    pub fn event_types(&self) -> impl Iterator<Item = EventType> {
        self.types
            .iter()
            .map(|(name, labels)| EventType { name: name.clone(), labels: labels.iter().cloned().collect() })
    }

    pub fn cell_count(&self) -> usize {
        let factors = [self.methods.len(), self.target_names().len(), self.seeds.len(), self.draws as usize];
        factors.into_iter().fold(1, usize::saturating_mul)
    }

    /// Whether any method reads the word vectors and the `[cnn]` table.
    pub fn uses_cnn(&self) -> bool {
        self.methods.iter().any(|method| method.uses_cnn())
    }
}

impl Deref for Experiment {
    type Target = Design;

    fn deref(&self) -> &Design {
        &self.0
    }
}

impl TryFrom<Design> for Experiment {
    type Error = Invalid;

    fn try_from(mut design: Design) -> Result<Self, Invalid> {
        check_name(&["name"], "`name`", &design.name)?;
        check_list(&["methods"], design.methods.iter().map(|method| method.name()))?;
        check_list(&["seeds"], &design.seeds)?;
        if design.draws == 0 {
            return Err(Invalid::at(&["draws"], "`draws` is 0, but must be at least 1"));
        }
        check_types(&design.types)?;
        if let Some(targets) = &design.targets {
            check_targets(targets, &design.types)?;
        }
        design.cnn.check().map_err(|bad| Invalid::at(&["cnn", bad.key], bad.to_string()))?;
        design.seeds.sort_unstable();

        let experiment = Self(design);
        match experiment.cell_count() {
            ..=MAX_CELLS => Ok(experiment),
            cells => Err(Invalid::at(
                &["draws"],
                format!("methods × targets × seeds × draws makes {cells} cells, and the limit is {MAX_CELLS}"),
            )),
        }
    }
}

fn check_name(keys: &[&str], what: &str, name: &str) -> Result<(), Invalid> {
    if name.trim().is_empty() {
        Err(Invalid::at(keys, format!("{what} is blank")))
    } else if name.chars().count() > MAX_NAME_CHARS {
        Err(Invalid::at(keys, format!("{what} is longer than {MAX_NAME_CHARS} characters")))
    } else if name.contains(char::is_control) {
        Err(Invalid::at(keys, format!("{what} holds a control character: {}", quoted(name))))
    } else {
        Ok(())
    }
}

/// Refuses a list that is empty or repeats an item.
pub(super) fn check_list<T: Copy + Eq + Hash + fmt::Display>(
    keys: &[&str],
    items: impl IntoIterator<Item = T>,
) -> Result<(), Invalid> {
    let key = quoted(&keys.join("."));
    let mut seen = HashSet::new();
    for (position, item) in items.into_iter().enumerate() {
        if !seen.insert(item) {
            return Err(Invalid::at(keys, format!("{key} lists {} twice", quoted(&item.to_string()))).item(position));
        }
    }
    if seen.is_empty() { Err(Invalid::at(keys, format!("{key} is empty: list at least one value"))) } else { Ok(()) }
}

fn check_types(types: &IndexMap<String, Vec<String>>) -> Result<(), Invalid> {
    if !(1..=MAX_TYPES).contains(&types.len()) {
        let cause = format!("`[types]` has {} types, but must have from 1 to {MAX_TYPES}", types.len());
        return Err(Invalid::at(&["types"], cause));
    }
    let mut owners = HashMap::new();
    for (name, labels) in types {
        let keys = ["types", name];
        check_name(&keys, "a type's name", name)?;
        check_list(&keys, labels)?;
        for (position, label) in labels.iter().enumerate() {
            if let Some(owner) = owners.insert(label, name) {
                let (label, owner, name) = (quoted(label), quoted(owner), quoted(name));
                let cause = format!("the label {label} is under both {owner} and {name}: keep it under one type");
                return Err(Invalid::at(&keys, cause).item(position));
            }
        }
    }
    Ok(())
}

fn check_targets(targets: &[String], types: &IndexMap<String, Vec<String>>) -> Result<(), Invalid> {
    check_list(&["targets"], targets)?;
    match targets.iter().enumerate().find(|(_, target)| !types.contains_key(*target)) {
        None => Ok(()),
        Some((position, target)) => {
            let hint = hint(target, types.keys().map(String::as_str));
            let cause = format!("the target {} is not a type under `[types]`{hint}", quoted(target));
            Err(Invalid::at(&["targets"], cause).item(position))
        }
    }
}

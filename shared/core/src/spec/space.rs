//! The settings that a search varies, and the values that each may take.

use serde::Deserialize;
use toml::{Table, Value};

use super::{Design, Experiment, Invalid, experiment::check_list, file::explain};
use crate::suggest::{hint, quoted};

const MAX_DIMENSIONS: usize = 32;
const MAX_CHOICES: usize = 200;
/// The key under which each trial runs one of the spec's methods.
pub(super) const METHOD: &str = "method";
/// A drawn number keeps this many digits of its range, so that it reads and types well.
const DIGITS: f64 = 4.0;

/// A value for each searched setting, by a key such as `cnn.maps`.
pub type Point = Table;

#[derive(Clone, Debug, PartialEq)]
pub enum Dimension {
    Choices(Vec<Value>),
    Range(Range),
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub low: f64,
    pub high: f64,
    pub log: bool,
    /// Whether the setting takes only whole numbers.
    pub whole: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RangeTable {
    low: f64,
    high: f64,
    #[serde(default)]
    log: bool,
    steps: Option<usize>,
}

impl Range {
    /// The number that lies `share` of the way from `low` to `high`.
    pub fn at(self, share: f64) -> Value {
        let (low, high) = (self.scale(self.low), self.scale(self.high));
        let scaled = low + share * (high - low);
        self.rounded(if self.log { scaled.exp() } else { scaled })
    }

    /// The inverse of [`Range::at`].
    pub fn share(self, number: f64) -> f64 {
        (self.scale(number) - self.scale(self.low)) / (self.scale(self.high) - self.scale(self.low))
    }

    /// Rounding would give the whole numbers at the ends half the chance of the others.
    fn widened(self) -> Self {
        if self.whole { Self { low: self.low - 0.499, high: self.high + 0.499, ..self } } else { self }
    }

    fn scale(self, number: f64) -> f64 {
        if self.log { number.ln() } else { number }
    }

    fn rounded(self, number: f64) -> Value {
        if self.whole {
            return Value::Integer(number.round() as i64);
        }
        let narrowness = (self.low.abs().max(self.high.abs()) / (self.high - self.low)).log10().floor().max(0.0);
        let decimals = (DIGITS + narrowness) as usize - 1;
        Value::Float(format!("{number:.decimals$e}").parse().unwrap_or(number).clamp(self.low, self.high))
    }
}

impl Dimension {
    /// How many values there are; `None` for a range of real numbers.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Choices(choices) => Some(choices.len()),
            Self::Range(range) => range.whole.then(|| ((range.high - range.low) as usize).saturating_add(1)),
        }
    }

    /// One of the [`Dimension::size`] values, in order.
    pub fn nth(&self, index: usize) -> Value {
        match self {
            Self::Choices(choices) => choices[index.min(choices.len() - 1)].clone(),
            Self::Range(range) => range.rounded(range.low + index as f64),
        }
    }

    /// The value at a position from 0 to 1. Uniform positions give the distribution that the spec asks for.
    pub fn at(&self, position: f64) -> Value {
        match self {
            Self::Choices(choices) => self.nth((position * choices.len() as f64) as usize),
            Self::Range(range) => range.widened().at(position),
        }
    }

    /// The inverse of [`Dimension::at`]; `None` for a value of another kind.
    pub fn position(&self, value: &Value) -> Option<f64> {
        match self {
            Self::Choices(choices) => choices
                .iter()
                .position(|choice| choice == value)
                .map(|index| (index as f64 + 0.5) / choices.len() as f64),
            Self::Range(range) => number(value).map(|number| range.widened().share(number)),
        }
    }

    /// Whether neighbouring positions hold like values: a range, or numbers that are listed in order.
    pub fn is_ordered(&self) -> bool {
        let Self::Choices(choices) = self else { return true };
        let numbers: Option<Vec<f64>> = choices.iter().map(number).collect();
        numbers.is_some_and(|numbers| numbers.is_sorted() || numbers.iter().rev().is_sorted())
    }

    /// The values that stand for all the others when the space is checked.
    pub(super) fn extremes(&self) -> Vec<Value> {
        match self {
            Self::Choices(choices) => choices.clone(),
            Self::Range(range) => vec![range.rounded(range.low), range.rounded(range.high)],
        }
    }

    fn read(key: &str, value: &Value, base: &Experiment) -> Result<Self, String> {
        let RangeTable { low, high, log, steps } = match value {
            Value::Array(choices) if choices.len() > MAX_CHOICES => {
                return Err(format!("it lists {} values, and the limit is {MAX_CHOICES}", choices.len()));
            }
            Value::Array(choices) => return Ok(Self::Choices(choices.clone())),
            Value::Table(table) => table.clone().try_into().map_err(|error| explain(error.message()))?,
            _ => return Err("expected a list of values to try, or a range such as `{ low = 1, high = 9 }`".into()),
        };
        if !(low < high && (high - low).is_finite()) {
            return Err(format!("`low` is {low} and `high` is {high}, but both must be finite, and `low` the smaller"));
        }
        if log && low <= 0.0 {
            return Err(format!("`low` is {low}, but must be above 0 in a range with `log = true`"));
        }
        // The setting's type decides, so that `{ low = 1, high = 5 }` can be a range of real numbers.
        let takes_fractions = overlay(base, &Point::from_iter([(key.into(), Value::Float(0.5))])).is_ok();
        let range = Range { low, high, log, whole: !takes_fractions && low.fract() == 0.0 && high.fract() == 0.0 };
        match steps {
            None => Ok(Self::Range(range)),
            Some(steps @ 2..=MAX_CHOICES) => {
                let mut choices: Vec<_> = (0..steps).map(|step| range.at(step as f64 / (steps - 1) as f64)).collect();
                choices.dedup();
                Ok(Self::Choices(choices))
            }
            Some(steps) => Err(format!("`steps` is {steps}, but must be from 2 to {MAX_CHOICES}")),
        }
    }
}

fn number(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_integer().map(|whole| whole as f64))
}

/// Reads `[search.space]`, whose keys may be dotted or quoted.
pub(super) fn read_space(table: &Table, base: &Experiment) -> Result<Vec<(String, Dimension)>, Invalid> {
    let entries = table.iter().flat_map(|(key, value)| match value {
        Value::Table(inner) if !key.contains('.') && !inner.contains_key("low") => {
            inner.iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        _ => vec![(key.clone(), value)],
    });
    let entries: Vec<_> = entries.collect();
    check_list(&["search", "space"], entries.iter().map(|(key, _)| key))?;
    if entries.len() > MAX_DIMENSIONS {
        let cause = format!("`search.space` has {} settings, and the limit is {MAX_DIMENSIONS}", entries.len());
        return Err(Invalid::at(&["search", "space"], cause));
    }
    let read = |(key, value): (String, &Value)| {
        let refuse = |cause: String| blame(table, &key, &cause);
        check_key(&key, base).map_err(refuse)?;
        let dimension = Dimension::read(&key, value, base).map_err(refuse)?;
        let shown: Vec<_> = dimension.extremes().iter().map(Value::to_string).collect();
        check_list(&[&key], &shown).map_err(|invalid| refuse(invalid.to_string()))?;
        for value in dimension.extremes() {
            overlay(base, &Point::from_iter([(key.clone(), value)])).map_err(refuse)?;
        }
        Ok((key, dimension))
    };
    entries.into_iter().map(read).collect()
}

/// An error at the line of `[search.space]` that has `key`.
pub(super) fn blame(space: &Table, key: &str, cause: &str) -> Invalid {
    let nested = key.split_once('.').filter(|_| !space.contains_key(key));
    let keys = [vec!["search", "space"], nested.map_or(vec![key], |(table, name)| vec![table, name])].concat();
    Invalid::at(&keys, format!("cannot search {}: {cause}", quoted(key)))
}

/// The keys outside the methods' tables say what is measured, so trials that differed in them could not be compared.
pub(super) fn check_key(key: &str, base: &Experiment) -> Result<(), String> {
    let root = to_table(base)?;
    let is_settings = |name: &str| name != "types" && root.get(name).is_some_and(Value::is_table);
    match key.split_once('.') {
        None if key == METHOD => Ok(()),
        Some(("cnn", _)) if !base.uses_cnn() => Err("none of `methods` reads the `[cnn]` table".into()),
        Some((table, _)) if is_settings(table) => Ok(()),
        _ => {
            let name = key.rsplit('.').next().unwrap_or(key);
            let mut valid: Vec<_> = root.keys().filter(|key| is_settings(key)).map(|t| format!("{t}.{name}")).collect();
            valid.retain(|key| {
                let probe = overlay(base, &Point::from_iter([(key.clone(), Value::Boolean(true))]));
                !probe.is_err_and(|cause| cause.starts_with("unknown key"))
            });
            valid.extend(key.starts_with(METHOD).then(|| METHOD.into()));
            let hint = hint(key, valid.iter().map(String::as_str));
            Err(format!("a search varies `{METHOD}` and the methods' settings, such as `cnn.dropout`{hint}"))
        }
    }
}

/// `base` with other values for some settings. It goes through serde, and so serves every table that a spec has.
pub(super) fn overlay(base: &Design, point: &Point) -> Result<Design, String> {
    let mut root = to_table(base)?;
    for (key, value) in point {
        let (table, name, value) = match key.split_once('.') {
            Some((table, name)) => (root.get_mut(table).and_then(Value::as_table_mut), name, value.clone()),
            None if key == METHOD => (Some(&mut root), "methods", Value::Array(vec![value.clone()])),
            None => (Some(&mut root), key.as_str(), value.clone()),
        };
        table.ok_or_else(|| format!("there is no setting {}", quoted(key)))?.insert(name.into(), value);
    }
    let design: Design = root.try_into().map_err(|error| explain(error.message()))?;
    match design.methods.iter().find(|method| !base.methods.contains(method)) {
        Some(method) => Err(format!("`{method}` is not among the spec's `methods`: add it there")),
        None => Ok(Design { types: base.types.clone(), random_seed: base.random_seed, ..design }),
    }
}

/// Without the types, which may be many, and the random seed, which may be too large for TOML.
fn to_table(design: &Design) -> Result<Table, String> {
    let bare = Design { types: Default::default(), random_seed: 0, ..design.clone() };
    Table::try_from(bare).map_err(|error| error.to_string())
}

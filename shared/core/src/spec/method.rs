//! The methods that a sweep can compare.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::experiment::Invalid;
use crate::{
    suggest::{hint, quoted},
    task::{CnnRecipe, Detector},
};

#[derive(Clone, Copy)]
pub struct Method {
    name: &'static str,
    kind: Kind,
    learns_from_auxiliary: bool,
}

/// How a method's detector is made, and so which of the spec's settings it depends on.
#[derive(Clone, Copy)]
enum Kind {
    Plain(fn() -> Detector),
    Cnn(fn(CnnRecipe) -> Detector),
}

impl Method {
    pub const ALL: &[Self] = &[
        Self { name: "lookup", kind: Kind::Plain(|| Detector::Lookup), learns_from_auxiliary: false },
        Self { name: "cnn-target", kind: Kind::Cnn(Detector::CnnTarget), learns_from_auxiliary: false },
        Self { name: "cnn-union", kind: Kind::Cnn(Detector::CnnUnion), learns_from_auxiliary: true },
        Self { name: "cnn-two-stage", kind: Kind::Cnn(Detector::CnnTwoStage), learns_from_auxiliary: true },
    ];

    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it reads the word vectors and the `[cnn]` table.
    pub fn uses_cnn(self) -> bool {
        matches!(self.kind, Kind::Cnn(_))
    }

    /// Whether it is meaningless without triggers of the auxiliary types.
    pub fn learns_from_auxiliary(self) -> bool {
        self.learns_from_auxiliary
    }

    /// `None` when the method needs the recipe and there is none.
    pub(super) fn detector(self, cnn: Option<CnnRecipe>) -> Option<Detector> {
        match self.kind {
            Kind::Plain(make) => Some(make()),
            Kind::Cnn(make) => cnn.map(make),
        }
    }
}

impl PartialEq for Method {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Method {}

impl fmt::Debug for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name)
    }
}

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        Self::ALL.iter().copied().find(|method| method.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|method| method.name).collect();
            let (hint, all) = (hint(name, names.iter().copied()), names.join(", "));
            Invalid::at(&["methods"], format!("unknown method {}{hint} (valid: {all})", quoted(name)))
        })
    }
}

impl<'de> Deserialize<'de> for Method {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Serialize for Method {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

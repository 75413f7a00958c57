//! A search as a client submits it and the store keeps it: a sweep, a dev set, and the settings to vary.

use serde::{Deserialize, Serialize};

use super::{Invalid, Point, Search, Sweep, search::SearchTable};
use crate::id::ArtifactId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Parts", into = "Parts")]
pub struct Tuning {
    parts: Parts,
    search: Search,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Parts {
    /// Scored on test, with the settings that are not searched.
    sweep: Sweep,
    /// What trials train on: the training set, less the dev set if that was cut from it.
    trial_train: ArtifactId,
    dev: ArtifactId,
    search: SearchTable,
    /// The tables that name the files, which only the winner's spec needs.
    #[serde(default)]
    sources: String,
}

impl Tuning {
    pub fn new(
        sweep: Sweep,
        search: Search,
        [trial_train, dev]: [ArtifactId; 2],
        sources: String,
    ) -> Result<Self, Invalid> {
        Parts { sweep, trial_train, dev, search: search.table, sources }.try_into()
    }

    pub fn search(&self) -> &Search {
        &self.search
    }

    /// The sweep that the search varies.
    pub fn base(&self) -> &Sweep {
        &self.parts.sweep
    }

    /// The corpora that trials train on and are scored on.
    pub fn trial_corpora(&self) -> [ArtifactId; 2] {
        [self.parts.trial_train, self.parts.dev]
    }

    /// Every artifact that must be uploaded before the search can run.
    pub fn artifacts(&self) -> Vec<ArtifactId> {
        [self.base().artifacts(), self.trial_corpora().into()].concat()
    }

    /// The sweep of one rung of one trial. It does not name the test set.
    pub fn trial(&self, number: usize, point: &Point, rung: usize) -> Result<Sweep, Invalid> {
        let [train, dev] = self.trial_corpora();
        Sweep::new(self.search.trial(number, point, rung)?, train, dev, self.base().vectors())
    }

    /// The sweep that trains the winner on the whole training set, and scores it on test.
    pub fn winner(&self, point: &Point) -> Result<Sweep, Invalid> {
        let base = self.base();
        Sweep::new(self.search.winner(point)?, base.train(), base.scored(), base.vectors())
    }

    /// A spec that gives [`Tuning::winner`].
    pub fn winner_spec(&self, point: &Point) -> Result<String, Invalid> {
        let settings = toml::to_string(&self.search.winner(point)?)
            .map_err(|error| Invalid::at(&[], format!("the winner's settings have no TOML form: {error}")))?;
        Ok(format!("# The winner of a search: dev labels chose these settings.\n{settings}\n{}", self.parts.sources))
    }
}

impl TryFrom<Parts> for Tuning {
    type Error = Invalid;

    fn try_from(parts: Parts) -> Result<Self, Invalid> {
        if parts.dev == parts.sweep.scored() {
            let cause = "the dev set is the test set, and a search must not see that: name another in `corpus.dev`, \
                         or none to have one cut from the training set";
            return Err(Invalid::at(&["corpus", "dev"], cause));
        }
        if parts.trial_train == parts.sweep.scored() {
            let cause = "the trials' training set is the test set, and a search must not see that";
            return Err(Invalid::at(&["corpus", "train"], cause));
        }
        Ok(Self { search: Search::new(parts.search.clone(), parts.sweep.experiment().clone())?, parts })
    }
}

impl From<Tuning> for Parts {
    fn from(tuning: Tuning) -> Self {
        tuning.parts
    }
}

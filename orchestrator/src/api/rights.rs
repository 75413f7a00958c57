//! Who is calling, and which right each call needs.

use std::{collections::BTreeSet, fmt, str::FromStr};

use evgraft_core::suggest::quoted;
use serde::{Deserialize, Serialize};
use tonic::{Request, Status};

use Needs::{AnyOf, Nothing};
use Right::{Admin, Read, Submit, Work};

/// Every method that is served. One that is not here is refused.
pub(super) const METHODS: &[(&str, Needs)] = &[
    ("grpc.health.v1.Health/Check", Nothing),
    ("grpc.health.v1.Health/Watch", Nothing),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", AnyOf(&Right::ALL)),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", AnyOf(&Right::ALL)),
    ("evgraft.v1.ArtifactService/DownloadArtifact", AnyOf(&[Read, Work])),
    ("evgraft.v1.ArtifactService/HasArtifacts", AnyOf(&[Read, Submit, Work])),
    ("evgraft.v1.ArtifactService/ImportCorpus", AnyOf(&[Submit])),
    ("evgraft.v1.ArtifactService/UploadArtifact", AnyOf(&[Submit, Work])),
    ("evgraft.v1.FleetService/ListWorkers", AnyOf(&[Read])),
    ("evgraft.v1.ResultService/ExportSweep", AnyOf(&[Read])),
    ("evgraft.v1.ResultService/ListLosses", AnyOf(&[Read])),
    ("evgraft.v1.ResultService/ListPredictions", AnyOf(&[Read])),
    ("evgraft.v1.SearchService/CancelSearch", AnyOf(&[Submit, Admin])),
    ("evgraft.v1.SearchService/DeleteSearch", AnyOf(&[Submit, Admin])),
    ("evgraft.v1.SearchService/GetSearch", AnyOf(&[Read])),
    ("evgraft.v1.SearchService/ListSearches", AnyOf(&[Read])),
    ("evgraft.v1.SearchService/ListTrials", AnyOf(&[Read])),
    ("evgraft.v1.SearchService/SubmitSearch", AnyOf(&[Submit])),
    ("evgraft.v1.SearchService/WatchSearch", AnyOf(&[Read])),
    ("evgraft.v1.SweepService/CancelSweep", AnyOf(&[Submit, Admin])),
    ("evgraft.v1.SweepService/DeleteSweep", AnyOf(&[Submit, Admin])),
    ("evgraft.v1.SweepService/GetSweep", AnyOf(&[Read])),
    ("evgraft.v1.SweepService/ListCells", AnyOf(&[Read])),
    ("evgraft.v1.SweepService/ListSweeps", AnyOf(&[Read])),
    ("evgraft.v1.SweepService/PlanSweep", AnyOf(&[Submit])),
    ("evgraft.v1.SweepService/RetrySweep", AnyOf(&[Submit, Admin])),
    ("evgraft.v1.SweepService/SubmitSweep", AnyOf(&[Submit])),
    ("evgraft.v1.SweepService/WatchSweep", AnyOf(&[Read])),
    ("evgraft.v1.WorkerService/Work", AnyOf(&[Work])),
];

#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    AnyOf(&'static [Right]),
}

pub(super) fn needs(path: &str) -> Option<Needs> {
    let method = path.strip_prefix('/')?;
    METHODS.iter().find(|(name, _)| *name == method).map(|&(_, needs)| needs)
}

/// No right implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Right {
    /// To see jobs, results, workers, the dashboard and the metrics.
    Read,
    /// To upload inputs, and to start and manage one's own jobs.
    Submit,
    /// To run tasks.
    Work,
    /// To manage others' jobs.
    Admin,
}

impl Right {
    pub const ALL: [Self; 4] = [Read, Submit, Work, Admin];
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Read => "read",
            Submit => "submit",
            Work => "work",
            Admin => "admin",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{} is no right: expected read, submit, work or admin", quoted(.0))]
pub struct UnknownRight(String);

impl FromStr for Right {
    type Err = UnknownRight;

    fn from_str(text: &str) -> Result<Self, UnknownRight> {
        let known = Self::ALL.into_iter().find(|right| right.to_string().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| UnknownRight(text.into()))
    }
}

impl TryFrom<String> for Right {
    type Error = UnknownRight;

    fn try_from(text: String) -> Result<Self, UnknownRight> {
        text.parse()
    }
}

impl From<Right> for String {
    fn from(right: Right) -> Self {
        right.to_string()
    }
}

/// It is in the extensions of every request that needs a right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The token's name; `None` on a server without a tokens file.
    pub name: Option<String>,
    pub rights: BTreeSet<Right>,
}

impl Caller {
    /// Whoever may use a server without a tokens file may do everything.
    pub fn anonymous() -> Self {
        Self { name: None, rights: Right::ALL.into() }
    }

    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("this call needs a token"))
    }

    fn has(&self, right: Right) -> bool {
        self.rights.contains(&right)
    }

    fn may_act_for(&self, owner: &str) -> bool {
        self.has(Admin) || self.name.as_deref() == Some(owner)
    }

    /// The owner of a new job: the token's name, unless the caller asks for another and may.
    pub(super) fn owner_for(&self, asked: String) -> Result<String, Status> {
        match &self.name {
            Some(name) if asked.is_empty() => Ok(name.clone()),
            _ if self.may_act_for(&asked) => Ok(asked),
            _ => Err(Status::permission_denied(format!("only an admin may submit in the name of {}", quoted(&asked)))),
        }
    }

    /// Refuses to cancel, retry or delete someone else's sweep or search.
    pub(super) fn require_own(&self, kind: &str, id: u64, owner: &str) -> Result<(), Status> {
        if self.may_act_for(owner) {
            return Ok(());
        }
        let cause = format!("{kind} {id} belongs to {}, and only its owner or an admin may change it", quoted(owner));
        Err(Status::permission_denied(cause))
    }

    /// Says why not, if it has none of `rights`.
    pub(crate) fn require(&self, rights: &[Right]) -> Result<(), String> {
        if rights.iter().any(|&right| self.has(right)) {
            return Ok(());
        }
        let rights: Vec<_> = rights.iter().map(|right| format!("`{right}`")).collect();
        let name = quoted(self.name.as_deref().unwrap_or_default());
        Err(format!("the token {name} lacks the right {}", rights.join(" or ")))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_table_has_exactly_the_methods_of_the_protocol() {
        let mut declared = Vec::new();
        for file in prost_types::FileDescriptorSet::decode(evgraft_proto::DESCRIPTORS).unwrap().file {
            for service in &file.service {
                let name = format!("{}.{}", file.package(), service.name());
                declared.extend(service.method.iter().map(|method| format!("{name}/{}", method.name())));
            }
        }
        let mut listed: Vec<_> =
            METHODS.iter().map(|(name, _)| *name).filter(|name| !name.starts_with("grpc.")).collect();
        declared.sort();
        listed.sort();
        assert_eq!(listed, declared);
    }
}

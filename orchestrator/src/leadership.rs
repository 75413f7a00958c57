//! An orchestrator's life as a series of terms. A term starts from the store and ends at the first fault that leaves the
//! memory in doubt, so there is one way to recover from any of them.
//!
//! ```text
//! standby ── takes the seat, loads the jobs ──▶ leader
//!    ▲                                            │
//!    └──── lease lost, or a store has failed ─────┘
//! ```

mod alone;
#[cfg(feature = "etcd")]
mod elected;
mod guard;
mod protection;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

pub use alone::Alone;
#[cfg(feature = "etcd")]
pub use elected::Elected;
use evgraft_core::stored::Stored;
use futures::future::BoxFuture;
use guard::Guard;
pub use protection::{Protection, Safeguard};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    api::{Listener, Role, ServeError},
    artifacts::{ArtifactError, Artifacts, Marker, Place, PlaceError},
    fleet::{Fleet, FleetError, Unfinished},
    schedule::Policy,
    store::{Records, Store, StoreError},
};

/// The pause after a fault, in which a healthier orchestrator can take the seat. It doubles while terms are short.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const STEADY_TERM: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum LeadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Artifact(#[from] ArtifactError),
    #[error(transparent)]
    Place(#[from] PlaceError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error(transparent)]
    Serve(ServeError),
    #[error("{0} has lost the marker that it had when this orchestrator started: is it still mounted?")]
    MarkerLost(String),
    #[error(
        "this fleet uses {0}, which this orchestrator lacks: is `--config` missing? To lower the fleet's protection on \
         purpose, stop its other orchestrators and start this one once with `--lower-protection`"
    )]
    Unprotected(&'static str),
}

impl From<ServeError> for LeadError {
    fn from(error: ServeError) -> Self {
        if let ServeError::Fleet(error) = error { Self::Fleet(error) } else { Self::Serve(error) }
    }
}

impl LeadError {
    /// Whether a new term would only meet it again.
    fn is_lasting(&self) -> bool {
        matches!(
            self,
            Self::Serve(_)
                | Self::Unprotected(_)
                | Self::Store(StoreError::Record { .. })
                | Self::Fleet(FleetError::Store(StoreError::Record { .. }))
        )
    }
}

type Reply<'a, T> = BoxFuture<'a, Result<T, LeadError>>;
/// The URL of the orchestrator that leads, if it is another one.
type Leader = watch::Sender<Option<String>>;

/// The right to write to a fleet's state, which one orchestrator has at a time.
pub trait Seat: Send + Sync {
    /// Whether others may hold it, so that being a standby is no fault.
    fn is_shared(&self) -> bool;

    /// Reads a key of the fleet's state without holding the seat.
    fn peek<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>>;

    /// Checks that `place` is where this fleet keeps its artifacts, or makes it so. Returns its marker, if it needs one.
    fn join<'a>(&'a self, place: &'a Place) -> Reply<'a, Option<Marker>>;

    /// Waits for the seat. `upkeep` gets the tasks that keep it, which end only when it is lost.
    fn take<'a>(&'a self, leader: &'a Leader, upkeep: &'a mut JoinSet<StoreError>) -> Reply<'a, Arc<dyn Store>>;

    fn resign(&self) -> BoxFuture<'_, ()>;
}

/// Random, and kept in the fleet's state.
#[derive(Serialize, Deserialize)]
struct FleetId(u128);

impl Stored for FleetId {
    const KIND: &'static str = "fleet";
    const VERSION: u32 = 1;
}

/// Dropping it cuts its fleet off from the store.
struct Term {
    fleet: Arc<Fleet>,
    faults: Faults,
    _store: Arc<dyn Store>,
}

struct Faults {
    upkeep: JoinSet<StoreError>,
    reported: mpsc::Receiver<LeadError>,
}

impl Faults {
    /// Runs `work` until it ends or the term does.
    async fn during<T, E: Into<LeadError>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, LeadError> {
        tokio::select! {
            biased;
            Some(lost) = self.upkeep.join_next() => Err(lost.map_or_else(|error| FleetError::from(error).into(), LeadError::from)),
            Some(fault) = self.reported.recv() => Err(fault),
            done = work => done.map_err(Into::into),
        }
    }
}

pub struct Orchestrator {
    seat: Arc<dyn Seat>,
    place: Place,
    marker: Option<Marker>,
    policy: Policy,
    safeguard: Safeguard,
    leader: Leader,
    first_term: Option<Term>,
}

impl Orchestrator {
    /// It fails for whatever is wrong at the start. With a seat of its own, it has loaded the jobs when this returns.
    pub async fn start(
        seat: Arc<dyn Seat>,
        place: Place,
        policy: Policy,
        safeguard: Safeguard,
    ) -> Result<Self, LeadError> {
        safeguard.check(&*seat).await?;
        let marker = seat.join(&place).await?;
        let mut orchestrator =
            Self { seat, place, marker, policy, safeguard, leader: Leader::new(None), first_term: None };
        if orchestrator.seat.is_shared() {
            guard::probe(&*orchestrator.place.blobs()).await?;
        } else {
            orchestrator.first_term = Some(orchestrator.begin_term().await?);
        }
        Ok(orchestrator)
    }

    /// Leads whenever it can, and stands by otherwise. It returns only for what waiting cannot mend.
    pub async fn run(mut self, listener: &Listener) -> Result<Infallible, LeadError> {
        let mut pause = FIRST_PAUSE;
        let mut next = match self.first_term.take() {
            Some(term) => Ok(term),
            None => self.stand_by(listener, self.begin_term()).await,
        };
        loop {
            let fault = match next {
                Ok(mut term) => {
                    tracing::info!("leading");
                    let began = Instant::now();
                    let Err(fault) = term.faults.during(listener.serve(Role::Leader(term.fleet))).await;
                    tracing::warn!("stepping down");
                    if began.elapsed() > STEADY_TERM {
                        pause = FIRST_PAUSE;
                    }
                    fault
                }
                Err(fault) => fault,
            };
            if fault.is_lasting() {
                return Err(fault);
            }
            tracing::error!("{fault}; trying again");
            self.leader.send_replace(None);
            let recover = async {
                self.seat.resign().await;
                tokio::time::sleep(pause).await;
                self.begin_term().await
            };
            next = self.stand_by(listener, recover).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn stand_by(
        &self,
        listener: &Listener,
        until: impl Future<Output = Result<Term, LeadError>>,
    ) -> Result<Term, LeadError> {
        tokio::select! {
            term = until => term,
            Err(error) = listener.serve(Role::Standby { leader: self.leader.subscribe() }) => Err(error.into()),
        }
    }

    async fn begin_term(&self) -> Result<Term, LeadError> {
        let mut upkeep = JoinSet::new();
        let store = self.seat.take(&self.leader, &mut upkeep).await?;
        let (report, reported) = mpsc::channel(1);
        let guard = Arc::new(Guard {
            store: Arc::downgrade(&store),
            limits: store.limits(),
            blobs: self.place.blobs(),
            report,
        });
        let load = async {
            self.safeguard.check_and_record(&*guard).await?;
            // With no leader, no task uses up its retries on an artifact store that is down.
            guard::probe(&*guard.blobs).await?;
            if self.marker.is_some() && self.place.marker().await? != self.marker {
                return Err(LeadError::MarkerLost(self.place.name().into()));
            }
            Ok(Fleet::open(Records(guard.clone()), Artifacts(guard.clone()), self.policy, Unfinished::Resume).await?)
        };
        let mut faults = Faults { upkeep, reported };
        Ok(Term { fleet: faults.during(load).await?, faults, _store: store })
    }
}

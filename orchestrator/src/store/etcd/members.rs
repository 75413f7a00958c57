//! Calls to etcd. They go to one member until it fails, and then to the next.

use std::{
    error::Error as _,
    iter,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use etcd_client::{Client, ConnectOptions, Error, Txn, TxnResponse};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tonic::{Code, Status};

/// For how long a call is repeated.
const PATIENCE: Duration = Duration::from_secs(20);
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, thiserror::Error)]
pub enum EtcdError {
    #[error("etcd at {url} does not answer: {cause}")]
    Unavailable { url: String, cause: String },
    #[error("etcd at {url} refused a call: {cause}")]
    Refused { url: String, cause: String },
    #[error(
        "etcd is out of space (its NOSPACE alarm is on), and work goes on once it has room: run `etcdctl compact` and \
         `etcdctl defrag --cluster`, or raise its --quota-backend-bytes, and then run `etcdctl alarm disarm`"
    )]
    Full,
    #[error("this orchestrator no longer holds the leader's lease")]
    Deposed,
}

pub(super) struct Members {
    members: Vec<Member>,
    options: ConnectOptions,
    current: AtomicUsize,
}

/// Each has a client of its own, since a balanced one would go on sending calls to a member that is frozen.
struct Member {
    url: String,
    client: Mutex<Option<Client>>,
}

pub(super) struct Retries {
    deadline: Instant,
    warned: bool,
}

impl Retries {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + PATIENCE, warned: false }
    }

    /// Waits for the time of the next attempt, or gives the error back if there is to be none.
    pub async fn after(&mut self, error: EtcdError) -> Result<(), EtcdError> {
        if !matches!(error, EtcdError::Unavailable { .. }) || Instant::now() > self.deadline {
            return Err(error);
        }
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!("{error}; trying again");
        }
        sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

impl Members {
    /// There is at least one URL.
    pub fn new(urls: Vec<String>, options: ConnectOptions) -> Self {
        let members = urls.into_iter().map(|url| Member { url, client: Mutex::default() }).collect();
        Self { members, options, current: AtomicUsize::new(0) }
    }

    pub async fn txn_once(&self, txn: Txn) -> Result<TxnResponse, EtcdError> {
        self.attempt(CALL_TIMEOUT, |client| transact(client, txn)).await
    }

    /// The transaction must be safe to repeat.
    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse, EtcdError> {
        self.call(|client| transact(client, txn.clone())).await
    }

    /// Repeats a call until a member answers it, for up to [`PATIENCE`].
    pub async fn call<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn(Client) -> F,
    ) -> Result<T, EtcdError> {
        let mut retries = Retries::new();
        loop {
            let error = match self.attempt(CALL_TIMEOUT, &call).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            retries.after(error).await?;
        }
    }

    pub async fn attempt<T, F: Future<Output = Result<T, Error>>>(
        &self,
        limit: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, EtcdError> {
        let turn = self.current.load(Ordering::Relaxed);
        let member = &self.members[turn % self.members.len()];
        let answer = timeout(limit, async { call(member.client(&self.options).await?).await }).await;
        let error = match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the call timed out").into())) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        if matches!(&error, Error::GRpcStatus(status) if needs_new_token(status)) {
            member.client.lock().await.take();
        }
        let error = classify(member.url.clone(), error);
        if matches!(error, EtcdError::Unavailable { .. }) {
            // Calls that fail together move on by one member.
            self.current.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed).ok();
        }
        Err(error)
    }
}

impl Member {
    async fn client(&self, options: &ConnectOptions) -> Result<Client, Error> {
        let mut client = self.client.lock().await;
        match &*client {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(Client::connect([&self.url], Some(options.clone())).await?).clone()),
        }
    }
}

pub(super) async fn transact(client: Client, txn: Txn) -> Result<TxnResponse, Error> {
    // Callers bound a reply by the number of keys that they ask for.
    client.kv_client().max_decoding_message_size(usize::MAX).txn(txn).await
}

/// The client renews a token that has expired, but not one that a change to etcd's users or roles has outdated.
fn needs_new_token(status: &Status) -> bool {
    status.code() == Code::Unauthenticated || status.message().contains("revision of auth store is old")
}

fn classify(url: String, error: Error) -> EtcdError {
    let status = match error {
        Error::GRpcStatus(status) => status,
        // What the client makes of a lease that has run out.
        Error::LeaseKeepAliveError(_) => return EtcdError::Deposed,
        other => return EtcdError::Unavailable { url, cause: other.to_string() },
    };
    let root = iter::successors(status.source(), |&error| error.source()).last();
    let cause = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
    match status.code() {
        Code::ResourceExhausted if cause.contains("database space exceeded") => EtcdError::Full,
        Code::InvalidArgument
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::NotFound
        | Code::OutOfRange
            if !needs_new_token(&status) =>
        {
            EtcdError::Refused { url, cause }
        }
        _ => EtcdError::Unavailable { url, cause },
    }
}

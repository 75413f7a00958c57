//! Every request passes here: its host, its origin and its token are checked, and it goes to gRPC or to the pages.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    response::{IntoResponse, Response},
};
use blake3::Hash;
use evgraft_core::security::Token;
use evgraft_proto::{DESCRIPTORS, LEADER_KEY};
use tokio::time::{Instant, sleep};
use tonic::{Status, service::Routes};
use tonic_health::ServingStatus;
use tower::ServiceExt;

use super::{
    Access, Caller, Role, ServeError,
    rights::{self, METHODS, Needs},
    services,
};
use crate::web::Dashboard;

/// How long a connection may stay without showing a valid token.
const STRANGER_TIME: Duration = Duration::from_secs(30);
/// How soon a stream ends after its token is revoked.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One connection.
pub(super) struct Visitor {
    /// It came in clear text to a server that has TLS.
    lacks_tls: bool,
    /// Who it has been taken for, by the digest of the token that it showed.
    admitted: Mutex<HashMap<Option<Hash>, Caller>>,
}

impl Visitor {
    pub fn new(lacks_tls: bool) -> Self {
        Self { lacks_tls, admitted: Mutex::default() }
    }

    fn admitted(&self) -> MutexGuard<'_, HashMap<Option<Hash>, Caller>> {
        self.admitted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the connection should be closed, and says why.
    pub async fn unwelcome(&self, access: &Access) -> &'static str {
        let arrived = Instant::now();
        loop {
            sleep(RECHECK_INTERVAL).await;
            let admitted = self.admitted();
            let holds = |(digest, was): (&Option<Hash>, &Caller)| {
                access
                    .caller(digest.as_ref())
                    .is_some_and(|is| is.name == was.name && is.rights.is_superset(&was.rights))
            };
            if admitted.is_empty() && arrived.elapsed() > STRANGER_TIME {
                return "it showed no valid token";
            }
            if !admitted.iter().all(holds) {
                return "its token was revoked";
            }
        }
    }
}

pub(super) struct Gate {
    access: Arc<Access>,
    role: Role,
    grpc: Router,
    dashboard: Dashboard,
}

impl Gate {
    pub async fn new(access: Arc<Access>, role: Role) -> Result<Self, ServeError> {
        let (routes, status) = match &role {
            Role::Leader(fleet) => (services(fleet), ServingStatus::Serving),
            Role::Standby { .. } => (Routes::default(), ServingStatus::NotServing),
        };
        let (reporter, health) = tonic_health::server::health_reporter();
        let names: BTreeSet<_> = METHODS.iter().filter_map(|(method, _)| Some(method.split_once('/')?.0)).collect();
        for name in names.into_iter().filter(|name| is_evgraft(name)).chain([""]) {
            reporter.set_service_status(name, status).await;
        }
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes =
            routes.add_service(health).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
        let dashboard = Dashboard::new(access.clone(), role.clone());
        Ok(Self { access, role, dashboard, grpc: routes.prepare().into_axum_router() })
    }

    pub async fn answer(&self, request: Request, visitor: &Visitor) -> Response {
        // Probes come by a pod's address, which no certificate names.
        match (request.uri().path(), &self.role) {
            ("/healthz", _) | ("/readyz", Role::Leader(_)) => return "ok\n".into_response(),
            ("/readyz", _) => return (StatusCode::SERVICE_UNAVAILABLE, "not the leader\n").into_response(),
            _ => {}
        }
        let is_grpc = text(request.headers(), "content-type").is_some_and(|kind| kind.starts_with("application/grpc"));
        if let Some(refusal) = self.refusal(&request, visitor) {
            return if is_grpc {
                Status::permission_denied(refusal).into_http()
            } else {
                (StatusCode::FORBIDDEN, format!("{refusal}\n")).into_response()
            };
        }
        let digest = bearer(request.headers()).map(|token| token.digest());
        let digest = if is_grpc { digest } else { digest.or_else(|| self.dashboard.session(&request)) };
        let caller = self.access.caller(digest.as_ref());
        if let Some(caller) = &caller {
            // A server without tokens takes any, and must not keep them all.
            let key = digest.filter(|_| self.access.caller(None).is_none());
            visitor.admitted().insert(key, caller.clone());
        }
        let mut response = if is_grpc {
            self.call(request, caller).await.unwrap_or_else(Status::into_http)
        } else {
            self.dashboard.answer(request, caller).await
        };
        if let Some(leader) = self.role.leader_url().and_then(|url| HeaderValue::try_from(url).ok()) {
            response.headers_mut().insert(LEADER_KEY, leader);
        }
        response
    }

    /// Why a request is refused whoever sends it.
    fn refusal(&self, request: &Request, visitor: &Visitor) -> Option<&'static str> {
        let headers = request.headers();
        if visitor.lacks_tls {
            return Some("this orchestrator uses TLS: its address starts with https://");
        }
        let named = request.uri().authority().map(Authority::as_str).or(text(headers, "host"));
        let Some(named) = named.and_then(|named| named.parse::<Authority>().ok()) else {
            return Some("the request names no host");
        };
        if !self.access.answers_to(named.host()) {
            return Some("this orchestrator answers only to loopback addresses and to the names in its certificate");
        }
        let own_origin = format!("{}://{named}", self.access.scheme());
        let is_foreign = |origin: &HeaderValue| !origin.as_bytes().eq_ignore_ascii_case(own_origin.as_bytes());
        // A link from elsewhere may open a page in a tab: the other site cannot read it, and no GET changes anything.
        let is_link = request.method() == Method::GET
            && (text(headers, "sec-fetch-mode"), text(headers, "sec-fetch-dest"))
                == (Some("navigate"), Some("document"));
        let from_elsewhere =
            text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
        (headers.get(header::ORIGIN).is_some_and(is_foreign) || from_elsewhere && !is_link)
            .then_some("requests from other sites are refused")
    }

    async fn call(&self, mut request: Request, caller: Option<Caller>) -> Result<Response, Status> {
        let needs =
            rights::needs(request.uri().path()).ok_or_else(|| Status::unimplemented("there is no such method"))?;
        if let Needs::AnyOf(rights) = needs {
            let caller = caller.ok_or_else(|| {
                Status::unauthenticated(if request.headers().contains_key(header::AUTHORIZATION) {
                    "the orchestrator does not know this token: it is wrong, or was revoked"
                } else {
                    "the orchestrator needs a token: set `token_file` or EVGRAFT_TOKEN"
                })
            })?;
            caller.require(rights).map_err(Status::permission_denied)?;
            request.extensions_mut().insert(caller);
        }
        if matches!(self.role, Role::Standby { .. }) && is_evgraft(&request.uri().path()[1..]) {
            return Err(Status::unavailable("not the leader"));
        }
        // No handler has a use for the token, so none can log it.
        request.headers_mut().remove(header::AUTHORIZATION);
        let Ok(response) = self.grpc.clone().oneshot(request).await;
        Ok(response)
    }
}

fn is_evgraft(service: &str) -> bool {
    service.starts_with("evgraft.")
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn bearer(headers: &HeaderMap) -> Option<Token> {
    let (scheme, token) = text(headers, "authorization")?.split_once(' ')?;
    Token::parse(token).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}

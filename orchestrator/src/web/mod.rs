//! The dashboard and the metrics. They only read, and the gate has already checked the host and the origin.

mod boards;
mod census;
mod layout;
mod login;
mod metrics;
mod overview;
mod search;
mod sweep;
mod workers;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, FromRequestParts, Request},
    http::{HeaderName, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use blake3::Hash;
use boards::Boards;
use layout::Page;
use login::Sessions;
use maud::html;
use tower::ServiceExt;

use crate::{
    api::{Access, Caller, Right, Role},
    fleet::{Fleet, FleetError},
    report,
};

const MOST_FORM_BYTES: usize = 4096;
const HEADERS: [(HeaderName, &str); 6] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

struct Site {
    access: Arc<Access>,
    role: Role,
    sessions: Sessions,
    boards: Boards,
}

pub(crate) struct Dashboard {
    site: Arc<Site>,
    router: Router,
}

impl Dashboard {
    pub fn new(access: Arc<Access>, role: Role) -> Self {
        let site = Arc::new(Site { sessions: Sessions::new(&access), access, role, boards: Boards::default() });
        let file = |kind, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
        let router = Router::new()
            .route("/", get(overview::page))
            .route("/sweeps/{id}", get(sweep::page))
            .route("/sweeps/{id}/cells", get(sweep::cells))
            .route("/searches", get(search::list))
            .route("/searches/{id}", get(search::page))
            .route("/workers", get(workers::page))
            .route("/metrics", get(metrics::text))
            .route("/login", post(login::sign_in))
            .route("/logout", post(login::sign_out))
            .route("/report.css", file("text/css; charset=utf-8", report::live::STYLE))
            .route("/dashboard.css", file("text/css; charset=utf-8", include_str!("dashboard.css")))
            .route("/live.js", file("text/javascript; charset=utf-8", include_str!("live.js")))
            .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
            .fallback(async || Page::notice(StatusCode::NOT_FOUND, "No such page", html! {}))
            .layer(DefaultBodyLimit::max(MOST_FORM_BYTES))
            .with_state(site.clone());
        Self { site, router }
    }

    /// The digest of the token with which this browser signed in.
    pub fn session(&self, request: &Request) -> Option<Hash> {
        self.site.sessions.find(request.headers())
    }

    pub async fn answer(&self, mut request: Request, caller: Option<Caller>) -> Response {
        if let Some(caller) = caller {
            request.extensions_mut().insert(caller);
        }
        let Ok(mut response) = self.router.clone().oneshot(request).await;
        response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// A caller with the right to read. A handler gets at the fleet only through this.
struct Reader {
    name: Option<String>,
    fleet: Arc<Fleet>,
}

impl FromRequestParts<Arc<Site>> for Reader {
    type Rejection = Page;

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site>) -> Result<Self, Page> {
        let Role::Leader(fleet) = &site.role else { return Err(standby(site.role.leader_url())) };
        let here = request.uri.path_and_query().map_or("/", |here| here.as_str());
        let caller: &Caller =
            request.extensions.get().ok_or_else(|| login::form(StatusCode::UNAUTHORIZED, here, None))?;
        caller.require(&[Right::Read]).map_err(|cause| login::form(StatusCode::FORBIDDEN, here, Some(&cause)))?;
        Ok(Self { name: caller.name.clone(), fleet: fleet.clone() })
    }
}

fn standby(leader: Option<String>) -> Page {
    let leader = leader.filter(|url| url.starts_with("https://") || url.starts_with("http://"));
    let advice = html! {
        @match leader {
            Some(url) => p { "The dashboard is on the leader: " a href=(url) { (url) } },
            None => p { "No leader is elected at the moment. This page will say when one is." },
        }
    };
    Page::notice(StatusCode::SERVICE_UNAVAILABLE, "This orchestrator is a standby", advice).live()
}

impl From<FleetError> for Page {
    fn from(error: FleetError) -> Self {
        let (status, title) = match error {
            FleetError::UnknownJob(_) | FleetError::UnknownSearch(_) => (StatusCode::NOT_FOUND, "No such job"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "This page cannot be shown"),
        };
        Self::notice(status, title, html! { p.soft { (error) } p { a href="/" { "All jobs" } } })
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, axum::response::Html(self.render().into_string())).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_standby_points_to_the_leader_and_reports_only_its_role() {
        let (leader, known) = tokio::sync::watch::channel(None);
        let dashboard = Dashboard::new(Arc::default(), Role::Standby { leader: known });
        let get = async |path| {
            let request = Request::get(path).body(axum::body::Body::empty()).unwrap();
            let body = dashboard.answer(request, Some(Caller::anonymous())).await.into_body();
            String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap()
        };
        assert!(get("/").await.contains("No leader is elected"));
        leader.send_replace(Some("https://leader.test:1".into()));
        assert!(get("/workers").await.contains(r#"href="https://leader.test:1""#));
        assert!(get("/metrics").await.ends_with("evgraft_leader 0\n# EOF\n"));
    }
}

//! Signing in. The cookie holds a session that opens only the pages, never the token, which may open more.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use blake3::Hash;
use cookie::{Cookie, SameSite};
use evgraft_core::security::Token;
use maud::html;
use serde::Deserialize;

use super::{Page, Site};
use crate::api::{Access, Right};

const SESSION_TIME: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 1000;

struct Session {
    /// The digests of the cookie's value, and of the token that was shown for it.
    id: Hash,
    token: Hash,
    started: Instant,
}

pub(super) struct Sessions {
    /// The prefix makes a browser refuse such a cookie from a neighbouring domain.
    cookie_name: &'static str,
    secure: bool,
    /// Oldest first.
    open: Mutex<VecDeque<Session>>,
}

impl Sessions {
    pub fn new(access: &Access) -> Self {
        let secure = access.scheme() == "https";
        Self { cookie_name: if secure { "__Host-evgraft" } else { "evgraft" }, secure, open: Mutex::default() }
    }

    fn open(&self) -> MutexGuard<'_, VecDeque<Session>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn id(&self, headers: &HeaderMap) -> Option<Hash> {
        let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
        let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == self.cookie_name)?;
        Some(Token::parse(cookie.value())?.digest())
    }

    pub fn find(&self, headers: &HeaderMap) -> Option<Hash> {
        let id = self.id(headers)?;
        let is_it = |session: &&Session| session.id == id && session.started.elapsed() < SESSION_TIME;
        self.open().iter().find(is_it).map(|session| session.token)
    }

    fn start(&self, token: Hash) -> Cookie<'static> {
        let (id, mut open) = (Token::generate(), self.open());
        if open.len() == MOST_SESSIONS {
            open.pop_front();
        }
        open.push_back(Session { id: id.digest(), token, started: Instant::now() });
        self.cookie(id.expose().into())
    }

    fn cookie(&self, value: String) -> Cookie<'static> {
        let cookie = Cookie::build((self.cookie_name, value)).path("/").secure(self.secure);
        cookie.http_only(true).same_site(SameSite::Strict).build()
    }
}

pub(super) fn form(status: StatusCode, next: &str, problem: Option<&str>) -> Page {
    let form = html! {
        form.login method="post" action="/login" {
            p.soft { "Paste a token that has the right to read. It is in the file " code { "token" } " of your credentials." }
            @if let Some(problem) = problem { p.notice role="alert" { "Not signed in: " (problem) "." } }
            input type="hidden" name="next" value=(next);
            label for="token" { "Token" }
            input #token type="password" name="token" autocomplete="current-password" required autofocus;
            button { "Sign in" }
        }
    };
    Page::notice(status, "Sign in", form)
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
}

pub(super) async fn sign_in(State(site): State<Arc<Site>>, Form(given): Form<SignIn>) -> Result<Response, Page> {
    let is_own_page = |path: &&str| {
        let plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/?=&".contains(&byte));
        plain && path.starts_with('/') && !path.starts_with("//")
    };
    let next = Some(given.next.as_str()).filter(is_own_page).unwrap_or("/");
    let unknown = || form(StatusCode::UNAUTHORIZED, next, Some("this token is wrong, or was revoked"));
    let digest = Token::parse(&given.token).ok_or_else(unknown)?.digest();
    let caller = site.access.caller(Some(&digest)).ok_or_else(unknown)?;
    caller.require(&[Right::Read]).map_err(|cause| form(StatusCode::FORBIDDEN, next, Some(&cause)))?;
    Ok(redirect(&site.sessions.start(digest), next))
}

pub(super) async fn sign_out(State(site): State<Arc<Site>>, headers: HeaderMap) -> Response {
    let id = site.sessions.id(&headers);
    site.sessions.open().retain(|session| Some(session.id) != id);
    let mut cookie = site.sessions.cookie(String::new());
    cookie.make_removal();
    redirect(&cookie, "/")
}

fn redirect(cookie: &Cookie, path: &str) -> Response {
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(path)).into_response()
}

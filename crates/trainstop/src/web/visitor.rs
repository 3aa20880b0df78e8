//! Who is at the browser, and what they have posted. Every page and every form goes through here.

use std::collections::HashMap;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use maud::{Markup, html};
use trainstop_core::{Caller, Digest, Member, Problem, ProblemKind};
use trainstop_gate::Gate;

use super::{frame, signin};
use crate::api::request::read_body;
use crate::api::response::status_of;
use crate::server::Door;

pub const SESSION: &str = "session";
/// The most that someone who is not signed in may post.
const MAX_STRANGER_BYTES: usize = 64 << 10;

/// A person who is signed in.
pub struct Visitor {
    pub gate: Gate,
    pub member: Member,
    pub caller: Caller,
    pub secret: String,
    /// The page's own path and query.
    pub here: String,
}

/// The fields of a query, or of a form that came from one of our own pages.
#[derive(Default)]
pub struct Fields(HashMap<String, String>);

/// A form that a signed-in person has posted.
pub struct Posted(pub Visitor, pub Fields);

/// A form from anyone.
pub struct Open(pub HeaderMap, pub Fields);

/// A problem, as a page.
pub struct Trouble(pub Problem);

pub type Page = Result<Response, Trouble>;

impl Visitor {
    pub fn of(door: &Door, headers: &HeaderMap, here: String) -> Result<Option<Self>, Problem> {
        let Some(secret) = cookie(door, headers, SESSION) else { return Ok(None) };
        let member = door.gate.session(&secret)?.map(|session| session.member);
        Ok(member.map(|member| Self {
            gate: door.gate.clone(),
            caller: Caller::Person(member.clone()),
            member,
            secret,
            here,
        }))
    }

    pub fn csrf_field(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(csrf_token(&self.secret)); }
    }

    pub fn query(&self) -> Fields {
        Fields::parse(self.here.split_once('?').unwrap_or_default().1.as_bytes())
    }
}

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// As it was sent.
    pub fn exact(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Trimmed, and absent if that leaves nothing.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.exact(name).map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }
}

/// Whoever is not signed in is asked to at the same address, so a link survives that.
impl FromRequestParts<Door> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        let visitor =
            Self::of(door, &parts.headers, here.to_owned()).map_err(|problem| Trouble(problem).into_response())?;
        let (status, notice) = if parts.method.is_safe() {
            (StatusCode::OK, None)
        } else {
            (StatusCode::FORBIDDEN, Some("You had been signed out, so nothing was done."))
        };
        visitor.ok_or_else(|| (status, signin::page(door, here, notice)).into_response())
    }
}

impl FromRequest<Door> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, door: &Door) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let visitor = Visitor::from_request_parts(&mut parts, door).await?;
        // Encoding can treble an argument.
        let fields = form(Request::from_parts(parts, body), door, 3 * door.gate.policy().limits().request_bytes).await;
        let fields = fields.map_err(|problem| Trouble(problem).into_response())?;
        if Digest::of(fields.text("csrf")) != Digest::of(csrf_token(&visitor.secret)) {
            let problem = ProblemKind::Forbidden
                .because("That page was from an earlier sign-in, so nothing was done. Go back and reload it.");
            return Err(Trouble(problem).into_response());
        }
        Ok(Self(visitor, fields))
    }
}

impl FromRequest<Door> for Open {
    type Rejection = Trouble;

    async fn from_request(request: Request, door: &Door) -> Result<Self, Trouble> {
        Ok(Self(request.headers().clone(), form(request, door, MAX_STRANGER_BYTES).await?))
    }
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        let body = html! { h1 { "That did not work" } p role="alert" { (self.0.detail) } a.button href="/" { "Go to the inbox" } };
        (page_status(self.0.kind), frame::bare("That did not work", body)).into_response()
    }
}

/// A browser takes 401 for a call to ask for a password.
pub fn page_status(kind: ProblemKind) -> StatusCode {
    if kind == ProblemKind::Unauthenticated { StatusCode::FORBIDDEN } else { status_of(kind) }
}

pub fn csrf_token(secret: &str) -> String {
    Digest::of_parts(["csrf", secret]).to_string()
}

pub fn cookie(door: &Door, headers: &HeaderMap, purpose: &str) -> Option<String> {
    let (name, _) = cookie_name(door, purpose);
    let all = headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok()).flat_map(Cookie::split_parse);
    all.flatten().find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

/// It is `Lax`, so that a link in a notice arrives signed in.
pub fn set_cookie(door: &Door, purpose: &str, value: &str, seconds: u32) -> (HeaderName, String) {
    let (name, is_secure) = cookie_name(door, purpose);
    let cookie = Cookie::build((name, value)).path("/").http_only(true).secure(is_secure).same_site(SameSite::Lax);
    (SET_COOKIE, cookie.max_age(Duration::seconds(seconds.into())).to_string())
}

/// Cookies know no ports, so two gates on one machine need different names.
fn cookie_name(door: &Door, purpose: &str) -> (String, bool) {
    let base = door.gate.base_url();
    let (is_secure, port) =
        (base.starts_with("https:"), url::Url::parse(&base).ok().and_then(|url| url.port_or_known_default()));
    (format!("{}trainstop-{purpose}-{}", if is_secure { "__Host-" } else { "" }, port.unwrap_or_default()), is_secure)
}

/// Every browser names the origin of what it posts.
async fn form(request: Request, door: &Door, max_bytes: usize) -> Result<Fields, Problem> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_ours =
        |origin: &str| origin == door.gate.base_url() || origin.split_once("://").map(|(_, host)| host) == header(HOST);
    if !header(ORIGIN).is_some_and(is_ours) {
        return Err(
            ProblemKind::Forbidden.because("That did not come from one of this gate's pages, so nothing was done.")
        );
    }
    Ok(Fields::parse(&read_body(&mut body.into_data_stream(), max_bytes).await?))
}

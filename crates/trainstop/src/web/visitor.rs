//! These extractors identify the person at the browser and read the forms that they post. They check the session, the
//! form's origin and its CSRF token, so that page handlers do not have to.

use std::collections::HashMap;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use trainstop_core::state::sign_in::SessionSecrets;
use trainstop_core::{Caller, Digest, Problem, ProblemKind, SignedInPerson};
use trainstop_engine::Gate;

use super::cookies::{self, SESSION, csrf_token};
use super::{error_page, signin};
use crate::door::Door;
use crate::door::request::read_form_body;
use crate::door::response::status_of;

/// The size of the largest form that a person who is not signed in may post.
const MAX_ANONYMOUS_FORM_BYTES: usize = 64 << 10;

/// A person who is signed in.
pub struct Visitor {
    pub gate: Gate,
    pub member: SignedInPerson,
    pub caller: Caller,
    pub secrets: SessionSecrets,
    /// The page's own path and query.
    pub path_and_query: String,
}

/// The fields of a query, or of a form that came from one of our own pages.
#[derive(Default)]
pub struct FormFields(HashMap<String, String>);

/// A form that a signed-in person has posted.
pub struct SignedInForm(pub Visitor, pub FormFields);

/// A form that can be posted without signing in, with the secrets that the browser sent. A new session is bound to
/// those secrets.
pub struct AnonymousForm(pub SessionSecrets, pub FormFields);

/// An error that a page handler returns. It is shown as an HTML page.
pub struct PageError(pub Problem);

pub type PageResult = Result<Response, PageError>;

impl Visitor {
    fn of(door: &Door, secrets: SessionSecrets, here: &str) -> Result<Option<Self>, PageError> {
        let Some(session) = door.gate.sign_in().session(&secrets)? else { return Ok(None) };
        let (member, here) = (session.member, here.to_owned());
        Ok(Some(Self {
            gate: door.gate.clone(),
            caller: Caller::Person(member.clone()),
            member,
            secrets,
            path_and_query: here,
        }))
    }

    pub fn csrf_field(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(csrf_token(&self.secrets)); }
    }

    pub fn query(&self) -> FormFields {
        FormFields::parse(self.path_and_query.split_once('?').unwrap_or_default().1.as_bytes())
    }
}

impl FormFields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Returns a field's value exactly as it was sent.
    pub fn exact(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Returns a field's trimmed value, or `None` if the field is missing or blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.exact(name).map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }
}

/// A person who is not signed in gets the sign-in page at the URL that they asked for, so that a link still works after
/// they sign in.
impl FromRequestParts<Door> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, door: &Door) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        let visitor = match cookies::secrets(door, &parts.headers, None) {
            Some(secrets) => Self::of(door, secrets, here).map_err(PageError::into_response)?,
            None if cookies::get(door, &parts.headers, SESSION).is_some() => {
                return Err(signin::ask_for_key(door, here));
            }
            None => None,
        };
        visitor.ok_or_else(|| signin::page(door, here, None))
    }
}

impl FromRequest<Door> for SignedInForm {
    type Rejection = Response;

    async fn from_request(request: Request, door: &Door) -> Result<Self, Response> {
        let here = request.uri().path_and_query().map_or("/", |here| here.as_str()).to_owned();
        let posted = Self::read(request, door, &here).await.map_err(PageError::into_response)?;
        posted.ok_or_else(|| {
            let page = signin::page(door, &here, Some("You had been signed out, so nothing was done."));
            (StatusCode::FORBIDDEN, page).into_response()
        })
    }
}

impl SignedInForm {
    /// Reads the form and checks its CSRF token. Returns `None` if the sender is not signed in.
    async fn read(request: Request, door: &Door, here: &str) -> Result<Option<Self>, PageError> {
        let headers = request.headers().clone();
        // The session key is in the body. Check the cookie first, so that a person who is not signed in cannot make the
        // gate read a large body.
        if !door.gate.sign_in().is_session_cookie(&cookies::get(door, &headers, SESSION).unwrap_or_default())? {
            return Ok(None);
        }
        // Percent-encoding can triple the size of an argument.
        let fields = read_form(request, door, 3 * door.gate.policy().limits().request_bytes).await?;
        let Some(secrets) = cookies::secrets(door, &headers, cookies::key_in(fields.text("csrf"))) else {
            return Ok(None);
        };
        let Some(visitor) = Visitor::of(door, secrets, here)? else { return Ok(None) };
        if Digest::of(fields.text("csrf")) != Digest::of(csrf_token(&visitor.secrets)) {
            let detail = "That page was from an earlier sign-in, so nothing was done. Open it again.";
            return Err(ProblemKind::Forbidden.because(detail).into());
        }
        Ok(Some(Self(visitor, fields)))
    }
}

impl FromRequest<Door> for AnonymousForm {
    type Rejection = PageError;

    async fn from_request(request: Request, door: &Door) -> Result<Self, PageError> {
        let headers = request.headers().clone();
        let fields = read_form(request, door, MAX_ANONYMOUS_FORM_BYTES).await?;
        let secrets = cookies::secrets(door, &headers, fields.get("key"));
        Ok(Self(secrets.ok_or_else(|| ProblemKind::Forbidden.because(signin::NEEDS_SCRIPTS))?, fields))
    }
}

impl From<Problem> for PageError {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        error_page::of(self.0)
    }
}

/// Returns the HTTP status of an error page. 401 becomes 403, because a browser treats 401 as a request to prompt for a
/// password.
pub fn page_status(kind: ProblemKind) -> StatusCode {
    if kind == ProblemKind::Unauthenticated { StatusCode::FORBIDDEN } else { status_of(kind) }
}

/// Reads a posted form, after checking that its `Origin` header names this gate. Every browser sends that header with a
/// POST, so a request without it is refused.
async fn read_form(request: Request, door: &Door, max_bytes: usize) -> Result<FormFields, Problem> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_ours =
        |origin: &str| origin == door.gate.base_url() || origin.split_once("://").map(|(_, host)| host) == header(HOST);
    if !header(ORIGIN).is_some_and(is_ours) {
        return Err(
            ProblemKind::Forbidden.because("That did not come from one of this gate's pages, so nothing was done.")
        );
    }
    Ok(FormFields::parse(&read_form_body(&mut body.into_data_stream(), max_bytes).await?))
}

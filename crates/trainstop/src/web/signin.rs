//! Signing in: by a passkey, an invitation, an OpenID provider or a token.

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use trainstop_core::ProblemKind;
use trainstop_core::account::{CEREMONY_SECONDS, SESSION_SECONDS};

use super::frame;
use super::text::shown;
use super::visitor::{Fields, Open, Page, Posted, SESSION, Visitor, cookie, csrf_token, page_status, set_cookie};
use crate::api::request::{Id, invalid};
use crate::api::response::{self, Answered};
use crate::server::Door;
use crate::text::segment;

pub const CALLBACK: &str = "/signin/callback";
const TRIP: &str = "trip";

/// `back` is the page that was asked for.
pub fn page(door: &Door, back: &str, notice: Option<&str>) -> Response {
    let provider = door.gate.policy().oidc().map(|oidc| oidc.address.url.host_str().unwrap_or_default().to_owned());
    let main = html! {
        h1 { "Sign in" }
        (trouble_spot(door, notice))
        div.buttons {
            @if let Some(provider) = &provider { a.button.go href=(provider_link(back, false)) { "Sign in with " (provider) } }
            button.go[provider.is_none()] type="button" data-passkey="sign-in" data-back=(own_page(back)) { "Sign in with a passkey" }
        }
        details {
            summary { "Use a token" }
            form method="post" action="/signin/token" {
                input type="hidden" name="back" value=(back);
                label for="token" { "Your token" }
                input #token type="password" name="token" autocomplete="off" required;
                button { "Sign in" }
            }
        }
        p.dim { "No passkey yet? Whoever runs the gate can make you a link, with " code { "trainstop invite" } "." }
    };
    frame::bare("Sign in", main)
}

pub fn provider_link(back: &str, is_step_up: bool) -> String {
    format!("/signin/oidc?back={}{}", segment(back), if is_step_up { "&fresh=1" } else { "" })
}

/// Opening the link does not use it up, since a mail scanner opens it too.
pub async fn invitation(State(door): State<Door>, Id(secret): Id) -> Page {
    let Some(person) = door.gate.invited(&secret)? else {
        return Ok(
            (StatusCode::GONE, page(&door, "/", Some("That link has been used, or has expired."))).into_response()
        );
    };
    let main = html! {
        h1 { "Welcome, " (shown(&person)) }
        p { "Here you decide what an AI agent may do. A passkey lets you come back with your fingerprint, face or PIN, and approve critical actions." }
        (trouble_spot(&door, None))
        form.buttons method="post" {
            button.go type="button" data-passkey="enrol" data-invitation=(secret) { "Create a passkey" }
            button.quiet { "Go on without one, for today" }
        }
    };
    Ok(frame::bare("Welcome", main))
}

pub async fn accept(State(door): State<Door>, Id(secret): Id, _: Open) -> Page {
    Ok(enter(&door, &door.gate.sign_in_by_invitation(&secret).await?, "/"))
}

pub async fn by_token(State(door): State<Door>, Open(_, fields): Open) -> Response {
    match door.gate.sign_in_by_token(fields.text("token")).await {
        Ok(session) => enter(&door, &session, fields.text("back")),
        Err(problem) => {
            (page_status(problem.kind), page(&door, fields.text("back"), Some(&problem.detail))).into_response()
        }
    }
}

/// For the page's script. With no `answer` it begins a ceremony, and with one it ends it.
pub async fn by_passkey(State(door): State<Door>, Open(headers, fields): Open) -> Answered {
    let (gate, state) = (&door.gate, fields.text("state"));
    let visitor = Visitor::of(&door, &headers, String::new())?.filter(|_| fields.text("purpose") == "step-up");
    let session = match (fields.get("invitation"), fields.get("answer")) {
        (Some(invitation), None) => return Ok(response::json(StatusCode::OK, &gate.begin_enrolment(invitation)?)),
        (None, None) => return Ok(response::json(StatusCode::OK, &gate.begin_passkey()?)),
        (Some(_), Some(answer)) => gate.finish_enrolment(state, answer).await?,
        (None, Some(_)) if visitor.is_none() && fields.text("purpose") == "step-up" => {
            return Err(invalid("You have been signed out. Reload the page.").into());
        }
        (None, Some(answer)) => {
            gate.finish_passkey(state, answer, visitor.as_ref().map(|visitor| visitor.secret.as_str())).await?
        }
    };
    if let Some(visitor) = visitor {
        gate.sign_out(&visitor.secret).await?;
    }
    let answer = response::json(StatusCode::OK, &json!({ "csrf": csrf_token(session.expose_secret()) }));
    Ok(([set_cookie(&door, SESSION, session.expose_secret(), SESSION_SECONDS)], answer).into_response())
}

pub async fn to_provider(State(door): State<Door>, RawQuery(query): RawQuery) -> Page {
    let query = Fields::parse(query.unwrap_or_default().as_bytes());
    let (url, trip) =
        door.gate.begin_oidc(CALLBACK, own_page(query.text("back")).to_owned(), query.get("fresh").is_some()).await?;
    Ok(([set_cookie(&door, TRIP, &trip, CEREMONY_SECONDS)], Redirect::to(url.as_str())).into_response())
}

pub async fn from_provider(State(door): State<Door>, headers: HeaderMap, RawQuery(query): RawQuery) -> Page {
    let query = Fields::parse(query.unwrap_or_default().as_bytes());
    let code =
        query.get("code").ok_or_else(|| ProblemKind::Unauthenticated.because("The provider did not sign you in."))?;
    let (session, back) =
        door.gate.finish_oidc(&cookie(&door, &headers, TRIP).unwrap_or_default(), query.text("state"), code).await?;
    Ok((AppendHeaders([set_cookie(&door, TRIP, "", 0)]), enter(&door, &session, &back)).into_response())
}

pub async fn sign_out(State(door): State<Door>, Posted(visitor, _): Posted) -> Page {
    door.gate.sign_out(&visitor.secret).await?;
    Ok(([set_cookie(&door, SESSION, "", 0)], Redirect::to("/")).into_response())
}

fn enter(door: &Door, session: &SecretString, back: &str) -> Response {
    ([set_cookie(door, SESSION, session.expose_secret(), SESSION_SECONDS)], Redirect::to(own_page(back)))
        .into_response()
}

/// Where the page's script reports a failure. It also learns here at which origin passkeys and the provider work.
fn trouble_spot(door: &Door, notice: Option<&str>) -> Markup {
    html! { p #trouble .note.bad role="alert" hidden[notice.is_none()] data-origin=(door.gate.base_url()) { (notice.unwrap_or_default()) } }
}

/// A path of this gate's, so that signing in can send nobody elsewhere.
fn own_page(path: &str) -> &str {
    let is_plain = path.len() <= 2000 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_a_page =
        ["/actions/", "/runs/", "/doubts", "/history", "/review", "/policy"].iter().any(|page| path.starts_with(page));
    if is_plain && is_a_page { path } else { "/" }
}

//! This module signs a person in with a passkey, an invitation, an OpenID provider or a token, and signs them out.

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use trainstop_core::ProblemKind;
use trainstop_core::state::sign_in::{CEREMONY_SECONDS, SESSION_SECONDS, SessionSecrets};
use trainstop_engine::OidcReturn;

use super::cookies::{self, SESSION, csrf_token};
use super::layout;
use super::text::untrusted;
use super::visitor::{AnonymousForm, FormFields, PageResult, SignedInForm, page_status};
use crate::door::Door;
use crate::door::request::{PathParameter, invalid};
use crate::door::response::{self, ApiResult};
use crate::text::{encode_path_segment, truncate_with_ellipsis};

pub const CALLBACK: &str = "/signin/callback";
pub const NEEDS_SCRIPTS: &str =
    "Signing in needs JavaScript and site data. Allow both for this site, and reload the page.";
/// The query parameter that tells a card that the provider has just failed to authenticate the person again.
pub const STEP_UP_FAILED: &str = "unproved";
const MAX_PROVIDER_ERROR_CHARS: usize = 500;
/// The name of the cookie that holds the state of an OpenID sign-in while the browser is at the provider.
const OIDC_STATE_COOKIE: &str = "trip";

/// Returns the sign-in page. `back` is the path to return to after signing in.
pub fn page(door: &Door, back: &str, notice: Option<&str>) -> Response {
    layout::signed_out_page("Sign in", sign_in_options(door, back, notice))
}

/// Returns a placeholder for a browser that followed a link, and so sent no session key. The placeholder's script
/// requests the same URL again with the key.
pub fn ask_for_key(door: &Door, back: &str) -> Response {
    layout::placeholder("Sign in", sign_in_options(door, back, None))
}

fn sign_in_options(door: &Door, back: &str, notice: Option<&str>) -> Markup {
    let provider = door.gate.policy().oidc().map(|oidc| oidc.address.url.host_str().unwrap_or_default().to_owned());
    html! {
        h1 { "Sign in" }
        (error_area(door, notice))
        div.buttons {
            @if let Some(provider) = &provider { a.button.go href=(provider_link(back, false)) { "Sign in with " (provider) } }
            button.go[provider.is_none()] type="button" data-passkey="sign-in" data-back=(safe_return_path(back)) { "Sign in with a passkey" }
        }
        details {
            summary { "Use a token" }
            form method="post" action="/signin/token" {
                input type="hidden" name="back" value=(back);
                input type="hidden" name="key";
                label for="token" { "Your token" }
                input #token type="password" name="token" autocomplete="off" required;
                button { "Sign in" }
            }
        }
        p.dim { "No passkey yet? Whoever runs the gate can make you a link, with " code { "trainstop invite" } "." }
    }
}

pub fn provider_link(back: &str, is_step_up: bool) -> String {
    format!("/signin/oidc?back={}{}", encode_path_segment(back), if is_step_up { "&fresh=1" } else { "" })
}

/// Shows an invitation. Opening the link does not use up the invitation, because mail scanners open links too.
pub async fn invitation(State(door): State<Door>, PathParameter(secret): PathParameter) -> PageResult {
    let Some(person) = door.gate.sign_in().invitee(&secret)? else {
        return Ok(
            (StatusCode::GONE, page(&door, "/", Some("That link has been used, or has expired."))).into_response()
        );
    };
    let main = html! {
        h1 { "Welcome, " (untrusted(&person)) }
        p { "Here you decide what an AI agent may do. A passkey lets you come back with your fingerprint, face or PIN, and approve critical actions." }
        (error_area(&door, None))
        form.buttons method="post" {
            input type="hidden" name="key";
            button.go type="button" data-passkey="enrol" data-invitation=(secret) { "Create a passkey" }
            button.quiet { "Go on without one, for today" }
        }
    };
    Ok(layout::signed_out_page("Welcome", main))
}

pub async fn accept(
    State(door): State<Door>,
    PathParameter(secret): PathParameter,
    AnonymousForm(sent_secrets, _): AnonymousForm,
) -> PageResult {
    Ok(redirect_signed_in(&door, &door.gate.sign_in().by_invitation(&sent_secrets, &secret).await?, "/"))
}

pub async fn by_token(State(door): State<Door>, AnonymousForm(sent_secrets, fields): AnonymousForm) -> Response {
    match door.gate.sign_in().by_token(&sent_secrets, fields.text("token")).await {
        Ok(session) => redirect_signed_in(&door, &session, fields.text("back")),
        Err(problem) => {
            (page_status(problem.kind), page(&door, fields.text("back"), Some(&problem.detail))).into_response()
        }
    }
}

/// Handles the passkey requests of the page's script. A request without `answer` begins a WebAuthn ceremony, and a
/// request with `answer` completes the ceremony.
pub async fn by_passkey(State(door): State<Door>, AnonymousForm(sent_secrets, fields): AnonymousForm) -> ApiResult {
    let (gate, state) = (&door.gate, fields.text("state"));
    let mut only = None;
    if fields.text("purpose") == "step-up" {
        let session = gate
            .sign_in()
            .session(&sent_secrets)?
            .ok_or_else(|| invalid("You have been signed out. Reload the page."))?;
        only = Some(session.member.name);
    }
    let cookie = match (fields.get("invitation"), fields.get("answer")) {
        (Some(invitation), None) => {
            return Ok(response::json(StatusCode::OK, &gate.passkeys().begin_enrolment(invitation)?));
        }
        (None, None) => return Ok(response::json(StatusCode::OK, &gate.passkeys().begin_sign_in(only.as_deref())?)),
        (Some(_), Some(answer)) => gate.passkeys().finish_enrolment(&sent_secrets, state, answer).await?,
        (None, Some(answer)) => gate.passkeys().finish_sign_in(&sent_secrets, state, answer, only.as_deref()).await?,
    };
    let secrets = SessionSecrets { cookie: cookie.expose_secret().to_owned(), key: sent_secrets.key };
    let answer = response::json(StatusCode::OK, &json!({ "csrf": csrf_token(&secrets) }));
    Ok(([cookies::set(&door, SESSION, &secrets.cookie, SESSION_SECONDS)], answer).into_response())
}

pub async fn to_provider(State(door): State<Door>, RawQuery(query): RawQuery) -> PageResult {
    let query = FormFields::parse(query.unwrap_or_default().as_bytes());
    let (url, oidc_state) = door
        .gate
        .sign_in()
        .begin_oidc(CALLBACK, safe_return_path(query.text("back")).to_owned(), query.get("fresh").is_some())
        .await?;
    Ok(([cookies::set(&door, OIDC_STATE_COOKIE, &oidc_state, CEREMONY_SECONDS)], Redirect::to(url.as_str()))
        .into_response())
}

/// Completes an OpenID sign-in. The session key is read now, and not when the sign-in begins, because a server on
/// another port could plant the cookie of a sign-in that it began with its own key.
pub async fn from_provider(State(door): State<Door>, headers: HeaderMap, RawQuery(query): RawQuery) -> PageResult {
    let query = FormFields::parse(query.unwrap_or_default().as_bytes());
    let oidc_state = cookies::get(&door, &headers, OIDC_STATE_COOKIE).unwrap_or_default();
    if let Some(error) = query.get("error") {
        let returned = door.gate.sign_in().end_refused_oidc(&oidc_state, query.text("state"), error)?;
        return Ok(provider_error_page(error, query.get("error_description"), &return_path(returned)));
    }
    let code =
        query.get("code").ok_or_else(|| ProblemKind::Unauthenticated.because("The provider did not sign you in."))?;
    let Some(sent_secrets) = cookies::secrets(&door, &headers, None) else { return Ok(ask_for_key(&door, "/")) };
    let (cookie, returned) =
        door.gate.sign_in().finish_oidc(&sent_secrets, &oidc_state, query.text("state"), code).await?;
    let back = return_path(returned);
    Ok((AppendHeaders([cookies::set(&door, OIDC_STATE_COOKIE, "", 0)]), redirect_signed_in(&door, &cookie, &back))
        .into_response())
}

fn provider_error_page(error: &str, description: Option<&str>, back: &str) -> Response {
    let quote = |text: &str| untrusted(&truncate_with_ellipsis(text, MAX_PROVIDER_ERROR_CHARS));
    let main = html! {
        h1 { "The provider did not sign you in" }
        p role="alert" {
            "It answered " code { (quote(error)) } @if let Some(description) = description { ": " (quote(description)) }
        }
        a.button href=(safe_return_path(back)) { "Go back" }
    };
    (page_status(ProblemKind::Unauthenticated), layout::signed_out_page("Not signed in", main)).into_response()
}

fn return_path(OidcReturn { back, has_step_up_failed }: OidcReturn) -> String {
    let separator = if back.contains('?') { '&' } else { '?' };
    if has_step_up_failed { format!("{back}{separator}{STEP_UP_FAILED}=1") } else { back }
}

pub async fn sign_out(State(door): State<Door>, SignedInForm(visitor, _): SignedInForm) -> PageResult {
    door.gate.sign_in().sign_out(&visitor.secrets.cookie).await?;
    Ok(([cookies::set(&door, SESSION, "", 0)], Redirect::to("/")).into_response())
}

fn redirect_signed_in(door: &Door, cookie: &SecretString, back: &str) -> Response {
    ([cookies::set(door, SESSION, cookie.expose_secret(), SESSION_SECONDS)], Redirect::to(safe_return_path(back)))
        .into_response()
}

/// Renders the element in which the page's script shows errors. Its `data-origin` tells the script the origin at which
/// passkeys and the OpenID provider work.
fn error_area(door: &Door, notice: Option<&str>) -> Markup {
    html! {
        p #trouble .note.bad role="alert" hidden[notice.is_none()] data-origin=(door.gate.base_url()) { (notice.unwrap_or_default()) }
        noscript { p.note.warn { (NEEDS_SCRIPTS) } }
    }
}

/// Returns `path` if it is one of the gate's pages, and otherwise `/`, so that signing in cannot redirect a person to
/// another site.
fn safe_return_path(path: &str) -> &str {
    let is_plain = path.len() <= 2000 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_a_page = ["/actions/", "/runs/", "/doubts", "/halts", "/history", "/review", "/remembered", "/policy"]
        .iter()
        .any(|page| path.starts_with(page));
    if is_plain && is_a_page { path } else { "/" }
}

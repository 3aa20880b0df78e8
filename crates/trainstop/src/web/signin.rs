//! This module signs a person in with a passkey, an invitation or a token, and signs them out. `signin_oidc` signs
//! them in through an OpenID provider.

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use trainstop_core::Problem;
use trainstop_core::state::sign_in::{SESSION_SECONDS, SessionSecrets};

use super::cookies::{self, SESSION, csrf_token};
use super::layout;
use super::text::untrusted;
use super::visitor::{AnonymousForm, FormFields, PageResult, SignedInForm, page_status};
use crate::door::Door;
use crate::door::request::{PathParameter, invalid};
use crate::door::response::{self, ApiResult};
use crate::text::encode_path_segment;

pub const NEEDS_SCRIPTS: &str =
    "Signing in needs JavaScript and site data. Allow both for this site, and reload the page.";
/// The query parameter that tells a card that the provider has just failed to authenticate the person again.
pub const STEP_UP_FAILED: &str = "unproved";

/// Returns the sign-in page. `back` is the path to return to after signing in.
pub fn page(door: &Door, back: &str, notice: Option<&str>) -> Response {
    layout::signed_out_page("Sign in", sign_in_options(door, back, notice))
}

/// Returns the sign-in page with the reason why a sign-in failed.
pub fn refusal(door: &Door, back: &str, problem: &Problem) -> Response {
    (page_status(problem.kind), page(door, back, Some(&problem.detail))).into_response()
}

/// Shows the sign-in page even to a person who is signed in, so that they can change to another account.
pub async fn as_someone(State(door): State<Door>, RawQuery(query): RawQuery) -> Response {
    page(&door, safe_return_path(FormFields::parse(query.unwrap_or_default().as_bytes()).text("back")), None)
}

/// Returns the path of the sign-in page that leads on to `back`.
pub fn link(back: &str) -> String {
    format!("/signin?back={}", encode_path_segment(back))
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
        @if provider.is_some() { a.more href={ (provider_link(back, false)) "&switch=1" } { "Use another account there" } }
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
pub async fn invitation(
    State(door): State<Door>,
    PathParameter(secret): PathParameter,
    headers: HeaderMap,
) -> PageResult {
    let Some(person) = door.gate.sign_in().invitee(&secret)? else {
        return unusable_invitation(&door, &secret, &headers);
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
    headers: HeaderMap,
    AnonymousForm(sent_secrets, _): AnonymousForm,
) -> PageResult {
    match door.gate.sign_in().by_invitation(&sent_secrets, &secret).await {
        Ok(cookie) => Ok(redirect_signed_in(&door, &cookie, "/")),
        Err(_) if door.gate.sign_in().invitee(&secret)?.is_none() => unusable_invitation(&door, &secret, &headers),
        Err(problem) => Err(problem.into()),
    }
}

/// Says why an invitation cannot be used, and what to do instead.
fn unusable_invitation(door: &Door, secret: &str, headers: &HeaderMap) -> PageResult {
    let sign_in = door.gate.sign_in();
    if sign_in.is_invitee_unlisted(secret)? {
        let main = html! {
            h1 { "Not yet" }
            p role="alert" {
                "The gate has not loaded a policy that lists you. Ask whoever sent you this link to run "
                code { "trainstop reload" } ", and then open the link again."
            }
        };
        return Ok((StatusCode::CONFLICT, layout::signed_out_page("Not yet", main)).into_response());
    }
    if sign_in.is_session_cookie(&cookies::get(door, headers, SESSION).unwrap_or_default())? {
        let main = html! {
            h1 { "You are already signed in" }
            p { "That link has been used, or has expired." }
            div.buttons { a.button.go href="/" { "Go to the inbox" } a.button href="/signin" { "Sign in as someone else" } }
        };
        return Ok((StatusCode::GONE, layout::signed_out_page("Already signed in", main)).into_response());
    }
    Ok((StatusCode::GONE, page(door, "/", Some("That link has been used, or has expired."))).into_response())
}

pub async fn by_token(State(door): State<Door>, AnonymousForm(sent_secrets, fields): AnonymousForm) -> Response {
    match door.gate.sign_in().by_token(&sent_secrets, fields.text("token")).await {
        Ok(session) => redirect_signed_in(&door, &session, fields.text("back")),
        Err(problem) => refusal(&door, fields.text("back"), &problem),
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

pub async fn sign_out(State(door): State<Door>, SignedInForm(visitor, _): SignedInForm) -> PageResult {
    door.gate.sign_in().sign_out(&visitor.secrets.cookie).await?;
    Ok(([cookies::set(&door, SESSION, "", 0)], Redirect::to("/")).into_response())
}

pub fn redirect_signed_in(door: &Door, cookie: &SecretString, back: &str) -> Response {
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
/// another site. The address of a form that has no page of its own gives the page that holds the form.
pub fn safe_return_path(path: &str) -> &str {
    let forms = [("/overrides/", "/policy"), ("/halts/", "/halts"), ("/remembered/", "/remembered")];
    if let Some((_, page)) = forms.into_iter().find(|(form, _)| path.starts_with(form)) {
        return page;
    }
    let is_plain = path.len() <= 2000 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_a_page = ["/actions/", "/runs/", "/doubts", "/halts", "/history", "/review", "/remembered", "/policy"]
        .iter()
        .any(|page| path.starts_with(page));
    if is_plain && is_a_page { path } else { "/" }
}

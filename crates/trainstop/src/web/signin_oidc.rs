//! This module sends a browser to the OpenID provider, and signs the person in when the browser comes back.

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::html;
use trainstop_core::state::sign_in::CEREMONY_SECONDS;
use trainstop_core::{Digest, Problem, ProblemKind};
use trainstop_engine::{OidcPurpose, OidcReturn};

use super::signin::{self, STEP_UP_FAILED, safe_return_path};
use super::text::untrusted;
use super::visitor::{FormFields, page_status};
use super::{cookies, layout};
use crate::door::Door;
use crate::text::truncate_with_ellipsis;

pub const CALLBACK: &str = "/signin/callback";
const MAX_PROVIDER_ERROR_CHARS: usize = 500;
/// The start of the name of a cookie that holds the state of a sign-in while the browser is at the provider.
const STATE_COOKIE: &str = "trip";
/// The most sign-ins that one browser can have under way. Their cookies must fit in the headers of a request.
const MAX_UNDER_WAY: usize = 5;

pub async fn to_provider(State(door): State<Door>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let query = FormFields::parse(query.unwrap_or_default().as_bytes());
    let back = safe_return_path(query.text("back"));
    let purpose = match (query.get("fresh"), query.get("switch")) {
        (Some(_), _) => OidcPurpose::StepUp,
        (None, Some(_)) => OidcPurpose::SwitchAccount,
        (None, None) => OidcPurpose::SignIn,
    };
    let (url, carried) = match door.gate.sign_in().begin_oidc(CALLBACK, back.to_owned(), purpose).await {
        Ok(begun) => begun,
        Err(problem) => return signin::refusal(&door, back, &problem),
    };
    let state = FormFields::parse(url.query().unwrap_or_default().as_bytes());
    let mut set = vec![cookies::set(&door, &state_cookie(state.text("state")), &carried, CEREMONY_SECONDS)];
    // A browser lists its cookies from the oldest to the newest.
    let earlier = cookies::purposes(&door, &headers).into_iter().filter(|purpose| purpose.starts_with(STATE_COOKIE));
    set.extend(earlier.rev().skip(MAX_UNDER_WAY - 1).map(|purpose| cookies::set(&door, &purpose, "", 0)));
    (AppendHeaders(set), Redirect::to(url.as_str())).into_response()
}

/// Completes a sign-in. If it fails, the person can try again, and still arrives at the page that they asked for.
pub async fn from_provider(State(door): State<Door>, headers: HeaderMap, RawQuery(query): RawQuery) -> Response {
    let query = FormFields::parse(query.unwrap_or_default().as_bytes());
    let carried = cookies::get(&door, &headers, &state_cookie(query.text("state"))).unwrap_or_default();
    let back = door.gate.sign_in().oidc_start_page(&carried, query.text("state")).unwrap_or_default();
    finish(&door, &headers, &query, &carried, &back)
        .await
        .unwrap_or_else(|problem| signin::refusal(&door, &back, &problem))
}

/// The session key is read now, and not when the sign-in begins, because a server on another port could plant the
/// cookie of a sign-in that it began with its own key.
async fn finish(
    door: &Door,
    headers: &HeaderMap,
    query: &FormFields,
    carried: &str,
    back: &str,
) -> Result<Response, Problem> {
    let state = query.text("state");
    if let Some(error) = query.get("error") {
        let returned = door.gate.sign_in().end_refused_oidc(carried, state, error)?;
        return Ok(provider_error_page(error, query.get("error_description"), &return_path(returned)));
    }
    let code =
        query.get("code").ok_or_else(|| ProblemKind::Unauthenticated.because("The provider did not sign you in."))?;
    let Some(sent_secrets) = cookies::secrets(door, headers, None) else { return Ok(signin::ask_for_key(door, back)) };
    let (cookie, returned) = door.gate.sign_in().finish_oidc(&sent_secrets, carried, state, code).await?;
    let signed_in = signin::redirect_signed_in(door, &cookie, &return_path(returned));
    Ok((AppendHeaders([cookies::set(door, &state_cookie(state), "", 0)]), signed_in).into_response())
}

/// Names the cookie of the sign-in that has this `state`. Each has its own, so that two tabs can sign in at once.
fn state_cookie(state: &str) -> String {
    format!("{STATE_COOKIE}{:.12}", Digest::of(state).to_string())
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

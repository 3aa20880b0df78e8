//! This module carries a session's two secrets over HTTP: a cookie, and a key that the page's script sends.
//!
//! A browser sends a cookie to every port of a host name, so any other server on the same machine can learn the cookie.
//! The key is kept in `localStorage`, which is separate for each port. `assets/session.js` manages the key in the
//! browser.

use axum::http::header::{COOKIE, SET_COOKIE, USER_AGENT};
use axum::http::{HeaderMap, HeaderName};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use trainstop_core::Digest;
use trainstop_core::state::sign_in::SessionSecrets;

use crate::door::Door;

pub const SESSION: &str = "session";
const KEY_HEADER: &str = "trainstop-key";

/// Returns a request's session secrets, taking the key from the header or, failing that, from the form. Returns `None`
/// if the client is a browser and sent no key.
pub fn secrets(door: &Door, headers: &HeaderMap, key_in_form: Option<&str>) -> Option<SessionSecrets> {
    let key = headers.get(KEY_HEADER).and_then(|key| key.to_str().ok()).or(key_in_form).unwrap_or_default();
    if key.is_empty() && is_browser(headers) {
        return None;
    }
    Some(SessionSecrets { cookie: get(door, headers, SESSION).unwrap_or_default(), key: key.to_owned() })
}

/// Returns the value of the hidden field in a signed-in person's forms. The value ties the form to one session. It also
/// carries the session's key, because a form cannot set a header.
pub fn csrf_token(secrets: &SessionSecrets) -> String {
    format!("{}.{}", Digest::of_parts(["csrf", &secrets.cookie]), secrets.key)
}

pub fn key_in(csrf_token: &str) -> Option<&str> {
    csrf_token.split_once('.').map(|(_, key)| key)
}

pub fn get(door: &Door, headers: &HeaderMap, purpose: &str) -> Option<String> {
    let name = name(door, purpose);
    all(headers).find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}

/// Returns the purpose of each of this gate's cookies in a request, in the order in which they were sent.
pub fn purposes(door: &Door, headers: &HeaderMap) -> Vec<String> {
    let purpose_of = |cookie: Cookie<'_>| {
        let purpose = cookie.name().rsplit('-').nth(1)?;
        (cookie.name() == name(door, purpose)).then(|| purpose.to_owned())
    };
    all(headers).filter_map(purpose_of).collect()
}

fn all(headers: &HeaderMap) -> impl Iterator<Item = Cookie<'_>> {
    headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok()).flat_map(Cookie::split_parse).flatten()
}

/// Returns a `Set-Cookie` header. The cookie is `SameSite=Lax`, so that a reviewer who follows a link in a notice is
/// still signed in.
pub fn set(door: &Door, purpose: &str, value: &str, seconds: u32) -> (HeaderName, String) {
    let cookie = Cookie::build((name(door, purpose), value)).path("/").http_only(true).same_site(SameSite::Lax);
    (SET_COOKIE, cookie.secure(is_secure(door)).max_age(Duration::seconds(seconds.into())).to_string())
}

/// Returns the cookie's full name, which includes an id of this gate. Two gates on one host name share their cookies,
/// and the port cannot tell them apart because both may be listening on the same port behind a forwarder.
fn name(door: &Door, purpose: &str) -> String {
    let prefix = if is_secure(door) { "__Host-" } else { "" };
    format!("{prefix}trainstop-{purpose}-{:.12}", door.gate.sign_in().site_id().to_string())
}

fn is_secure(door: &Door) -> bool {
    door.gate.base_url().starts_with("https:")
}

/// Returns whether the request's headers show that it comes from a browser. A browser attaches cookies automatically,
/// so its session needs a key as well as the cookie. Other clients send a cookie only where they are told to, so they
/// need no key.
///
/// A web page cannot make a browser omit these headers. A client that omits them gains nothing, because a session
/// accepts only the key that it was opened with.
fn is_browser(headers: &HeaderMap) -> bool {
    headers.contains_key("sec-fetch-site")
        || headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}

//! This module serves the reviewer's web pages. They are rendered on the server with `maud`, which escapes every value
//! that is not the gate's own markup.
//!
//! To add a page, write a handler that takes a `Visitor` (or a `SignedInForm`, for a POST), asks the gate for data on
//! behalf of the visitor's `caller`, and passes its markup to `layout::page`. Render any text that comes from an agent
//! or a tool with the functions in `text`, which make hidden characters visible. Put the visitor's `csrf_field` in each
//! form. Then add the path to `routes` below, to `signin::safe_return_path` so that a link to the page survives signing
//! in, and to the tabs in `layout::page` if the page needs a tab.

mod budgets;
mod card;
mod changes;
mod cookies;
mod decision_form;
mod diagram;
mod editing;
mod error_page;
mod halts;
mod history;
mod layout;
mod lists;
mod policy;
mod queue;
mod remembered;
mod review;
mod row;
mod signin;
mod signin_oidc;
mod step_up;
mod suggestion;
mod text;
mod timeline;
mod undo_run;
mod upstream_sign_in;
mod visitor;
mod words;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{self, CACHE_CONTROL, CONTENT_TYPE};
use axum::middleware::{from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use trainstop_engine::UserSignIns;

use crate::door::Door;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const STYLES: &str = concat!(
    include_str!("assets/styles/base.css"),
    include_str!("assets/styles/card.css"),
    include_str!("assets/styles/deciding.css"),
    include_str!("assets/styles/pages.css"),
);
const JAVASCRIPT_TYPE: &str = "text/javascript; charset=utf-8";

pub fn routes() -> Router<Door> {
    Router::new()
        .route("/", get(lists::inbox))
        .route("/doubts", get(lists::in_doubt))
        .route("/history", get(history::page))
        .route("/review", get(review::page))
        .route("/review/next", get(review::next))
        .route("/review/suggestions/{id}", get(suggestion::page))
        .route("/policy", get(policy::page))
        .route("/overrides/{id}/end", post(policy::end_override))
        .route("/halts", get(halts::page).post(halts::begin))
        .route("/halts/{id}/end", post(halts::end))
        .route("/remembered", get(remembered::page))
        .route("/remembered/{id}/end", post(remembered::end))
        .route("/actions/{id}", get(card::page).post(decision_form::decide))
        .route("/actions/{id}/edit", get(editing::page).post(editing::submit))
        .route("/runs/{id}", get(timeline::page).post(undo_run::submit))
        .route("/runs/{id}/undo", get(undo_run::page))
        .route("/invite/{secret}", get(signin::invitation).post(signin::accept))
        .route("/signin", get(signin::as_someone))
        .route("/signin/token", post(signin::by_token))
        .route("/signin/passkey", post(signin::by_passkey))
        .route("/signin/oidc", get(signin_oidc::to_provider))
        .route(signin_oidc::CALLBACK, get(signin_oidc::from_provider))
        .route("/signout", post(signin::sign_out))
        .route(UserSignIns::CALLBACK_PATH, get(upstream_sign_in::callback))
        .route(UserSignIns::DOCUMENT_PATH, get(upstream_sign_in::client_document))
        .route("/assets/app.css", get(async || asset("text/css; charset=utf-8", STYLES)))
        .route("/assets/app.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/app.js"))))
        .route("/assets/pages.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/pages.js"))))
        .route("/assets/deciding.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/deciding.js"))))
        .route("/assets/editing.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/editing.js"))))
        .route("/assets/sending.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/sending.js"))))
        .route("/assets/passkey.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/passkey.js"))))
        .route("/assets/session.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/session.js"))))
        .route("/assets/steady.js", get(async || asset(JAVASCRIPT_TYPE, include_str!("assets/steady.js"))))
        .route("/assets/icon.svg", get(async || asset("image/svg+xml", include_str!("assets/icon.svg"))))
        .method_not_allowed_fallback(error_page::wrong_method)
        .fallback(error_page::unknown_path)
        .layer(from_fn(error_page::add_way_back))
        .layer(map_response(async |response| with_security_headers(response)))
}

fn asset(content_type: &'static str, text: &'static str) -> Response {
    ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache")], text).into_response()
}

fn with_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // The URL of an invitation contains its secret, so URLs must not be sent to other sites.
        (header::REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// This middleware loads the current policy before a page is served, because another node may just have published a new
/// policy.
pub async fn sync_policy(
    door: axum::extract::State<Door>,
    request: axum::extract::Request,
    next: axum::middleware::Next,
) -> Result<axum::response::Response, visitor::PageError> {
    door.gate.sync_policy().await.map_err(visitor::PageError)?;
    Ok(next.run(request).await)
}

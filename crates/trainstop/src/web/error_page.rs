//! This module renders the page for a request that failed, with a way back to where the person was.

use axum::extract::Request;
use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use trainstop_core::{Problem, ProblemKind};

use super::visitor::page_status;
use super::{layout, signin, words};
use crate::door::response::ApiError;

/// The first segments of the paths that belong to programs. An unknown path under one of them is answered in JSON.
const API_SEGMENTS: [&str; 3] = ["v1", "mcp", ".well-known"];

/// The message of an error page. It travels with the response, so that [`add_way_back`] can render the page again.
#[derive(Clone)]
struct ErrorPageMessage(String);

pub fn of(problem: Problem) -> Response {
    let mut response = render(page_status(problem.kind), &problem.detail, html! {});
    response.extensions_mut().insert(ErrorPageMessage(problem.detail));
    response
}

/// This middleware gives an error page a link to the page that the person asked for, which a handler's error does not
/// know.
pub async fn add_way_back(request: Request, next: Next) -> Response {
    let (is_form, uri) = (request.method() == Method::POST, request.uri().clone());
    let response = next.run(request).await;
    let Some(ErrorPageMessage(message)) = response.extensions().get() else { return response };
    let (status, back) =
        (response.status(), signin::safe_return_path(uri.path_and_query().map_or("/", |it| it.as_str())));
    let link = html! {
        @if back == "/" {
        } @else if is_form {
            a.button href=(back) { "Back to that page" }
        } @else if [StatusCode::FORBIDDEN, StatusCode::NOT_FOUND].contains(&status) {
            a.button href=(signin::link(back)) { "Sign in as someone else" }
        } @else if status != StatusCode::BAD_REQUEST {
            a.button href=(back) { "Try again" }
        }
    };
    render(status, message, link)
}

/// Answers a request for a path that has no route. A person's browser gets a page, and a program gets JSON.
pub async fn unknown_path(uri: Uri, headers: HeaderMap) -> Response {
    let wants_page = headers.get(ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("text/html"));
    if wants_page && !uri.path().split('/').nth(1).is_some_and(|first| API_SEGMENTS.contains(&first)) {
        return render(StatusCode::NOT_FOUND, "There is no such page. Check that the link is whole.", html! {});
    }
    ApiError(ProblemKind::NotFound.because("There is no such route.")).into_response()
}

/// Answers a browser that opens the address of a form, as it does when it restores a tab.
pub async fn wrong_method() -> Response {
    render(StatusCode::METHOD_NOT_ALLOWED, "That address cannot be used in this way, so nothing was done.", html! {})
}

fn render(status: StatusCode, message: &str, link: Markup) -> Response {
    let main = html! {
        h1 { "That did not work" }
        p role="alert" { (words::message(message)) }
        div.buttons { (link) a.button href="/" { "Go to the inbox" } }
    };
    (status, layout::signed_out_page("That did not work", main)).into_response()
}

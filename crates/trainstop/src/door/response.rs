//! This module writes HTTP responses. A verdict, even a denial, is ordinary JSON. An error is an RFC 9457 problem.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use trainstop_core::base::json::buffer_for;
use trainstop_core::{Answer, Problem, ProblemKind};
use trainstop_engine::view::ActionView;

use super::Door;

pub const JSON: &str = "application/json";
pub const PROBLEM: &str = "application/problem+json";

/// An error that a handler returns. It becomes an RFC 9457 response with the matching HTTP status.
pub struct ApiError(pub Problem);

/// The return type of the API's and MCP's handlers.
pub type ApiResult = Result<Response, ApiError>;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Items<T> {
    items: Vec<T>,
}

/// An error response, in the "problem details" format of RFC 9457.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemView<'a> {
    r#type: &'a str,
    title: &'a str,
    status: u16,
    reason: ProblemKind,
    /// An explanation for people to read. Its wording may change, so programs should use `reason`.
    detail: &'a str,
}

pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    large_json(status, body, 0)
}

/// Works like [`json`], for a body that has about `expected_bytes` in one piece. The body is then written without being
/// moved.
pub fn large_json(status: StatusCode, body: &impl Serialize, expected_bytes: usize) -> Response {
    with_content_type(status, JSON, body, expected_bytes)
}

pub fn items<T: Serialize>(items: impl IntoIterator<Item = T>) -> ApiResult {
    Ok(json(StatusCode::OK, &Items { items: items.into_iter().collect() }))
}

pub fn action(door: &Door, answer: &Answer) -> ApiResult {
    let base_url = door.gate.base_url();
    let view = ActionView::new(answer, &base_url);
    Ok(large_json(StatusCode::OK, &view, view.payload_bytes()))
}

pub fn method_not_allowed() -> Response {
    problem(
        StatusCode::METHOD_NOT_ALLOWED,
        &ProblemKind::InvalidRequest.because("This route does not take that method."),
    )
}

impl From<Problem> for ApiError {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        use ProblemKind as Kind;
        let mut response = problem(status_of(self.0.kind), &self.0);
        response.headers_mut().extend(match self.0.kind {
            Kind::Unauthenticated => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Kind::Unavailable | Kind::TooManyRequests => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response
    }
}

pub fn status_of(kind: ProblemKind) -> StatusCode {
    use ProblemKind as Kind;
    match kind {
        Kind::InvalidRequest | Kind::InvalidPolicy => StatusCode::BAD_REQUEST,
        Kind::Unauthenticated => StatusCode::UNAUTHORIZED,
        Kind::Forbidden | Kind::ReviewerNotAuthorized | Kind::SelfApprovalNotAllowed | Kind::AuthenticationStale => {
            StatusCode::FORBIDDEN
        }
        Kind::NotFound => StatusCode::NOT_FOUND,
        Kind::ActionChanged
        | Kind::AlreadyDecided
        | Kind::ApprovalExpired
        | Kind::FingerprintMismatch
        | Kind::ResourceBusy
        | Kind::RollbackConflict
        | Kind::RollbackUnavailable
        | Kind::RollbackWindowClosed
        | Kind::RunConflict
        | Kind::PolicyChanged => StatusCode::CONFLICT,
        Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Kind::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
        Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn problem(status: StatusCode, Problem { kind, detail }: &Problem) -> Response {
    let title = status.canonical_reason().unwrap_or_default();
    let body = ProblemView { r#type: "about:blank", title, status: status.as_u16(), reason: *kind, detail };
    with_content_type(status, PROBLEM, &body, 0)
}

fn with_content_type(
    status: StatusCode,
    content_type: &'static str,
    body: &impl Serialize,
    expected_bytes: usize,
) -> Response {
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let mut bytes = buffer_for(expected_bytes + 2048);
    match serde_json::to_writer(&mut bytes, body) {
        Ok(()) => (status, headers.map(|(name, value)| (name, HeaderValue::from_static(value))), bytes).into_response(),
        Err(error) => {
            tracing::error!("an answer could not be written as JSON: {error}");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}

//! `/mcp`: the gate as an MCP server over Streamable HTTP, for both generations. It keeps no sessions.

pub mod bridge;
mod call;
mod cancellations;
mod results;

use axum::extract::{FromRequest, Request as HttpRequest, State};
use axum::http::header::ORIGIN;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use trainstop_core::ProblemKind;
use trainstop_mcp::server::{Incoming, Rejection, Request};
use trainstop_mcp::{headers, wire};

pub use self::cancellations::Cancellations;
use crate::api::request::Received;
use crate::api::response::{self, Answered};
use crate::server::Door;

const INSTRUCTIONS: &str = "These tools are behind trainstop, a gate that checks each call. Some calls wait for a person's \
    approval. A result that says a call is waiting is not a refusal: tell the user, then call trainstop_resume with the \
    action's id. Never try to get round a call that was denied or rejected.";

pub async fn handle(State(door): State<Door>, request: HttpRequest) -> Answered {
    if request.headers().get_all(ORIGIN).iter().any(|origin| !is_own_origin(&door, origin)) {
        return Err(ProblemKind::Forbidden.because("Pages of that origin may not call the gate.").into());
    }
    let mut received = Received::from_request(request, &door).await?;
    let run = received.caller.as_agent()?.clone();
    let message = received.json().map_err(|problem| Rejection::new(&Value::Null, wire::PARSE_ERROR, &problem.detail));
    match message.and_then(Incoming::parse) {
        Ok(Incoming::Request(request)) => return answer(door, received, request).await,
        Ok(Incoming::Cancelled(id)) => door.cancellations.cancel(&run.id, &received.headers, &id),
        Ok(Incoming::Other) => {}
        Err(rejection) => return Ok(rejected(&rejection)),
    }
    Ok(StatusCode::ACCEPTED.into_response())
}

async fn answer(door: Door, received: Received, request: Request) -> Answered {
    let policy = door.gate.policy();
    let called = request.params.get("name").and_then(Value::as_str).and_then(|name| policy.tool(name)?.pin.as_ref());
    if let Err(rejection) = request.validate(&received.headers, called.map(|pin| &pin.definition)) {
        return Ok(rejected(&rejection));
    }
    let answer = match request.method.as_str() {
        "tools/call" => return call::call(door, received, request).await,
        "tools/list" => {
            Ok(request.answer_list(json!({ "tools": results::definitions(&door.gate.tools(&received.caller).await?) })))
        }
        _ => request.answer_basic(INSTRUCTIONS),
    };
    let mut response =
        answer.map_or_else(|rejection| rejected(&rejection), |answer| response::json(StatusCode::OK, &answer));
    if request.method == "initialize" {
        // Never looked up. It only keeps two clients' request ids apart, for cancellation.
        let session = HeaderValue::from_str(&uuid::Uuid::new_v4().simple().to_string());
        response.headers_mut().extend(session.map(|session| (headers::SESSION, session)));
    }
    Ok(response)
}

fn rejected(rejection: &Rejection) -> Response {
    response::json(rejection.status, &rejection.message)
}

/// The `Host` header is no guide: a page that has rebound its own name to this address sends a matching one.
fn is_own_origin(door: &Door, origin: &HeaderValue) -> bool {
    let local = ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("http://{host}:{}", door.address.port()));
    let public = door.gate.policy().public_url().map(|url| url.origin().ascii_serialization());
    local.iter().chain(&public).any(|own| origin == own)
}

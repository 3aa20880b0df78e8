//! This module serves `/mcp`, where the gate acts as an MCP server over Streamable HTTP.
//!
//! It supports both generations of the protocol. A "legacy" client calls `initialize` once and then keeps a session. A
//! "modern" client has no session, and declares its capabilities in every request.

mod answer;
mod call;
mod cancellations;
mod list_changes;
mod long_request;
mod peer;
mod progress;
mod resources_and_prompts;
mod results;
mod run_scoped_map;
mod stream;
mod tasks;

use std::sync::Arc;

use axum::extract::{Request as HttpRequest, State};
use axum::http::header::ORIGIN;
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{self, MethodRouter};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use trainstop_core::policy::McpContentKind;
use trainstop_core::{Problem, ProblemKind};
use trainstop_engine::Protocol;
use trainstop_mcp::server::{IncomingMessage, McpRequest, RpcRejection};
use trainstop_mcp::wire::{self, ProtocolGeneration};
use trainstop_mcp::{capabilities, headers};

use self::answer::RpcResponse;
use self::cancellations::Cancellations;
use self::peer::McpPeer;
use self::run_scoped_map::RunScopedMap;
pub use self::run_scoped_map::new_key;
use crate::door::Door;
use crate::door::request::AuthenticatedRequest;
use crate::door::response::{self, ApiResult};

/// The header in which a caller with a host's token names a conversation. The calls then belong to that conversation's
/// run.
pub const CONVERSATION_HEADER: &str = "trainstop-conversation";
const INSTRUCTIONS: &str = "These tools are behind trainstop, a gate that checks each call. Some calls wait for a person's \
    approval. A result that says a call is waiting is not a refusal: tell the user, then call trainstop_resume with the \
    action's id. Never try to get round a call that was denied or rejected.";

/// The state that one MCP request leaves for a later request. It exists only in this process's memory, so no approval
/// or outcome may depend on it.
#[derive(Default)]
struct PendingMcpState {
    cancellations: Arc<Cancellations>,
    /// The questions that legacy clients have yet to answer, keyed by the JSON-RPC id under which each was sent.
    questions: RunScopedMap<oneshot::Sender<Value>>,
    /// The calls that wait for a modern client to come back with its answers.
    parked: RunScopedMap<long_request::ParkedWork>,
    tasks: RunScopedMap<tasks::TaskQuestions>,
    log_levels: peer::LogLevels,
}

/// A request's result, or its JSON-RPC error.
type RpcResult<T = Value> = Result<T, Value>;

/// The state of the two handlers of `/mcp`.
#[derive(Clone)]
struct McpState {
    door: Door,
    in_progress: Arc<PendingMcpState>,
}

/// Returns the handlers for `POST /mcp` and `GET /mcp`.
pub fn handlers(door: Door) -> MethodRouter<Door> {
    routing::post(post).get(get).with_state(McpState { door, in_progress: Arc::default() })
}

async fn post(State(mcp): State<McpState>, request: HttpRequest) -> ApiResult {
    let mut received = receive(&mcp.door, request).await?;
    let run = mcp.door.gate.callers().authorize_calls(&received.caller)?;
    let message =
        received.json().map_err(|problem| RpcRejection::new(&Value::Null, wire::PARSE_ERROR, &problem.detail));
    match message.and_then(IncomingMessage::parse) {
        Ok(IncomingMessage::Request(request)) => return route_request(mcp, received, request).await,
        Ok(IncomingMessage::Cancelled(id)) => mcp.in_progress.cancellations.cancel(&run.id, &received.headers, &id),
        Ok(IncomingMessage::Response { id, result }) => {
            let asker = mcp.in_progress.questions.take(&run.id, id.as_str().unwrap_or_default());
            drop(asker.zip(result).map(|(asker, result)| asker.send(result)));
        }
        Ok(IncomingMessage::Other) => {}
        Err(RpcRejection { status, message }) => return Ok(response::json(status, &message)),
    }
    Ok(StatusCode::ACCEPTED.into_response())
}

/// Opens the event stream on which a legacy client receives notifications that belong to no request.
async fn get(State(mcp): State<McpState>, request: HttpRequest) -> ApiResult {
    let received = receive(&mcp.door, request).await?;
    if !received.headers.contains_key(headers::SESSION) {
        return Ok((StatusCode::METHOD_NOT_ALLOWED, [("allow", "POST")]).into_response());
    }
    let run = mcp.door.gate.callers().admit_mcp_request(&received.caller)?;
    Ok(list_changes::stream_list_changes(McpPeer::new(mcp, run, received, None), None).await)
}

/// Checks the request's `Origin`, authenticates the caller, and reads the body.
async fn receive(door: &Door, request: HttpRequest) -> Result<AuthenticatedRequest, response::ApiError> {
    if request.headers().get_all(ORIGIN).iter().any(|origin| !is_own_origin(door, origin)) {
        return Err(ProblemKind::Forbidden.because("Pages of that origin may not call the gate.").into());
    }
    let mut received = AuthenticatedRequest::authenticate(request, door, Protocol::Mcp).await?;
    if let Some(conversation) = received.headers.get(CONVERSATION_HEADER).and_then(|name| name.to_str().ok()) {
        received.caller = Box::pin(door.gate.runs().in_conversation(&received.caller, conversation)).await?;
    }
    Ok(received)
}

/// Validates a JSON-RPC request and routes it by its method.
async fn route_request(mcp: McpState, received: AuthenticatedRequest, request: McpRequest) -> ApiResult {
    let run = mcp.door.gate.callers().admit_mcp_request(&received.caller)?;
    let policy = mcp.door.gate.policy();
    let called = request.params.get("name").filter(|_| request.method == "tools/call");
    let called = called.and_then(|name| policy.tool(name.as_str()?)?.pin.as_ref());
    if let Err(RpcRejection { status, message }) =
        request.validate(&received.headers, called.map(|pin| &pin.definition))
    {
        return Ok(response::json(status, &message));
    }
    let peer = McpPeer::new(mcp, run, received, Some(&request));
    let result = match (request.method.as_str(), request.generation) {
        ("tools/call", _) => return Ok(long_request::begin(peer, request, call::call_tool).await),
        ("resources/read" | "prompts/get" | "completion/complete", _) => {
            return Ok(long_request::begin(peer, request, resources_and_prompts::fetch).await);
        }
        ("tasks/result", ProtocolGeneration::Legacy) => {
            return Ok(long_request::begin(peer, request, tasks::result).await);
        }
        ("subscriptions/listen", ProtocolGeneration::Modern) => {
            return Ok(list_changes::stream_list_changes(peer, Some(request)).await);
        }
        ("tasks/get" | "tasks/cancel", _) | ("tasks/update", ProtocolGeneration::Modern) => {
            Box::pin(tasks::handle_request(&peer, &request)).await
        }
        // The gate returns every list as a single page, so no cursor is valid.
        (method, _) if method.ends_with("/list") && request.params.get("cursor").is_some_and(|it| !it.is_null()) => {
            Err(invalid_params("That cursor is not one of the gate's."))
        }
        ("tools/list", _) => {
            let tools = peer.door.gate.catalog().tools_run_by_gate(&peer.caller).await?;
            Ok(json!({ "tools": results::definitions(&tools, peer.has_tasks && !peer.is_modern) }))
        }
        ("resources/list" | "resources/templates/list" | "prompts/list", _) => {
            resources_and_prompts::list(&peer, &request.method).await
        }
        ("logging/setLevel", ProtocolGeneration::Legacy) => peer.set_log_level(request.params.get("level")),
        _ => {
            let of_upstreams = peer.door.gate.catalog().upstream_instructions(&peer.run);
            let instructions = [vec![INSTRUCTIONS.to_owned()], of_upstreams].concat().join("\n\n");
            request.answer_basic(|| capabilities(&peer, &request), &instructions)
        }
    };
    let mut response = RpcResponse::new(&request, result).into_http();
    if request.method == "initialize" {
        response.headers_mut().extend(peer::new_session(&request).map(|session| (headers::SESSION, session)));
    }
    Ok(response)
}

fn capabilities(peer: &McpPeer, request: &McpRequest) -> Value {
    let changing = || json!({ "listChanged": true });
    let offered =
        McpContentKind::ALL.iter().filter(|kind| !peer.door.gate.catalog().content_tools(&peer.run, **kind).is_empty());
    let offered = offered.flat_map(|kind| [(kind.as_str(), changing()), ("completions", json!({}))]);
    let tasks = if peer.is_modern {
        Some(("extensions", json!({ capabilities::TASKS: {} })))
    } else {
        let tasks = json!({ "cancel": {}, "requests": { "tools": { "call": {} } } });
        (request.negotiated_version() == wire::LEGACY[0]).then_some(("tasks", tasks))
    };
    [("tools", changing()), ("logging", json!({}))].into_iter().chain(offered).chain(tasks).collect()
}

fn invalid_params(why: &str) -> Value {
    wire::error_object(wire::INVALID_PARAMS, why)
}

/// Converts one of the gate's errors to a JSON-RPC error, for a method whose result cannot express a failure.
fn rpc_error(problem: Problem) -> Value {
    let is_the_clients =
        [ProblemKind::InvalidRequest, ProblemKind::NotFound, ProblemKind::AlreadyDecided].contains(&problem.kind);
    wire::error_object(if is_the_clients { wire::INVALID_PARAMS } else { wire::INTERNAL_ERROR }, &problem.detail)
}

/// Returns whether `origin` is a loopback address of this gate or its public URL. The `Host` header is not consulted,
/// because in a DNS rebinding attack the page's `Host` and `Origin` match each other.
fn is_own_origin(door: &Door, origin: &HeaderValue) -> bool {
    let local = ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("http://{host}:{}", door.address.port()));
    let public = door.gate.policy().public_url().map(|url| url.origin().ascii_serialization());
    local.iter().chain(&public).any(|own| origin == own)
}

//! The proxy door receives the requests of sandboxed programs from `trainstop sandbox`, which has ended their TLS.
//!
//! A program's request travels inside a POST to the gate. Its method and URL are in the headers `trainstop-method` and
//! `trainstop-url`, and each of its own headers has the prefix `proxied-`. The response travels the same way, with its
//! status in `trainstop-status`. The program's headers therefore never mix with those that the gate itself reads.

use std::io;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use trainstop_core::calls::proxy::RawRequest;
use trainstop_core::model::proxy_link::{
    FAULT_HEADER, METHOD_HEADER, PROXIED_PREFIX, REFUSAL_HEADER, STATUS_HEADER, URL_HEADER,
};
use trainstop_core::{Action, Answer, Problem, Reason, Status};
use trainstop_engine::view::message_with_link;
use trainstop_engine::{Protocol, ProxyAnswer, ProxyResponse, SandboxTraffic};

use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, bearer, invalid};
use crate::door::response::{self, ApiResult, JSON};

/// How long the rest of a refused request's body is read. The sandbox stops sending as soon as it has the refusal.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// The ASCII characters that are percent-encoded when a message is put in a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Tunnel")]
pub struct TunnelRequest {
    /// The scheme, host and port to connect to, such as `https://api.example.com`.
    url: String,
}

pub async fn request(State(door): State<Door>, request: Request) -> ApiResult {
    let (parts, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let response = answer_request(&door, &parts.headers, &mut body).await;
    // If a connection were closed with a part of its body unread, the sandbox could lose the refusal that it was sent.
    if !body.is_end_stream() {
        tokio::spawn(timeout(DISCARD_TIMEOUT, body.try_for_each(async |_| Ok(()))));
    }
    response
}

async fn answer_request(door: &Door, headers: &HeaderMap, body: &mut BodyDataStream) -> ApiResult {
    let token = SecretString::from(bearer(headers)?);
    let caller = door.gate.callers().admit(token.expose_secret(), Protocol::Api).await?;
    door.gate.callers().authorize_calls(&caller)?;
    let raw = unwrap_request(headers)?;
    let body = body.map_err(io::Error::other);
    let ProxyAnswer { answer, response, server_status } =
        SandboxTraffic::new(&door.gate, &caller, &token).request(&raw, body).await?;
    let is_refusal = response.is_none() || answer.action.lease.is_none() && answer.action.call.is_side_effect();
    let message = is_refusal.then(|| message_with_link(&answer, &door.gate.base_url()));
    let response =
        response.unwrap_or_else(|| refusal(&raw, &answer, server_status, message.as_deref().unwrap_or_default()));
    Ok(wrap_response(response, message.as_deref()))
}

pub async fn tunnel(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    door.gate.callers().authorize_calls(&request.caller)?;
    let url = url::Url::parse(&request.fields::<TunnelRequest>()?.url).ok().filter(|url| url.origin().is_tuple());
    let url = url.ok_or_else(|| invalid("`url` must be an http or https URL."))?;
    response::action(&door, &SandboxTraffic::new(&door.gate, &request.caller, &request.token).tunnel(&url).await?)
}

fn unwrap_request(headers: &HeaderMap) -> Result<RawRequest, Problem> {
    let text = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
    let required = |name| text(name).ok_or_else(|| invalid(format!("The header `{name}` is missing.")));
    let own = headers.iter().filter_map(|(name, value)| {
        Some((name.as_str().strip_prefix(PROXIED_PREFIX)?.to_owned(), value.as_bytes().to_vec()))
    });
    Ok(RawRequest {
        method: required(METHOD_HEADER)?,
        url: required(URL_HEADER)?,
        headers: own.collect(),
        fault: text(FAULT_HEADER),
    })
}

fn wrap_response(ProxyResponse { status, headers, body }: ProxyResponse, refusal: Option<&str>) -> Response {
    let mut wrapped = HeaderMap::from_iter(headers.iter().filter_map(|(name, value)| {
        Some((HeaderName::try_from(format!("{PROXIED_PREFIX}{name}")).ok()?, value.clone()))
    }));
    wrapped.insert(STATUS_HEADER, status.as_u16().into());
    let encoded = refusal.map(|message| utf8_percent_encode(message, ESCAPED).to_string());
    if let Some(message) = encoded.and_then(|message| HeaderValue::try_from(message).ok()) {
        wrapped.insert(REFUSAL_HEADER, message);
    }
    wrapped.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    (wrapped, Body::from_stream(body)).into_response()
}

/// Builds the response for a request that has no response from its server, in a form that the program will print.
fn refusal(
    request: &RawRequest,
    Answer { action, .. }: &Answer,
    server_status: Option<StatusCode>,
    message: &str,
) -> ProxyResponse {
    let status = status_for_program(action, server_status);
    let is_from = |program: &str| {
        request.headers.iter().any(|(name, value)| name == "user-agent" && value.starts_with(program.as_bytes()))
    };
    let (content_type, body) = if is_from("git/") {
        // Git prints the body of an error only if it is plain text.
        ("text/plain; charset=utf-8", format!("{message}\n"))
    } else {
        let fields = [
            ("id", json!(action.id())),
            ("status", json!(action.status)),
            ("reason", json!(action.reason)),
            ("message", json!(message)),
        ];
        // npm prints only a field named `error`.
        let fields =
            fields.into_iter().chain((is_from("npm/") && !status.is_success()).then(|| ("error", json!(message))));
        (JSON, format!("{}\n", serde_json::Value::from_iter(fields)))
    };
    ProxyResponse::whole(status, HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]), body)
}

/// Chooses the status that goes with the gate's message. A write that took effect must not look like a failure, which a
/// program might repeat, and nothing else may look like a success.
fn status_for_program(action: &Action, server_status: Option<StatusCode>) -> StatusCode {
    if action.status == Status::Completed && action.call.is_side_effect() {
        return server_status.filter(StatusCode::is_success).unwrap_or(StatusCode::OK);
    }
    let has_server_failed = [Status::Unknown, Status::Completed].contains(&action.status)
        || [Reason::UpstreamUnreachable, Reason::UpstreamError].contains(&action.reason);
    let servers_error = server_status.filter(|status| status.is_client_error() || status.is_server_error());
    servers_error.unwrap_or(if has_server_failed { StatusCode::BAD_GATEWAY } else { StatusCode::FORBIDDEN })
}

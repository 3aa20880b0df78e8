//! The MCP client: a connection to one server, over HTTP or over a child process's standard input and output. It speaks
//! both the modern and the legacy protocol revisions, and runs calls concurrently.

mod call;
mod child;
mod handshake;
mod http;
mod lists;
mod pending;
mod signals;
mod sse;
mod stdio;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;
use trainstop_core::Json;

use crate::error::TransferError;
use crate::headers::MirroredHeaders;
use crate::kept::ReadyConnection;
use crate::memory::ResponseMemory;
use crate::message::{ServerMessage, parse_result};
use crate::shares::ShareOwner;
use crate::transfer::UpstreamRefusal;
use crate::wire::{self, ProtocolGeneration};

pub use self::http::{ConnectionCredential, Header, HttpEndpoint};
pub use call::McpCall;
pub use child::{ChildExit, LaunchSpec, ProcessGroup};
pub use handshake::ConnectOptions;
pub use signals::ConnectionSignals;

const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);
/// The JSON-RPC error codes that reject the request itself, and so show that the server did not act on it.
const REFUSAL_CODES: [std::ops::RangeInclusive<i64>; 3] = [
    wire::URL_REQUIRED..=wire::URL_REQUIRED,
    wire::INVALID_PARAMS..=wire::INVALID_REQUEST,
    wire::UNSUPPORTED_VERSION..=wire::HEADER_MISMATCH,
];

/// A channel that receives what a server sends about one call: its notifications, its requests to the client, and the
/// error response if the call fails.
pub type NotificationSink = tokio::sync::mpsc::Sender<Value>;

/// How to reach an MCP server: at a URL, or by starting a command.
pub enum McpEndpoint {
    Url(HttpEndpoint),
    /// The server speaks the old HTTP+SSE transport.
    Sse(HttpEndpoint),
    Command(LaunchSpec),
}

/// The reason why a request has no result. The variants differ in whether the server may have acted on the request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum McpFailure {
    /// No part of the request was sent.
    #[error("{0}")]
    NotSent(String),
    /// The server rejected the request without acting on it.
    #[error("{1}")]
    Refused(UpstreamRefusal, String),
    /// The server no longer knows the session, and so did not act on the request.
    #[error("{0}")]
    SessionLost(String),
    /// The server returned a result, but the result cannot be parsed.
    #[error("the server's result cannot be read: {why}")]
    Unreadable { is_error: bool, why: String },
    /// The request was sent, and the server may have acted on it.
    #[error("{0}")]
    Doubtful(String),
}

/// A connection to one MCP server. Dropping the client closes the connection and stops any child process.
pub struct McpClient {
    transport: Transport,
    generation: ProtocolGeneration,
    /// The lists whose changes the server announces, in the form that `subscriptions/listen` takes as its parameter.
    announced: serde_json::Map<String, Value>,
    /// Whether the server declares resources or prompts, and no tools.
    has_no_tools: bool,
    instructions: String,
    signals: Arc<ConnectionSignals>,
    next_id: AtomicU64,
    /// The owner that is charged for the memory of messages which belong to no call.
    owner: ShareOwner,
}

enum Transport {
    Http(Box<http::HttpTransport>),
    Sse(sse::SseTransport),
    Stdio(stdio::StdioTransport),
}

/// A serialized request that is ready to be sent.
pub struct PreparedRequest {
    id: u64,
    body: Vec<u8>,
    mirror: Option<MirroredHeaders>,
    authorization: Option<Header>,
    /// The connection on which to send it, if one has been got ready.
    connection: Option<ReadyConnection>,
    traceparent: Option<::http::HeaderValue>,
    sink: Option<NotificationSink>,
    /// An identifier of the caller. A server's question about one call may be passed to another call only if both have
    /// the same owner.
    owner: String,
    memory: ResponseMemory,
    deadline: Instant,
}

/// The `params` object of a request. Tool arguments are kept as raw JSON, so that they are sent byte for byte.
#[derive(Default, Serialize)]
struct RequestParams<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a RawValue>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

impl McpClient {
    /// Returns what the server has written for the model about how to use it. The text may be empty.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    pub fn signals(&self) -> &ConnectionSignals {
        &self.signals
    }

    /// Subscribes to changes of the server's lists, and subscribes again whenever the stream ends. Returns when the
    /// connection closes.
    pub async fn listen(&self) {
        let listening = async {
            while !self.announced.is_empty() && self.listen_once().await {
                self.signals.note_tool_change();
                tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = listening => {}
            () = self.signals.closed() => {}
        }
    }

    /// Waits until a child server has stopped responding and has no call that it could still be working on, and then
    /// stops the child. For an HTTP server this never returns.
    pub async fn wait_for_hang(&self) {
        let Transport::Stdio(stdio) = &self.transport else { return std::future::pending().await };
        let probe = |deadline| self.request(self.prepare("tools/list", RequestParams::default(), deadline));
        stdio.watchdog().wait_for_hang(probe).await;
        self.signals.close();
    }

    /// Waits while the watchdog is checking whether a child server hangs. The connection may be closed when this
    /// returns.
    pub async fn wait_for_hang_check(&self) {
        if let Transport::Stdio(stdio) = &self.transport {
            tokio::select! {
                biased;
                () = stdio.watchdog().wait_for_hang_check() => {}
                () = self.signals.closed() => {}
            }
        }
    }

    /// Returns whether the server can keep state for this connection, as a child process or an HTTP session can.
    pub fn has_state(&self) -> bool {
        match &self.transport {
            Transport::Http(http) => http.has_session(),
            Transport::Sse(_) | Transport::Stdio(_) => true,
        }
    }

    /// Ends the HTTP session or stops the child process, and waits briefly for that to finish.
    pub async fn close(&self) {
        self.signals.close();
        match &self.transport {
            Transport::Http(http) => http.end_session().await,
            Transport::Sse(_) => {}
            Transport::Stdio(stdio) => drop(stdio.child().exit().await),
        }
    }

    /// Returns how the child process ended, or `None` if the connection is still open or has no child process.
    pub async fn exit(&self) -> Option<ChildExit> {
        match &self.transport {
            Transport::Stdio(stdio) if self.signals.is_closed() => Some(stdio.child().exit().await),
            Transport::Stdio(_) | Transport::Http(_) | Transport::Sse(_) => None,
        }
    }

    /// Listens for list changes until the stream ends. Returns false if the server has no stream to listen on.
    async fn listen_once(&self) -> bool {
        match (&self.transport, self.generation) {
            (Transport::Stdio(_) | Transport::Sse(_), ProtocolGeneration::Legacy) => false,
            (Transport::Http(http), ProtocolGeneration::Legacy) => {
                http.listen(ResponseMemory::new(self.owner.clone())).await
            }
            (_, ProtocolGeneration::Modern) => {
                let params = RequestParams::of(json!({ "notifications": self.announced }));
                let far_off = Instant::now() + Duration::from_secs(365 * 24 * 60 * 60);
                !matches!(
                    self.request(self.prepare("subscriptions/listen", params, far_off)).await,
                    Err(McpFailure::Refused(UpstreamRefusal::Final | UpstreamRefusal::Unauthorized, _))
                )
            }
        }
    }

    fn prepare(&self, method: &str, params: RequestParams<'_>, deadline: Instant) -> PreparedRequest {
        self.prepare_with_id(self.new_id(), method, params, deadline)
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn prepare_with_id(
        &self,
        id: u64,
        method: &str,
        mut params: RequestParams<'_>,
        deadline: Instant,
    ) -> PreparedRequest {
        #[derive(Serialize)]
        struct RequestEnvelope<'a> {
            jsonrpc: &'a str,
            id: u64,
            method: &'a str,
            params: RequestParams<'a>,
        }
        let is_modern = self.generation == ProtocolGeneration::Modern;
        if is_modern {
            let mut meta = wire::modern_meta();
            let own = params.others.get("_meta").and_then(Value::as_object).cloned().unwrap_or_default();
            for (key, value) in own {
                wire::insert(&mut meta, &key, value);
            }
            params.others.insert("_meta".to_owned(), meta);
        }

        let body = serde_json::to_vec(&RequestEnvelope { jsonrpc: "2.0", id, method, params }).unwrap_or_default();
        let mirror = (is_modern && matches!(self.transport, Transport::Http(_)))
            .then(|| MirroredHeaders::new(wire::MODERN, method));
        PreparedRequest {
            id,
            body,
            mirror,
            authorization: None,
            connection: None,
            traceparent: None,
            sink: None,
            owner: String::new(),
            memory: ResponseMemory::new(self.owner.clone()),
            deadline,
        }
    }

    /// Sends a request once, and returns the `result` of its response.
    async fn request(&self, request: PreparedRequest) -> Result<Value, McpFailure> {
        parse_result(&Box::pin(self.request_unparsed(request)).await?).map_err(|error| not_received(error, None))
    }

    async fn request_unparsed(&self, request: PreparedRequest) -> Result<Json, McpFailure> {
        let sink = request.sink.clone();
        let ServerMessage { envelope: response, result } = match &self.transport {
            Transport::Http(http) => http.exchange(request).await?,
            Transport::Sse(sse) => Box::pin(sse.exchange(request)).await?,
            Transport::Stdio(stdio) => stdio.exchange(request).await?,
        };
        match (result, response.get("error").filter(|error| !error.is_null())) {
            (Some(result), None) => Ok(result),
            (None, Some(_)) if response.get("result").is_none_or(Value::is_null) => {
                let detail = format!("the server answered with an error{}", quote_error(&response));
                let is_refusal = wire::error_code(&response)
                    .is_some_and(|code| REFUSAL_CODES.iter().any(|codes| codes.contains(&code)));
                if let Some(sink) = sink {
                    drop(sink.try_send(response));
                }
                Err(if is_refusal {
                    McpFailure::Refused(UpstreamRefusal::Final, detail)
                } else {
                    McpFailure::Doubtful(detail)
                })
            }
            _ => Err(McpFailure::Doubtful("the server's answer is neither a result nor an error".to_owned())),
        }
    }
}

impl PreparedRequest {
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        self.signals.close();
    }
}

impl RequestParams<'_> {
    fn of(object: Value) -> Self {
        Self {
            others: if let Value::Object(fields) = object { fields } else { serde_json::Map::new() },
            ..Self::default()
        }
    }
}

/// Converts an error in receiving a response into the failure of the request whose id is `own_id`.
fn not_received(error: TransferError, own_id: Option<u64>) -> McpFailure {
    match error {
        TransferError::UnreadableResult { id, is_error, why } if Some(id) == own_id => {
            McpFailure::Unreadable { is_error, why }
        }
        error => McpFailure::Doubtful(format!("the server's answer was not received: {error}")),
    }
}

fn timed_out() -> McpFailure {
    McpFailure::Doubtful("the server did not answer in time".to_owned())
}

/// Returns `: ` and the server's error message, or an empty string if there is none. The message is neither shortened
/// nor escaped, so that the caller can find and redact secrets in it.
fn quote_error(response: &Value) -> String {
    response.pointer("/error/message").and_then(Value::as_str).map_or(String::new(), |message| format!(": {message}"))
}

//! Sends a request on behalf of a caller, who receives the server's notifications and questions about that request.

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use trainstop_core::Json;

use super::{Header, McpClient, McpFailure, NotificationSink, PreparedRequest, RequestParams, Transport};
use crate::headers::name_parameter;
use crate::memory::ResponseMemory;
use crate::wire::{self, ProtocolGeneration};

/// A request to make on behalf of a caller, such as a tool call or a resource read.
pub struct McpCall<'a> {
    pub method: &'a str,
    pub params: Map<String, Value>,
    /// For a tool call, the tool's definition and the arguments. The arguments are sent byte for byte.
    pub tool: Option<(&'a Value, &'a RawValue)>,
    /// The W3C trace context to pass on to the server.
    pub traceparent: Option<&'a str>,
    pub wants_progress: bool,
    /// An identifier of the caller. A question from the server that may concern this call is never passed to a
    /// different owner.
    pub owner: &'a str,
    /// The account that reserves memory for the response.
    pub memory: &'a ResponseMemory,
    /// The capabilities that the caller's client declared. They are sent only to a modern server.
    pub capabilities: Value,
    /// The level of log messages that the caller wants. It is sent only to a modern server.
    pub log_level: Option<&'a str>,
}

/// A guard that sends the server a cancellation if it is dropped while `id` is still set. Delivery is best-effort, and
/// nothing depends on it.
struct CancelOnDrop<'a> {
    client: &'a McpClient,
    id: Option<u64>,
}

impl McpClient {
    /// Serializes a call without sending it, so that the exact bytes can be inspected or signed first.
    pub fn prepare_call(&self, call: &McpCall<'_>) -> PreparedRequest {
        let (id, is_modern) = (self.new_id(), self.is_modern());
        let meta = [
            call.traceparent.map(|trace| ("traceparent", trace.into())),
            call.wants_progress.then(|| ("progressToken", id.into())),
            is_modern.then(|| (wire::META_CLIENT_CAPABILITIES, call.capabilities.clone())),
            call.log_level.filter(|_| is_modern).map(|level| (wire::META_LOG_LEVEL, level.into())),
        ];
        let mut others = call.params.clone();
        others.extend(
            meta.iter()
                .any(Option::is_some)
                .then(|| ("_meta".to_owned(), meta.into_iter().flatten().collect::<Value>())),
        );
        let (definition, arguments) = call.tool.unzip();
        let mut request = self.prepare_with_id(id, call.method, RequestParams { arguments, others }, Instant::now());
        request.mirror = request.mirror.map(|mirror| {
            let arguments = arguments.and_then(|arguments| serde_json::from_str(arguments.get()).ok());
            let name = name_parameter(call.method).and_then(|key| call.params.get(key));
            mirror.with_name(name).with_arguments(definition, arguments.as_ref())
        });
        PreparedRequest {
            traceparent: call.traceparent.and_then(|trace| trace.parse().ok()),
            owner: call.owner.to_owned(),
            memory: call.memory.clone(),
            ..request
        }
    }

    /// Gives a prepared call its credential and its connection. If `authorization` is given, it replaces the
    /// connection's own credential, and `is_reusable` says whether it may be sent with a second request.
    pub async fn get_ready(&self, call: &mut PreparedRequest, authorization: Option<Header>, is_reusable: bool) {
        call.authorization = authorization;
        if let Transport::Http(http) = &self.transport {
            http.get_ready(call, is_reusable).await;
        }
    }

    /// Sends a call that is ready, once, and returns its result. Dropping the future cancels the request.
    pub async fn call(
        &self,
        call: PreparedRequest,
        sink: NotificationSink,
        deadline: Instant,
    ) -> Result<Json, McpFailure> {
        let mut cancel_on_drop = CancelOnDrop { client: self, id: Some(call.id) };
        let strays = self.signals.stray_questions();
        let answer = self.request_unparsed(PreparedRequest { sink: Some(sink), deadline, ..call }).await;
        let has_timed_out = matches!(answer, Err(McpFailure::Doubtful(_))) && Instant::now() >= deadline;
        if !has_timed_out {
            cancel_on_drop.id = None;
        }
        answer
            .map_err(|failure| if strays == self.signals.stray_questions() { failure } else { failure.doubt_refusal() })
    }

    /// Returns whether the server speaks the modern protocol revision, which has no `initialize` handshake.
    pub fn is_modern(&self) -> bool {
        self.generation == ProtocolGeneration::Modern
    }

    /// Sends a notification, or a response to a legacy server's request, without waiting for it to be delivered.
    pub fn send_in_background(&self, message: &Value) {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.send_in_background(message),
            Transport::Http(http) => http.send_in_background(message),
            Transport::Sse(sse) => sse.posts.send_in_background(message),
        }
    }
}

impl McpFailure {
    /// Turns a refusal into a doubtful outcome, for a call during which the server asked a question. A server may act,
    /// then ask a question, and then return the error from that question as its own. So its error does not prove that
    /// it did nothing.
    #[must_use]
    pub fn doubt_refusal(self) -> Self {
        if let Self::Refused(_, why) | Self::SessionLost(why) = self { Self::Doubtful(why) } else { self }
    }
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        // A modern server over HTTP needs no notification, because closing the response stream cancels the request.
        let needs_telling = self.client.generation == ProtocolGeneration::Legacy
            || matches!(self.client.transport, Transport::Stdio(_));
        if let Some(id) = self.id.take().filter(|_| needs_telling) {
            self.client.send_in_background(&wire::notification("notifications/cancelled", json!({ "requestId": id })));
        }
    }
}

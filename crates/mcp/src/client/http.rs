//! The client side of MCP's Streamable HTTP transport, in which each request is one POST.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use reqwest::{Request, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use url::Url;

use super::{ConnectionSignals, McpFailure, NotificationSink, PreparedRequest, not_received, quote_error, timed_out};
use crate::error::TransferError;
use crate::headers::MirroredHeaders;
use crate::kept::{KeptConnections, ReadyConnection};
use crate::memory::ResponseMemory;
use crate::message::ServerMessage;
use crate::timer::ResponseTimer;
use crate::transfer;
use crate::{headers, wire};

/// The timeout for best-effort traffic that no caller waits for, such as a cancellation.
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// The pause before a stream is resumed, unless the server asks for a longer one.
const RESUME_PAUSE: Duration = Duration::from_millis(100);
/// How often in a row an attempt to resume a stream may fail.
const MAX_RESUME_FAILURES: u32 = 3;
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// The name and value of an HTTP header.
pub type Header = (HeaderName, HeaderValue);

/// The URL of an MCP server, and the connections and credential with which to reach it.
#[derive(Clone)]
pub struct HttpEndpoint {
    pub url: Url,
    pub connections: Arc<KeptConnections>,
    pub credential: Option<Arc<dyn ConnectionCredential>>,
}

/// Supplies the credential for a connection's own requests, such as the handshake and lists. A call can carry a
/// separate credential.
pub trait ConnectionCredential: Send + Sync {
    /// Returns the header that authorizes a request, or a message that says why no credential is available.
    fn header(&self) -> BoxFuture<'_, Result<Header, String>>;

    /// Returns whether one header may be sent with several requests.
    fn is_reusable(&self) -> bool;

    /// Reports that the server answered HTTP 401 to a request with these headers, so that the credential in them can be
    /// discarded.
    fn note_unauthorized(&self, sent: &HeaderMap);
}

/// A connection to an MCP server over Streamable HTTP.
pub(super) struct HttpTransport {
    remote: HttpEndpoint,
    max_bytes: usize,
    signals: Arc<ConnectionSignals>,
    /// The session id from a legacy handshake. The handshake also sets `version`, and a modern connection has neither.
    session: OnceLock<HeaderValue>,
    version: OnceLock<&'static str>,
    /// The URL to which the server has redirected, if that differs from the configured one only by a last slash.
    pub moved_to: OnceLock<Url>,
}

/// The method with which a kept connection is tested. The modern revision has no `ping`.
#[derive(Clone, Copy)]
enum ProbeMethod {
    Ping,
    Discover,
}

/// Says from where, and how soon, a server's event stream can be resumed.
#[derive(Clone, Default)]
struct StreamPosition {
    last_event: Option<HeaderValue>,
    pause: Duration,
}

impl HttpTransport {
    pub fn new(remote: HttpEndpoint, max_bytes: usize, signals: Arc<ConnectionSignals>) -> Self {
        Self {
            remote,
            max_bytes,
            signals,
            session: OnceLock::new(),
            version: OnceLock::new(),
            moved_to: OnceLock::new(),
        }
    }

    /// Sends a request once, and returns the JSON-RPC response to it.
    pub async fn exchange(&self, mut request: PreparedRequest) -> Result<ServerMessage, McpFailure> {
        let (id, deadline, is_legacy) = (request.id, request.deadline, request.mirror.is_none());
        let (sink, memory) = (request.sink.clone(), request.memory.clone());
        let exchange = async {
            if request.connection.is_none() {
                self.add_own_credential(&mut request).await?;
                let is_reusable = self.remote.credential.as_ref().is_some_and(|own| own.is_reusable());
                Box::pin(self.get_ready(&mut request, is_reusable)).await;
            }
            let mut response = self.post_request(request).await?;
            if let Some(session) = response.headers().get(headers::SESSION).filter(|_| is_legacy) {
                self.session.get_or_init(|| session.clone());
            }
            let position = Arc::<Mutex<StreamPosition>>::default();
            loop {
                let ending = match self.read(response, Some(id), sink.as_ref(), &memory, position.clone()).await {
                    Ok(Some(answer)) => return Ok(answer),
                    Ok(None) => McpFailure::Doubtful("the server ended its answer without a result".to_owned()),
                    Err(error @ TransferError::Lost) => {
                        let failure = not_received(error, Some(id));
                        if !is_legacy || position.lock().is_ok_and(|it| it.last_event.is_none()) {
                            self.signals.close();
                        }
                        failure
                    }
                    Err(error) => return Err(not_received(error, Some(id))),
                };
                let position = position.lock().unwrap_or_else(PoisonError::into_inner).clone();
                // For a modern server, the end of the stream is the end of the request.
                let resumed = if is_legacy { self.resume(position).await } else { None };
                response = resumed.ok_or(ending)?;
            }
        };
        ResponseTimer::new(deadline, &memory).run(pin!(exchange)).await.unwrap_or_else(|| Err(timed_out()))
    }

    /// Gets a kept connection ready for the request. No credential is fetched for a probe. It shares the request's, if
    /// `is_reusable` says that it may.
    pub async fn get_ready(&self, request: &mut PreparedRequest, is_reusable: bool) {
        // Before a legacy handshake there is no session in which to send a probe.
        let legacy = || self.version.get().map(|_| ProbeMethod::Ping);
        let Some(method) = request.mirror.as_ref().map(|_| ProbeMethod::Discover).or_else(legacy) else { return };
        let probe = || self.probe_request(method, request.authorization.clone().filter(|_| is_reusable));
        request.connection = Some(self.remote.connections.get_ready(probe).await);
    }

    /// Posts a request once, and returns the HTTP response without reading its body.
    pub async fn post_request(&self, mut request: PreparedRequest) -> Result<Response, McpFailure> {
        self.add_own_credential(&mut request).await?;
        let PreparedRequest { body, mirror, authorization, connection, traceparent, sink, memory, .. } = request;
        let mut headers = self.session_headers();
        headers.extend(traceparent.map(|trace| (HeaderName::from_static("traceparent"), trace)));
        if let Some(mirror) = &mirror {
            mirror.write(&mut headers);
        }
        let post = transfer::with_message(self.remote.connections.client().post(self.remote.url.clone()), body);
        let post = post.headers(headers).headers(HeaderMap::from_iter(authorization));
        self.send(post, connection, sink.as_ref(), &memory).await
    }

    /// Gives the request the connection's credential, unless it has one of its own.
    async fn add_own_credential(&self, request: &mut PreparedRequest) -> Result<(), McpFailure> {
        if let (None, Some(own)) = (&request.authorization, &self.remote.credential) {
            request.authorization = Some(own.header().await.map_err(McpFailure::NotSent)?);
        }
        Ok(())
    }

    /// Builds the request that tests a kept connection. Any answer will do, even an error.
    fn probe_request(&self, method: ProbeMethod, authorization: Option<Header>) -> Option<Request> {
        static PROBES: AtomicU64 = AtomicU64::new(0);
        let id = format!("probe-{}", PROBES.fetch_add(1, Ordering::Relaxed));
        let post = match method {
            ProbeMethod::Ping => self.post(&json!({ "jsonrpc": "2.0", "id": id, "method": "ping" })),
            ProbeMethod::Discover => {
                let (method, mut headers) = ("server/discover", HeaderMap::new());
                MirroredHeaders::new(wire::MODERN, method).write(&mut headers);
                let params = json!({ "_meta": wire::modern_meta() });
                self.post(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })).headers(headers)
            }
        };
        post.headers(HeaderMap::from_iter(authorization)).build().ok()
    }

    /// Opens an event stream with a GET. With `last_event`, it continues the stream that had that event.
    pub async fn open_stream(&self, last_event: Option<HeaderValue>) -> Result<Response, McpFailure> {
        let request = self.stream_request().headers(last_event.map(|id| (LAST_EVENT_ID, id)).into_iter().collect());
        let response =
            self.send(self.remote.authorized(request).await?, None, None, &ResponseMemory::default()).await?;
        let no_stream = || McpFailure::NotSent("the server did not answer with an event stream".to_owned());
        Some(response).filter(transfer::is_event_stream).ok_or_else(no_stream)
    }

    /// Asks for the rest of a stream that ended before its response. The request itself is not sent again.
    async fn resume(&self, StreamPosition { last_event, pause }: StreamPosition) -> Option<Response> {
        let last_event = last_event?;
        for failures in 0..MAX_RESUME_FAILURES {
            sleep(pause.max(RESUME_PAUSE * (1 << (2 * failures)))).await;
            if let Ok(response) = self.open_stream(Some(last_event.clone())).await {
                return Some(response);
            }
        }
        None
    }

    fn stream_request(&self) -> RequestBuilder {
        let request = self.remote.connections.client().get(self.remote.url.clone());
        request.headers(self.session_headers()).header(ACCEPT, "text/event-stream")
    }

    pub fn has_session(&self) -> bool {
        self.session.get().is_some()
    }

    pub async fn begin_session(
        &self,
        version: &'static str,
        initialized: &Value,
        deadline: Instant,
    ) -> Result<(), McpFailure> {
        self.version.get_or_init(|| version);
        let sending = async {
            self.send(self.remote.authorized(self.post(initialized)).await?, None, None, &ResponseMemory::default())
                .await
        };
        timeout_at(deadline, sending).await.map_err(|_| timed_out())?.map(drop)
    }

    pub async fn end_session(&self) {
        if self.session.get().is_some() {
            self.remote
                .clone()
                .send_best_effort(
                    self.remote.connections.client().delete(self.remote.url.clone()).headers(self.session_headers()),
                )
                .await;
        }
    }

    /// Opens the event stream on which a legacy server sends notifications, and reads it until it ends. Returns false
    /// if the server offers no such stream.
    pub async fn listen(&self, memory: ResponseMemory) -> bool {
        let Ok(request) = self.remote.authorized(self.stream_request()).await else { return true };
        match request.send().await {
            Ok(response) if response.status().is_success() && transfer::is_event_stream(&response) => {
                self.signals.note_tool_change();
                drop(self.read(response, None, None, &memory, Arc::default()).await);
            }
            Ok(_) => return false,
            Err(_) => {}
        }
        true
    }

    pub fn send_in_background(&self, message: &Value) {
        tokio::spawn(self.remote.clone().send_best_effort(self.post(message)));
    }

    pub async fn send_best_effort(&self, message: &Value) {
        self.remote.clone().send_best_effort(self.post(message)).await;
    }

    fn post(&self, message: &Value) -> RequestBuilder {
        transfer::with_message(self.remote.connections.client().post(self.remote.url.clone()), message.to_string())
            .headers(self.session_headers())
    }

    fn session_headers(&self) -> HeaderMap {
        let session = self.session.get().map(|session| (headers::SESSION, session.clone()));
        session
            .into_iter()
            .chain(self.version.get().map(|version| (headers::VERSION, HeaderValue::from_static(version))))
            .collect()
    }

    /// Sends an HTTP request, and returns the response if its status is a success. Otherwise the failure says whether
    /// the server may have acted.
    async fn send(
        &self,
        request: RequestBuilder,
        connection: Option<ReadyConnection>,
        sink: Option<&NotificationSink>,
        memory: &ResponseMemory,
    ) -> Result<Response, McpFailure> {
        let (client, request) = request.build_split();
        let request = request.map_err(|error| McpFailure::NotSent(transfer::cause(error)))?;
        let sent = self.remote.credential.as_ref().map(|credential| (credential, request.headers().clone()));
        let response = match connection {
            Some(connection) => connection.execute(request).await,
            None => client.execute(request).await,
        };
        let response = response.map_err(|error| {
            self.signals.close();
            if error.is_connect() || error.is_builder() {
                return McpFailure::NotSent(transfer::cause(error));
            }
            McpFailure::Doubtful(TransferError::Lost.to_string())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::UNAUTHORIZED
            && let Some((credential, headers)) = sent
        {
            credential.note_unauthorized(&headers);
        }
        // The specification prescribes 404 for a session that the server has forgotten, but many servers answer 400.
        let may_have_no_session =
            self.has_session() && [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST].contains(&status);
        if may_have_no_session {
            self.signals.close();
        }
        let described = transfer::describe_status(&response) + &self.note_redirect(&response);
        let mut messages = transfer::messages(response, MAX_ERROR_BYTES, memory.clone());
        // The status has already decided the outcome, so a body that stalls must not turn it into a doubtful timeout.
        let body = timeout(BEST_EFFORT_TIMEOUT, messages.next()).await.ok().flatten().and_then(Result::ok);
        let detail = format!("the server answered {described}{}", body.as_ref().map_or(String::new(), quote_error));
        if may_have_no_session && says_session_is_lost(status, body.as_ref()) {
            return Err(McpFailure::SessionLost(detail));
        }
        if let Some(sink) = sink
            && let Some(body) = body
            && wire::error_code(&body).is_some()
        {
            drop(sink.try_send(body));
        }
        Err(match transfer::refusal(status) {
            Some(refusal) => McpFailure::Refused(refusal, detail),
            None => McpFailure::Doubtful(detail),
        })
    }

    /// Notes a redirect that only adds or removes a last slash. For any redirect, returns words that say where it leads.
    fn note_redirect(&self, response: &Response) -> String {
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let Some(target) = location.and_then(|it| self.remote.url.join(it.to_str().ok()?).ok()) else {
            return String::new();
        };
        let own = &self.remote.url;
        if target.host() == own.host() && target.path().trim_end_matches('/') == own.path().trim_end_matches('/') {
            // A server behind a proxy often names the wrong scheme or port, so only the path is taken.
            let mut moved = own.clone();
            moved.set_path(target.path());
            drop(self.moved_to.set(moved));
        }
        // The path is not named, because some servers keep their key in it.
        let origin = target.origin().ascii_serialization();
        let place = if target.origin() == own.origin() { "another path on the same server" } else { &origin };
        format!(", a redirect that the gate does not follow: it leads to {place}")
    }

    /// Reads messages until the response to the request `id` arrives, and handles the server's notifications and
    /// requests along the way. Returns `None` if the stream ends first. `position` follows the stream's events.
    async fn read(
        &self,
        response: Response,
        id: Option<u64>,
        sink: Option<&NotificationSink>,
        memory: &ResponseMemory,
        position: Arc<Mutex<StreamPosition>>,
    ) -> Result<Option<ServerMessage>, TransferError> {
        let is_stream = transfer::is_event_stream(&response);
        let mut messages = transfer::observed_messages(response, self.max_bytes, memory.clone(), move |event| {
            let mut position = position.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(id) = &event.id {
                position.last_event = id.parse().ok().filter(|_| !id.is_empty());
            }
            position.pause = event.retry.map_or(position.pause, Duration::from_millis);
        });
        while let Some(message) = messages.next().await.transpose()? {
            let envelope = &message.envelope;
            // An error without an id counts as the response, because this HTTP response belongs to only one request.
            let answers = |id| {
                envelope
                    .get("id")
                    .filter(|id| !id.is_null())
                    .map_or(envelope.get("error").is_some(), |own| wire::request_number(own) == Some(id))
            };
            if wire::method(envelope).is_none() && id.is_some_and(answers) {
                if is_stream && !memory.holds_large_response() {
                    // Reading the stream to its end lets the connection be reused. This is skipped after a large
                    // response, because it would keep that response's memory reserved.
                    let rest = messages.take_while(|message| std::future::ready(message.is_ok())).count();
                    tokio::spawn(timeout(BEST_EFFORT_TIMEOUT, rest));
                }
                return Ok(Some(message));
            }
            if let Some(answer) = self.signals.handle_message(envelope, sink, memory) {
                self.send_best_effort(&answer).await;
            }
        }
        Ok(None)
    }
}

impl HttpEndpoint {
    async fn authorized(&self, request: RequestBuilder) -> Result<RequestBuilder, McpFailure> {
        let Some(credential) = &self.credential else { return Ok(request) };
        credential.header().await.map(|(name, value)| request.header(name, value)).map_err(McpFailure::NotSent)
    }

    async fn send_best_effort(self, request: RequestBuilder) {
        if let Ok(request) = self.authorized(request).await {
            drop(request.timeout(BEST_EFFORT_TIMEOUT).send().await);
        }
    }
}

/// Returns whether a 404 or a 400 says that the server refused the request unread, because it has forgotten the session.
fn says_session_is_lost(status: StatusCode, body: Option<&Value>) -> bool {
    let message = body.map(quote_error).unwrap_or_default().to_lowercase();
    // An error with a request's id may come from the tool, after it has acted, and may speak of some other session. Then
    // only the exact words with which the SDKs' servers refuse a session count.
    if body.and_then(|body| body.get("id")).is_some_and(Value::is_number) {
        let words = message.trim_start_matches(": ").trim_start_matches("bad request: ");
        return ["no valid session id provided", "session not found", "invalid session id"].contains(&words);
    }
    status == StatusCode::NOT_FOUND || message.contains("session")
}

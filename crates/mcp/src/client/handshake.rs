//! Opens a connection to a server, and finds out which revision of the protocol the server speaks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::http::HttpTransport;
use super::sse::SseTransport;
use super::stdio::StdioTransport;
use super::{ChildExit, ConnectionSignals, HttpEndpoint, McpClient, McpEndpoint, McpFailure, RequestParams, Transport};
use crate::memory::ResponseMemory;
use crate::shares::ShareOwner;
use crate::transfer::UpstreamRefusal;
use crate::wire::{self, ProtocolGeneration};

/// How long to wait for a response to `server/discover`. A legacy server may never answer a method that it does not
/// know.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Ids are whole numbers, because some servers take nothing else. They start high, so that an id can be told from the
/// other numbers in a response that cannot be parsed.
const FIRST_ID: u64 = 1_000_000_001;
const MAX_INSTRUCTION_CHARS: usize = 16_000;

/// What the gate brings to a new connection.
pub struct ConnectOptions<'a> {
    /// The client capabilities. They are sent only to a legacy server, in the handshake, and then apply to every call.
    pub capabilities: &'a Value,
    /// The answer to give if the server asks for roots when no call is in flight.
    pub roots: Option<&'a Value>,
    /// The size of the largest message that is taken from the server.
    pub max_bytes: usize,
    pub owner: &'a ShareOwner,
    pub deadline: Instant,
}

impl McpClient {
    /// Connects to the server, and detects whether it speaks the modern or a legacy protocol revision.
    pub async fn connect(endpoint: &McpEndpoint, options: &ConnectOptions<'_>) -> Result<Self, McpFailure> {
        let mut client = Self::open(endpoint, options).await?;
        let greeted = client.greet(endpoint, options).await;
        if let (Err(_), McpEndpoint::Url(remote), Transport::Http(http)) = (&greeted, endpoint, &client.transport)
            && let Some(url) = http.moved_to.get().cloned()
        {
            let moved = McpEndpoint::Url(HttpEndpoint { url, ..remote.clone() });
            let mut client = Self::open(&moved, options).await?;
            return client.greet(&moved, options).await.map(|()| client);
        }
        greeted.map(|()| client)
    }

    async fn greet(&mut self, endpoint: &McpEndpoint, options: &ConnectOptions<'_>) -> Result<(), McpFailure> {
        let ConnectOptions { capabilities, deadline, .. } = *options;
        if let McpEndpoint::Sse(_) = endpoint {
            return self.initialize(capabilities, deadline).await;
        }
        let probe_deadline = deadline.min(Instant::now() + PROBE_TIMEOUT);
        match self.discover(probe_deadline).await {
            Ok(()) => return Ok(()),
            Err(failure @ McpFailure::NotSent(_)) if matches!(endpoint, McpEndpoint::Url(_)) => return Err(failure),
            // Some legacy servers exit if the first request is not `initialize`, so the connection is opened again.
            Err(_) if self.signals.is_closed() => *self = Self::open(endpoint, options).await?,
            Err(_) => {}
        }
        let was_slow = Instant::now() >= probe_deadline;
        match self.initialize(capabilities, deadline).await {
            Ok(()) => Ok(()),
            // The first probe may have timed out only because a modern server was slow to start, so it is tried again.
            Err(_) if was_slow && !self.signals.is_closed() && self.discover(deadline).await.is_ok() => Ok(()),
            Err(failure) => Err(match self.exit().await {
                Some(ChildExit { status, stderr_tail }) if stderr_tail.is_empty() => {
                    McpFailure::NotSent(format!("the server ended with {status}"))
                }
                Some(ChildExit { status, stderr_tail }) => {
                    McpFailure::NotSent(format!("the server ended with {status}, saying: {stderr_tail}"))
                }
                None => failure,
            }),
        }
    }

    async fn open(endpoint: &McpEndpoint, options: &ConnectOptions<'_>) -> Result<Self, McpFailure> {
        let ConnectOptions { max_bytes, owner, deadline, .. } = *options;
        let signals = Arc::new(ConnectionSignals::with_roots(options.roots.cloned()));
        let memory = ResponseMemory::new(owner.clone());
        let transport = match endpoint {
            McpEndpoint::Url(remote) => {
                Transport::Http(HttpTransport::new(remote.clone(), max_bytes, signals.clone()).into())
            }
            McpEndpoint::Sse(remote) => {
                Transport::Sse(SseTransport::open(remote, max_bytes, (signals.clone(), memory), deadline).await?)
            }
            McpEndpoint::Command(launch) => {
                Transport::Stdio(StdioTransport::start(launch, max_bytes, signals.clone(), memory)?)
            }
        };
        Ok(Self {
            transport,
            generation: ProtocolGeneration::Modern,
            announced: serde_json::Map::new(),
            has_no_tools: false,
            instructions: String::new(),
            signals,
            next_id: AtomicU64::new(FIRST_ID),
            owner: owner.clone(),
        })
    }

    /// Tries the modern protocol's `server/discover`, and fails if the server does not speak that revision.
    async fn discover(&mut self, deadline: Instant) -> Result<(), McpFailure> {
        self.generation = ProtocolGeneration::Modern;
        let found = self.request(self.prepare("server/discover", RequestParams::default(), deadline)).await?;
        if !found
            .get("supportedVersions")
            .and_then(Value::as_array)
            .is_some_and(|versions| versions.contains(&wire::MODERN.into()))
        {
            return Err(McpFailure::Refused(
                UpstreamRefusal::Final,
                format!("the server does not speak {}", wire::MODERN),
            ));
        }
        self.note_greeting(&found);
        Ok(())
    }

    /// Performs the `initialize` handshake of the legacy protocol revisions.
    async fn initialize(&mut self, capabilities: &Value, deadline: Instant) -> Result<(), McpFailure> {
        self.generation = ProtocolGeneration::Legacy;
        let hello = json!({ "protocolVersion": wire::LEGACY[0], "capabilities": capabilities, "clientInfo": wire::implementation() });
        let answer = self.request(self.prepare("initialize", RequestParams::of(hello), deadline)).await?;
        let spoken = answer.get("protocolVersion").and_then(Value::as_str).unwrap_or_default();
        let Some(version) = wire::LEGACY.into_iter().find(|version| *version == spoken) else {
            return Err(McpFailure::Refused(
                UpstreamRefusal::Final,
                format!("the server speaks revision {spoken:.20?}, which is not supported"),
            ));
        };
        self.note_greeting(&answer);
        let initialized = wire::notification("notifications/initialized", json!({}));
        match &self.transport {
            Transport::Http(http) => http.begin_session(version, &initialized, deadline).await,
            Transport::Sse(sse) => sse.posts.begin_session(version, &initialized, deadline).await,
            Transport::Stdio(stdio) => stdio.send(initialized.to_string().into_bytes(), deadline).await,
        }
    }

    fn note_greeting(&mut self, greeting: &Value) {
        let announces =
            |list: &&str| greeting.pointer(&format!("/capabilities/{list}/listChanged")) == Some(&true.into());
        let lists = ["tools", "prompts", "resources"].into_iter().filter(announces);
        self.announced = lists.map(|list| (format!("{list}ListChanged"), true.into())).collect();
        // A server that declares nothing at all usually has tools.
        let declares = |list| greeting.pointer(&format!("/capabilities/{list}")).is_some_and(|it| !it.is_null());
        self.has_no_tools = !declares("tools") && (declares("resources") || declares("prompts"));
        let instructions = greeting.get("instructions").and_then(Value::as_str).unwrap_or_default();
        self.instructions = instructions.trim().chars().take(MAX_INSTRUCTION_CHARS).collect();
    }
}

//! `trainstop mcp` is the bridge. An MCP client starts it as a server on standard input and output, and it forwards
//! each message to the `/mcp` endpoint of a running gate and writes the responses back. If `--config` names the
//! policy, the bridge starts the gate whenever a request finds it down.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use axum::http::header::ACCEPT;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use futures_util::StreamExt;
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use trainstop_core::base::json::without_lone_surrogates;
use trainstop_core::policy::is_loopback;
use trainstop_mcp::headers::{MirroredHeaders, SESSION};
use trainstop_mcp::lines::{self, FramedLine};
use trainstop_mcp::memory::ResponseMemory;
use trainstop_mcp::{transfer, wire};

use crate::console::client::{GateClient, GateUnreachable};
use crate::console::options::{GlobalOptions, has_flag};
use crate::console::user_gate::UserGate;
use crate::mcp::{CONVERSATION_HEADER, new_key};

/// The size of the largest message that the bridge reads, which is the highest limit that a policy can set. The gate
/// enforces the policy's actual limit, and states that limit in its error.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const MAX_IN_FLIGHT: usize = 1024;
const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// The state that the bridge's concurrent requests share.
struct Bridge {
    gate: GateClient,
    /// The gate that the bridge may start, and the address for it to listen on. One request at a time starts it.
    startable: Option<tokio::sync::Mutex<(UserGate, String)>>,
    /// The queue of messages for standard output. A single task writes them, so that cancelling a request cannot leave
    /// half of a line behind.
    stdout: mpsc::Sender<Value>,
    /// The cached tool definitions, by name. Newer MCP versions copy some arguments of a call into HTTP headers, and
    /// the tool's definition says which arguments.
    tools: Mutex<HashMap<String, Value>>,
    /// The session id that the gate gave to a client of an older MCP version. The gate stores no session state, so the
    /// id stays valid when the gate restarts.
    session: OnceLock<HeaderValue>,
    /// The id of the client's conversation. If the bridge has a host's token, the gate puts the calls in this
    /// conversation's run.
    conversation: String,
    client_has_gone: CancellationToken,
}

/// Forwards messages until the client closes standard input.
pub async fn run(options: &GlobalOptions, conversation: Option<String>) -> anyhow::Result<()> {
    let conversation = conversation.or(std::env::var("CLAUDE_CODE_SESSION_ID").ok()).unwrap_or_else(new_key);
    let (stdout, lines_out) = mpsc::channel(1);
    let writer = tokio::spawn(write_lines(lines_out));
    let bridge = Arc::new(Bridge {
        gate: options.client()?,
        startable: startable_gate(options)?.map(Into::into),
        stdout,
        tools: Mutex::default(),
        session: OnceLock::new(),
        conversation,
        client_has_gone: CancellationToken::new(),
    });
    let mut stdin = BufReader::new(tokio::io::stdin());
    let (mut tasks, mut requests) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    let mut listening = None;
    while let Some(line) = lines::read(&mut stdin, MAX_MESSAGE_BYTES, &ResponseMemory::default()).await? {
        while tasks.try_join_next().is_some() {}
        requests.retain(|_, task| !task.is_finished());
        let FramedLine::Whole(line) = line else {
            bridge.write(wire::error(&Value::Null, wire::INVALID_REQUEST, "The message is too large.")).await;
            continue;
        };
        // The message is parsed here only to route it. The gate receives the client's original bytes, and parses them
        // strictly.
        let message = serde_json::from_slice::<Value>(&without_lone_surrogates(&line)).unwrap_or_default();
        match (wire::method(&message), message.get("id").cloned()) {
            _ if line.trim_ascii().is_empty() => {}
            // Aborting the task closes the request's connection, which tells the gate that the caller has gone.
            (Some("notifications/cancelled"), _) => {
                if let Some(task) = message.pointer("/params/requestId").and_then(|id| requests.remove(&id.to_string()))
                {
                    task.abort();
                }
            }
            (Some("notifications/initialized"), None) => {
                listening.get_or_insert_with(|| tasks.spawn(bridge.clone().listen()));
            }
            // The gate does not use any other notification, so the bridge drops it.
            (Some(_), None) => {}
            (_, id) if tasks.len() >= MAX_IN_FLIGHT => {
                bridge
                    .write(wire::error(
                        &id.unwrap_or_default(),
                        wire::INTERNAL_ERROR,
                        "Too many requests are in flight.",
                    ))
                    .await;
            }
            // This message is the client's response to a request that the gate sent.
            (None, Some(_)) if message.get("result").or(message.get("error")).is_some() => {
                let bridge = bridge.clone();
                tasks.spawn(async move { drop(bridge.post(&message, line).await) });
            }
            (_, id) => {
                let id = id.unwrap_or_default();
                requests.insert(id.to_string(), tasks.spawn(bridge.clone().relay(id, message, line)));
            }
        }
    }
    bridge.client_has_gone.cancel();
    while tasks.join_next().await.is_some() {}
    drop(bridge);
    Ok(writer.await??)
}

/// Returns the gate that the bridge may start, and its address. Only the flag names a policy here, because a client
/// passes on variables that were not meant for the bridge.
fn startable_gate(options: &GlobalOptions) -> anyhow::Result<Option<(UserGate, String)>> {
    if !has_flag("--config") || has_flag("--database") || options.url.scheme() != "http" || !is_loopback(&options.url) {
        return Ok(None);
    }
    let gate =
        UserGate { config: std::path::absolute(&options.config)?, state: options.state()?, url: options.url.clone() };
    Ok(Some((gate, options.listen_address()?)))
}

async fn write_lines(mut messages: mpsc::Receiver<Value>) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    while let Some(message) = messages.recv().await {
        stdout.write_all(format!("{message}\n").as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}

impl Bridge {
    async fn relay(self: Arc<Self>, id: Value, message: Value, line: Vec<u8>) {
        let mut answer = self.exchange(&message, line.clone()).await;
        // The gate does not act on a request whose headers are wrong, so it is safe to fetch the tool definitions and
        // retry.
        if answer.as_ref().and_then(wire::error_code) == Some(wire::HEADER_MISMATCH) {
            self.refresh_tools(&message).await;
            answer = self.exchange(&message, line).await;
        }
        if let Some(mut answer) = answer {
            // The gate's response has no id if the gate could not parse the request, so the bridge sets the id.
            wire::insert(&mut answer, "id", id);
            self.write(answer).await;
        }
    }

    /// Posts a message to the gate and returns the response. Notifications and requests that the gate sends before the
    /// response are forwarded to the client. Returns `None` if no response is due, or if the client has gone.
    async fn exchange(&self, message: &Value, body: Vec<u8>) -> Option<Value> {
        let failure = |why: String| Some(wire::error(&Value::Null, wire::INTERNAL_ERROR, &format!("trainstop: {why}")));
        let response = match self.post(message, body).await {
            Ok(response) if response.status() == 202 => return None,
            Ok(response) => response,
            Err(error) => return failure(error.to_string()),
        };
        if let Some(session) = response.headers().get(SESSION) {
            self.session.get_or_init(|| session.clone());
        }
        let (status, is_held) = (response.status(), transfer::is_event_stream(&response));
        let mut answers = transfer::messages(response, 2 * MAX_MESSAGE_BYTES, ResponseMemory::default());
        loop {
            let answer = tokio::select! {
                answer = answers.next() => answer,
                // Returning closes the connection, so that the gate does not dispatch a held call for a client that has
                // gone.
                () = self.client_has_gone.cancelled(), if is_held => return None,
            };
            match answer {
                Some(Ok(notification)) if wire::method(&notification).is_some() => self.write(notification).await,
                Some(Ok(answer)) if answer.get("jsonrpc").is_some() => return Some(answer),
                Some(Ok(problem)) => {
                    return failure(
                        problem.get("detail").and_then(Value::as_str).unwrap_or(status.as_str()).to_owned(),
                    );
                }
                Some(Err(_)) | None if status.is_success() => {
                    return failure(
                        "the connection to the gate was lost. Repeat the same call to learn its outcome.".to_owned(),
                    );
                }
                Some(Err(_)) | None => return failure(format!("the gate's address answered HTTP {status}")),
            }
        }
    }

    async fn post(&self, message: &Value, body: Vec<u8>) -> anyhow::Result<Response> {
        let mut headers = self.headers(message);
        let name = message.pointer("/params/name").and_then(Value::as_str).unwrap_or_default();
        for mirror in MirroredHeaders::of(message, self.tools().get(name)).iter() {
            mirror.write(&mut headers);
        }
        let request = transfer::with_message(self.gate.request(Method::POST, "/mcp"), body).headers(headers);
        let Some((startable, again)) = self.startable.as_ref().zip(request.try_clone()) else {
            return self.gate.send(request).await;
        };
        match self.gate.send(request).await {
            Err(error) if error.is::<GateUnreachable>() => {
                let turn = startable.lock().await;
                let (gate, address) = turn.clone();
                tokio::task::spawn_blocking(move || gate.start_in_background(&["--listen", &address])).await??;
                drop(turn);
                self.gate.send(again).await
            }
            answer => answer,
        }
    }

    /// Forwards the gate's notifications to a client of an older MCP version, and reconnects if the gate restarts.
    async fn listen(self: Arc<Self>) {
        let listening = async {
            for attempt in 0_u64.. {
                let request = self
                    .gate
                    .request(Method::GET, "/mcp")
                    .headers(self.headers(&Value::Null))
                    .header(ACCEPT, "text/event-stream");
                if let Some(stream) = self.gate.send(request).await.ok().filter(transfer::is_event_stream) {
                    // The gate may have restarted with a different policy, so the client should list the tools again.
                    if attempt > 0 {
                        self.write(wire::notification("notifications/tools/list_changed", json!({}))).await;
                    }
                    let mut notices = transfer::messages(stream, MAX_MESSAGE_BYTES, ResponseMemory::default());
                    while let Some(Ok(notice)) = notices.next().await {
                        self.write(notice).await;
                    }
                }
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
        };
        self.client_has_gone.run_until_cancelled(listening).await;
    }

    /// Returns the session and conversation headers for `message`. Codex sends its conversation id in each call, and
    /// that id takes precedence over the bridge's own.
    fn headers(&self, message: &Value) -> HeaderMap {
        let conversation =
            message.pointer("/params/_meta/sessionId").and_then(Value::as_str).unwrap_or(&self.conversation);
        let conversation = conversation.parse().ok().map(|name| (HeaderName::from_static(CONVERSATION_HEADER), name));
        self.session.get().map(|session| (SESSION, session.clone())).into_iter().chain(conversation).collect()
    }

    async fn refresh_tools(&self, call: &Value) {
        let list = json!({ "jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": { "_meta": call.pointer("/params/_meta") } });
        let answer = self.exchange(&list, list.to_string().into_bytes()).await.unwrap_or_default();
        let tools = answer.pointer("/result/tools").and_then(Value::as_array).into_iter().flatten();
        *self.tools() = tools.filter_map(|tool| Some((tool.get("name")?.as_str()?.to_owned(), tool.clone()))).collect();
    }

    async fn write(&self, message: Value) {
        if self.stdout.send(message).await.is_err() {
            self.client_has_gone.cancel();
        }
    }

    fn tools(&self) -> MutexGuard<'_, HashMap<String, Value>> {
        self.tools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

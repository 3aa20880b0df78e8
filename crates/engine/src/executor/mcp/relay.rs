//! Forwards an MCP server's notifications and questions to the client whose call is running, as far as the policy
//! allows. A question is a request from the server to the client, such as an elicitation.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;
use trainstop_core::policy::RelayRules;
use trainstop_core::{Json, Outcome};
use trainstop_mcp::client::{McpClient, McpFailure, NotificationSink};
use trainstop_mcp::{capabilities, wire};

use crate::executor::client_channel::{ClientChannel, ClientEvent};
use crate::executor::scrub::Scrubber;
use crate::executor::{Authorization, OutboundCall};

const MAX_QUEUED_MESSAGES: usize = 64;
const MAX_OPEN_QUESTIONS: usize = 16;

/// Decides what may pass between the MCP server and the client during one call.
pub(super) struct Relay<'a> {
    outbound: &'a OutboundCall<'a>,
    /// Whether the tool has a result guard. A guard cannot check text outside a result, so no such text from the server
    /// is then forwarded.
    is_guarded: bool,
    /// Whether the call is cancelled when its client disconnects. This is true only for reads.
    can_be_cancelled: bool,
    /// Whether the server may ask only for a yes or no, or for a link to be opened. Any other answer would reach the
    /// tool without being checked.
    only_confirms: bool,
    /// Whether a question was withheld from the client because it asked for more than a confirmation.
    has_withheld_question: AtomicBool,
    /// The client's MCP capabilities, without those that the policy does not allow to be relayed.
    pub capabilities: Value,
    pub log_level: Option<&'static str>,
}

impl<'a> Relay<'a> {
    pub fn new(outbound: &'a OutboundCall<'a>, relay: &RelayRules) -> Self {
        let is_guarded = outbound.tool.guard.hides_upstream_messages();
        let open = outbound.channel().filter(|_| !is_guarded);
        let relayed = |channel: &ClientChannel| {
            capabilities::keep_only(&channel.capabilities, relay.kinds.iter().map(|kind| kind.as_str()))
        };
        Self {
            outbound,
            is_guarded,
            can_be_cancelled: matches!(outbound.authorization, Authorization::ReadUntil(_)),
            only_confirms: relay.side_effects_only_confirm && outbound.call.is_side_effect(),
            has_withheld_question: AtomicBool::new(false),
            capabilities: open.map_or_else(|| json!({}), relayed),
            log_level: open.and_then(|channel| channel.log_level),
        }
    }

    /// Sends a request, and handles the server's notifications and questions until the response arrives.
    pub async fn send_and_relay<F>(
        &self,
        client: &McpClient,
        scrubber: &Scrubber,
        request: impl FnOnce(NotificationSink) -> F,
    ) -> Result<Json, McpFailure>
    where
        F: Future<Output = Result<Json, McpFailure>>,
    {
        let (sink, mut messages) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let (mut request, mut asking) = (pin!(request(sink)), FuturesUnordered::new());
        let mut has_asked = false;
        let answer = loop {
            tokio::select! {
                answer = &mut request => break answer,
                Some(message) = messages.recv(), if asking.len() < MAX_OPEN_QUESTIONS => {
                    if is_question(&message) {
                        has_asked = true;
                        asking.push(self.respond(message, scrubber));
                    } else {
                        self.forward(message, scrubber);
                    }
                }
                Some(response) = asking.next() => client.send_in_background(&response),
                () = self.wait_for_cancellation() => return Err(McpFailure::Doubtful("its caller cancelled it".to_owned())),
            }
        };
        while let Ok(message) = messages.try_recv() {
            has_asked |= is_question(&message);
            self.forward(message, scrubber);
        }
        answer.map_err(|failure| if has_asked { failure.doubt_refusal() } else { failure })
    }

    /// Forwards questions to the client and returns its answers. Returns `None` if a question is not allowed, or if the
    /// client does not answer.
    pub async fn ask(&self, questions: Map<String, Value>, scrubber: &Scrubber) -> Option<Map<String, Value>> {
        let channel = self.outbound.channel()?;
        if self.only_confirms && !questions.values().all(capabilities::is_confirmation) {
            self.has_withheld_question.store(true, Ordering::Relaxed);
            tracing::warn!(
                "a question during a side effect asked for more than a yes or no; only `relay` lets it through"
            );
            return None;
        }
        if let Some(beyond) =
            questions.values().find(|question| !capabilities::can_answer(&self.capabilities, question))
        {
            let is_the_clients_lack = !self.is_guarded && !capabilities::can_answer(&channel.capabilities, beyond);
            let (name, feature) = capabilities::required_capability(beyond).filter(|_| is_the_clients_lack)?;
            drop(
                channel.fault.set(wire::missing_capability(
                    json!({ name: Value::from_iter(feature.map(|it| (it, json!({})))) }),
                )),
            );
            return None;
        }
        let bare = |(key, question): (String, Value)| {
            // `_meta` and `task` refer to the connection between the gate and the server, so they are not forwarded.
            let params = question.get("params").and_then(Value::as_object).into_iter().flatten();
            let params =
                params.filter(|(key, _)| *key != "_meta" && *key != "task").map(|(key, value)| (key, value.clone()));
            (key, json!({ "method": question.get("method"), "params": scrubber.value(params.collect()) }))
        };
        if !self.only_confirms {
            return channel.ask(questions.into_iter().map(bare).collect()).await;
        }
        let answers = channel.ask(questions.clone().into_iter().map(bare).collect()).await?;
        let confirmation = |(key, question): (String, Value)| {
            let answer = capabilities::sanitize_confirmation(answers.get(&key)?, &question)?;
            Some((key, answer))
        };
        questions.into_iter().map(confirmation).collect()
    }

    /// Asks the client for its roots, if it has that capability and the policy relays them.
    pub async fn ask_for_roots(&self, scrubber: &Scrubber) -> Option<Value> {
        self.capabilities.get("roots")?;
        let question = Map::from_iter([("roots".to_owned(), json!({ "method": "roots/list" }))]);
        self.ask(question, scrubber).await?.remove("roots")
    }

    /// Returns the unknown outcome of a call that ended without a result. If a question was withheld from the client,
    /// the message says so.
    pub fn unknown_outcome(&self, why: &str) -> Outcome {
        if !self.has_withheld_question.load(Ordering::Relaxed) {
            return Outcome::Unknown(why.to_owned());
        }
        Outcome::Unknown(format!("{why} It asked for more than a yes or no, which needs `relay` in the policy."))
    }

    /// Returns the JSON-RPC response to a question that the server sent as a request of its own, as servers do in the
    /// older versions of MCP.
    async fn respond(&self, question: Value, scrubber: &Scrubber) -> Value {
        let (id, key) = (question.get("id").cloned().unwrap_or_default(), uuid::Uuid::new_v4().simple().to_string());
        let answers = self.ask(Map::from_iter([(key.clone(), question)]), scrubber).await;
        match answers.filter(|_| !self.outbound.is_halted()).and_then(|mut answers| answers.remove(&key)) {
            Some(answer) => wire::result(&id, answer),
            None => wire::error(&id, wire::INTERNAL_ERROR, "The client gave no answer."),
        }
    }

    /// Forwards a notification or an error to the client with secrets removed, if the client may see it.
    fn forward(&self, message: Value, scrubber: &Scrubber) {
        let Some(channel) = self.outbound.channel() else { return };
        let mut message = scrubber.value(message);
        let mut take = |key| message.get_mut(key).map(Value::take).unwrap_or_default();
        let (method, mut params, error) = (take("method"), take("params"), take("error"));
        let takes_links = self.capabilities.pointer("/elicitation/url").is_some();
        let severity = |level: Option<&str>| wire::LOG_LEVELS.iter().position(|known| Some(*known) == level);
        let is_severe_enough = self.log_level.is_some()
            && severity(params.get("level").and_then(Value::as_str)) >= severity(self.log_level);
        match method.as_str() {
            Some("notifications/progress") => {
                let is_kept = |key: &str, value: &Value| match key {
                    "progress" | "total" => value.is_number(),
                    _ => key == "message" && !self.is_guarded,
                };
                if let Some(params) = params.as_object_mut() {
                    params.retain(|key, value| is_kept(key, value));
                }
                channel.notify(ClientEvent::Notification("notifications/progress", params));
            }
            Some("notifications/message") if is_severe_enough => {
                channel.notify(ClientEvent::Notification("notifications/message", params))
            }
            Some("notifications/elicitation/complete") if takes_links => {
                channel.notify(ClientEvent::Notification("notifications/elicitation/complete", params))
            }
            None if wire::URL_REQUIRED == error.get("code").and_then(Value::as_i64).unwrap_or(0) && !takes_links => {}
            None if error.is_object() && !self.is_guarded => drop(channel.fault.set(error)),
            _ => {}
        }
    }

    async fn wait_for_cancellation(&self) {
        match self.outbound.channel().filter(|_| self.can_be_cancelled) {
            Some(channel) => channel.events.closed().await,
            None => std::future::pending().await,
        }
    }
}

fn is_question(message: &Value) -> bool {
    wire::method(message).is_some() && message.get("id").is_some()
}

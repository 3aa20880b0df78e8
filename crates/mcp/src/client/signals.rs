//! Handles the messages that a server sends on its own initiative, and tracks whether the connection is closed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::NotificationSink;
use crate::memory::ResponseMemory;
use crate::wire;

/// What a connection has learned about its server: counts of announced changes, and whether the connection is closed.
#[derive(Debug, Default)]
pub struct ConnectionSignals {
    tool_changes: AtomicU64,
    offer_changes: AtomicU64,
    stray_questions: AtomicU64,
    closed: CancellationToken,
    /// The answer for a server that asks for roots when no call is in flight, as many do when they start.
    roots: Option<Value>,
    has_missed_roots: AtomicBool,
}

impl ConnectionSignals {
    pub(super) fn with_roots(roots: Option<Value>) -> Self {
        Self { roots, ..Self::default() }
    }

    /// Returns whether the server has asked for roots when there was no client to ask.
    pub fn has_missed_roots(&self) -> bool {
        self.has_missed_roots.load(Ordering::SeqCst)
    }

    /// Returns a counter that rises whenever the server's tools may have changed.
    pub fn tool_changes(&self) -> u64 {
        self.tool_changes.load(Ordering::SeqCst)
    }

    /// Returns a counter that rises whenever the server announces a change to its prompts or resources.
    pub fn offer_changes(&self) -> u64 {
        self.offer_changes.load(Ordering::SeqCst)
    }

    /// Returns the number of requests from the server that could not be passed to a caller. Each could have concerned
    /// any call in flight.
    pub(super) fn stray_questions(&self) -> u64 {
        self.stray_questions.load(Ordering::SeqCst)
    }

    /// Records that the server's tools may have changed.
    pub fn note_tool_change(&self) {
        self.tool_changes.fetch_add(1, Ordering::SeqCst);
    }

    /// Returns whether the connection is closed. A closed connection is never reopened, because a different server may
    /// answer next time; the caller must connect again.
    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Handles a request or a notification from the server, and returns the response to send, if one is due now. `sink`
    /// belongs to the call that the message concerns, if that call is known.
    pub(super) fn handle_message(
        &self,
        message: &Value,
        sink: Option<&NotificationSink>,
        memory: &ResponseMemory,
    ) -> Option<Value> {
        // A large notification is dropped, because no memory is reserved for the messages that wait in a sink.
        let sink = sink.filter(|_| message.get("id").is_some() || !memory.holds_large_response());
        memory.release();
        let is_passed_on = || sink.is_some_and(|sink| sink.try_send(message.clone()).is_ok());
        match (wire::method(message)?, message.get("id")) {
            ("ping", Some(id)) => Some(wire::result(id, json!({}))),
            (_, Some(_)) if is_passed_on() => None,
            ("roots/list", Some(id)) if let Some(roots) = &self.roots => Some(wire::result(id, roots.clone())),
            (method, Some(id)) => {
                self.has_missed_roots.fetch_or(method == "roots/list", Ordering::SeqCst);
                self.stray_questions.fetch_add(1, Ordering::SeqCst);
                Some(wire::error(id, wire::INTERNAL_ERROR, "No client can be asked."))
            }
            ("notifications/prompts/list_changed" | "notifications/resources/list_changed", None) => {
                self.offer_changes.fetch_add(1, Ordering::SeqCst);
                None
            }
            // A new subscription counts as a change, because the tools may have changed before it began.
            ("notifications/tools/list_changed" | "notifications/subscriptions/acknowledged", None) => {
                self.note_tool_change();
                None
            }
            (_, None) => {
                is_passed_on();
                None
            }
        }
    }
}

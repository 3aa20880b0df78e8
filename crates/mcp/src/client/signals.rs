//! What a server tells its client unasked: that its tools have changed, or that it has gone.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::wire;

#[derive(Debug, Default)]
pub struct Signals {
    tool_changes: AtomicU64,
    closed: CancellationToken,
}

impl Signals {
    /// Rises whenever the server's tools may have changed.
    pub fn tool_changes(&self) -> u64 {
        self.tool_changes.load(Ordering::SeqCst)
    }

    pub fn doubt_tools(&self) {
        self.tool_changes.fetch_add(1, Ordering::SeqCst);
    }

    /// Whether the connection is lost. The server that comes back may be another, so a new one must be made.
    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    /// Takes a request or a notification from the server, and gives the answer if one is due.
    pub(super) fn hear(&self, message: &Value) -> Option<Value> {
        match (wire::method(message)?, message.get("id")) {
            ("ping", Some(id)) => Some(wire::result(id, json!({}))),
            (_, Some(id)) => Some(wire::error(id, wire::METHOD_NOT_FOUND, "Method not found")),
            // A change may have gone unheard before the subscription began.
            ("notifications/tools/list_changed" | "notifications/subscriptions/acknowledged", None) => {
                self.doubt_tools();
                None
            }
            (_, None) => None,
        }
    }
}

//! Defines the party for which a call is made, where it needs more from the call than the outcome.

use std::sync::Arc;

use trainstop_snapshot::SnapshotStore;

use super::client_channel::ClientChannel;
use super::proxy::ProxyExchange;

/// A caller that stays in touch with a call while the call runs.
pub(crate) enum Requester {
    /// An MCP client, which is sent the upstream's notifications and questions.
    Mcp(ClientChannel),
    /// A program in a sandbox, which supplies a large body and is given the server's own response.
    Proxy(Arc<ProxyExchange>),
    /// A rollback that keeps a project's sandboxes paused, and supplies the project's snapshots.
    Restore(Arc<SnapshotStore>),
}

impl Requester {
    pub fn mcp(&self) -> Option<&ClientChannel> {
        if let Self::Mcp(channel) = self { Some(channel) } else { None }
    }

    pub fn snapshots(&self) -> Option<&Arc<SnapshotStore>> {
        if let Self::Restore(store) = self { Some(store) } else { None }
    }

    pub fn exchange(&self) -> Option<&ProxyExchange> {
        if let Self::Proxy(exchange) = self { Some(exchange) } else { None }
    }
}

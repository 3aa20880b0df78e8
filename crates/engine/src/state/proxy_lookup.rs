//! Tells a sender outside the engine which outgoing proxy the policy in force names.

use std::sync::{Arc, Weak};

use url::Url;

use super::GateState;
use crate::config::outbound::outgoing_proxy;

/// A view of a gate's outgoing proxy, which follows reloads and does not keep the gate open.
pub struct ProxyLookup {
    state: Weak<GateState>,
}

impl ProxyLookup {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: Arc::downgrade(state) }
    }

    /// Returns the proxy for a request to `target`, or `None` if the request goes directly. After an error, the request
    /// must not be sent.
    pub fn proxy_for(&self, target: &Url) -> Result<Option<Url>, String> {
        let policy = self.state.upgrade().ok_or("the gate has stopped")?.policy();
        let proxy = outgoing_proxy(&policy).map_err(|fault| fault.message.clone())?;
        Ok(proxy.filter(|(_, rules)| rules.carries(target)).map(|(url, _)| url))
    }
}

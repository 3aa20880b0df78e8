//! Holds what is needed to reach an MCP server at a URL.

use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;
use trainstop_core::Policy;
use trainstop_core::policy::{Diagnostic, McpTransport, ServerAddress, UpstreamConfig};
use trainstop_mcp::client::{ConnectionCredential, HttpEndpoint, McpEndpoint};
use trainstop_mcp::kept::KeptConnections;
use url::Url;

use crate::config::outbound;
use crate::executor::launcher::read_setting;
use crate::executor::scrub::Scrubber;

pub(in crate::executor) struct RemoteServer {
    settings: RemoteSettings,
    connections: Arc<KeptConnections>,
    /// Removes the secrets in the server's headers from its responses.
    pub scrubber: Scrubber,
}

/// Everything that the client was built from. A connection outlasts a reload only if this is unchanged.
#[derive(PartialEq)]
struct RemoteSettings {
    url: Url,
    transport: McpTransport,
    headers: HeaderMap,
    /// The CA certificates that the client trusts, if they are not the system's.
    roots: Option<String>,
    outgoing_proxy: Option<Url>,
}

impl RemoteServer {
    pub fn new(policy: &Policy, config: &UpstreamConfig, address: &ServerAddress) -> Result<Self, Diagnostic> {
        let (mut headers, mut scrubber) = (HeaderMap::new(), Scrubber::default());
        for header in &config.headers {
            let value = read_setting(policy, header, &mut scrubber)?;
            let parsed = HeaderName::try_from(&header.name).ok().zip(HeaderValue::from_str(value.expose_secret()).ok());
            let fault =
                || policy.source().diagnose(&header.key_path, "a header is one line of text", "correct its value");
            let (name, mut value) = parsed.ok_or_else(fault)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let (connections, roots) = outbound::kept_connections(policy, address, &headers)?;
        let proxy = outbound::outgoing_proxy(policy)?.filter(|(_, rules)| rules.carries(&address.url));
        let (url, outgoing_proxy) = (address.url.clone(), proxy.map(|(url, _)| url));
        let settings = RemoteSettings { url, transport: config.transport, headers, roots, outgoing_proxy };
        Ok(Self { settings, connections: connections.into(), scrubber })
    }

    pub fn endpoint(&self, credential: Option<Arc<dyn ConnectionCredential>>) -> McpEndpoint {
        let remote = HttpEndpoint { url: self.settings.url.clone(), connections: self.connections.clone(), credential };
        match self.settings.transport {
            McpTransport::Http => McpEndpoint::Url(remote),
            McpTransport::Sse => McpEndpoint::Sse(remote),
        }
    }
}

impl PartialEq for RemoteServer {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

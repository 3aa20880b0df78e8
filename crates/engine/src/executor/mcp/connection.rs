//! Opens one connection to an MCP server, and caches the list of tools that the server offers on that connection.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::Value;
use tokio::time::Instant;
use trainstop_core::policy::{InstancePer, Pin, RelayRules};
use trainstop_mcp::capabilities;
use trainstop_mcp::client::{ConnectOptions, McpClient, McpEndpoint, McpFailure};
use trainstop_mcp::shares::ShareOwner;

use super::remote::RemoteServer;
use crate::executor::credentials::CredentialProvider;
use crate::executor::launcher::Launcher;
use crate::executor::scrub::Scrubber;
use trainstop_sandbox::Sandbox;

/// The tools that a server offers, keyed by the names that the server uses for them.
pub(in crate::executor) type ToolDefinitions = Arc<BTreeMap<String, Pin>>;

/// Says whether a cached tool list may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The cached list is used, unless the server has announced a change.
    Cached,
    /// The server is asked for its list again.
    Refetch,
}

/// Says how the gate reaches an MCP server: over HTTP, or by starting a child process.
#[derive(Clone, PartialEq)]
pub(in crate::executor) enum UpstreamTransport {
    Url(Arc<RemoteServer>),
    Command(Arc<Launcher>, Vec<String>),
}

/// The policy's settings for one MCP server.
#[derive(PartialEq)]
pub(in crate::executor) struct McpUpstreamConfig {
    pub transport: UpstreamTransport,
    pub relay: RelayRules,
    pub per: InstancePer,
    pub max_bytes: usize,
}

/// The settings with which one instance of an MCP server connects.
pub(super) struct InstanceSettings {
    pub config: Arc<McpUpstreamConfig>,
    pub credential: Option<Arc<CredentialProvider>>,
    pub owner: ShareOwner,
    /// The tool list that any instance of the server returned most recently. Instances nearly always return the same
    /// list, and then share this copy to save memory.
    pub latest_tools: Arc<Mutex<ToolDefinitions>>,
    /// The client's roots, if the server asked for them as it started.
    pub roots: OnceLock<Value>,
}

/// An open connection to an MCP server, with the server's cached tool list.
pub(super) struct UpstreamConnection {
    pub client: McpClient,
    listing: Mutex<CachedToolList>,
    settings: Arc<InstanceSettings>,
    _sandbox: Option<Sandbox>,
}

/// One response to `tools/list`, with what is needed to tell whether it is out of date.
struct CachedToolList {
    tools: ToolDefinitions,
    asked_at: Instant,
    /// The number of tool changes that the server had announced when this list was requested.
    changes: u64,
}

impl UpstreamConnection {
    pub async fn connect(target: &Arc<InstanceSettings>, deadline: Instant) -> Result<Self, McpFailure> {
        let (endpoint, sandbox) = match &target.config.transport {
            UpstreamTransport::Url(server) => (server.endpoint(target.credential.clone().map(|it| it as _)), None),
            UpstreamTransport::Command(launcher, args) => {
                let (launch, sandbox) = launcher.prepare(args.clone()).map_err(McpFailure::NotSent)?;
                (McpEndpoint::Command(launch), sandbox)
            }
        };
        let capabilities = capabilities::broadest(target.config.relay.kinds.iter().map(|kind| kind.as_str()));
        let (roots, max_bytes) = (target.roots.get(), target.config.max_bytes);
        let options = ConnectOptions { capabilities: &capabilities, roots, max_bytes, owner: &target.owner, deadline };
        let client = McpClient::connect(&endpoint, &options).await?;
        let listing = CachedToolList::fetch(&client, target, deadline).await?.into();
        Ok(Self { client, listing, settings: target.clone(), _sandbox: sandbox })
    }

    pub async fn tools(&self, freshness: Freshness, deadline: Instant) -> Result<ToolDefinitions, McpFailure> {
        if freshness == Freshness::Refetch || self.listing().changes != self.client.signals().tool_changes() {
            let fresh = CachedToolList::fetch(&self.client, &self.settings, deadline).await?;
            let mut listing = self.listing();
            // Concurrent responses can arrive out of order, so keep the list that was requested last.
            if fresh.asked_at >= listing.asked_at {
                *listing = fresh;
            }
        }
        Ok(self.last_tools())
    }

    /// Returns the server's instructions for the model, with its secrets removed.
    pub fn instructions(&self) -> String {
        self.settings.scrubber().text(self.client.instructions().to_owned())
    }

    pub fn last_tools(&self) -> ToolDefinitions {
        self.listing().tools.clone()
    }

    fn listing(&self) -> MutexGuard<'_, CachedToolList> {
        self.listing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CachedToolList {
    async fn fetch(client: &McpClient, target: &InstanceSettings, deadline: Instant) -> Result<Self, McpFailure> {
        let (asked_at, changes) = (Instant::now(), client.signals().tool_changes());
        // If this request fails, the cached list is also marked as out of date.
        let listed =
            client.list("tools/list", "tools", deadline).await.inspect_err(|_| client.signals().note_tool_change())?;
        // Secrets are removed, because definitions are shown to agents and written to the lock file.
        let scrubber = target.scrubber();
        let named = listed
            .into_iter()
            .map(|tool| scrubber.value(tool))
            .filter_map(|tool| Some((tool.get("name")?.as_str()?.to_owned(), Pin::new(tool))));
        Ok(Self { tools: target.share(named.collect()), asked_at, changes })
    }
}

impl InstanceSettings {
    /// Returns the copy of `tools` that the server's instances share, and replaces that copy if the list has changed.
    fn share(&self, tools: BTreeMap<String, Pin>) -> ToolDefinitions {
        let mut latest = self.latest_tools.lock().unwrap_or_else(PoisonError::into_inner);
        if !latest.values().map(|pin| pin.digest).eq(tools.values().map(|pin| pin.digest)) {
            *latest = Arc::new(tools);
        }
        latest.clone()
    }

    /// Returns a scrubber for the secrets that the server has been given, which the server might repeat in its output.
    pub fn scrubber(&self) -> Scrubber {
        let mut scrubber = match &self.config.transport {
            UpstreamTransport::Command(launcher, _) => launcher.scrubber(),
            UpstreamTransport::Url(server) => server.scrubber.clone(),
        };
        if let Some(credential) = &self.credential {
            credential.add_recent_tokens_to(&mut scrubber);
        }
        scrubber
    }
}

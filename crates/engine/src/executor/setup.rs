//! Makes an [`Executor`] from a policy.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use trainstop_core::Policy;
use trainstop_core::policy::{
    Diagnostic, InvalidPolicy, Route, ServerAddress, TrafficKind, UpstreamConfig, UpstreamServer,
};
use trainstop_mcp::shares::FairPool;
use trainstop_store::Store;

use super::credentials::{GrantKey, UpstreamCredentials};
use super::launcher::Launcher;
use super::proxy::ProxyClients;
use super::{Backend, BackendKind, Executor, http, mcp};
use crate::config::outbound;

/// The most calls that may be in flight to all tools together. It matches the store's limit on queued requests.
const MAX_CALLS: usize = 4096;
const MAX_CALLS_TO_AN_UPSTREAM: usize = MAX_CALLS / 2;
/// The most processes that one command tool may have running at once.
const MAX_PROCESSES: usize = 64;

/// The inputs from which an [`Executor`] is built.
pub(crate) struct ExecutorBuilder<'a> {
    pub policy: &'a Arc<Policy>,
    /// The state folder, which is hidden from every sandbox.
    pub state: &'a Path,
    pub grants: Option<&'a Arc<GrantKey>>,
    /// The store that holds the sign-ins to upstreams. It may be left out if no credential has `sign_in`.
    pub store: Option<&'a Arc<Store>>,
}

impl ExecutorBuilder<'_> {
    /// Builds the executor without connecting to any upstream. On a policy reload, `previous` supplies the counts of
    /// calls in flight, and the instances of MCP servers that are unchanged and use no credential.
    pub fn build(&self, previous: Option<&Executor>) -> Result<Executor, InvalidPolicy> {
        let (mut credentials, mut upstreams, mut commands) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (name, config) in self.policy.upstreams() {
            let previous = previous.and_then(|previous| previous.upstreams.get(name));
            let credential = UpstreamCredentials::new(name, config, &mut credentials, self)?;
            upstreams.insert(name.clone(), self.upstream(name, config, credential, previous)?);
        }
        for tool in self.policy.tools() {
            if let Route::Command(program, _) = &tool.route {
                let kind = BackendKind::Command(Launcher::for_tool(program, self)?.into());
                let previous = previous.and_then(|previous| previous.commands.get(&tool.name));
                let places =
                    previous.map_or_else(|| FairPool::new(MAX_PROCESSES), |previous| previous.call_slots.clone());
                commands.insert(tool.name.clone(), Backend { kind, credential: None, call_slots: places });
            }
        }
        let other_hosts = self.other_hosts(previous.and_then(|previous| previous.other_hosts.as_ref()))?;
        let places = previous.map_or_else(|| FairPool::new(MAX_CALLS), |previous| previous.call_slots.clone());
        Ok(Executor {
            upstreams,
            commands,
            other_hosts,
            call_slots: places,
            max_bytes: self.policy.limits().result_bytes,
        })
    }

    pub(super) fn http_client(&self, address: &ServerAddress) -> Result<reqwest::Client, Diagnostic> {
        outbound::client(self.policy, address).map(|(client, _)| client)
    }

    fn upstream(
        &self,
        name: &str,
        config: &UpstreamConfig,
        credential: Option<UpstreamCredentials>,
        previous: Option<&Backend>,
    ) -> Result<Backend, Diagnostic> {
        let mcp = |transport| {
            let previous = previous.filter(|_| config.credential.is_none()).and_then(Backend::mcp);
            let max_bytes = self.policy.limits().result_bytes;
            let config = mcp::McpUpstreamConfig { transport, relay: config.relay.clone(), per: config.per, max_bytes };
            BackendKind::Mcp(mcp::McpUpstream::new(name, config, previous))
        };
        let kind = match &config.server {
            UpstreamServer::Http(address) => BackendKind::Http(http::HttpUpstream {
                base_url: address.url.clone(),
                connections: outbound::kept_connections(self.policy, address, &Default::default())?.0,
                proxy: (config.proxy.is_some())
                    .then(|| ProxyClients::for_upstream(self.policy, address, config.credential.is_some(), self.state))
                    .transpose()?,
            }),
            UpstreamServer::McpUrl(address) => {
                mcp(mcp::UpstreamTransport::Url(mcp::RemoteServer::new(self.policy, config, address)?.into()))
            }
            UpstreamServer::McpCommand(program, args) => {
                mcp(mcp::UpstreamTransport::Command(Launcher::for_server(program, self)?.into(), args.clone()))
            }
        };
        Ok(Backend { kind, credential, call_slots: upstream_slots(previous) })
    }

    fn other_hosts(&self, previous: Option<&Backend>) -> Result<Option<Backend>, Diagnostic> {
        let Some(tool) = self.policy.tool(&TrafficKind::Read.tool_name(None)) else { return Ok(None) };
        let kind = BackendKind::OtherHosts(ProxyClients::for_other_hosts(self.policy, &tool.key_path)?);
        Ok(Some(Backend { kind, credential: None, call_slots: upstream_slots(previous) }))
    }
}

fn upstream_slots(previous: Option<&Backend>) -> Arc<FairPool> {
    previous.map_or_else(|| FairPool::new(MAX_CALLS_TO_AN_UPSTREAM), |previous| previous.call_slots.clone())
}

//! Lists the tools that the upstreams offer, and tests that upstreams, commands and credentials work. Pinning and
//! `trainstop doctor` use this module, which never calls a tool.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use trainstop_core::Policy;
use trainstop_core::policy::Tool;

use super::credentials::{CredentialError, CredentialRequest, UpstreamCredentials};
use super::pins::{OfferedTools, UpstreamOffer};
use super::{Backend, BackendKind, Executor, Freshness};
use crate::telemetry::UpstreamLabels;

impl Executor {
    /// Asks all MCP servers for their tools concurrently. A server that has one credential for each tenant is asked
    /// with the first of those credentials.
    pub async fn list_offered_tools(&self, timeout: Duration) -> OfferedTools {
        let deadline = Instant::now() + timeout;
        let asked = self.upstreams.iter().map(async |(name, backend)| {
            let server = backend.mcp()?;
            let credential = match backend.credential.as_ref().map(UpstreamCredentials::for_listing).transpose() {
                Ok(credential) => credential,
                Err(error) => return Some((name.clone(), Err(error.to_string()))),
            };
            let list = || server.tools(credential.as_ref(), None, Freshness::Refetch, deadline);
            let mut tools = list().await;
            // The upstream may have rejected the token of a sign-in, which the next attempt then refreshes.
            if tools.is_err()
                && credential.as_ref().is_some_and(|it| it.sign_in_serial().is_some())
                && Instant::now() < deadline
            {
                tools = list().await;
            }
            let instructions = server.instructions();
            Some((name.clone(), tools.map(|tools| UpstreamOffer { tools: Arc::unwrap_or_clone(tools), instructions })))
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    /// Returns whether the gate must be signed in to the upstream before it can list the tools there.
    pub fn lacks_sign_in_for_listing(&self, upstream: &str) -> bool {
        let credentials = self.upstreams.get(upstream).and_then(|backend| backend.credential.as_ref());
        credentials.is_some_and(|it| matches!(it.for_listing(), Err(CredentialError::SignInRequired(_))))
    }

    /// Returns whether the tool was in the most recent tool list of its upstream.
    pub fn was_offered(&self, tool: &Tool) -> bool {
        let server = self.backend(tool).and_then(Backend::mcp);
        server.is_some_and(|server| server.last_tools().iter().any(|tools| tools.contains_key(&tool.upstream_name)))
    }

    /// Returns the most recent tool list of each connected upstream, without sending any request.
    pub fn cached_offered_tools(&self) -> OfferedTools {
        let offer = |(name, backend): (&String, &Backend)| {
            let lists = Some(backend.mcp()?.last_tools()).filter(|lists| !lists.is_empty())?;
            let tools = lists.into_iter().flat_map(Arc::unwrap_or_clone).collect();
            Some((name.clone(), Ok(UpstreamOffer { tools, instructions: backend.mcp()?.instructions() })))
        };
        self.upstreams.iter().filter_map(offer).collect()
    }

    /// Lists the upstreams and command tools, each with whether it is connected if the gate keeps a connection to it.
    pub fn connections(&self) -> Vec<(UpstreamLabels<'_>, Option<bool>)> {
        let upstreams = self.upstreams.iter().map(|(name, backend)| match backend.mcp() {
            Some(server) => (UpstreamLabels::mcp(name), server.is_connected()),
            None => (UpstreamLabels::http(name), None),
        });
        upstreams.chain(self.commands.keys().map(|name| (UpstreamLabels::command(name), None))).collect()
    }

    /// Tests each HTTP upstream, each command, and each credential with every scope that a tool uses. Returns a
    /// description of each thing that was tested, with the result.
    pub async fn probe(&self, policy: &Policy) -> Vec<(String, Result<(), String>)> {
        let backends = self.upstreams.iter().chain(&self.commands).map(async |(name, backend)| match &backend.kind {
            BackendKind::Http(api) => Some((format!("upstream {name}"), api.probe().await)),
            BackendKind::Command(launcher) => Some((format!("command {name}"), launcher.probe().await)),
            BackendKind::Mcp(_) | BackendKind::OtherHosts(_) => None,
        });
        let mut wanted = BTreeMap::new();
        for tool in policy.tools() {
            let credentials = self.backend(tool).and_then(|backend| backend.credential.as_ref());
            for credential in credentials.into_iter().flat_map(UpstreamCredentials::without_sign_in) {
                let scope = tool.credential_scope.as_deref();
                let detail = if credential.is_for_one_server() { Some(tool.upstream.as_str()) } else { scope };
                let detail = detail.map_or(String::new(), |detail| format!(" ({detail})"));
                wanted.insert(format!("credential {}{detail}", credential.name), (credential, scope));
            }
        }
        let credentials = wanted.into_iter().map(async |(subject, (credential, scope))| {
            let fetched = credential.fetch(&CredentialRequest { scope, ..CredentialRequest::default() }).await;
            Some((subject, fetched.map(drop).map_err(|error| error.to_string())))
        });
        let (backends, credentials) = tokio::join!(join_all(backends), join_all(credentials));
        backends.into_iter().chain(credentials).flatten().collect()
    }
}

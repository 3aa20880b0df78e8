//! Calls tools on MCP servers. A server can have several instances (`instances`), each instance is kept connected by a
//! background task (`supervisor`), and each connection remembers the server's tool list (`connection`).

mod call;
mod connection;
mod instances;
mod relay;
mod remote;
mod supervisor;

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::Instant;
use trainstop_core::model::tool_result::ToolResult;
use trainstop_core::{Outcome, Run};

use self::call::call;
pub(crate) use self::connection::Freshness;
pub(super) use self::connection::{McpUpstreamConfig, ToolDefinitions, UpstreamTransport};
use self::instances::Instances;
pub(super) use self::remote::RemoteServer;
use super::credentials::CredentialProvider;
use super::{OutboundCall, SendResult};

/// An upstream that is an MCP server.
pub(super) struct McpUpstream {
    name: String,
    instances: Arc<Instances>,
}

impl McpUpstream {
    /// Creates the upstream. If `previous` has the same configuration, its child processes and sessions are reused, so
    /// that a policy reload does not restart them.
    pub fn new(name: &str, config: McpUpstreamConfig, previous: Option<&Self>) -> Self {
        let same = previous.filter(|previous| *previous.instances.config == config);
        if let Some(UpstreamTransport::Command(kept, _)) = same.map(|same| &same.instances.config.transport)
            && let UpstreamTransport::Command(newer, _) = &config.transport
        {
            kept.add_keys_of(newer);
        }
        let instances = same.map_or_else(|| Instances::new(name, config), |same| same.instances.clone());
        Self { name: name.to_owned(), instances }
    }

    /// Starts the instance for `run` if necessary, and waits until it has started or `deadline` has passed.
    pub async fn wait_for_start(&self, credential: Option<&Arc<CredentialProvider>>, run: &Run, deadline: Instant) {
        if let Ok(upstream) = self.instances.get(credential, Some(run)) {
            upstream.wait_for_start(deadline).await;
        }
    }

    /// Returns the tools that the instance for `run` offers. With no run, the gate's own instance is asked. The error
    /// message is meant for the operator.
    pub async fn tools(
        &self,
        credential: Option<&Arc<CredentialProvider>>,
        run: Option<&Run>,
        freshness: Freshness,
        deadline: Instant,
    ) -> Result<ToolDefinitions, String> {
        // If the run cannot get an instance now, use the gate's own instance. The run's instance is requested again,
        // and its tool list is checked, when the call is sent.
        let upstream = self.instances.get(credential, run).or_else(|_| self.instances.get(credential, None));
        upstream.map_err(|busy| busy.to_string())?.tools(freshness, deadline).await.map(|(_, tools)| tools)
    }

    /// Returns the instructions of any instance that is connected, without sending a request.
    pub fn instructions(&self) -> Option<String> {
        self.instances_to_pin_from().find_map(|instance| Some(instance.connection()?.instructions()))
    }

    /// Returns whether any instance is connected, or `None` if none is running.
    pub fn is_connected(&self) -> Option<bool> {
        self.instances.all().iter().map(|instance| instance.connection().is_some()).max()
    }

    /// Returns the most recent tool lists of the connected instances, without sending any request.
    pub fn last_tools(&self) -> Vec<ToolDefinitions> {
        let mut lists =
            Vec::from_iter(self.instances_to_pin_from().filter_map(|it| Some(it.connection()?.last_tools())));
        lists.dedup_by(|one, other| Arc::ptr_eq(one, other));
        lists
    }

    pub async fn list(
        &self,
        credential: Option<&Arc<CredentialProvider>>,
        run: &Run,
        method: &str,
        field: &str,
        deadline: Instant,
    ) -> Option<Vec<Value>> {
        let upstream = self.instances.get(credential, Some(run)).ok()?;
        let (link, _) = upstream.tools(Freshness::Cached, deadline).await.ok()?;
        let (listed, scrubber) = (link.client.list(method, field, deadline).await, upstream.scrubber());
        let listed = listed
            .map_err(|why| {
                tracing::warn!("upstream {} fails {method}: {:.2000?}", self.name, scrubber.text(why.to_string()))
            })
            .ok()?;
        Some(listed.into_iter().map(|item| scrubber.value(item)).collect())
    }

    pub fn content_change_count(&self, credential: Option<&Arc<CredentialProvider>>, run: &Run) -> u64 {
        let link = self.instances.find(credential, run).and_then(|upstream| upstream.connection());
        link.map_or(0, |link| link.client.signals().offer_changes())
    }

    pub async fn send(
        &self,
        outbound: &OutboundCall<'_>,
        credential: Option<&Arc<CredentialProvider>>,
    ) -> SendResult<ToolResult> {
        let upstream = self.instances.get(credential, Some(&outbound.call.run));
        let (upstream, relay) =
            (upstream.map_err(|busy| Outcome::NotSent(busy.to_string()))?, &self.instances.config.relay);
        call(&upstream, relay, outbound, credential).await
    }

    pub async fn close(&self) {
        join_all(self.instances.all().iter().map(|upstream| upstream.close())).await;
    }

    /// Returns the instances that do not belong to one user's sign-in. A pin is shown to every user, so it must not
    /// come from what a server has written for one of them.
    fn instances_to_pin_from(&self) -> impl Iterator<Item = Arc<supervisor::ServerInstance>> {
        self.instances.all().into_iter().filter(|instance| !instance.is_for_one_user())
    }
}

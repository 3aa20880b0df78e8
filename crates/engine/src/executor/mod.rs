//! Sends calls to tools: MCP servers, HTTP APIs and local commands. No other module uses an upstream's credential or
//! calls a tool. Every call requires either a [`Permit`] or a [`ReadPermission`].

mod body;
pub mod client_channel;
mod command;
mod credentials;
mod http;
mod inspect;
mod launcher;
mod local_file;
mod mcp;
pub(crate) mod oauth;
mod outbound_call;
mod paging;
pub mod pins;
pub(crate) mod proxy;
mod requester;
mod restore;
mod scrub;
mod setup;

use std::collections::BTreeMap;
use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};
use trainstop_core::access::upstream_sign_ins::SignInTarget;
use trainstop_core::calls::checked::ReadPermission;
use trainstop_core::checks::{ReadResult, UpstreamDefinition};
use trainstop_core::model::tool_result::{ToolResult, result_from_data};
use trainstop_core::policy::{Route, Tool, TrafficKind};
use trainstop_core::{Outcome, Problem, ProblemKind, Run};
use trainstop_mcp::memory::ResponseMemory;
use trainstop_mcp::shares::{FairPool, PoolShare, ShareOwner};
use trainstop_store::{Permit, Store};

use self::credentials::{CredentialError, CredentialProvider, UpstreamCredentials};
use self::outbound_call::{Authorization, OutboundCall, SendResult, parsed, timed_out};
use crate::telemetry::{CallMeter, UpstreamMeter};

pub(crate) use self::credentials::{GrantKey, change_sign_in};
pub(crate) use self::local_file::read_local_file;
pub(crate) use self::mcp::Freshness;
pub(crate) use self::outbound_call::may_be_halted;
pub(crate) use self::requester::Requester;
pub(crate) use self::restore::preview as preview_restore;
pub(crate) use self::setup::ExecutorBuilder;

/// The longest that a call waits for its upstream to start, or to list its tools.
const MAX_LISTING_SECONDS: u32 = 30;
/// The extra time that a call gets after its deadline, so that it can tell its server that it is cancelled.
const CANCEL_GRACE: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Holds the connections, launchers and credentials for all the tools of one policy, and sends calls through them.
pub(crate) struct Executor {
    upstreams: BTreeMap<String, Backend>,
    /// The backend of each command tool, by the tool's name.
    commands: BTreeMap<String, Backend>,
    /// The backend of the sandboxes' requests to hosts that are not upstreams, if the policy lets such requests be held.
    other_hosts: Option<Backend>,
    /// Limits the number of calls in flight to all tools together.
    call_slots: Arc<FairPool>,
    max_bytes: usize,
}

/// Counts one call against its tool's and the gate's limits on calls in flight. Dropping the value releases both slots.
pub(crate) struct CallSlot {
    _tool_slot: PoolShare,
    _gate_slot: PoolShare,
}

/// An upstream or a command tool, with its credential and its own limit on calls in flight.
struct Backend {
    kind: BackendKind,
    credential: Option<UpstreamCredentials>,
    call_slots: Arc<FairPool>,
}

enum BackendKind {
    Mcp(mcp::McpUpstream),
    Http(http::HttpUpstream),
    Command(Box<launcher::Launcher>),
    OtherHosts(proxy::ProxyClients),
}

impl Executor {
    /// Looks up the tool's current definition on the MCP server instance that serves `run`, so that the caller can
    /// compare the definition with the pin.
    pub async fn upstream_definition(&self, tool: &Tool, run: &Run, freshness: Freshness) -> UpstreamDefinition {
        let Some(backend) = self.backend(tool) else {
            return if let Route::Caller | Route::Proxy(_) = tool.route {
                UpstreamDefinition::NotAsked
            } else {
                UpstreamDefinition::Unreachable
            };
        };
        let server = backend.mcp().filter(|_| tool.exposed_content().is_none());
        let (Some(server), Ok(credential)) = (server, self.credential(backend, run)) else {
            return if tool.pin.is_some() { UpstreamDefinition::NotAsked } else { UpstreamDefinition::Unreachable };
        };
        let (credential, _wait) = (credential.as_ref(), CallMeter::wait_for_upstream());
        server.wait_for_start(credential, run, after_seconds(MAX_LISTING_SECONDS)).await;
        match server
            .tools(credential, Some(run), freshness, after_seconds(tool.timeout_seconds.min(MAX_LISTING_SECONDS)))
            .await
        {
            Ok(tools) => tools
                .get(&tool.upstream_name)
                .map_or(UpstreamDefinition::NotListed, |offered| UpstreamDefinition::Listed(offered.digest)),
            // The dispatch will fail because the credential is unavailable, which is a more useful reason than
            // "unreachable".
            Err(_) if tool.pin.is_some() && is_credential_unavailable(credential).await => UpstreamDefinition::NotAsked,
            Err(_) => UpstreamDefinition::Unreachable,
        }
    }

    /// Sends a list request, such as `prompts/list`, to the MCP server instance that serves `run`. Returns the items
    /// under `field`, or `None` if the request fails.
    pub async fn list(&self, tool: &Tool, run: &Run, method: &str, field: &str) -> Option<Vec<serde_json::Value>> {
        let (backend, deadline) = (self.backend(tool)?, after_seconds(tool.timeout_seconds.min(MAX_LISTING_SECONDS)));
        let _slot = self.reserve(tool, run).ok()?;
        backend.mcp()?.list(self.credential(backend, run).ok()?.as_ref(), run, method, field, deadline).await
    }

    /// Returns a counter that changes whenever the tool's MCP server announces a change to its prompts or resources.
    pub fn content_change_count(&self, tool: &Tool, run: &Run) -> u64 {
        self.mcp_server(tool, run)
            .map_or(0, |(server, credential)| server.content_change_count(credential.as_ref(), run))
    }

    /// Reserves a slot for one call, or returns `None` if the gate does not run the tool itself. The slots are limited
    /// so that a tool that hangs, or a single run or tenant, cannot use up the gate's capacity.
    pub fn reserve(&self, tool: &Tool, run: &Run) -> Result<Option<CallSlot>, Problem> {
        let (Some(backend), owner) = (self.backend(tool), ShareOwner::of(run)) else { return Ok(None) };
        let take = |places: &Arc<FairPool>, whose: &str| {
            let detail =
                || format!("{whose} has too many calls in flight to accept another from this run. Try again shortly.");
            places.try_take(&owner, 1).ok_or_else(|| ProblemKind::TooManyRequests.because(detail()))
        };
        Ok(Some(CallSlot {
            _tool_slot: take(&backend.call_slots, "The tool")?,
            _gate_slot: take(&self.call_slots, "The gate")?,
        }))
    }

    /// Sends the call that `permit` authorizes, and consumes the permit. Returns the outcome and, if a resend could
    /// help, how long to wait before requesting the resend.
    ///
    /// `memory` holds the memory reservation for the outcome, so the caller must keep it until the outcome is stored.
    pub async fn dispatch(
        &self,
        permit: Permit,
        is_resend: bool,
        requester: Option<&Requester>,
        memory: &ResponseMemory,
        store: &Store,
    ) -> (Outcome, Option<Duration>) {
        let (call, tool, authorization) =
            (permit.call(), permit.tool(), Authorization::Permit { permit: &permit, is_resend });
        let outbound = OutboundCall {
            call,
            tool,
            authorization,
            traceparent: call.traceparent.as_deref(),
            is_an_action: true,
            max_bytes: self.max_bytes,
            memory,
            requester,
            store: Some(store),
        };
        let outcome =
            self.send(&outbound).await.map_or_else(identity, |result| Outcome::from_result(result, tool, &call.run));
        let pause = permit.pause_before_resend(&outcome);
        (outcome, pause)
    }

    /// Sends a read that an agent proposed, and returns its outcome.
    pub async fn read(
        &self,
        permission: &ReadPermission,
        requester: Option<&Requester>,
        memory: &ResponseMemory,
        store: &Store,
    ) -> Outcome {
        let outbound = OutboundCall {
            requester,
            store: Some(store),
            ..self.outbound_read(permission, after_seconds(permission.timeout_seconds()), memory)
        };
        let read = self.send(&outbound).await;
        read.map_or_else(identity, |result| Outcome::from_result(result, permission.tool(), &permission.call().run))
    }

    /// Sends a read that the gate needs for a check. A response that arrives after the deadline is ignored.
    pub async fn read_for_check(&self, permission: &ReadPermission) -> ReadResult {
        let (tool, run) = (permission.tool(), &*permission.call().run);
        let Ok(_slot) = self.reserve(tool, run) else { return ReadResult::Failed };
        if let Some((server, credential)) = self.mcp_server(tool, run) {
            let _wait = CallMeter::wait_for_upstream();
            server.wait_for_start(credential.as_ref(), run, after_seconds(MAX_LISTING_SECONDS)).await;
        }
        let deadline = after_seconds(permission.timeout_seconds());
        // This read's memory is released as soon as the read ends. If it were kept until the call's other reads had
        // finished, those reads could be blocked waiting for the same memory.
        let memory = ResponseMemory::new(ShareOwner::of(run));
        let outbound = OutboundCall { is_an_action: false, ..self.outbound_read(permission, deadline, &memory) };
        match timeout_at(deadline + CANCEL_GRACE, self.send(&outbound)).await {
            Ok(read) if Instant::now() < deadline => match read.and_then(parsed) {
                Ok(result) => permission.to_read_result(result),
                Err(Outcome::Refused(why)) => ReadResult::Error(why),
                Err(_) => ReadResult::Failed,
            },
            Ok(_) | Err(_) => ReadResult::TimedOut,
        }
    }

    /// Returns the flow that begins sign-ins for this target.
    pub fn sign_in_flow(&self, target: &SignInTarget) -> Option<Arc<oauth::SignInFlow>> {
        self.upstreams.get(&target.upstream)?.credential.as_ref()?.sign_in_flow(&target.credential)
    }

    pub async fn close(&self) {
        join_all(self.upstreams.values().filter_map(Backend::mcp).map(mcp::McpUpstream::close)).await;
        let credentials = self.upstreams.values().filter_map(|backend| backend.credential.as_ref());
        join_all(credentials.map(UpstreamCredentials::finish_refreshes)).await;
    }

    fn outbound_read<'a>(
        &self,
        permission: &'a ReadPermission,
        deadline: Instant,
        memory: &'a ResponseMemory,
    ) -> OutboundCall<'a> {
        OutboundCall {
            call: permission.call(),
            tool: permission.tool(),
            authorization: Authorization::ReadUntil(deadline),
            traceparent: permission.call().traceparent.as_deref(),
            is_an_action: true,
            max_bytes: self.max_bytes,
            memory,
            requester: None,
            store: None,
        }
    }

    async fn send(&self, outbound: &OutboundCall<'_>) -> SendResult<ToolResult> {
        // The gate only decides on a tunnel and records it. The sandbox then makes the connection.
        if outbound.tool.proxy_route().is_some_and(|route| route.kind == TrafficKind::Tunnel) {
            return Ok(result_from_data(serde_json::Value::Null, false).into());
        }
        if matches!(outbound.tool.route, Route::Restore) {
            return Box::pin(restore::run(outbound)).await.map(ToolResult::from);
        }
        let meter = UpstreamMeter::begin(outbound.tool);
        let own_span = meter.as_ref().and_then(UpstreamMeter::traceparent);
        let outbound = OutboundCall { traceparent: own_span.as_deref().or(outbound.traceparent), ..*outbound };
        let sent = self.send_to_backend(&outbound).await;
        if let Some(meter) = meter {
            meter.finish(&sent);
        }
        sent
    }

    async fn send_to_backend(&self, outbound: &OutboundCall<'_>) -> SendResult<ToolResult> {
        let backend = self.backend(outbound.tool).ok_or_else(Outcome::unreachable)?;
        let credential = self.credential(backend, &outbound.call.run);
        let credential = credential
            .map_err(|error| error.into_outcome(&format!("of {}", outbound.tool.upstream), &outbound.tool.name))?;
        let sent = backend.send(outbound, credential.as_ref()).await;
        let signed_in = credential.as_deref().filter(|credential| credential.sign_in_serial().is_some());
        let (Err(Outcome::Unauthorized(why)), Some(_)) = (&sent, signed_in) else { return sent };

        // The upstream has rejected a token that looked valid, so asking for it again refreshes it. A read is then
        // repeated. A side effect is left to its caller, and keeps its approval.
        outbound.authorize(signed_in, &outbound.credential_request(), &mut scrub::Scrubber::default()).await?;
        if outbound.call.is_side_effect() {
            return Err(Outcome::Throttled(format!(
                "{why} The gate has refreshed its sign-in, so another try may work."
            )));
        }
        backend.send(outbound, credential.as_ref()).await
    }

    fn mcp_server(&self, tool: &Tool, run: &Run) -> Option<(&mcp::McpUpstream, Option<Arc<CredentialProvider>>)> {
        let backend = self.backend(tool)?;
        Some((backend.mcp()?, self.credential(backend, run).ok()?))
    }

    fn backend(&self, tool: &Tool) -> Option<&Backend> {
        match &tool.route {
            Route::Command(..) => self.commands.get(&tool.name),
            Route::Restore => None,
            Route::Proxy(route) if route.upstream.is_none() => self.other_hosts.as_ref(),
            Route::Mcp | Route::McpContent(_) | Route::Http(_) | Route::Proxy(_) | Route::Caller => {
                self.upstreams.get(&tool.upstream)
            }
        }
    }

    /// Returns the credential for the run's tenant and user, or `None` if the backend needs no credential. It is an
    /// error if they have none, so a call is never sent with someone else's credential or without one.
    fn credential(&self, backend: &Backend, run: &Run) -> Result<Option<Arc<CredentialProvider>>, CredentialError> {
        backend.credential.as_ref().map(|credentials| credentials.for_run(run)).transpose()
    }
}

impl Backend {
    async fn send(
        &self,
        outbound: &OutboundCall<'_>,
        credential: Option<&Arc<CredentialProvider>>,
    ) -> SendResult<ToolResult> {
        // Each backend's future is boxed, so that a call's task is only as large as the backend that it uses.
        let sent = match (&self.kind, &outbound.tool.route) {
            (BackendKind::Mcp(server), Route::Mcp | Route::McpContent(_)) => {
                Box::pin(server.send(outbound, credential)).await
            }
            (BackendKind::Http(api), Route::Http(request)) => {
                Box::pin(api.send(outbound, request, credential.map(Arc::as_ref))).await
            }
            (BackendKind::Command(launcher), Route::Command(_, words)) => {
                Box::pin(command::run(outbound, launcher, words)).await.map(ToolResult::from)
            }
            (BackendKind::Http(http::HttpUpstream { proxy: Some(clients), .. }), Route::Proxy(route))
            | (BackendKind::OtherHosts(clients), Route::Proxy(route)) => {
                Box::pin(clients.send(outbound, route, credential.map(Arc::as_ref))).await.map(ToolResult::from)
            }
            _ => Err(Outcome::unreachable()),
        };
        sent.inspect_err(|_| outbound.memory.release())
    }

    fn mcp(&self) -> Option<&mcp::McpUpstream> {
        if let BackendKind::Mcp(server) = &self.kind { Some(server) } else { None }
    }
}

/// Returns whether a credential is required but cannot be fetched.
async fn is_credential_unavailable(credential: Option<&Arc<CredentialProvider>>) -> bool {
    let Some(credential) = credential else { return false };
    credential.fetch(&credentials::CredentialRequest::default()).await.is_err()
}

fn after_seconds(seconds: u32) -> Instant {
    Instant::now() + Duration::from_secs(seconds.into())
}

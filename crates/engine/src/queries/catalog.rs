//! Lists the tools, resources and prompts that a run may use, and tells when one of those lists may have changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use trainstop_core::checks::scope::available_tools;
use trainstop_core::policy::{McpContentKind, Route, Tool};
use trainstop_core::state::halts::is_tool_halted;
use trainstop_core::{Caller, Problem, Run};

use crate::executor::Freshness;
use crate::policy_sync::PolicySync;
use crate::state::{GateState, UPSTREAM_START_TIMEOUT};

/// The interval at which the lists are compared again. It limits how long a change that an upstream announces can go
/// unnoticed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Lists the tools, resources and prompts that a run may use.
pub struct Catalog {
    state: Arc<GateState>,
}

impl Catalog {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Returns the pinned tools that the caller may use. A tool stays listed while its upstream is down.
    pub(crate) async fn tools(&self, caller: &Caller) -> Result<Vec<Arc<Tool>>, Problem> {
        let run = caller.as_agent()?;
        // A client lists the tools only once, when it starts, so this waits briefly for upstreams that are still
        // starting.
        let usable = available_tools(&self.state.policy(), run);
        let sync = PolicySync::new(&self.state);
        let unpinned = usable
            .iter()
            .filter(|tool| tool.pin.is_none())
            .map(|tool| sync.upstream_definition(&tool.name, run, Freshness::Cached));
        drop(tokio::time::timeout(UPSTREAM_START_TIMEOUT, join_all(unpinned)).await);
        Ok(available_tools(&self.state.policy(), run).into_iter().filter(|tool| tool.pin.is_some()).collect())
    }

    /// Returns the caller's tools that the gate runs itself. An MCP client is shown only these tools.
    pub async fn tools_run_by_gate(&self, caller: &Caller) -> Result<Vec<Arc<Tool>>, Problem> {
        let mut tools = self.tools(caller).await?;
        tools.retain(|tool| matches!(tool.route, Route::Mcp | Route::Http(_) | Route::Command(..)));
        Ok(tools)
    }

    /// Returns the pinned instructions of each upstream whose tools the run may use, with a heading for each.
    pub fn upstream_instructions(&self, run: &Run) -> Vec<String> {
        let policy = self.state.policy();
        let tools = available_tools(&policy, run);
        let of_upstream = |upstream: &String| {
            let text = Some(policy.lock().instructions(upstream)).filter(|text| !text.is_empty())?;
            let own = Vec::from_iter(tools.iter().filter(|tool| tool.upstream == *upstream));
            let renamed = own.iter().filter(|tool| tool.name != tool.upstream_name);
            let names = String::from_iter(
                renamed.map(|it| format!(" Its tool {} is called {} here.", it.upstream_name, it.name)),
            );
            (!own.is_empty()).then(|| format!("The server {upstream} gives these instructions.{names}\n{text}"))
        };
        policy.upstreams().keys().filter_map(of_upstream).collect()
    }

    /// Returns the policy's tool entries that give the run access to MCP resources or prompts, as `kind` selects. If
    /// two entries expose the same name, the first entry is used.
    pub fn content_tools(&self, run: &Run, kind: McpContentKind) -> Vec<Arc<Tool>> {
        let mut tools = available_tools(&self.state.policy(), run);
        tools.retain(|tool| tool.exposed_content().is_some_and(|offer| offer.kind == kind));
        tools
    }

    /// Lists the MCP resources or prompts that the run may use, by sending `method` to each upstream. `field` is the
    /// field of the response that holds the list, and `key` is the field of an item that holds its name. An upstream
    /// that is down or halted contributes no items.
    pub async fn list_content(
        &self,
        run: &Run,
        kind: McpContentKind,
        method: &str,
        field: &str,
        key: &str,
    ) -> Vec<Value> {
        let (active, mut tools) = (self.state.active_policy(), self.content_tools(run, kind));
        tools.retain(|tool| {
            self.state.store.look_up(|records| is_tool_halted(run, &tool.name, records)).is_ok_and(|is| !is)
        });
        let lists = join_all(tools.iter().map(|tool| active.executor.list(tool, run, method, field))).await;
        let mut names = HashSet::new();
        let items =
            tools.iter().zip(lists).flat_map(|(tool, list)| list.into_iter().flatten().map(move |item| (tool, item)));
        let exposed = items.filter(|(tool, item)| {
            let name = item.get(key).and_then(Value::as_str).zip(tool.exposed_content());
            name.is_some_and(|(name, offer)| offer.exposes(name) && names.insert(name.to_owned()))
        });
        exposed.map(|(_, item)| item).collect()
    }

    /// Returns a value that changes whenever one of the run's lists may have changed. `kind` selects the list of
    /// resources or of prompts, and `None` selects the list of tools.
    pub fn list_version(&self, run: &Run, kind: Option<McpContentKind>) -> Vec<(String, trainstop_core::Digest, u64)> {
        let active = self.state.active_policy();
        let tools = available_tools(&active.policy, run)
            .into_iter()
            .filter(|tool| tool.exposed_content().map(|offer| offer.kind) == kind);
        tools
            .map(|tool| {
                (tool.name.clone(), tool.digest, kind.map_or(0, |_| active.executor.content_change_count(&tool, run)))
            })
            .collect()
    }

    /// Waits until it is worth calling [`Self::list_version`] again. Returns `false` if the gate is stopping.
    pub async fn wait_for_possible_change(&self) -> bool {
        tokio::select! {
            () = self.state.reloaded.notified() => true,
            () = tokio::time::sleep(POLL_INTERVAL) => true,
            () = self.state.stopping.cancelled() => false,
        }
    }
}

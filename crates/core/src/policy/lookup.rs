//! Finds the tool in the policy that a call refers to.

use std::sync::Arc;

use super::{Policy, Route, Tool};
use crate::model::action::Action;
use crate::model::call::{Call, Runner};
use crate::model::run::Run;

impl Policy {
    /// Returns the tool whose policy applies to a call of `name` that `runner` would execute.
    ///
    /// A hook can only use tools that their caller runs, and falls back to the agent's `unlisted` tool for a name that
    /// is not registered. The gate can only execute tools that their caller does not run. The proxy's tools
    /// trust their arguments to describe a real request, so no other door may call them.
    pub(crate) fn tool_for(&self, run: &Run, name: &str, runner: &Runner) -> Option<&Arc<Tool>> {
        let is_callers = |tool: &&Arc<Tool>| matches!(tool.route, Route::Caller);
        let is_proxys = |tool: &&Arc<Tool>| tool.proxy_route().is_some();
        match (self.tool(name), runner) {
            (_, Runner::Restore) => self.restore_tool.as_ref(),
            (None, Runner::Hook { .. }) => self.agent(&run.agent)?.unlisted.as_ref(),
            (tool, Runner::Hook { .. }) => tool.filter(is_callers),
            (tool, Runner::Proxy) => tool.filter(is_proxys),
            (tool, Runner::Gate) => tool.filter(|tool| !is_callers(tool) && !is_proxys(tool)),
            (tool, Runner::Caller) => tool.filter(|tool| !is_proxys(tool)),
        }
    }

    /// Returns the tool that applies to a stored call under this policy, which may be newer than the call.
    pub(crate) fn tool_for_call(&self, call: &Call) -> Option<&Arc<Tool>> {
        self.tool_for(&call.run, &call.tool, &call.runner)
    }

    /// Returns whether the action is waiting or approved, but cannot run under this policy, because its tool or its
    /// agent's environment has changed. A tool that awaits a pin is not judged, since the pin may restore its digest.
    pub fn has_voided(&self, action: &Action) -> bool {
        let call = &*action.call;
        let is_changed = |tool: &Arc<Tool>| Some(tool.digest) != call.policy && !self.awaits_pin(tool);
        action.status.is_pending()
            && (self.tool_for_call(call).is_none_or(is_changed)
                || self.agent(&call.run.agent).is_none_or(|agent| agent.environment != call.environment))
    }

    /// Returns whether the tool, or another tool whose pin is part of its digest, has not been pinned yet.
    fn awaits_pin(&self, tool: &Tool) -> bool {
        let reconciler = tool.reconcile.iter().map(|reconcile| &reconcile.read.tool);
        let group = tool.remember_group.iter().flat_map(|group| &group.members).map(|member| &member.tool);
        let others = tool.tools_used_by_checks().chain(reconciler).chain(group).filter_map(|name| self.tool(name));
        others.map(Arc::as_ref).chain([tool]).any(|it| matches!(it.route, Route::Mcp) && it.pin.is_none())
    }

    /// Returns the tools whose policy can apply to a call of `name`: the registered one, or else each agent's `unlisted`.
    pub(crate) fn tools_for_name(&self, name: &str) -> impl Iterator<Item = &Arc<Tool>> {
        let registered = self.tool(name);
        let unlisted = self.agents.values().filter_map(|agent| agent.unlisted.as_ref());
        registered.into_iter().chain(unlisted.filter(move |_| registered.is_none()))
    }

    /// Translates a coding agent's name for one of its built-in tools into the policy's name for that tool. A name that
    /// the policy does not know is returned unchanged.
    pub(crate) fn registered_name(&self, hosts_name: String) -> String {
        let mut tools = self.tools().into_iter().filter(|tool| matches!(tool.route, Route::Caller));
        tools.find(|tool| tool.upstream_name == hosts_name).map_or(hosts_name, |tool| tool.name.clone())
    }
}

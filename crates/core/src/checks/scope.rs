//! The `scope` check: the agent must be allowed to use the tool in this run and environment, on this type of resource,
//! with these arguments, and within the run's tenant.

use std::sync::Arc;

use super::{Objection, abridged};
use crate::model::call::Call;
use crate::model::run::Run;
use crate::model::status::Reason;
use crate::policy::{Agent, Bindings, Policy, Tool, TrafficKind, UnboundPlaceholder};

pub(super) fn check(agent: Option<&Agent>, tool: &Tool, call: &Call, bindings: Bindings<'_>) -> Result<(), Objection> {
    let scope = &tool.scope;
    if let Some(agent) = agent {
        may_use(agent, &call.run, tool, &call.tool)?;
    }
    match (&call.resource, &tool.resource) {
        (Some(resource), _)
            if !is_permitted(&scope.resources, resource.split_once(':').map_or(resource, |(kind, _)| kind)) =>
        {
            return Err(out_of_scope("This tool may not be used on that type of resource. Tell the user."));
        }
        // If the resource cannot be named because an argument is missing, the `schema` check reports that instead.
        (None, Some(template)) => {
            if let Err(UnboundPlaceholder::Run(field)) = template.render(bindings) {
                return Err(out_of_scope(format!("This tool needs a run that has a {field}. Tell the user.")));
            }
        }
        _ => {}
    }
    if let Some(offer) = tool.exposed_content()
        && !bindings.args.get(offer.kind.key()).and_then(|name| name.as_str()).is_some_and(|name| offer.exposes(name))
    {
        return Err(out_of_scope("That resource or prompt is not available in this run. Use one from the list."));
    }
    let mut fields = bindings.args.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(field) = fields.find(|field| !is_permitted(&scope.allowed_fields, field)) {
        return Err(
            out_of_scope(format!("The argument `{}` may not be set. Leave it out.", abridged(field))).about(field)
        );
    }
    if let Some(tenant) = &scope.tenant
        && !tenant.render(bindings).is_ok_and(|tenant| Some(tenant) == call.run.tenant)
    {
        return Err(out_of_scope("The call is not within this run's tenant. Use only that tenant's data."));
    }
    Ok(())
}

/// Runs the part of the check that does not depend on the arguments. It also decides which tools a run is shown.
pub(crate) fn may_use(agent: &Agent, run: &Run, tool: &Tool, name: &str) -> Result<(), Objection> {
    let is_unlisted = agent.unlisted.as_deref().is_some_and(|unlisted| std::ptr::eq(unlisted, tool));
    // The agent's `sandbox` key, and not its `tools`, says whether it may reach hosts that are not upstreams.
    let of_sandbox = tool.proxy_route().filter(|route| route.upstream.is_none()).map(|route| route.kind);
    let is_agents = is_unlisted || of_sandbox.is_some() || agent.tools.contains(name);
    if !is_agents || !run.allows_tool(name) && of_sandbox != Some(TrafficKind::Tunnel) {
        if tool.proxy_route().is_some() {
            return Err(out_of_scope(format!(
                "This request needs the tool `{name}`, which is not available in this run. Tell the user."
            )));
        }
        return Err(out_of_scope("This tool is not available in this run. Use one from the list of tools."));
    }
    if !is_permitted(&tool.scope.environments, &agent.environment) {
        return Err(out_of_scope("This tool may not be used from this environment. Tell the user."));
    }
    Ok(())
}

/// Returns the policy's tools that the run may call, sorted by name. The tools of the sandbox's proxy are left out,
/// because an agent never calls them by name.
pub fn available_tools(policy: &Policy, run: &Run) -> Vec<Arc<Tool>> {
    let is_available =
        |tool: &&Arc<Tool>| policy.agent(&run.agent).is_some_and(|agent| may_use(agent, run, tool, &tool.name).is_ok());
    policy.tools().into_iter().filter(|tool| tool.proxy_route().is_none()).filter(is_available).cloned().collect()
}

fn is_permitted(permitted: &Option<Vec<String>>, name: &str) -> bool {
    permitted.as_ref().is_none_or(|permitted| permitted.iter().any(|one| one == name))
}

fn out_of_scope(message: impl Into<String>) -> Objection {
    Objection::deny(Reason::OutOfScope, message)
}

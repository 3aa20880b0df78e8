//! The `confinement` check: a confined coding agent's command must run in the sandbox, its file tools must stay within
//! what the sandbox contains, and the gate must be able to put the project back afterwards.

use super::Objection;
use crate::model::call::Call;
use crate::model::confinement::{ConfinementGap, HostEffect};
use crate::model::finding::Finding;
use crate::model::status::Reason;
use crate::policy::{Agent, Tool};
use crate::values::destination::ValueKind;

pub(crate) const NAME: &str = "confinement";

/// Returns a hold for each gap in the call's confinement, or one passing finding if a command or a file tool has none.
pub(super) fn findings(agent: Option<&Agent>, tool: &Tool, call: &Call) -> Vec<Finding> {
    let Some(confinement) = &call.confinement else {
        // A confined policy has no list of allowed commands, so nothing else would judge such a call.
        let is_unjudged = call.is_from_hook() && agent.is_some_and(|agent| agent.is_confined);
        let objection = || Objection::hold(Reason::NotConfined, "The gate did not work out what this call can reach.");
        return Vec::from_iter(is_unjudged.then(|| Finding::new(NAME, Err(objection()))));
    };
    let mut findings = Vec::from_iter(holds(tool, call).map(|(finding, _)| finding));
    if findings.is_empty() && confinement.effect.is_some() {
        findings.push(Finding::new(NAME, Ok(())));
    }
    findings
}

/// Returns the hold for each gap, with that gap.
pub(super) fn holds<'a>(tool: &Tool, call: &'a Call) -> impl Iterator<Item = (Finding, &'a ConfinementGap)> {
    // Where no sandbox works, a tool's `allow` list says which commands may run unconfined.
    let has_list = tool.arguments.iter().any(|argument| argument.kind == ValueKind::Shell && argument.allow.is_some());
    let is_left_to_list =
        has_list && call.confinement.as_ref().is_some_and(|it| it.effect == Some(HostEffect::Command));
    let gaps = call.confinement.iter().flat_map(|confinement| &confinement.gaps);
    gaps.filter(move |gap| !is_left_to_list || gap.reason != Reason::NotConfined).map(|gap| {
        let objection = Objection { argument: gap.argument.clone(), ..Objection::hold(gap.reason, &gap.message) };
        (Finding::new(NAME, Err(objection)), gap)
    })
}

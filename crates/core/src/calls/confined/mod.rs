//! Turns a confined coding agent's tool call into a proposal that says whether the call stays inside the sandbox.

mod host_folders;
mod host_tools;
mod outside;
mod paths;

use serde_json::Value;

pub use self::host_folders::{HostFolders, HostSetup};
use self::host_tools::HostTool;
pub use self::outside::{outside_proposal, outside_read_proposal, refusal_to_read};
use self::paths::PathJudge;
use super::hook::{HookToolUse, proposal_from_hook};
use crate::base::ids::ActionId;
use crate::base::problem::Problem;
use crate::model::call::Call;
use crate::model::confinement::{Confinement, ConfinementGap, HostEffect};
use crate::model::proposal::Proposal;
use crate::model::status::Reason;
use crate::policy::Policy;
use crate::values::destination::PathBase;
use crate::values::project_view::ProjectView;

/// The number of a call's paths that a reviewer is told about. A call with more is never remembered.
const MAX_GAPS: usize = 50;

/// What the gate knows about a conversation just before one of its calls. Each fault is a clause that gives a cause.
pub struct ConversationFacts<'a> {
    pub project: Option<&'a str>,
    pub view: &'a ProjectView,
    /// Why commands cannot be confined, if they cannot.
    pub sandbox_fault: Option<&'a str>,
    /// Why the project has no snapshot of its present state, if it has none.
    pub snapshot_fault: Option<&'a str>,
    /// Why the sandbox's processes could not be paused, if they could not.
    pub pause_fault: Option<&'a str>,
    /// Why one of the user's own rules in the coding agent wants a person to see the call, if one does.
    pub user_rule: Option<&'a str>,
    /// An earlier action that ran with other input than the gate had checked, if no reviewer has seen a call since.
    pub rewritten: Option<ActionId>,
}

/// The proposal for a confined agent's call.
pub struct ConfinedProposal {
    pub proposal: Proposal,
    /// The input with which the coding agent must make the call, if that differs from what the model wrote.
    pub updated_input: Option<Value>,
}

/// Returns what a coding agent's built-in tool does, or `None` if it is neither a command nor a file tool.
pub fn effect_of(tool: &str) -> Option<HostEffect> {
    HostTool::named(tool).map(|tool| tool.effect)
}

/// Returns the command line of a call that runs one.
pub fn command_of<'a>(tool: &str, input: &'a Value) -> Option<&'a str> {
    input.get(HostTool::named(tool).filter(|tool| tool.effect == HostEffect::Command)?.argument)?.as_str()
}

/// Builds the proposal for a confined agent's tool call. Returns `None` for a tool of `trainstop mcp`.
pub fn confined_proposal(
    policy: &Policy,
    mut tool_use: HookToolUse,
    facts: &ConversationFacts<'_>,
) -> Result<Option<ConfinedProposal>, Problem> {
    let (tool, mut gaps, mut is_updated) = (HostTool::named(&tool_use.tool), Vec::new(), false);
    let mut add_gap = |reason, message| gaps.push(ConfinementGap::new(reason, message));
    if let Some(earlier) = facts.rewritten {
        let advice = "Check the coding agent's other hooks before you approve anything more.";
        add_gap(Reason::ActionChanged, format!("{earlier} ran with other input than the gate had checked. {advice}"));
    }
    if let Some(why) = facts.user_rule {
        add_gap(Reason::RuleMatched, format!("One of your own rules asks about this command: {why:.300}"));
    }
    match (tool.map(|tool| tool.effect), facts.sandbox_fault, facts.pause_fault) {
        (Some(HostEffect::Command), Some(why), _) => {
            add_gap(Reason::NotConfined, format!("The command would run with no sandbox, because {why}."));
        }
        (Some(_), _, Some(why)) => {
            add_gap(Reason::NotConfined, format!("A running command could redirect this call, because {why}."));
        }
        _ => {}
    }
    let is_command = tool.is_some_and(|tool| tool.effect == HostEffect::Command);
    // Claude Code's `Monitor` can open a WebSocket from outside the sandbox instead of running a command.
    if is_command && (command_of(&tool_use.tool, &tool_use.input).is_none() || tool_use.input.get("ws").is_some()) {
        add_gap(Reason::OutsideProject, "The call is not just a command that the gate can confine.".to_owned());
    }
    if let Some(why) = facts.snapshot_fault.filter(|_| tool.is_some_and(|tool| tool.effect.changes_files())) {
        add_gap(Reason::RollbackUnavailable, format!("The gate could not undo this call, because {why}."));
    }
    if let Some(tool) = tool.filter(|tool| tool.effect != HostEffect::Command) {
        is_updated = judge_paths(policy, tool, &mut tool_use, facts.view, &mut gaps);
    }

    let updated_input = is_updated.then(|| tool_use.input.clone());
    let project = facts.project.map(str::to_owned);
    let confinement = Some(Confinement { project: project.clone(), effect: tool.map(|tool| tool.effect), gaps });
    let proposal = proposal_from_hook(policy, tool_use)?.map(|it| Proposal { confinement, project, ..it });
    Ok(proposal.map(|proposal| ConfinedProposal { proposal, updated_input }))
}

/// Returns whether a call ran with another command, path or address than the gate had checked. That happens if another
/// hook rewrites the call. Other differences are ignored, because a coding agent fills in defaults and answers.
pub fn was_rewritten(call: &Call, tool: &str, input: &Value) -> bool {
    let checked: Value = call.arguments.parse().unwrap_or_default();
    match HostTool::named(tool) {
        Some(tool) if tool.effect == HostEffect::Command => checked.get(tool.argument) != input.get(tool.argument),
        Some(tool) => tool.paths_in(&checked) != tool.paths_in(input),
        None if tool.starts_with("mcp__") => input.is_object() && checked != *input,
        None => checked.get("url") != input.get("url"),
    }
}

/// Adds a gap for each path that the call may not use unasked. Returns whether a path in the call's input was replaced.
fn judge_paths(
    policy: &Policy,
    tool: &HostTool,
    tool_use: &mut HookToolUse,
    view: &ProjectView,
    gaps: &mut Vec<ConfinementGap>,
) -> bool {
    let folder = tool_use.cwd.as_ref().filter(|cwd| cwd.starts_with('/')).map(Into::into);
    let base = PathBase { machine: policy.machine.clone(), base: folder };
    let judge = PathJudge { view, base, effect: tool.effect, argument: tool.argument };
    let mut is_updated = false;
    for path in tool.paths_in(&tool_use.input) {
        if let Some(real) = judge.own_place_of(&path).or_else(|| judge.real_path_to_review(&path)) {
            is_updated |= tool.replace_path(&mut tool_use.input, &path, &real);
        }
    }
    let paths = tool.paths_in(&tool_use.input);
    if paths.is_empty() {
        gaps.push(ConfinementGap::new(Reason::OutsideProject, "The gate cannot tell which file this is.".to_owned()));
    }
    gaps.extend(paths.iter().filter_map(|path| judge.gap_at(path)).take(MAX_GAPS));
    if gaps.len() >= MAX_GAPS {
        gaps.push(ConfinementGap::new(Reason::OutsideProject, "More paths may be outside the project.".to_owned()));
    }
    is_updated
}

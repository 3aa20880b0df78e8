//! This module converts the gate's tools and actions to MCP tool definitions and results.

use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::model::call::RESUME_TOOL;
use trainstop_core::policy::Tool;
use trainstop_core::report::agent_message::{agent_message, approval_notes};
use trainstop_core::{Action, Answer, Policy, Problem, Status};
use trainstop_mcp::wire;

use super::answer::RpcAnswer;

const META_ACTION: &str = "trainstop/action";

/// Returns each tool's pinned definition under the tool's name in the policy, followed by the gate's resume tool. If
/// `legacy_tasks` is set, tools that can be held are marked as supporting tasks, because a legacy client asks for a
/// task only if the definition allows it.
pub(super) fn definitions(tools: &[Arc<Tool>], legacy_tasks: bool) -> Vec<Value> {
    let registered = tools.iter().filter_map(|tool| {
        let mut definition = tool.pin.as_ref()?.definition.clone();
        wire::insert(&mut definition, "name", tool.name.as_str().into());
        if legacy_tasks && (tool.approval_required || tool.can_be_held()) {
            wire::insert(&mut definition, "execution", json!({ "taskSupport": "optional" }));
        }
        // Clients validate a result against `outputSchema`, and would fail if the result guard had removed a required
        // field.
        definition.as_object_mut()?.retain(|key, _| key != "outputSchema" || !tool.guard.changes_structure());
        Some(definition)
    });
    let resume = json!({
        "name": RESUME_TOOL,
        "description": "Goes on with an action that was waiting for a person's approval. It runs the stored call if that has been \
            approved, and otherwise says where it stands. It never runs an action twice.",
        "inputSchema": {
            "type": "object",
            "properties": { "id": { "type": "string", "description": "The action's id, which starts with act_" } },
            "required": ["id"],
            "additionalProperties": false,
        },
    });
    registered.chain([resume]).collect()
}

/// Returns what [`from_answer`] would, without parsing the tool's result. Returns `None` if the gate has something to add
/// to the result's content, or if there is no result.
pub(super) fn passed_on(answer: &Answer) -> Option<RpcAnswer> {
    let mut result = RpcAnswer::passing_on(answer.action.output.as_ref().filter(|_| !needs_message(answer))?)?;
    add_action_meta(&mut result.fields, &answer.action);
    Some(result)
}

/// Returns the tool's complete result if the action has one, and otherwise the gate's message for the agent.
pub(super) fn from_answer(answer: &Answer, policy: &Policy) -> Value {
    let action = &answer.action;
    let mut result = match action.output.as_ref().and_then(|output| output.parse::<Value>().ok()) {
        Some(mut output) => {
            if let Some(Value::Array(blocks)) = output.get_mut("content").filter(|_| needs_message(answer)) {
                blocks.push(wire::text_block(&agent_message(answer)));
            }
            output
        }
        None => {
            // If the tool has an `outputSchema`, clients reject a successful result without structured content, and the
            // model would never see the message. The result is therefore marked as an error.
            let pin = policy.tool(&action.call.tool).and_then(|tool| tool.pin.as_ref());
            let promises_structure = pin.is_some_and(|pin| pin.definition.get("outputSchema").is_some());
            json!({ "content": [wire::text_block(&agent_message(answer))], "isError": action.status != Status::Completed || promises_structure })
        }
    };
    add_action_meta(&mut result, action);
    result
}

/// Returns whether the agent must be told something besides the tool's own result.
fn needs_message(Answer { action, replayed }: &Answer) -> bool {
    *replayed || action.edit.is_some() || approval_notes(action).is_some()
}

/// Adds the action's id, status and reason to a result's `_meta`.
pub(super) fn add_action_meta(result: &mut Value, action: &Action) {
    wire::insert_meta(
        result,
        META_ACTION,
        json!({ "id": action.id(), "status": action.status, "reason": action.reason }),
    );
}

/// Converts one of the gate's errors to a tool result. Clients show a tool result to the model, but not a JSON-RPC
/// error.
pub(super) fn from_problem(problem: &Problem) -> Value {
    let meta = json!({ META_ACTION: { "id": null, "status": null, "reason": problem.kind } });
    json!({ "content": [wire::text_block(&problem.detail)], "isError": true, "_meta": meta })
}

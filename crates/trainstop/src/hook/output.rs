//! The coding agents that the hook supports, and the JSON in which each of them expects a verdict.

use serde_json::{Map, Value, json};

// A coding agent that can run `trainstop hook`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum CodingAgent {
    ClaudeCode,
    Codex,
}

/// The gate's decision on a hook event, before it is converted to a coding agent's format.
pub(super) enum VerdictForAgent {
    Pass,
    /// The gate has no objection, and the user must see this message.
    TellUser(String),
    /// The call may be made.
    Proceed {
        /// Why the coding agent need not ask the user. With `None`, its own permission prompts stay in place.
        reason: Option<String>,
        /// A reviewer's message for the model.
        note: Option<String>,
        /// The input with which the call must be made, in place of the model's.
        updated_input: Option<Value>,
    },
    Refused(String),
    /// The model must see this in place of the tool's result.
    GuardedResult(Value),
}

impl CodingAgent {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
        }
    }

    /// Returns the JSON that tells this coding agent the verdict, or `None` if the hook should print nothing.
    ///
    /// A call that passes produces no output, which leaves the coding agent's own permission prompts in place. The hook
    /// never answers `ask`, because the decision would then bypass the gate's reviewers and the audit record.
    pub(super) fn hook_output(self, verdict: VerdictForAgent) -> Option<Value> {
        let mut output = Map::new();
        let mut add = |name: &str, value: Value| output.insert(name.to_owned(), value);
        let from_trainstop = |text: String| json!(format!("trainstop: {text}"));
        let event = match verdict {
            VerdictForAgent::Pass => return None,
            VerdictForAgent::TellUser(notice) => return Some(json!({ "systemMessage": from_trainstop(notice) })),
            VerdictForAgent::Proceed { reason, note, updated_input } => {
                // Codex takes `allow` only with new input, and only to mean that. Its own rules apply either way.
                if self == Self::Codex && updated_input.is_some() {
                    add("permissionDecision", json!("allow"));
                } else if let (Self::ClaudeCode, Some(reason)) = (self, reason) {
                    add("permissionDecision", json!("allow"));
                    add("permissionDecisionReason", from_trainstop(reason));
                }
                if let Some(input) = updated_input {
                    add("updatedInput", input);
                }
                // The reason for an `allow` is shown only to the user, so the note for the model has its own field.
                if let Some(note) = note {
                    add("additionalContext", from_trainstop(note));
                }
                "PreToolUse"
            }
            VerdictForAgent::Refused(reason) => {
                add("permissionDecision", json!("deny"));
                add("permissionDecisionReason", from_trainstop(reason));
                "PreToolUse"
            }
            // Codex has no field for a new result, but it shows its model the reason for a block instead of the result.
            VerdictForAgent::GuardedResult(result) if self == Self::Codex => {
                let text = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
                let text = if text.trim().is_empty() { "trainstop: The result is empty.".to_owned() } else { text };
                return Some(json!({ "decision": "block", "reason": text }));
            }
            VerdictForAgent::GuardedResult(result) => {
                add("updatedToolOutput", result);
                "PostToolUse"
            }
        };
        (!output.is_empty()).then(|| {
            output.shift_insert(0, "hookEventName".to_owned(), json!(event));
            json!({ "hookSpecificOutput": output })
        })
    }
}

/// Returns a guarded result in a form that Claude Code accepts for the tool. It ignores a replacement of any other form,
/// and shows its model the original.
pub(super) fn in_shape_for(tool: &str, original: Value, guarded: Value) -> Value {
    if tool.starts_with("mcp__") {
        let text = guarded.as_str().map_or_else(|| guarded.to_string(), str::to_owned);
        return json!([{ "type": "text", "text": text }]);
    }
    match (original, guarded) {
        (Value::Object(original), Value::Object(mut guarded)) => {
            let fields = original.into_iter().map(|(name, value)| match guarded.shift_remove(&name) {
                Some(kept) => (name, in_shape_for(tool, value, kept)),
                None => (name, withheld(value, "The policy withholds this.")),
            });
            Value::Object(fields.collect())
        }
        (_, guarded) => guarded,
    }
}

/// Returns a result that says only `message`, but has the shape of `result`.
pub(super) fn withheld(result: Value, message: &str) -> Value {
    match result {
        Value::String(text) if !text.is_empty() => json!(format!("trainstop: {message}")),
        Value::Array(items) => items.into_iter().take(1).map(|item| withheld(item, message)).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| match name.as_str() {
                // These fields choose among shapes.
                "type" | "mode" | "status" if value.as_str().is_some_and(|word| word.len() <= 32) => (name, value),
                // A command that printed nothing has no other text that could carry the message.
                "stdout" if value.is_string() => (name, withheld(json!("."), message)),
                _ => (name, withheld(value, message)),
            });
            Value::Object(fields.collect())
        }
        Value::Number(_) => json!(0),
        Value::Bool(_) => json!(false),
        Value::String(_) | Value::Null => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_withheld_result_keeps_its_shape_and_none_of_its_text() {
        let result = json!({ "type": "text", "file": { "content": "secret", "lines": ["a", "b"], "count": 2 } });
        let file = json!({ "content": "trainstop: No.", "lines": ["trainstop: No."], "count": 0 });
        assert_eq!(withheld(result, "No."), json!({ "type": "text", "file": file }));
    }
}

//! A coding agent's host: the events that it gives its hook, and what it makes of the answer.

use super::command::Output;
use super::{Gate, Value, json, text};

pub const HOSTS: [&str; 2] = ["claude-code", "codex"];

impl Gate {
    /// An event in the conversation `chat`, which works in the gate's folder.
    pub fn event(&self, name: &str, fields: Value) -> Value {
        let mut event = json!({ "session_id": "chat", "cwd": self.path(""), "hook_event_name": name });
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        event
    }

    /// Each has an id of its own, as each of a model's tries does.
    pub fn tool_use(&self, tool: &str, input: Value) -> Value {
        let id = uuid::Uuid::new_v4().to_string();
        self.event("PreToolUse", json!({ "tool_name": tool, "tool_input": input, "tool_use_id": id }))
    }
}

impl Output {
    /// Of a hook that did not fail: `allow`, `deny`, or `pass` for no output. And the reason.
    #[track_caller]
    pub fn decision(&self) -> (String, String) {
        assert!(self.code == Some(0) && self.stderr.is_empty(), "{self:?}");
        if self.stdout.is_empty() {
            return ("pass".to_owned(), String::new());
        }
        let said = &self.json()["hookSpecificOutput"];
        assert_eq!(said["hookEventName"], "PreToolUse");
        (text(&said["permissionDecision"]).to_owned(), text(&said["permissionDecisionReason"]).to_owned())
    }
}

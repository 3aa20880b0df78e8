//! The hosts, and how each is told a verdict.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Host {
    ClaudeCode,
    Codex,
}

pub(super) enum Verdict {
    Pass,
    /// By a person.
    Approved(String),
    Refused(String),
}

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
        }
    }

    /// No objection is no output, which leaves the host's own prompts in place. Nothing is ever `ask`: that would take
    /// the decision from the gate's reviewer, and off the record.
    pub(super) fn words_for(self, verdict: Verdict) -> Option<Value> {
        let (decision, reason) = match (verdict, self) {
            // Codex takes `allow` for a failed hook.
            (Verdict::Pass, _) | (Verdict::Approved(_), Self::Codex) => return None,
            (Verdict::Approved(reason), Self::ClaudeCode) => ("allow", reason),
            (Verdict::Refused(reason), _) => ("deny", reason),
        };
        Some(json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": decision,
            "permissionDecisionReason": format!("trainstop: {reason}"),
        } }))
    }
}

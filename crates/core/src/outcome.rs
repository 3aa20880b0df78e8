//! How a call to a tool ended, and what that makes of the action.

use serde_json::Value;

use crate::action::Action;
use crate::json::Json;
use crate::status::{Reason, Risk, Status};

#[derive(Clone, Debug)]
pub enum Outcome {
    /// The tool answered with a success.
    Succeeded(Json),
    /// The tool ran, and answered with an error of its own.
    Erred(Json),
    /// Nothing left the gate.
    NotSent(String),
    /// The upstream turned the request away without acting on it.
    Refused(String),
    /// The request was sent, and nothing shows whether it took effect.
    Doubtful(String),
}

impl Outcome {
    /// The cause is for the operator's log: it may name hosts and programs that are none of an agent's business.
    pub fn unreachable() -> Self {
        Self::NotSent("The tool's server could not be reached.".to_owned())
    }

    /// Gives `action` the status, reason and output that this outcome stands for.
    pub(crate) fn apply(self, action: &mut Action) {
        let (status, reason, output, detail) = match self {
            Self::Succeeded(output) => (Status::Completed, reason_to_run(action), Some(output), None),
            Self::Erred(output) => (Status::Failed, Reason::ToolError, Some(output), None),
            Self::NotSent(why) => (Status::Failed, Reason::UpstreamUnreachable, None, Some(why)),
            Self::Refused(why) => (Status::Failed, Reason::UpstreamRefused, None, Some(why)),
            Self::Doubtful(why) if action.call.is_side_effect() => {
                (Status::Unknown, Reason::OutcomeUnknown, None, Some(why))
            }
            Self::Doubtful(why) => (Status::Failed, Reason::UpstreamError, None, Some(why)),
        };
        (action.status, action.reason, action.output, action.detail) = (status, reason, output, detail);
    }
}

pub(crate) fn reason_to_run(action: &Action) -> Reason {
    match action.call.risk {
        _ if action.approval.is_some() => Reason::Approved,
        Some(Risk::Read | Risk::Staged) => Reason::AutoAllowed,
        Some(Risk::External | Risk::Critical) | None => Reason::PolicyAllowed,
    }
}

/// A result's data: its structured content, else its first text block as JSON, else that text.
pub fn data_of(output: &Value) -> Value {
    if let Some(structured) = output.get("structuredContent").filter(|structured| !structured.is_null()) {
        return structured.clone();
    }
    let blocks = output.get("content").and_then(Value::as_array).into_iter().flatten();
    let mut texts = blocks.filter(|block| block.get("type").is_some_and(|kind| kind == "text"));
    match texts.next().and_then(|block| block.get("text")?.as_str()) {
        Some(text) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        None => Value::Null,
    }
}

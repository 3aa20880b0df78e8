//! The checks, one to a file. Each reports pass, hold or deny, and the strictest wins.

mod registry;
pub(crate) mod retry;
mod schema;
pub(crate) mod scope;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use registry::Upstream;

use crate::action::Call;
use crate::policy::{Agent, Bindings, Tool};
use crate::status::{Reason, words};

words! {
    /// From the mildest to the strictest.
    pub enum Verdict {
        Pass = "pass",
        Hold = "hold",
        Deny = "deny",
    }
}

/// What one check made of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Finding {
    pub check: String,
    pub outcome: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// For the agent and the reviewer. It never quotes an allowlist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Why a check does not pass.
#[derive(Debug)]
pub(crate) struct Objection {
    outcome: Verdict,
    reason: Reason,
    argument: Option<String>,
    message: String,
}

impl Objection {
    fn deny(reason: Reason, message: impl Into<String>) -> Self {
        Self { outcome: Verdict::Deny, reason, argument: None, message: message.into() }
    }

    fn hold(reason: Reason, message: impl Into<String>) -> Self {
        Self { outcome: Verdict::Hold, ..Self::deny(reason, message) }
    }

    fn about(self, argument: &str) -> Self {
        Self { argument: Some(abridged(argument)), ..self }
    }
}

impl Finding {
    pub(crate) fn new(check: impl Into<String>, result: Result<(), Objection>) -> Self {
        let check = check.into();
        match result {
            Ok(()) => Self { check, outcome: Verdict::Pass, reason: None, argument: None, message: None },
            Err(Objection { outcome, reason, argument, message }) => {
                Self { check, outcome, reason: Some(reason), argument, message: Some(message) }
            }
        }
    }
}

pub(crate) fn stateless(
    agent: &Agent,
    tool: Option<&Arc<Tool>>,
    upstream: Upstream,
    call: &Call,
    bindings: Bindings<'_>,
) -> Vec<Finding> {
    let mut findings = vec![Finding::new("registry", registry::check(tool, upstream))];
    if let Some(tool) = tool {
        findings.push(Finding::new("scope", scope::check(agent, tool, call, bindings)));
        // With no schema there is no pin either: the registry has denied, or the upstream is down and nothing is sent.
        findings
            .extend(tool.schema.as_ref().map(|schema| Finding::new("schema", schema::check(schema, tool, bindings))));
    }
    findings
}

pub(crate) fn strictest(findings: &[Finding]) -> Verdict {
    findings.iter().map(|finding| finding.outcome).max().unwrap_or(Verdict::Deny)
}

/// The reason and message of the first denial.
pub(crate) fn denial(findings: &[Finding]) -> Option<(Reason, Option<String>)> {
    let denied = findings.iter().find(|finding| finding.outcome == Verdict::Deny)?;
    Some((denied.reason.unwrap_or(Reason::CheckError), denied.message.clone()))
}

/// A caller's text, cut to a length that fits in a message.
fn abridged(text: &str) -> String {
    const MAX_CHARS: usize = 200;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", text.split_at(end).0),
        None => text.to_owned(),
    }
}

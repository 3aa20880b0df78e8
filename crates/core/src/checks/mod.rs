//! The checks, one to a file. Each reports pass, hold or deny, and the strictest wins.

pub(crate) mod budget;
mod destination;
pub(crate) mod provenance;
mod registry;
pub(crate) mod retry;
pub(crate) mod rollback;
mod rule;
mod schema;
pub(crate) mod scope;
pub(crate) mod verify;
pub(crate) mod workflow;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use registry::Upstream;

use crate::action::Call;
use crate::destination::Kind;
use crate::expression::Fault;
use crate::policy::{Agent, Argument, Bindings, Rule, Tool, Verifier};
use crate::provenance::Source;
use crate::status::{Reason, Risk, words};

/// The first denial in this order gives an action its reason.
const ORDER: [&str; 11] = [
    "registry",
    "scope",
    "schema",
    retry::NAME,
    destination::NAME,
    "rule",
    provenance::NAME,
    "verify",
    workflow::NAME,
    budget::NAME,
    rollback::NAME,
];

words! {
    /// From the mildest to the strictest.
    pub enum Verdict {
        Pass = "pass",
        Hold = "hold",
        Deny = "deny",
    }
}

/// What one check made of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[must_use]
pub struct Finding {
    pub check: String,
    pub outcome: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<String>,
    /// Where that argument's value came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// For the agent and the reviewer. It never quotes an allowlist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The person whose override makes it pass. Its reason and message are then those that it would have had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overridden_by: Option<String>,
}

/// Why a check does not pass.
#[derive(Clone, Debug)]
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

    /// A check that errs denies.
    fn undecided(subject: &str, fault: &Fault) -> Self {
        let reason = if *fault == Fault::TooMuchWork { Reason::CheckTimeout } else { Reason::CheckError };
        Self::deny(reason, format!("{subject} could not be decided: {fault}. Check the arguments, or tell the user."))
    }

    fn about(self, argument: &str) -> Self {
        Self { argument: Some(abridged(argument)), ..self }
    }
}

impl Finding {
    pub(crate) fn new(check: impl Into<String>, result: Result<(), Objection>) -> Self {
        let check = check.into();
        match result {
            Ok(()) => Self {
                check,
                outcome: Verdict::Pass,
                reason: None,
                argument: None,
                source: None,
                message: None,
                overridden_by: None,
            },
            Err(Objection { outcome, reason, argument, message }) => Self {
                check,
                outcome,
                reason: Some(reason),
                argument,
                source: None,
                message: Some(message),
                overridden_by: None,
            },
        }
    }
}

impl Tool {
    /// Whether what is in its arguments can send a call to a person.
    pub fn can_be_held(&self) -> bool {
        let may_be_unclear = |argument: &Argument| {
            argument.kind == Kind::Shell && argument.never.is_some() && argument.otherwise != Verdict::Deny
        };
        self.has_holding_terms() || self.tracing.is_restrictable || self.arguments.iter().any(may_be_unclear)
    }

    /// Whether it has a rule, an `allow` or a `from` that holds.
    pub(crate) fn has_holding_terms(&self) -> bool {
        let holds_unlisted = |argument: &Argument| {
            (argument.allow.is_some() || argument.from.is_some()) && argument.otherwise == Verdict::Hold
        };
        self.rules.iter().any(|rule| rule.then == Verdict::Hold) || self.arguments.iter().any(holds_unlisted)
    }

    /// The checks that apply to it, in order.
    pub fn check_names(&self) -> Vec<String> {
        let applies = |name: &str, applies: bool| applies.then(|| name.to_owned());
        let always = ["registry", "scope", "schema"].map(str::to_owned).into_iter();
        always
            .chain(applies(retry::NAME, self.risk != Risk::Read))
            .chain(applies(destination::NAME, !self.arguments.is_empty()))
            .chain(self.rules.iter().map(Rule::check_name))
            .chain(applies(
                provenance::NAME,
                self.has_sources() || self.tracing.is_restrictable || !self.tracing.written_kinds.is_empty(),
            ))
            .chain(self.verifiers.iter().map(Verifier::check_name))
            .chain(applies(workflow::NAME, self.workflow.is_some()))
            .chain(applies(budget::NAME, !self.costs.is_empty()))
            .chain(applies(rollback::NAME, self.rollback.is_some()))
            .collect()
    }
}

/// With no `agent`, the call is the gate's own, and is not held to an agent's tools.
pub(crate) fn stateless(
    agent: Option<&Agent>,
    tool: Option<&Arc<Tool>>,
    upstream: Upstream,
    call: &Call,
    bindings: Bindings<'_>,
) -> Vec<Finding> {
    let mut findings = Vec::with_capacity(ORDER.len());
    findings.push(Finding::new("registry", registry::check(tool, upstream)));
    if let Some(tool) = tool {
        findings.push(Finding::new("scope", scope::check(agent, tool, call, bindings)));
        // A caller's tool with no schema takes anything. Any other has no pin, and nothing is ever sent to it.
        findings
            .extend(tool.schema.as_ref().map(|schema| Finding::new("schema", schema::check(schema, tool, bindings))));
        findings.extend(destination::findings(tool, bindings));
        let typed = tool.typed(bindings.args);
        findings.extend(tool.rules.iter().map(|rule| rule::finding(rule, Bindings { args: &typed, ..bindings })));
    }
    findings
}

/// Stands in for the stateless checks until they have finished. No override can name it.
pub(crate) fn late() -> Finding {
    Finding::new(
        "deadline",
        Err(Objection::deny(Reason::CheckTimeout, "The checks did not finish in time. Send less at once.")),
    )
}

pub(crate) fn put_in_order(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| ORDER.iter().position(|name| finding.check.split(':').next() == Some(name)));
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

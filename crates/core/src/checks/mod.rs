//! The checks that the gate applies to a proposed call, one to a file. Each check produces a `Finding` that passes,
//! holds or denies the call, and the strictest finding decides the verdict.
//!
//! # Adding a check
//!
//! 1. Add a file here with a `NAME` and a function that returns `Result<(), Objection>`. `Finding::new` turns that
//!    result into a finding. `scope.rs` is a short example of such a function. A new reason goes in the `Reason` enum
//!    in `model/status.rs`.
//! 2. Call the function from the place that has the data that it needs.
//!    - A check that needs only the call and the policy is called from `run_stateless`, in this file.
//!    - A check that needs stored records is called from `decide/steps/stateful_checks.rs`, as `budget` is.
//!      Most reads skip that step, so a check on reads must also be handled in `CheckedCall::authorize_read`.
//!    - A check that needs a read from an upstream is added to `checks_that_read`, `read_for_check` and
//!      `with_read_results`, in `calls/gate_reads.rs`.
//! 3. Add the name to `ORDER`, which sorts an action's findings, and to [`check_names`], which tells
//!    `trainstop check` and overrides which checks a tool has.
//! 4. If the check is not stateless, add its settings to `check_digests` in `policy/tool/digest.rs`, so that
//!    `trainstop replay` can tell when they have changed.
//! 5. Describe the check in `docs/checks.md`, and test it in `crates/core/tests/rules/`.

pub(crate) mod budget;
mod confinement;
pub(crate) mod covers;
pub(crate) mod destination;
pub(crate) mod halt;
pub(crate) mod provenance;
pub(crate) mod proxy;
mod read_result;
mod registry;
pub mod retry;
pub(crate) mod rollback;
mod rule;
mod schema;
pub mod scope;
mod searched_texts;
mod secrets;
pub(crate) mod sql;
pub(crate) mod verify;
pub(crate) mod workflow;

use std::sync::Arc;

use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::status::{Reason, Risk};
use crate::policy::expression::EvaluationError;
use crate::policy::{Agent, Bindings, Rule, Tool, Verifier};

pub use read_result::ReadResult;
pub use registry::UpstreamDefinition;

/// The order in which an action lists its findings. The first denial in this order gives the action its reason.
const ORDER: [&str; 15] = [
    halt::NAME,
    "registry",
    "scope",
    proxy::NAME,
    "schema",
    retry::NAME,
    destination::NAME,
    confinement::NAME,
    "rule",
    secrets::NAME,
    provenance::NAME,
    "verify",
    workflow::NAME,
    budget::NAME,
    rollback::NAME,
];

/// Runs the checks that need no stored state. `agent` is `None` for a call that the gate makes itself, which is not
/// limited to an agent's tools.
pub(crate) fn run_stateless(
    agent: Option<&Agent>,
    tool: Option<&Arc<Tool>>,
    upstream: UpstreamDefinition,
    call: &Call,
    bindings: Bindings<'_>,
) -> Vec<Finding> {
    let mut findings = Vec::with_capacity(ORDER.len());
    findings.push(Finding::new("registry", registry::check(tool, upstream)));
    if let Some(tool) = tool {
        findings.push(Finding::new("scope", scope::check(agent, tool, call, bindings)));
        findings.extend(proxy::finding(agent, tool, bindings.args));
        // Two kinds of tool have no schema. A tool that the caller runs then accepts any arguments. Any other tool has
        // no pin, and the gate never sends a call to it.
        findings
            .extend(tool.schema.as_ref().map(|schema| Finding::new("schema", schema::check(schema, tool, bindings))));
        findings.extend(destination::findings(tool, call, bindings));
        findings.extend(confinement::findings(agent, tool, call));
        let typed = tool.with_numeric_amounts(bindings.args);
        findings.extend(tool.rules.iter().map(|rule| rule::finding(rule, Bindings { args: &typed, ..bindings })));
        // The gate's own calls are exempt. A rollback, for example, must be able to put a key back. So is a
        // contained call, because a secret in it stays on this machine.
        if agent.is_some() && !call.is_contained() {
            findings.extend(secrets::finding(tool, call, bindings.args));
        }
    }
    findings
}

/// Returns the names of the checks that apply to the tool, in the order in which an action lists them.
pub fn check_names(tool: &Tool) -> Vec<String> {
    let applies = |name: &str, applies: bool| applies.then(|| name.to_owned());
    let always = ["registry", "scope", "schema"].map(str::to_owned).into_iter();
    always
        .chain(applies(retry::NAME, tool.risk != Risk::Read))
        .chain(applies(destination::NAME, !tool.arguments.is_empty()))
        .chain(tool.rules.iter().map(Rule::check_name))
        .chain([secrets::NAME.to_owned()])
        .chain(applies(
            provenance::NAME,
            tool.has_from_lists() || tool.provenance.can_restrict_runs || !tool.provenance.written_kinds.is_empty(),
        ))
        .chain(tool.verifiers.iter().map(Verifier::check_name))
        .chain(applies(workflow::NAME, tool.workflow.is_some()))
        .chain(applies(budget::NAME, !tool.costs.is_empty()))
        .chain(applies(rollback::NAME, tool.rollback.is_some()))
        .collect()
}

/// The reason why a check holds or denies a call, with the message for the agent and the reviewer.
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

    /// Returns the denial for an expression that could not be evaluated. A check that fails never lets a call through.
    fn evaluation_failed(subject: &str, fault: &EvaluationError) -> Self {
        let reason = if *fault == EvaluationError::TooMuchWork { Reason::CheckTimeout } else { Reason::CheckError };
        Self::deny(reason, format!("{subject} could not be decided: {fault}. Check the arguments, or tell the user."))
    }

    /// Names the argument that the objection is about.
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
                remembered: None,
            },
            Err(Objection { outcome, reason, argument, message }) => Self {
                check,
                outcome,
                reason: Some(reason),
                argument,
                source: None,
                message: Some(message),
                overridden_by: None,
                remembered: None,
            },
        }
    }
}

/// Returns the denial that a call carries until the stateless checks have finished. If they time out, the denial stays.
/// No override can name this finding.
pub(crate) fn timeout_finding() -> Finding {
    Finding::new(
        "deadline",
        Err(Objection::deny(
            Reason::CheckTimeout,
            "The checks did not finish in time. Propose the call again with smaller arguments.",
        )),
    )
}

pub(crate) fn sort_findings(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| ORDER.iter().position(|name| finding.check.split(':').next() == Some(name)));
}

/// Returns the strictest verdict among the findings. An empty list is a denial.
pub(crate) fn strictest(findings: &[Finding]) -> Verdict {
    findings.iter().map(|finding| finding.outcome).max().unwrap_or(Verdict::Deny)
}

/// Returns the reason and the message of the first finding that denies the call.
pub(crate) fn first_denial(findings: &[Finding]) -> Option<(Reason, Option<String>)> {
    let denied = findings.iter().find(|finding| finding.outcome == Verdict::Deny)?;
    Some((denied.reason.unwrap_or(Reason::CheckError), denied.message.clone()))
}

/// Shortens text from a caller to a length that fits in a message.
fn abridged(text: &str) -> String {
    const MAX_CHARS: usize = 200;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", text.split_at(end).0),
        None => text.to_owned(),
    }
}

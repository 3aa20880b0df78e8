//! Decides which calls of an observed agent run although a check objects to them.
//!
//! Observing lets a whole call through or changes nothing about it. If one objection must stand, the call gets the
//! verdict that it would get with nobody observing, so a reviewer never approves a call that a check has denied.

use crate::calls::checked::CheckedCall;
use crate::checks::{budget, covers, destination, provenance, workflow};
use crate::model::finding::{Finding, Verdict};
use crate::model::status::{Reason, Risk};
use crate::policy::{ArgumentRules, OUTSIDE_READ_TOOL, OUTSIDE_TOOL, Tool, UNREGISTERED};

impl CheckedCall {
    /// Returns whether observing lets the call run unasked despite these findings and its tool's `approval.required`.
    pub(crate) fn runs_if_observed(&self, findings: &[Finding]) -> bool {
        let mut objections = findings.iter().filter(|finding| finding.outcome != Verdict::Pass);
        let has_gap = self.call.confinement.as_ref().is_some_and(|confinement| !confinement.gaps.is_empty());
        self.tool.as_deref().is_some_and(can_run_unasked)
            && !has_gap
            && objections.all(|objection| self.yields_to_observing(objection))
    }

    /// Returns whether observing lifts this objection. Only the checks that a policy is tuned by are listed, so a new
    /// check is never lifted by default.
    fn yields_to_observing(&self, objection: &Finding) -> bool {
        match objection.check.split(':').next().unwrap_or_default() {
            // The outcome of another action on the resource is open, so this one could repeat it.
            _ if objection.reason == Some(Reason::ResourceBusy) => false,
            destination::NAME => !self.may_be_on_never_list,
            // The other objections of this check are about a secret, or say that it could not do its work.
            provenance::NAME => {
                objection.reason == Some(Reason::ReaderNotAllowed)
                    || objection.reason == Some(Reason::UntrustedSource) && objection.argument.is_some()
            }
            "rule" => !self.tool.as_deref().is_some_and(|tool| guards_a_never_list(tool, &objection.check)),
            "verify" | workflow::NAME | budget::NAME | covers::APPROVAL => true,
            _ => false,
        }
    }
}

/// Returns whether `check` is a rule that denies some values of an argument with a `never` list. Such a rule may be what
/// makes the list hold, by refusing a value that the tool would read differently from the gate.
fn guards_a_never_list(tool: &Tool, check: &str) -> bool {
    let has_list = |name: &String| {
        tool.arguments.iter().any(|it| it.never.is_some() && ArgumentRules::top_level_of(&it.name) == *name)
    };
    let mut denying = tool.rules.iter().filter(|rule| rule.then == Verdict::Deny);
    denying.any(|rule| rule.check_name() == check && rule.when.arguments().any(has_list))
}

/// Returns whether observing can spare a call of this tool its reviewer. It cannot for a `critical` tool, for a quorum,
/// for a tool that the policy does not list, or for a way out of the sandbox.
pub(crate) fn can_run_unasked(tool: &Tool) -> bool {
    tool.risk != Risk::Critical
        && tool.approval.quorum == 1
        && tool.proxy_route().is_none()
        && ![UNREGISTERED, OUTSIDE_TOOL, OUTSIDE_READ_TOOL].contains(&tool.name.as_str())
}

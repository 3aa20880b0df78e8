//! Works out what a remembered approval must cover in order to lift a hold. The same covers are offered to the reviewer
//! and looked up for later calls, so an approval spares exactly the question that it answered.
//!
//! Only five holds can be lifted: a value that is not on its `allow` list, a value with no source that its `from` list
//! accepts, a Go module on a host that is not well known, an ordinary file outside a confined agent's project, and
//! `approval.required`. This module has covers for nothing else, so any other hold needs a reviewer.

mod group;
mod same_call;
mod traffic;

use std::collections::BTreeSet;

use self::group::group_cover;
use self::same_call::same_call_cover;
use self::traffic::{module_host_cover, traffic_covers};
use super::provenance::{self, UntrustedValues};
use super::{confinement, destination, proxy};
use crate::base::digest::Digest;
use crate::model::call::Call;
use crate::model::confinement::ConfinementGap;
use crate::model::finding::{Finding, Verdict};
use crate::model::remembered::Cover;
use crate::model::status::Reason;
use crate::policy::{ArgumentRules, Bindings, Tool};
use crate::values::destination::{Destination, ValueKind};

/// The name of the finding that records that a remembered approval stood in for `approval.required`.
pub(crate) const APPROVAL: &str = "approval";
/// The number of covers that one call may need. A call that needs more always goes to a reviewer.
pub(crate) const MAX_COVERS: usize = 100;
/// The number of covers that are stored with a held call, and looked up if it is rejected.
const MAX_STORED_COVERS: usize = 1000;

/// A hold that remembered approvals can lift, if they have all of `covers` between them.
#[derive(Clone, Debug)]
pub(crate) struct LiftableHold {
    /// The finding that holds the call.
    pub finding: Finding,
    pub covers: BTreeSet<Cover>,
}

/// Returns the finding that stands for the tool's `approval.required`.
pub(crate) fn approval_finding() -> Finding {
    let objection = super::Objection::hold(Reason::ApprovalRequired, "Every call of this tool needs a reviewer.");
    Finding::new(APPROVAL, Err(objection))
}

/// Returns the covers that together lift the tool's `approval.required`. The set is empty if nothing can lift it.
pub(crate) fn approval_covers(tool: &Tool, call: &Call, bindings: Bindings<'_>) -> BTreeSet<Cover> {
    match (tool.proxy_route(), &tool.remember_group) {
        (Some(route), _) => traffic_covers(route, bindings.args).filter(|_| tool.approval_required).unwrap_or_default(),
        (None, Some(group)) => group_cover(tool, group, bindings).into_iter().collect(),
        (None, None) => same_call_cover(tool, call, bindings).into_iter().collect(),
    }
}

/// Returns the liftable holds among the findings of the stateless checks, and `approval.required` if it can be lifted.
/// `of_approval` is the result of [`approval_covers`].
pub(crate) fn stateless_holds(
    tool: &Tool,
    of_approval: BTreeSet<Cover>,
    bindings: Bindings<'_>,
    findings: &[Finding],
) -> Vec<LiftableHold> {
    let mut holds = Vec::new();
    if !of_approval.is_empty() {
        holds.push(LiftableHold { finding: approval_finding(), covers: of_approval.clone() });
    }
    if let Some(cover) = module_host_cover(tool, bindings.args) {
        let is_its_hold = |finding: &&Finding| {
            finding.check == proxy::NAME
                && finding.outcome == Verdict::Hold
                && finding.reason == Some(Reason::DestinationNotAllowed)
        };
        let finding = findings.iter().find(is_its_hold).cloned();
        holds.extend(finding.map(|finding| LiftableHold { finding, covers: [cover].into() }));
    }
    for (finding, argument) in held_arguments(tool, findings, destination::NAME, Reason::DestinationNotAllowed) {
        if tool.remember_group.is_some() && [ValueKind::Path, ValueKind::Sql].contains(&argument.kind) {
            // A call has its group's cover only if that cover accounts for all of its paths and statements.
            let covers =
                BTreeSet::from_iter(of_approval.iter().filter(|it| matches!(it, Cover::Group { .. })).cloned());
            holds.extend((!covers.is_empty()).then(|| LiftableHold { finding: finding.clone(), covers }));
            continue;
        }
        let covers = destinations(argument, bindings).and_then(|all| {
            let unlisted = all.iter().map(|(destination, _)| destination).filter(|it| !is_listed(argument, it));
            covers_of(argument, unlisted)
        });
        holds.extend(covers.map(|covers| LiftableHold { finding: finding.clone(), covers }));
    }
    holds
}

/// Returns the `confinement` check's holds on paths whose folders can be remembered.
pub(crate) fn confinement_holds(tool: &Tool, call: &Call) -> Vec<LiftableHold> {
    let liftable = |(finding, gap): (Finding, &ConfinementGap)| {
        let cover = Cover::Folder { argument: gap.argument.clone()?, folder: gap.folder.clone()? };
        Some(LiftableHold { finding, covers: [cover].into() })
    };
    confinement::holds(tool, call).filter_map(liftable).collect()
}

/// Returns whether the `provenance` check holds the call for where a value came from.
pub(crate) fn has_untrusted_value(tool: &Tool, findings: &[Finding]) -> bool {
    held_arguments(tool, findings, provenance::NAME, Reason::UntrustedSource).next().is_some()
}

/// Returns the liftable holds among the findings of the `provenance` check.
pub(crate) fn provenance_holds(
    tool: &Tool,
    bindings: Bindings<'_>,
    findings: &[Finding],
    untrusted: &UntrustedValues,
) -> Vec<LiftableHold> {
    let liftable = |(finding, argument): (&Finding, &ArgumentRules)| {
        let spellings = untrusted.get(&argument.name)?;
        let mut failing = destinations(argument, bindings)?;
        failing.retain(|(_, spelling)| spellings.contains(spelling));
        // An untrusted value that was not found again here would have no cover, so the hold must stay.
        if BTreeSet::from_iter(failing.iter().map(|(_, spelling)| spelling)).len() != spellings.len() {
            return None;
        }
        let covers = covers_of(argument, failing.iter().map(|(destination, _)| destination))?;
        Some(LiftableHold { finding: finding.clone(), covers })
    };
    held_arguments(tool, findings, provenance::NAME, Reason::UntrustedSource).filter_map(liftable).collect()
}

/// Returns the digest of each cover that applies to the call, whether or not the call is held for it.
pub(crate) fn all_covers(tool: &Tool, of_approval: BTreeSet<Cover>, bindings: Bindings<'_>) -> Vec<Digest> {
    let mut covers = Vec::from_iter(of_approval);
    covers.extend(module_host_cover(tool, bindings.args));
    for argument in tool.arguments.iter().filter(|argument| argument.has_lists()) {
        let all = destinations(argument, bindings).unwrap_or_default();
        covers.extend(BTreeSet::from_iter(all.iter().filter_map(|(destination, _)| cover_of(argument, destination))));
    }
    covers.iter().take(MAX_STORED_COVERS).map(Cover::digest).collect()
}

/// Returns each finding with which `check` holds the call for `reason`, with the argument that the finding is about.
fn held_arguments<'a>(
    tool: &'a Tool,
    findings: &'a [Finding],
    check: &'a str,
    reason: Reason,
) -> impl Iterator<Item = (&'a Finding, &'a ArgumentRules)> {
    let held =
        findings.iter().filter(move |it| it.outcome == Verdict::Hold && it.check == check && it.reason == Some(reason));
    held.filter_map(|finding| {
        let argument = tool.arguments.iter().find(|argument| finding.argument.as_ref() == Some(&argument.name))?;
        Some((finding, argument))
    })
}

/// Parses all of an argument's values, each with its canonical spelling. Returns `None` if any value is malformed.
fn destinations(argument: &ArgumentRules, bindings: Bindings<'_>) -> Option<Vec<(Destination, String)>> {
    let mut all = Vec::new();
    for value in argument.values(bindings.args) {
        all.extend(argument.kind.parse_with_spellings(value, &argument.base).ok()?);
    }
    Some(all)
}

/// Returns whether the `destination` check has nothing against a value.
fn is_listed(argument: &ArgumentRules, destination: &Destination) -> bool {
    let allow = argument.allow.as_ref().filter(|_| argument.from.is_none());
    argument.only.iter().chain(allow).all(|list| list.contains(destination)) && !is_forbidden(argument, destination)
}

/// Returns whether the policy names the value as one to keep out, under `never` or with a `!` pattern.
fn is_forbidden(argument: &ArgumentRules, destination: &Destination) -> bool {
    argument.never.as_ref().is_some_and(|never| never.may_forbid(destination))
        || argument.allow.as_ref().is_some_and(|allow| allow.excludes(destination))
}

/// Returns the covers of all the values. Returns `None` if there are no values, or if any of them cannot be covered.
fn covers_of<'a>(argument: &ArgumentRules, values: impl Iterator<Item = &'a Destination>) -> Option<BTreeSet<Cover>> {
    // A reviewer who lets `user.name` through has not judged it as a host, so real links to it must not be covered.
    let covers = values
        .map(|destination| cover_of(argument, destination).filter(|_| destination.doubt.is_none()))
        .collect::<Option<BTreeSet<_>>>()?;
    (1..=MAX_COVERS).contains(&covers.len()).then_some(covers)
}

/// Returns the cover of one value, or `None` if an approval of the value cannot be remembered.
fn cover_of(rules: &ArgumentRules, destination: &Destination) -> Option<Cover> {
    if is_forbidden(rules, destination) {
        return None;
    }
    let argument = rules.name.clone();
    match rules.kind {
        kind @ (ValueKind::Email | ValueKind::Account | ValueKind::Id | ValueKind::Name) => {
            Some(Cover::Value { argument, kind, value: destination.sole_interpretation()?.to_owned() })
        }
        ValueKind::Url | ValueKind::Text => Some(Cover::Host { argument, host: destination.host()? }),
        ValueKind::Path => Some(Cover::Folder { argument, folder: destination.folder_of_ordinary_file(&rules.base)? }),
        _ => None,
    }
}

//! Reads a check's verdict from what an action recorded, for a check that is configured as it was then.

use crate::calls::checked::CheckedCall;
use crate::checks::provenance;
use crate::model::action::Action;
use crate::model::finding::{Finding, Verdict};
use crate::model::origin::ValueSource;
use crate::model::status::Reason;
use crate::policy::{ArgumentRules, Tool};

/// Returns whether a remembered approval lifted the check's hold on this argument when the action was proposed.
pub(super) fn was_remembered(action: &Action, check: &str, argument: Option<&String>) -> bool {
    action.checks.iter().any(|it| it.remembered.is_some() && it.check == check && it.argument.as_ref() == argument)
}

/// Returns the strictest recorded verdict of one check. Returns `None` if the check has no finding or was overridden,
/// because the record does not say whether the override lifted a hold or a denial.
pub(super) fn recorded_verdict(action: &Action, check: &str) -> Option<Verdict> {
    let findings = action.checks.iter().filter(|finding| finding.check == check);
    findings
        .map(|finding| finding.overridden_by.is_none().then_some(finding.outcome))
        .collect::<Option<Vec<_>>>()?
        .into_iter()
        .max()
}

/// Replays the `provenance` check by applying the candidate's `allow` and `from` lists to the recorded source of each
/// value. Returns `None` if the record does not say enough.
pub(super) fn replay_provenance(tool: &Tool, checked: &CheckedCall, action: &Action) -> Option<Verdict> {
    let is_a_leak = |finding: &&Finding| {
        finding.check == provenance::NAME
            && [Some(Reason::SecretInArgument), Some(Reason::ReaderNotAllowed)].contains(&finding.reason)
    };
    let of_argument = |argument: &ArgumentRules| {
        let Some(from) = &argument.from else { return Some(Verdict::Pass) };
        let found = argument
            .values(checked.bindings().args)
            .into_iter()
            .flat_map(|value| argument.kind.parse_with_spellings(value, &argument.base).unwrap_or_default());
        let unlisted =
            found.filter(|(destination, _)| argument.allow.as_ref().is_none_or(|allow| !allow.contains(destination)));
        let passes = |value: String| {
            let mut own = action.sightings.iter().filter(|it| it.argument == argument.name);
            let seen = own.find(|it| it.identity.value == value || argument.money.is_in_minor_units)?;
            let passes = seen.also.iter().chain([&seen.source]).any(|source| from.contains(source));
            // The gate does not search free text once a value has a sufficient source. The record therefore cannot show
            // whether a trusted value also had the source `text`.
            (passes || !seen.source.is_trusted() || !from.contains(&ValueSource::Text)).then_some(passes)
        };
        let is_lifted = tool.remember.is_some()
            && argument.otherwise == Verdict::Hold
            && was_remembered(action, provenance::NAME, Some(&argument.name));
        let mut verdict = Verdict::Pass;
        for (destination, value) in unlisted {
            if !passes(value)? && !is_lifted {
                // A name that may not be a link can hold a call, but cannot deny it.
                verdict = verdict.max(if destination.doubt.is_some() { Verdict::Hold } else { argument.otherwise });
            }
        }
        Some(verdict)
    };
    let verdicts = tool.arguments.iter().map(of_argument).collect::<Option<Vec<_>>>()?;
    Some(
        verdicts
            .into_iter()
            .chain(action.checks.iter().filter(is_a_leak).map(|finding| finding.outcome))
            .max()
            .unwrap_or(Verdict::Pass),
    )
}

//! The `provenance` check: each value must come from a source that its argument's `from` list allows, and no secret or
//! private text may be sent where it should not go.
//!
//! `values` finds the sources of the call's values, `leaks` looks for secrets and private text, and `taints` finds the
//! untrusted values that the call would write.

mod leaks;
mod taints;
mod untrusted;
mod values;

use self::values::TracedValue;
use super::{Objection, abridged};
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::origin::{CanonicalValue, ValueOrigin, ValueSource};
use crate::model::status::Reason;
use crate::policy::{ArgumentRules, Bindings, Tool};
use crate::provenance::{EvidenceQuery, RunEvidence, ValueTrust};
use crate::state::records::RecordError;
use crate::values::destination::ValueKind;

pub(crate) use self::untrusted::{UntrustedValues, untrusted_values};

pub(crate) const NAME: &str = "provenance";
/// The maximum number of values whose origin a reviewer is shown. Values that fail or have no trusted source come
/// first.
const MAX_ORIGINS_SHOWN: usize = 200;

/// What the check passes on to `decide`, in addition to its findings.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProvenanceNotes {
    /// Where each of the call's values came from, for the reviewer.
    pub origins: Vec<ValueOrigin>,
    /// The taints to store if the call is dispatched.
    pub taints: Vec<(CanonicalValue, ValueTrust)>,
}

pub(crate) fn check(
    tool: &Tool,
    call: &Call,
    bindings: Bindings<'_>,
    evidence: &RunEvidence<'_>,
) -> Result<(Vec<Finding>, ProvenanceNotes), RecordError> {
    let query = &EvidenceQuery::new(evidence, tool, bindings.run.tenant.as_deref());
    let values = if tool.needs_value_origins(query.restricted.is_any()) {
        values::trace(tool, bindings, query)?
    } else {
        Vec::new()
    };
    let asking = tool.arguments.iter().filter(|argument| argument.from.is_some());
    let mut findings = Vec::from_iter(asking.filter_map(|argument| finding(argument, &values)));

    let (taints, too_many) = taints::find(tool, bindings, &values, query)?;
    // A contained call sends nothing anywhere. What leaves the sandbox is a call of its own.
    let leaks = (!call.is_contained()).then(|| leaks::objections(tool, bindings, &values, query));
    let objections = [too_many].into_iter().chain(leaks.into_iter().flatten());
    findings.extend(objections.flatten().map(|objection| Finding::new(NAME, Err(objection))));
    if findings.is_empty() && (tool.has_from_lists() || query.restricted.is_any()) {
        findings.push(Finding::new(NAME, Ok(())));
    }
    Ok((findings, ProvenanceNotes { origins: value_origins(values), taints }))
}

/// Returns the denial that a call carries until this check has run, so that skipping the check cannot allow the call.
pub(crate) fn pending_finding() -> Finding {
    Finding::new(
        NAME,
        Err(Objection::deny(
            Reason::CheckError,
            "The gate did not finish checking where the call's values came from. Propose the call again.",
        )),
    )
}

/// Returns the finding for one argument. If the argument has several values, the finding reports the least trusted of
/// those that fail, or the least trusted of all if none fails. A certain link is reported before a doubtful one.
fn finding(argument: &ArgumentRules, values: &[TracedValue<'_>]) -> Option<Finding> {
    let own = values.iter().filter(|value| value.argument.name == argument.name);
    let value = own.max_by_key(|value| (!value.passes(), !value.passes() && !value.is_doubtful, value.source()))?;
    let (name, source) = (&argument.name, value.source());
    let objection = || {
        let what = if argument.kind == ValueKind::Text { format!("A link in `{name}`") } else { format!("`{name}`") };
        let why = match source {
            ValueSource::User => "comes from the user, and the policy requires another source for it",
            ValueSource::Record => "comes from a record, and the policy requires another source for it",
            ValueSource::Peer => "comes from a field that an outsider can fill in",
            ValueSource::Text => "was seen only in text that anyone could have written",
            ValueSource::Model => "was not given by the user or by a record",
        };
        match argument.otherwise {
            Verdict::Deny if !value.is_doubtful => {
                Objection::deny(Reason::UntrustedSource, format!("{what} {why}. Ask the user for it, or look it up."))
            }
            Verdict::Deny | Verdict::Hold | Verdict::Pass => {
                Objection::hold(Reason::UntrustedSource, format!("{what} {why}."))
            }
        }
    };
    let finding = Finding::new(NAME, if value.passes() { Ok(()) } else { Err(objection()) });
    Some(Finding { argument: Some(abridged(name)), source: Some(source), ..finding })
}

fn value_origins(mut values: Vec<TracedValue<'_>>) -> Vec<ValueOrigin> {
    values.sort_by_key(|value| (value.passes(), value.source().is_trusted()));
    let sighting = |value: TracedValue<'_>| {
        let (argument, source) = (value.argument.name.clone(), value.source());
        let also = value.traced.sources.into_iter().skip(1).collect();
        Some(ValueOrigin {
            argument,
            source,
            also,
            identity: value.spellings.into_iter().next()?,
            seen: value.traced.location,
            is_doubtful: value.is_doubtful,
        })
    };
    values.into_iter().take(MAX_ORIGINS_SHOWN).filter_map(sighting).collect()
}

//! Completes a call's checks with those that need stored state, and applies the overrides in force.

use super::draft::{Draft, Step};
use super::{overrides, stops};
use crate::action::{Action, Claims};
use crate::checked::Checked;
use crate::checks::workflow::RealState;
use crate::checks::{self, Finding, Verdict, budget, verify, workflow};
use crate::policy::Tool;
use crate::reads::ReadOrder;
use crate::records::{self, Override};
use crate::status::Reason;

/// How often the reads are made before a resource that keeps changing is called busy.
const MAX_READ_ATTEMPTS: u32 = 3;

/// Puts the findings in `action`, and for a new one what it would claim. If it gives an order, nothing is decided
/// until those reads have been made.
pub(super) fn judge(draft: &Draft<'_>, checked: &Checked, action: &mut Action) -> Step<Option<ReadOrder>> {
    let mut findings = checked.findings.clone();
    let Some(tool) = &checked.tool else {
        action.checks = findings;
        return Ok(None);
    };
    let is_new = !action.status.is_pending();
    if is_new && action.call.is_side_effect() {
        findings.push(stops::check(draft, &action.call)?);
    } else {
        findings.extend(action.checks.iter().find(|finding| finding.check == checks::retry::NAME).cloned());
    }
    let needs_overrides = checks::strictest(&findings) != Verdict::Pass
        || tool.workflow.is_some()
        || !tool.costs.is_empty()
        || !tool.verifiers.is_empty();
    let overrides = if needs_overrides { overrides::in_force(draft, &tool.name)? } else { Vec::new() };
    apply(&overrides, &mut findings);

    // Nothing is read, and nothing is looked up, for a call that is denied already.
    if checks::strictest(&findings) != Verdict::Deny {
        let real_state = match verify_by_reads(draft, checked, tool, &overrides, &mut findings)? {
            Ok(real_state) => real_state,
            Err(order) => return Ok(Some(order)),
        };
        let mut claims = Claims::default();
        if let Some(step) = &tool.workflow {
            let (finding, transition) = workflow::check(step, &action.call, checked.bindings(), real_state, draft)?;
            // If an override spared its read, it has its finding already.
            if !findings.iter().any(|spared| spared.check == workflow::NAME) {
                findings.push(finding);
            }
            claims.transition = transition;
        }
        if !tool.costs.is_empty() {
            let (finding, reservations) =
                budget::check(tool, &action.call, checked.bindings(), &action.claims.reservations, draft, draft.now)?;
            findings.push(finding);
            claims.reservations = reservations;
        }
        apply(&overrides, &mut findings);
        if is_new && checks::strictest(&findings) != Verdict::Deny {
            action.claims = claims;
        }
    }
    checks::put_in_order(&mut findings);
    action.checks = findings;
    Ok(None)
}

/// Adds the verifiers' findings and gives the workflow's real state, or else orders the reads.
fn verify_by_reads(
    draft: &Draft<'_>,
    checked: &Checked,
    tool: &Tool,
    overrides: &[Override],
    findings: &mut Vec<Finding>,
) -> Step<Result<Option<RealState>, ReadOrder>> {
    let spared_by = |check: &String| overrides.iter().find(|lifted| lifted.check == *check);
    let wanted = Vec::from_iter(tool.reading_checks().filter(|check| spared_by(check).is_none()));
    findings.extend(tool.reading_checks().filter_map(|check| {
        Some(Finding { overridden_by: Some(spared_by(&check)?.by.clone()), ..Finding::new(check, Ok(())) })
    }));
    if wanted.is_empty() {
        return Ok(Ok(None));
    }
    let target = if checked.call.resource.is_some() {
        draft.get_or_default(&records::target(&checked.call))?
    } else {
        records::Target::default()
    };
    let attempts = checked.readings.as_ref().map_or(0, |readings| readings.order.attempt);
    match checked
        .readings
        .clone()
        .filter(|readings| readings.order.version == target.version && readings.order.checks == wanted)
    {
        Some(readings) if !target.is_busy() => {
            findings.extend(readings.verifiers);
            Ok(Ok(readings.state))
        }
        None if !target.is_busy() && attempts < MAX_READ_ATTEMPTS => {
            Ok(Err(ReadOrder { version: target.version, attempt: attempts + 1, checks: wanted }))
        }
        Some(_) | None => {
            let (of_workflow, of_verifiers): (Vec<_>, Vec<_>) =
                wanted.into_iter().partition(|check| check == workflow::NAME);
            findings.extend(of_verifiers.into_iter().map(|check| Finding::new(check, Err(verify::busy()))));
            Ok(Ok(of_workflow.first().map(|_| Err(verify::busy()))))
        }
    }
}

/// An override lifts a hold as well as a denial. A cost that cannot be counted stays a denial.
pub(super) fn apply(overrides: &[Override], findings: &mut [Finding]) {
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.outcome != Verdict::Pass && finding.reason != Some(Reason::InvalidCost))
    {
        if let Some(lifted) = overrides.iter().find(|lifted| lifted.check == finding.check) {
            (finding.outcome, finding.overridden_by) = (Verdict::Pass, Some(lifted.by.clone()));
        }
    }
}

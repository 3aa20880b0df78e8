//! Runs the checks that need stored state, adds their findings to those of the stateless checks, and applies the
//! overrides that are in force.

use std::collections::BTreeMap;

use super::stops;
use crate::access::overrides::overrides_in_force;
use crate::base::json::Json;
use crate::calls::checked::CheckedCall;
use crate::calls::gate_reads::{ReadsNeeded, checks_that_read, read_for_check};
use crate::checks::workflow::{self, UpstreamState};
use crate::checks::{self, budget, rollback, verify};
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::{Action, Undo};
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::model::override_target::OverrideTarget;
use crate::model::reservations::ActionClaims;
use crate::model::status::Reason;
use crate::policy::Tool;
use crate::state::halts::is_tool_halted;
use crate::state::overrides::Override;
use crate::state::record_key;
use crate::state::target::TargetState;

/// The number of times that the gate makes its own reads before it reports a resource that keeps changing as busy.
pub(super) const MAX_READ_ATTEMPTS: u32 = 3;

/// The name of the admin who has switched off each of a tool's checks, by the name of the check.
type CheckOverrides = BTreeMap<String, String>;

/// Stores the findings of all checks in `action`. For a new action, it also stores the budget and the workflow
/// transition that the action would reserve.
///
/// If a check needs reads from an upstream first, this returns the order for those reads. The caller must then decide
/// nothing until the reads have been made.
pub fn run_checks(draft: &Draft<'_>, checked: &CheckedCall, action: &mut Action) -> DecideResult<Option<ReadsNeeded>> {
    let halt = checks::halt::finding(&action.call, draft)?;
    let mut findings = Vec::from_iter(halt.into_iter().chain(checked.findings.iter().cloned()));
    let Some(tool) = &checked.tool else {
        action.checks = findings;
        return Ok(None);
    };
    let is_new = !action.status.is_pending();
    // The `retry` check runs only for a new side effect, and a resumed action keeps its earlier finding. A rollback is
    // exempt, because it is a reviewer's request and not an agent's retry.
    if is_new && action.call.is_side_effect() && action.call.undoes.is_none() {
        findings.push(stops::retry_finding(draft, &action.call)?);
    } else {
        findings.extend(action.checks.iter().find(|finding| finding.check == checks::retry::NAME).cloned());
    }
    let changes_a_resource = action.call.is_side_effect() && action.call.resource.is_some();
    if changes_a_resource && draft.get_or_default(&record_key::target(&action.call))?.undoing.is_some() {
        findings.push(Finding::new(rollback::NAME, Err(verify::resource_busy())));
    }
    let needs_overrides = checks::strictest(&findings) != Verdict::Pass
        || tool.workflow.is_some()
        || !tool.costs.is_empty()
        || tool.reads_before_deciding();
    let overrides = if needs_overrides { overrides_for(draft, &tool.name)? } else { CheckOverrides::new() };
    apply_overrides(&overrides, &mut findings);

    // The remaining checks need reads and lookups, which are skipped for a call that is already denied.
    let is_observed = action.observed_by.is_some();
    let may_run = |findings: &[Finding]| {
        checks::strictest(findings) != Verdict::Deny || is_observed && checked.runs_if_observed(findings)
    };
    if may_run(&findings) {
        let ReadValues { upstream_state: real_state, before } =
            match verify_by_reads(draft, checked, tool, &overrides, &mut findings)? {
                ReadProgress::Finished(values) => values,
                ReadProgress::Needed(order) => return Ok(Some(order)),
            };
        action.undo = tool.rollback.as_ref().zip(before).map(|(rollback, before)| Undo {
            before,
            window_seconds: rollback.window_seconds,
            previous: None,
            by: None,
        });
        let mut claims = ActionClaims::default();
        if let Some(step) = &tool.workflow {
            let (finding, transition) = workflow::check(step, &action.call, checked.bindings(), real_state, draft)?;
            // If an override skipped the workflow's read, the workflow check already has a finding.
            if !findings.iter().any(|earlier| earlier.check == workflow::NAME) {
                findings.push(finding);
            }
            claims.transition = transition;
            if step.to.is_none() && action.call.is_side_effect() {
                let run = &action.call.run;
                let resource = action.call.resource.as_deref();
                claims.within = step.workflow.instance(Some(&run.id), run.tenant.as_deref(), resource);
            }
        }
        if !tool.costs.is_empty() {
            let (finding, reservations) =
                budget::check(tool, &action.call, checked.bindings(), &action.claims.reservations, draft, draft.now)?;
            findings.push(finding);
            claims.reservations = reservations;
        }
        apply_overrides(&overrides, &mut findings);
        if !is_new {
            action.claims.within = claims.within;
        } else if may_run(&findings) {
            action.claims = claims;
        }
    }
    checks::sort_findings(&mut findings);
    action.checks = findings;
    Ok(None)
}

/// The values that the gate's own reads returned, apart from findings.
#[derive(Default)]
struct ReadValues {
    /// The workflow's state according to the upstream.
    upstream_state: Option<UpstreamState>,
    /// The value that a rollback would restore.
    before: Option<Json>,
}

/// Whether the checks that read from an upstream have what they need.
enum ReadProgress {
    /// No more reads are needed.
    Finished(ReadValues),
    /// These reads must be made before the call can be decided.
    Needed(ReadsNeeded),
}

/// Adds the findings of the checks that read from an upstream, or asks for the reads if they are missing or out of
/// date. If the resource is busy or keeps changing, those checks fail as busy.
fn verify_by_reads(
    draft: &Draft<'_>,
    checked: &CheckedCall,
    tool: &Tool,
    overrides: &CheckOverrides,
    findings: &mut Vec<Finding>,
) -> DecideResult<ReadProgress> {
    let override_of = |check: &String| overrides.get(check);
    // A rollback cannot itself be rolled back, so the gate does not read the old value for it.
    let reading_checks =
        || checks_that_read(tool).filter(|check| check != rollback::NAME || checked.call.undoes.is_none());
    let wanted = Vec::from_iter(reading_checks().filter(|check| override_of(check).is_none()));
    findings.extend(reading_checks().filter_map(|check| {
        Some(Finding { overridden_by: Some(override_of(&check)?.clone()), ..Finding::new(check, Ok(())) })
    }));
    if wanted.is_empty() {
        return Ok(ReadProgress::Finished(ReadValues::default()));
    }
    // A call that cannot be checked without a halted tool is halted too.
    for read in wanted.iter().filter_map(|check| read_for_check(tool, check)) {
        if checked.call.undoes.is_none() && is_tool_halted(&checked.call.run, &read.tool, draft)? {
            findings.push(checks::halt::denial());
            return Ok(ReadProgress::Finished(ReadValues::default()));
        }
    }
    let target = target_of(draft, &checked.call)?;
    let attempts = checked.read_findings.as_ref().map_or(0, |read_findings| read_findings.needed.attempt);
    match checked
        .read_findings
        .clone()
        .filter(|read_findings| read_findings.needed.version == target.version && read_findings.needed.checks == wanted)
    {
        Some(read_findings) if !target.is_busy() => {
            findings.extend(read_findings.findings);
            Ok(ReadProgress::Finished(ReadValues { upstream_state: read_findings.state, before: read_findings.before }))
        }
        None if !target.is_busy() && attempts < MAX_READ_ATTEMPTS => {
            let order = ReadsNeeded { version: target.version, attempt: attempts + 1, checks: wanted, preview: false };
            Ok(ReadProgress::Needed(order))
        }
        Some(_) | None => {
            let (of_workflow, others): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|check| check == workflow::NAME);
            findings.extend(others.into_iter().map(|check| Finding::new(check, Err(verify::resource_busy()))));
            Ok(ReadProgress::Finished(ReadValues {
                upstream_state: of_workflow.first().map(|_| Err(verify::resource_busy())),
                before: None,
            }))
        }
    }
}

/// Loads the state of the call's resource. A call that names no resource has no version, and is never busy.
pub(super) fn target_of(draft: &Draft<'_>, call: &Call) -> DecideResult<TargetState> {
    if call.resource.is_some() { draft.get_or_default(&record_key::target(call)) } else { Ok(TargetState::default()) }
}

/// Returns the checks that are switched off on the tool.
pub fn overrides_for(draft: &Draft<'_>, name: &str) -> DecideResult<CheckOverrides> {
    let of_tool = |active: Override| match active.target {
        OverrideTarget::Check { check, tool } if tool == name => Some((check, active.by)),
        OverrideTarget::Check { .. } | OverrideTarget::Agent { .. } => None,
    };
    Ok(overrides_in_force(draft.policy, draft, draft.now)?.into_iter().filter_map(of_tool).collect())
}

/// Turns each overridden hold or denial into a pass. A denial for a cost that cannot be computed is never overridden.
pub fn apply_overrides(overrides: &CheckOverrides, findings: &mut [Finding]) {
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.outcome != Verdict::Pass && finding.reason != Some(Reason::InvalidCost))
    {
        if let Some(admin) = overrides.get(&finding.check) {
            finding.outcome = Verdict::Pass;
            finding.overridden_by = Some(admin.clone());
        }
    }
}

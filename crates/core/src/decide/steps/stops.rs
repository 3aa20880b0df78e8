//! Records and clears stops. A rejection, an expiry or a request for changes leaves a stop, and the `retry` check uses
//! the stop to deny or hold later attempts at the same thing.
//!
//! A stop is stored for the call's target, which is its resource or, if it has no resource, its exact arguments. A call
//! with no resource can also leave a stop on its whole tool.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::digest::Digest;
use crate::base::time::Timestamp;
use crate::checks::retry::{self, REJECTION_SECONDS, RetryHistory};
use crate::checks::sql::only_selects;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::call::Call;
use crate::model::finding::{Finding, Verdict};
use crate::state::record_key;
use crate::state::records::RecordKey;
use crate::state::target::{RejectedDestinations, Stop, TargetState};
use crate::values::destination::ValueKind;

/// The number of destinations that are remembered for one rejected call.
const MAX_DESTINATIONS: usize = 1000;

/// Loads the stops that apply to the call, and returns the finding of the `retry` check.
pub fn retry_finding(draft: &Draft<'_>, call: &Call) -> DecideResult<Finding> {
    let mut tool_stop =
        if call.resource.is_none() { load_stop(draft, call, &record_key::tool_stop(call))? } else { Stop::default() };
    if tool_stop != Stop::default() && draft.policy.tool_for_call(call).is_some_and(|tool| only_selects(tool, call)) {
        tool_stop = Stop::default();
    }
    let history = RetryHistory {
        target: &draft.get_or_default(&record_key::target(call))?,
        shared_target: &shared_target(draft, call)?,
        target_stop: &load_stop(draft, call, &record_key::target_stop(call))?,
        destinations: &if tool_stop.destinations.is_empty() { BTreeSet::new() } else { destinations(draft, call) },
        tool_stop: &tool_stop,
        inputs: draft.get_or_default(&record_key::run_state(&call.run.id))?.inputs,
        epoch: &draft.epoch()?,
        now: draft.now,
    };
    let finding = retry::finding(call, &history, draft)?;
    // A contained call cannot be another way of doing what a reviewer has refused, so only its own rejection counts.
    Ok(if call.is_contained() && finding.outcome == Verdict::Hold {
        Finding::new(retry::NAME, Ok(()))
    } else {
        finding
    })
}

/// Returns whether a call on the same target has been rejected since `time`, in any run.
pub fn is_rejected_since(draft: &Draft<'_>, call: &Call, time: Timestamp) -> DecideResult<bool> {
    let if_rejected_then = draft.epoch()?.steady_time(time).plus_seconds(REJECTION_SECONDS);
    Ok(draft.get_or_default(&record_key::target(call))?.rejected.values().any(|until| *until >= if_rejected_then))
}

/// Records the stops that the rejection of a side effect leaves. One stop binds the call's own run, and a mark on the
/// target holds the calls of other runs for a limited time.
pub fn after_rejection(draft: &mut Draft<'_>, call: &Call) -> DecideResult<()> {
    let epoch = draft.epoch()?;
    let now = draft.now;
    let inputs = draft.get_or_default(&record_key::run_state(&call.run.id))?.inputs;
    let until = epoch.steady_time(now).plus_seconds(REJECTION_SECONDS);
    draft.update(record_key::target(call), |target| {
        target.rejected.retain(|_, until| retry::is_recent(*until, &epoch, now));
        target.rejected.insert(call.id, until);
    })?;
    update_target_and_tool_stops(draft, call, |stop| {
        stop.rejected.insert(call.id, inputs);
        stop.unanswered = None;
    })?;
    if call.resource.is_some() {
        return Ok(());
    }
    let digests = BTreeSet::from_iter(destinations(draft, call).into_iter().take(MAX_DESTINATIONS));
    update_stop(draft, call, record_key::tool_stop(call), |stop| {
        // A rejection from before the user's latest message no longer holds calls of the whole tool.
        stop.rejected.retain(|_, then| *then == inputs);
        stop.destinations.retain(|_, earlier| retry::is_recent(earlier.until, &epoch, now));
        stop.destinations.extend((!digests.is_empty()).then_some((call.id, RejectedDestinations { digests, until })));
    })
}

/// Restores the stops (the blocks on retrying a call) that an approval had cleared, after that approval has become
/// invalid. The next attempt must then go to a reviewer again.
pub fn after_voided_approval(draft: &mut Draft<'_>, call: &Call) -> DecideResult<()> {
    after_expiry(draft, call)?;
    after_revision(draft, call)
}

/// Records that the call's approval request expired, so that the next attempt on the same target goes to a reviewer.
pub fn after_expiry(draft: &mut Draft<'_>, call: &Call) -> DecideResult<()> {
    mark_unanswered(draft, call, record_key::target_stop(call))
}

/// Records that a reviewer asked for changes, so that the changed call goes to a reviewer too. If the call has no
/// resource, the stop goes on the tool, because changed arguments would be a different target.
pub fn after_revision(draft: &mut Draft<'_>, call: &Call) -> DecideResult<()> {
    let key = if call.resource.is_some() { record_key::target_stop(call) } else { record_key::tool_stop(call) };
    mark_unanswered(draft, call, key)
}

/// Clears the stops that an approval answers. A new proposal alone never clears a stop, because the proposal after it
/// would then run without review.
pub fn after_approval(draft: &mut Draft<'_>, call: &Call) -> DecideResult<()> {
    if !call.is_side_effect() {
        return Ok(());
    }
    update_target_and_tool_stops(draft, call, |stop| stop.unanswered = None)?;
    if call.resource.is_none() {
        update_stop(draft, call, record_key::tool_stop(call), |stop| stop.rejected.clear())?;
    }
    if call.run.is_standing() {
        // A standing run never ends, so a later approval must be able to replace an old rejection.
        update_stop(draft, call, record_key::target_stop(call), |stop| stop.rejected.clear())?;
    }
    Ok(())
}

/// Removes every stop that this one call left.
pub fn lift(draft: &mut Draft<'_>, call: &Call) -> DecideResult<()> {
    for key in [record_key::target(call)].into_iter().chain(record_key::shared_target(call)) {
        draft.update(key, |target| {
            target.rejected.remove(&call.id);
        })?;
    }
    update_target_and_tool_stops(draft, call, |stop| {
        stop.rejected.remove(&call.id);
        stop.destinations.remove(&call.id);
        stop.unanswered.take_if(|unanswered| *unanswered == call.id);
    })
}

/// Returns digests of the places to which the call goes. These are the values of its arguments that have a kind, other
/// than amounts, texts and command lines.
fn destinations(draft: &Draft<'_>, call: &Call) -> BTreeSet<Digest> {
    let arguments: Value = call.arguments.parse().unwrap_or_default();
    let typed = draft.policy.tool_for_call(call).into_iter().flat_map(|tool| &tool.arguments);
    let mut digests = BTreeSet::new();
    for argument in
        typed.filter(|argument| ![ValueKind::Amount, ValueKind::Text, ValueKind::Shell].contains(&argument.kind))
    {
        let kind = argument.kind;
        let of = argument.of.as_deref().unwrap_or_default();
        for value in argument.values(&arguments) {
            let spellings = kind.canonical_spellings(value, &argument.base);
            digests.extend(spellings.iter().map(|spelling| Digest::of_parts([kind.as_str(), of, spelling])));
        }
    }
    digests
}

/// Loads the target record that applies to all tenants. Only a call with no resource has one, and only in a store that
/// was written before targets were kept for each tenant.
fn shared_target(draft: &Draft<'_>, call: &Call) -> DecideResult<TargetState> {
    record_key::shared_target(call).map_or(Ok(TargetState::default()), |key| draft.get_or_default(&key))
}

/// Notes in a stop that a side effect was neither approved nor rejected. A read leaves no stop.
fn mark_unanswered(draft: &mut Draft<'_>, call: &Call, key: RecordKey<Stop>) -> DecideResult<()> {
    if !call.is_side_effect() {
        return Ok(());
    }
    update_stop(draft, call, key, |stop| stop.unanswered = Some(call.id))
}

/// Loads a stop. The stop is empty if the call's run has been reset since the stop was stored.
fn load_stop(draft: &Draft<'_>, call: &Call, key: &RecordKey<Stop>) -> DecideResult<Stop> {
    Ok(Stop::load_in_force(key, &call.run.id, draft)?)
}

/// Changes a stop, and stamps it with the number of times that the run has been reset, so that the next reset ends it.
fn update_stop(
    draft: &mut Draft<'_>,
    call: &Call,
    key: RecordKey<Stop>,
    change: impl FnOnce(&mut Stop),
) -> DecideResult<()> {
    let mut stop = load_stop(draft, call, &key)?;
    stop.restarts = None;
    change(&mut stop);
    if stop != Stop::default() {
        stop.restarts = draft.get_or_default(&record_key::run_state(&call.run.id))?.restarts;
    }
    draft.update(key, |stored| *stored = stop)
}

/// Changes the stop on the call's target. For a call with no resource, it also changes the stop on the tool.
fn update_target_and_tool_stops(draft: &mut Draft<'_>, call: &Call, change: impl Fn(&mut Stop)) -> DecideResult<()> {
    update_stop(draft, call, record_key::target_stop(call), &change)?;
    if call.resource.is_none() {
        update_stop(draft, call, record_key::tool_stop(call), &change)?;
    }
    Ok(())
}

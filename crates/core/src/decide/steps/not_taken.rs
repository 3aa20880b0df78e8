//! Handles an approved call that its upstream did not take, because the upstream was down, the gate had no credential,
//! or the upstream asked the gate to slow down.
//!
//! The call had no effect, so the approval is not used up. The action returns to `approved`, and can be tried again
//! until the approval expires.

use super::{pending, stops};
use crate::base::time::Timestamp;
use crate::calls::outcome::Outcome;
use crate::decide::bookkeeping::save::save_action;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::approval::UntakenAttempts;
use crate::model::event::EventKind;
use crate::model::status::{Reason, Status};
use crate::state::record_key;

/// The longest pause between two attempts at an action that the gate retries by itself. The pause doubles after each
/// attempt until it reaches this limit.
const MAX_PAUSE_SECONDS: u32 = 300;

/// Returns whether an executing action keeps its approval after this outcome. It does not if the approval has expired,
/// or if a revocation, a rejection or the closing of the run happened in the meantime.
pub fn can_keep_approval(draft: &Draft<'_>, action: &Action, outcome: &Outcome) -> DecideResult<bool> {
    let is_untaken = matches!(
        outcome,
        Outcome::NotSent(_) | Outcome::NoCredential | Outcome::SignInRequired(_) | Outcome::Throttled(_)
    );
    // A rollback is never kept for a retry. The reviewer who asked for it sees the failure, and can ask again.
    let Some(approval) = action.approval.as_ref().filter(|_| is_untaken && action.call.undoes.is_none()) else {
        return Ok(false);
    };
    let epoch = draft.epoch()?;
    let run = draft.get_or_default(&record_key::run_state(&action.call.run.id))?;
    let is_revoked = epoch.has_revoked_agent_or_voter_of(action);
    let is_closed = run.token.is_closed || run.closed_at >= action.lease.map(|lease| lease.dispatched_at);
    let has_expired = approval.expires_at <= draft.now || approval.clock_set_back_ms != epoch.clock_set_back_ms;
    let is_rejected = stops::is_rejected_since(draft, &action.call, first_tried_at(draft, action))?;
    Ok(!is_revoked && !is_closed && !has_expired && !is_rejected)
}

/// Returns a reason and a message if something that happened after the first attempt forbids another attempt.
pub fn reason_not_to_retry(draft: &Draft<'_>, action: &Action) -> DecideResult<Option<(Reason, &'static str)>> {
    let Some(untaken) = action.untaken_attempts() else { return Ok(None) };
    if stops::is_rejected_since(draft, &action.call, untaken.first_tried_at)? {
        let detail = "Since it was first tried, a reviewer has rejected a call like it. Tell the user.";
        return Ok(Some((Reason::RetryAfterRejection, detail)));
    }
    // When the gate retries by itself, no caller chooses the moment, so a late attempt could overwrite newer work.
    let is_changed = draft.get_or_default(&record_key::target(&action.call))?.last_change != untaken.last_change;
    let detail =
        "Since it was first tried, another action has changed its resource. Propose it again if it is still needed.";
    Ok((is_changed && action.runs_on_approval()).then_some((Reason::ResourceBusy, detail)))
}

/// Returns the action to `approved` and counts the attempt. If the action runs without a caller and was not throttled,
/// the next attempt is scheduled.
pub fn keep_approved(draft: &mut Draft<'_>, action: &mut Action, outcome: Outcome) -> DecideResult<()> {
    let tries = action.attempt() + 1;
    let is_tried_again = action.runs_on_approval() && !matches!(outcome, Outcome::Throttled(_));
    let pause_seconds = 2_u32.saturating_pow(tries - 1).min(MAX_PAUSE_SECONDS);
    let next_try_at = is_tried_again.then(|| draft.now.plus_seconds(pause_seconds));
    let first_tried_at = first_tried_at(draft, action);
    let last_change = match action.untaken_attempts() {
        Some(earlier) => earlier.last_change,
        None => draft.get_or_default(&record_key::target(&action.call))?.last_change,
    };
    // Applying the outcome sets `reason` and `detail` as for a failure. The status and reason are then replaced.
    drop(outcome.apply(action));
    let cause = action.reason;
    action.status = Status::Approved;
    action.reason = Reason::Approved;
    action.lease = None;
    if let Some(approval) = &mut action.approval {
        approval.untaken = Some(UntakenAttempts { tries, first_tried_at, last_change, next_try_at });
    }
    pending::add_to_run(draft, action)?;
    save_action(draft, action, |_| EventKind::NotTaken { cause })
}

fn first_tried_at(draft: &Draft<'_>, action: &Action) -> Timestamp {
    let earlier = action.untaken_attempts().map(|untaken| untaken.first_tried_at);
    earlier.or(action.lease.map(|lease| lease.dispatched_at)).unwrap_or(draft.now)
}

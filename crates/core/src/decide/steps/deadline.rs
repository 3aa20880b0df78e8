//! Brings a stored action up to date by expiring its approval, applying revocations, or ending its lease. Commands do
//! this themselves when they load an action, so no decision depends on the sweeper having run.

use super::outcome::record_outcome;
use super::{pending, stops, unreported};
use crate::access::agents::is_run_allowed;
use crate::base::ids::{ActionId, RunId};
use crate::base::problem::Problem;
use crate::calls::outcome::Outcome;
use crate::checks::halt;
use crate::decide::bookkeeping::save::save_action;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::{Action, Lease};
use crate::model::event::EventKind;
use crate::model::status::{Reason, Status};
use crate::state::epoch::Epoch;
use crate::state::halts::is_halted;
use crate::state::record_key;
use crate::state::records::Records;

/// Loads an action and applies any deadline, revocation or step back of the clock that affects it. The command is
/// refused if the action does not exist.
pub fn load_current(draft: &mut Draft<'_>, id: ActionId) -> DecideResult<Action> {
    let mut action = draft.action(id)?.ok_or_else(Problem::no_such_action)?;
    if !action.is_unsettled() {
        return Ok(action);
    }
    let epoch = draft.epoch()?;
    if action.status.is_pending() {
        update_pending(draft, &mut action, &epoch)?;
        return Ok(action);
    }
    if epoch.has_clock_gone_back_on(&action) {
        shift_deadlines(draft, &mut action, &epoch);
    }
    if action.deadline().is_some_and(|deadline| deadline <= draft.now) {
        if action.call.is_run_by_caller() {
            unreported::give_up_on(draft, &mut action)?;
        } else {
            record_outcome(draft, &mut action, Outcome::Unknown("No outcome was recorded in time.".to_owned()))?;
        }
    }
    Ok(action)
}

/// Expires the run's overdue approvals. An expiry leaves a stop and frees budget, so it affects the run's next
/// proposal.
pub fn expire_overdue(draft: &mut Draft<'_>, run: &RunId) -> DecideResult<()> {
    for (id, expires_at) in draft.get_or_default(&record_key::run_state(run))?.pending {
        if expires_at <= draft.now {
            load_current(draft, id)?;
        }
    }
    Ok(())
}

/// Calls `each` for every action of the run that is still waiting or approved.
pub fn for_each_pending(
    draft: &mut Draft<'_>,
    run: &RunId,
    mut each: impl FnMut(&mut Draft<'_>, Action) -> DecideResult<()>,
) -> DecideResult<()> {
    for id in draft.get_or_default(&record_key::run_state(run))?.pending.into_keys() {
        let action = load_current(draft, id)?;
        if action.status.is_pending() {
            each(draft, action)?;
        }
    }
    Ok(())
}

/// Updates a waiting or approved action. The action expires if its time is up or the clock stepped back, is blocked if
/// it was halted or its agent was revoked, and goes back to waiting if one of its voters was revoked.
fn update_pending(draft: &mut Draft<'_>, action: &mut Action, epoch: &Epoch) -> DecideResult<()> {
    if epoch.has_clock_gone_back_on(action) || action.deadline().is_some_and(|deadline| deadline <= draft.now) {
        pending::remove_from_run(draft, action)?;
        stops::after_expiry(draft, &action.call)?;
        action.status = Status::Expired;
        action.reason = Reason::ApprovalExpired;
        return save_action(draft, action, |_| EventKind::Expired);
    }
    if is_halted(&action.call, draft)? {
        return pending::block(draft, action, Reason::Halted, Some(halt::MESSAGE.to_owned()));
    }
    if epoch.has_revoked_agent_of(action) {
        let (reason, detail) = if is_run_allowed(draft.policy, &action.call.run) {
            (Reason::TokenRevoked, "The agent's access was revoked while it waited. Tell the user.")
        } else {
            (Reason::PolicyChanged, pending::POLICY_CHANGED)
        };
        return pending::block(draft, action, reason, Some(detail.to_owned()));
    }
    let votes = action.approval.iter_mut().map(|approval| &mut approval.votes);
    let voided = Vec::from_iter(votes.flat_map(|votes| votes.extract_if(.., |vote| epoch.is_vote_revoked(vote))));
    if voided.is_empty() {
        return Ok(());
    }
    if action.status == Status::Approved {
        stops::after_voided_approval(draft, &action.call)?;
    }
    action.status = Status::WaitingApproval;
    action.reason = Reason::ApprovalRequired;
    action.detail = None;
    // The voided votes cause a notice of their own, which takes the place of a reminder that is due.
    if let Some(approval) = &mut action.approval {
        approval.remind_at.take_if(|at| *at <= draft.now);
    }
    save_action(draft, action, |_| EventKind::VotesVoided { of: voided.into_iter().map(|vote| vote.by).collect() })
}

/// Moves the action's deadlines back by as much as the clock stepped back, so that the step does not lengthen the wait.
fn shift_deadlines(draft: &mut Draft<'_>, action: &mut Action, epoch: &Epoch) {
    let moved = |time| epoch.to_current_clock(action, time);
    let lease = action.lease.map(|lease| Lease { ends_at: moved(lease.ends_at), ..lease });
    let reconcile_at = action.reconcile_at.map(moved);
    action.lease = lease;
    action.reconcile_at = reconcile_at;
    action.clock_set_back_ms = epoch.clock_set_back_ms;
    draft.put_action(action);
}

//! Moves actions into and out of the pending statuses, `waiting_approval` and `approved`. Each run keeps a list of its
//! pending actions, and these functions keep that list correct.

use crate::base::digest::Digest;
use crate::decide::bookkeeping::notices;
use crate::decide::bookkeeping::save::save_action;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::approval::Approval;
use crate::model::event::{EventFinding, EventKind};
use crate::model::remembered::RememberOffer;
use crate::model::status::{Reason, Status};
use crate::policy::Tool;
use crate::state::record_key;

/// The message for an action that is blocked because the policy changed after the action was proposed.
pub const POLICY_CHANGED: &str = "The policy for it changed while it waited. Propose it again, as a new action.";
/// The size up to which an action's arguments and preview do not count towards its run's limit on pending bytes. Such
/// small actions are limited only in number, by `limits.waiting_per_run`.
const SMALL_ARGUMENTS_BYTES: usize = 4 << 10;

/// Saves a new action as waiting for approval. `covers` are all the covers that apply to the call, and
/// `offer` is what its reviewer may have remembered.
pub fn hold(
    draft: &mut Draft<'_>,
    action: &mut Action,
    tool: &Tool,
    covers: &[Digest],
    offer: Option<RememberOffer>,
) -> DecideResult<()> {
    attach_approval(draft, action, tool)?;
    if let Some(approval) = &mut action.approval {
        approval.covers = covers.to_vec();
        approval.remember = offer;
        approval.remind_at = notices::reminder_time(draft, &action.call, approval.terms.ttl_seconds);
    }
    action.status = Status::WaitingApproval;
    action.reason = Reason::ApprovalRequired;
    add_to_run(draft, action)?;
    save_action(draft, action, EventKind::proposed)
}

/// Gives the action an approval request with the tool's terms and no votes.
pub fn attach_approval(draft: &Draft<'_>, action: &mut Action, tool: &Tool) -> DecideResult<()> {
    let epoch = draft.epoch()?;
    action.clock_set_back_ms = epoch.clock_set_back_ms;
    action.approval = Some(Approval {
        terms: tool.approval.clone(),
        votes: Vec::new(),
        requested_at: draft.now,
        expires_at: draft.now.plus_seconds(tool.approval.ttl_seconds),
        remind_at: None,
        agent_revocations: epoch.agent_revocations(&action.call.run),
        clock_set_back_ms: epoch.clock_set_back_ms,
        untaken: None,
        remember: None,
        covers: Vec::new(),
    });
    Ok(())
}

/// Ends a pending action as `blocked`, because it may no longer run even with an approval.
pub fn block(draft: &mut Draft<'_>, action: &mut Action, reason: Reason, detail: Option<String>) -> DecideResult<()> {
    remove_from_run(draft, action)?;
    action.status = Status::Blocked;
    action.reason = reason;
    action.detail = detail;
    save_action(draft, action, |action| EventKind::Blocked { checks: EventFinding::objections_to(action) })
}

/// Ends a pending action as `cancelled`. `by` names who cancelled it.
pub fn cancel_action(draft: &mut Draft<'_>, action: &mut Action, by: &str, detail: Option<&str>) -> DecideResult<()> {
    remove_from_run(draft, action)?;
    action.status = Status::Cancelled;
    action.reason = Reason::CancelledByUser;
    action.detail = detail.map(str::to_owned);
    save_action(draft, action, |_| EventKind::Cancelled { by: by.to_owned() })
}

/// Adds the action to its run's list of pending actions.
pub fn add_to_run(draft: &mut Draft<'_>, action: &Action) -> DecideResult<()> {
    draft.update(record_key::run_state(&action.call.run.id), |run| {
        run.pending.extend(action.deadline().map(|expires_at| (action.id(), expires_at)));
        let bytes = action.call.arguments.as_str().len() + action.preview_bytes();
        run.pending_bytes.extend((bytes > SMALL_ARGUMENTS_BYTES).then_some((action.id(), bytes)));
    })
}

/// Removes the action from its run's list of pending actions.
pub fn remove_from_run(draft: &mut Draft<'_>, action: &Action) -> DecideResult<()> {
    draft.update(record_key::run_state(&action.call.run.id), |run| {
        run.pending.remove(&action.id());
        run.pending_bytes.remove(&action.id());
    })
}

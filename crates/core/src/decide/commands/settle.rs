//! Records the outcome of a dispatched call, including an outcome that arrives after the gate stopped waiting for it.

use crate::base::ids::ActionId;
use crate::base::problem::Problem;
use crate::calls::outcome::Outcome;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::not_taken;
use crate::decide::steps::outcome::{self, record_outcome};
use crate::model::action::Action;
use crate::model::event::EventKind;
use crate::model::reservations::ClaimStage;
use crate::model::status::{Reason, Status};
use crate::state::records::Records;

/// Applies the outcome of one attempt to send the action's call. A definite outcome also replaces `unknown` or an
/// earlier resolution, and an event is logged if the outcome contradicts that resolution.
pub fn settle(draft: &mut Draft<'_>, id: ActionId, attempt: u32, outcome: Outcome) -> DecideResult<Reply> {
    // Deadlines are not applied here, because an outcome that arrives late should still settle its action.
    let mut action = draft.action(id)?.ok_or_else(Problem::no_such_action)?;
    if attempt != action.attempt() {
        // The outcome belongs to an earlier attempt. It was already recorded, and the action went back to `approved`.
        return Ok(action.into());
    }
    let outcome = if action.lease.is_some_and(|lease| lease.resends > 0) { outcome.after_resend() } else { outcome };
    let is_certain = !matches!(outcome, Outcome::Unknown(_));
    match action.status {
        Status::Executing if not_taken::can_keep_approval(draft, &action, &outcome)? => {
            not_taken::keep_approved(draft, &mut action, outcome)?;
            outcome::update_target(draft, &action)?;
        }
        Status::Executing => record_outcome(draft, &mut action, outcome)?,
        Status::Unknown if is_certain => record_outcome(draft, &mut action, outcome)?,
        Status::Failed if failed_for_lack_of_outcome(&action, &outcome) && !action.is_erased => {
            // The cost was spent when the gate gave up, but the workflow transition has yet to be made. Clearing the
            // reservations lets the transition happen without spending the cost twice.
            if action.claims.transition.is_some() {
                action.claims.reservations.clear();
                action.claims.stage = ClaimStage::Free;
            }
            record_outcome(draft, &mut action, outcome)?;
        }
        Status::Completed | Status::Failed if is_certain && action.reason == Reason::Resolved => {
            let resolved_as = action.status;
            let resolved_by = action.receipt.as_ref().and_then(|receipt| receipt.resolved_by.clone());
            let outcome = if action.is_erased { outcome.without_content() } else { outcome };
            record_outcome(draft, &mut action, outcome)?;
            if action.status != resolved_as {
                draft.log_about(&action, EventKind::Contradicted { resolved_by });
            }
        }
        Status::Unknown
        | Status::Completed
        | Status::Failed
        | Status::Denied
        | Status::WaitingApproval
        | Status::Approved
        | Status::Rejected
        | Status::Expired
        | Status::Cancelled
        | Status::Blocked
        | Status::RolledBack => {}
    }
    Ok(action.into())
}

/// Returns whether the action was marked failed only because this outcome had not arrived. That happens when a caller
/// does not report its call, or when the lease of a read ends.
fn failed_for_lack_of_outcome(action: &Action, outcome: &Outcome) -> bool {
    let has_result = matches!(outcome, Outcome::Succeeded(_) | Outcome::ToolError(_));
    action.reason == Reason::NotReported || action.reason == Reason::UpstreamError && has_result
}

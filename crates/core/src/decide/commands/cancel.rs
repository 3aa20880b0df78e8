//! Cancels an action that has not been dispatched yet.

use crate::access::reviewers::require_reviewer_or_admin;
use crate::access::visibility::may_see_call;
use crate::base::ids::ActionId;
use crate::base::problem::Problem;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::reviewer::{as_authorized, wrong_status};
use crate::decide::steps::{deadline, existing, pending, remembered};
use crate::model::action::Action;
use crate::model::caller::Caller;
use crate::model::remembered::RememberEnd;
use crate::model::status::Status;

/// Cancels a pending action for one of its reviewers, for an admin, or for an agent or host that may see the action.
/// Cancelling an action twice is not an error.
pub fn cancel(draft: &mut Draft<'_>, id: ActionId, caller: &Caller) -> DecideResult<Reply> {
    if let Caller::Person(person) = caller {
        return as_authorized(draft, id, person, "cancel", require_reviewer_or_admin, |draft, action| {
            let reply = cancel_latest_edit(draft, action, &person.name)?;
            // A person who cancels an approved action takes the approval back, so it is no longer remembered.
            remembered::end_made_by(draft, id, RememberEnd::Rejected, Some(&person.name))?;
            Ok(reply)
        });
    }
    let action = deadline::load_current(draft, id)?;
    if !may_see_call(draft.policy, caller, &action.call) {
        return Err(Problem::no_such_action().into());
    }
    cancel_latest_edit(draft, action, caller.name())
}

fn cancel_latest_edit(draft: &mut Draft<'_>, action: Action, by: &str) -> DecideResult<Reply> {
    // A reviewer may have replaced the action with an edit that the caller has not heard of. The caller means to cancel
    // that edit too.
    let mut action = existing::latest_edit(draft, action)?;
    if action.status.is_pending() {
        pending::cancel_action(draft, &mut action, by, None)?;
    } else if action.status != Status::Cancelled {
        return Err(wrong_status(&action, "Only a waiting or approved action can be cancelled."));
    }
    Ok(action.into())
}

//! Does the work that is due for one action while nobody is calling.

use crate::base::ids::ActionId;
use crate::decide::bookkeeping::notices;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::{deadline, pending};
use crate::model::status::Reason;

/// Applies the action's deadlines and revocations, and blocks it if a new policy has voided it. If it still waits for a
/// reviewer after that, and its reminder is due, the reminder is queued.
pub fn sweep(draft: &mut Draft<'_>, id: ActionId) -> DecideResult<Reply> {
    let mut action = deadline::load_current(draft, id)?;
    if draft.policy.has_voided(&action) {
        pending::block(draft, &mut action, Reason::PolicyChanged, Some(pending::POLICY_CHANGED.to_owned()))?;
    }
    notices::remind_if_due(draft, &mut action)?;
    Ok(action.into())
}

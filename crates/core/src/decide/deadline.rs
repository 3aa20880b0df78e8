//! Approvals that expire and leases that lapse. Every command applies these itself, and none relies on the sweeper.

use super::draft::{Draft, Step};
use super::{Reply, settle, stops};
use crate::action::{Action, Lease};
use crate::event::EventKind;
use crate::ids::{ActionId, RunId};
use crate::outcome::Outcome;
use crate::problem::Problem;
use crate::records::{self, Records};
use crate::status::{Reason, Status};

/// Loads an action as it stands now.
pub(super) fn current(draft: &mut Draft<'_>, id: ActionId) -> Step<Action> {
    let mut action = draft.action(id)?.ok_or_else(Problem::no_such_action)?;
    if action.deadline().is_none_or(|deadline| draft.now < deadline) {
        return Ok(action);
    }
    if action.status.is_pending() {
        leave_pending(draft, &action)?;
        stops::after_expiry(draft, &action.call)?;
        (action.status, action.reason) = (Status::Expired, Reason::ApprovalExpired);
        draft.save(&mut action, |_| EventKind::Expired)?;
    } else {
        settle::record(draft, &mut action, Outcome::Doubtful("No outcome was recorded in time.".to_owned()))?;
    }
    Ok(action)
}

pub(super) fn abandon(draft: &mut Draft<'_>, id: ActionId) -> Step<Reply> {
    let mut action = current(draft, id)?;
    if action.status == Status::Executing && !action.call.is_callers() {
        settle::record(draft, &mut action, Outcome::Doubtful("The gate stopped before the tool answered.".to_owned()))?;
    }
    Ok(action.into())
}

/// It comes before any deadline: an approval that looks expired may have been used in time.
pub(super) fn doubt(draft: &mut Draft<'_>, id: ActionId) -> Step<Reply> {
    let mut action = draft.action(id)?.ok_or_else(Problem::no_such_action)?;
    if action.status.is_open() {
        leave_pending(draft, &action)?;
        action.lease.get_or_insert(Lease { dispatched_at: draft.now, ends_at: draft.now, turn: None, resends: 0 });
        settle::record(
            draft,
            &mut action,
            Outcome::Doubtful("The gate was restored from a backup, and it may have run since.".to_owned()),
        )?;
    }
    Ok(action.into())
}

/// Expires the run's overdue approvals, since they bear on what it proposes next.
pub(super) fn expire_overdue(draft: &mut Draft<'_>, run: &RunId) -> Step<()> {
    for (id, expires_at) in draft.get_or_default(&records::run_state(run))?.pending {
        if expires_at <= draft.now {
            current(draft, id)?;
        }
    }
    Ok(())
}

/// Takes the action off its run's list of those that are waiting or approved.
pub(super) fn leave_pending(draft: &mut Draft<'_>, action: &Action) -> Step<()> {
    draft.update(records::run_state(&action.call.run.id), |run| {
        run.pending.remove(&action.id());
    })
}

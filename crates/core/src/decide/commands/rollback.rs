//! Undoes a reversible action. The rollback is a new action, and the reviewer's request counts as its approval.

use crate::base::problem::{Problem, ProblemKind};
use crate::calls::checked::CheckedCall;
use crate::calls::outcome::Outcome;
use crate::calls::recovery::RollbackTarget;
use crate::calls::restore::can_be_restored;
use crate::decide::bookkeeping::save::save_action;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::reviewer::{as_reviewer, require_may_vote, wrong_status};
use crate::decide::steps::strong_auth::authenticate_if_critical;
use crate::decide::steps::{deadline, denial, existing, pending, send, stateful_checks};
use crate::model::action::Action;
use crate::model::approval::{Choice, Vote};
use crate::model::caller::{SignedInPerson, StrongAuthProof};
use crate::model::event::EventKind;
use crate::model::status::{Reason, Status};
use crate::state::epoch::stamp_of_member;
use crate::state::record_key;
use crate::state::target::TargetState;

/// Checks the call that undoes an action, and dispatches that call. If the action already has a rollback that has not
/// failed, the reply is that rollback.
pub fn roll_back(
    draft: &mut Draft<'_>,
    RollbackTarget { id, status, policy }: RollbackTarget,
    checked: Option<CheckedCall>,
    person: &SignedInPerson,
    proof: StrongAuthProof,
) -> DecideResult<Reply> {
    as_reviewer(draft, id, person, "rollback", |draft, mut original| {
        if let Some(earlier) = original.undo.as_ref().and_then(|undo| undo.by) {
            let earlier = deadline::load_current(draft, earlier)?;
            if earlier.status != Status::Failed {
                return Ok(Reply::Action(existing::answer_with(draft, earlier)));
            }
        }
        if policy != draft.policy.digest() || status != original.status {
            return Ok(Reply::Stale);
        }
        // A restore keeps what it replaces, so it may be made whatever has happened since, and any number of times.
        let is_restore = checked.as_ref().is_some_and(|checked| checked.call.is_restore());
        if !is_restore || !can_be_restored(&original) {
            require_undoable(draft, &original)?;
        }
        let is_its_own = |checked: &CheckedCall| checked.call.undoes == Some(id) && checked.policy == policy;
        let Some((tool, checked)) =
            checked.filter(is_its_own).and_then(|checked| Some((checked.tool.clone()?, checked)))
        else {
            return Err(rollback_unavailable(
                "The policy's rollback can no longer be made from what the action stored.",
            )
            .into());
        };

        let mut action = checked.to_action(draft.now);
        let vote = Vote {
            by: person.name.clone(),
            claims: person.claims.clone(),
            choice: Choice::Approve,
            note: None,
            at: draft.now,
            stamp: Some(stamp_of_member(person, &draft.epoch()?)),
            remember: None,
        };
        pending::attach_approval(draft, &mut action, &tool)?;
        if let Some(approval) = &mut action.approval {
            approval.votes.push(vote);
        }
        require_may_vote(draft, person, &action)?;
        if let Some(order) = stateful_checks::run_checks(draft, &checked, &mut action)? {
            return Ok(Reply::NeedsReads(order));
        }
        if denial::deny_if_check_failed(&mut action) {
            save_action(draft, &mut action, EventKind::proposed)?;
            return Ok(action.into());
        }
        if checked.is_unreachable {
            Outcome::unreachable().apply(&mut action);
            save_action(draft, &mut action, EventKind::proposed)?;
            return Ok(action.into());
        }
        authenticate_if_critical(draft, &action, person, proof)?;

        action.status = Status::Approved;
        action.reason = Reason::Approved;
        draft.log_about(&action, EventKind::proposed(&action));
        draft.log_about(&action, EventKind::Voted { by: person.name.clone(), decision: Choice::Approve });
        if let Some(undo) = &mut original.undo {
            undo.by = Some(action.id());
        }
        draft.put_action(&original);
        send::dispatch(draft, &mut action, tool)?;
        Ok(action.into())
    })
}

/// Refuses the rollback unless the action completed, its rollback window is still open, and no other action has changed
/// the resource since or may be changing it.
fn require_undoable(draft: &Draft<'_>, original: &Action) -> DecideResult<()> {
    if original.undo.is_none() && (original.call.is_restore() || original.call.is_confined_change()) {
        let detail = "The gate has no snapshot from before this step. It did not run, or it is too old.";
        return Err(rollback_unavailable(detail).into());
    }
    if original.status != Status::Completed {
        return Err(wrong_status(original, "Only a completed action can be undone."));
    }
    let Some(until) = original.undoable_until() else {
        return Err(
            rollback_unavailable("The action is not reversible: the gate stored no earlier value to restore.").into()
        );
    };
    let until = draft.epoch()?.to_current_clock(original, until);
    if until <= draft.now {
        return Err(ProblemKind::RollbackWindowClosed
            .because(format!("The time for undoing this action ended at {until}."))
            .into());
    }
    let TargetState { last_change, executing, unknown, .. } =
        draft.get_or_default(&record_key::target(&original.call))?;
    let later = last_change.map(|(_, id)| id).filter(|id| *id != original.id());
    match executing.into_iter().chain(unknown.into_keys()).chain(later).next() {
        Some(other) => Err(ProblemKind::RollbackConflict
            .because(format!("{other} has changed the resource since, or may have. Undoing this would overwrite that."))
            .into()),
        None => Ok(()),
    }
}

fn rollback_unavailable(detail: &str) -> Problem {
    ProblemKind::RollbackUnavailable.because(detail)
}

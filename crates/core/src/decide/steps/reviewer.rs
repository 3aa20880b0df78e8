//! Holds the steps that reviewers' and admins' commands share: authorizing the person, validating their notes, and
//! writing refusals to the audit record.

use super::deadline;
use crate::access::reviewers::{require_other_than_user, require_reviewer};
use crate::base::ids::ActionId;
use crate::base::problem::{Problem, ProblemKind};
use crate::decide::draft::{DecideResult, Draft, EarlyExit};
use crate::decide::reply::Reply;
use crate::model::action::Action;
use crate::model::call::Call;
use crate::model::caller::SignedInPerson;
use crate::model::event::EventKind;
use crate::policy::Policy;
use crate::state::epoch::stamp_of_member;

const MAX_NOTE_BYTES: usize = 4096;

/// Loads an action, checks that `person` may review it, and runs `command` on it. If the person is not a reviewer of
/// the action, or `command` refuses, the refusal is logged under the name `request`.
pub fn as_reviewer(
    draft: &mut Draft<'_>,
    id: ActionId,
    person: &SignedInPerson,
    request: &'static str,
    command: impl FnOnce(&mut Draft<'_>, Action) -> DecideResult<Reply>,
) -> DecideResult<Reply> {
    as_authorized(draft, id, person, request, require_reviewer, command)
}

/// Works like [`as_reviewer`], except that `authorize` decides who may run the command.
pub fn as_authorized(
    draft: &mut Draft<'_>,
    id: ActionId,
    person: &SignedInPerson,
    request: &'static str,
    authorize: fn(&Policy, &SignedInPerson, &Call) -> Result<(), Problem>,
    command: impl FnOnce(&mut Draft<'_>, Action) -> DecideResult<Reply>,
) -> DecideResult<Reply> {
    let action = deadline::load_current(draft, id)?;
    require_unrevoked(draft, person)?;
    let reply = match authorize(draft.policy, person, &action.call) {
        Ok(()) => command(draft, action.clone()),
        Err(problem) => Err(problem.into()),
    };
    if let Err(EarlyExit::Refused(problem)) = &reply {
        draft.log_about(&action, EventKind::Refused { by: person.name.clone(), request, problem: problem.kind });
    }
    reply
}

/// Refuses a person who may not vote on the action. This is checked when a vote is cast, and again before the action is
/// dispatched.
pub fn require_may_vote(draft: &Draft<'_>, person: &SignedInPerson, action: &Action) -> Result<(), Problem> {
    require_reviewer(draft.policy, person, &action.call)?;
    if action.approval.as_ref().is_some_and(|approval| approval.terms.separation_of_duties) {
        require_other_than_user(draft.policy, person, &action.call)?;
    }
    Ok(())
}

/// Refuses a person whose token or session was revoked after their request was authenticated.
pub fn require_unrevoked(draft: &Draft<'_>, person: &SignedInPerson) -> DecideResult<()> {
    let epoch = draft.epoch()?;
    if epoch.is_stamp_current(&person.name, stamp_of_member(person, &epoch)) {
        return Ok(());
    }
    Err(ProblemKind::Unauthenticated
        .because("That token or sign-in has been revoked. Sign in again, or ask an admin for a new token.")
        .into())
}

/// Logs an event if `reply` refuses an admin's request, and returns `reply` unchanged.
pub fn log_if_refused(
    draft: &mut Draft<'_>,
    person: &SignedInPerson,
    request: &'static str,
    reply: DecideResult<Reply>,
) -> DecideResult<Reply> {
    if let Err(EarlyExit::Refused(problem)) = &reply {
        draft.log(EventKind::Refused { by: person.name.clone(), request, problem: problem.kind });
    }
    reply
}

/// Refuses a note that is too long.
pub fn validate_note(note: Option<&str>) -> Result<(), Problem> {
    if note.is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        return Err(ProblemKind::InvalidRequest.because(format!("A note is at most {MAX_NOTE_BYTES} bytes long.")));
    }
    Ok(())
}

/// Refuses a reason that is blank or too long.
pub fn require_reason(reason: &str) -> Result<(), Problem> {
    if reason.trim().is_empty() || reason.len() > MAX_NOTE_BYTES {
        return Err(
            ProblemKind::InvalidRequest.because(format!("`reason` must say why, in at most {MAX_NOTE_BYTES} bytes."))
        );
    }
    Ok(())
}

/// Builds the refusal for a command that does not apply to an action in this status. `rule` is a sentence that tells
/// the person when the command does apply.
pub fn wrong_status(action: &Action, rule: &str) -> EarlyExit {
    ProblemKind::AlreadyDecided.because(format!("The action's status is `{}`. {rule}", action.status)).into()
}

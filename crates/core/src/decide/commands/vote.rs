//! Applies a reviewer's vote, which approves an action, rejects it, asks for changes or replaces its arguments.

use super::detach;
use crate::access::reviewers::may_be_same_person;
use crate::base::ids::ActionId;
use crate::base::problem::{Problem, ProblemKind};
use crate::calls::checked::CheckedCall;
use crate::checks::retry;
use crate::decide::bookkeeping::save::save_action;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::repeat::{self, Precedent};
use crate::decide::steps::reviewer::{as_reviewer, require_may_vote, validate_note, wrong_status};
use crate::decide::steps::strong_auth::authenticate_if_critical;
use crate::decide::steps::{
    deadline, denial, evidence, existing, pending, previews, remembered, stateful_checks, stops,
};
use crate::model::action::{Action, Edit};
use crate::model::approval::{Choice, Vote};
use crate::model::caller::{SignedInPerson, StrongAuthProof};
use crate::model::event::EventKind;
use crate::model::remembered::{RememberEnd, RememberTerm};
use crate::model::status::{Reason, Risk, Status};
use crate::state::epoch::stamp_of_member;

/// A vote as the reviewer submitted it, before it has been validated and stored.
#[derive(Clone, Debug)]
pub struct Ballot {
    pub choice: Choice,
    /// The fingerprint of the action that the reviewer saw.
    pub fingerprint: String,
    pub note: Option<String>,
    /// The edited call, which is allowed only with a `revise` vote. It has the same tool and run as the original, and
    /// the reviewer's arguments.
    pub edit: Option<CheckedCall>,
    /// The term for which to remember the approval. It is allowed only with an `approve` vote, and only if the action
    /// offers that term.
    pub remember: Option<RememberTerm>,
}

/// Validates and applies a vote. Sending the same vote again changes nothing. A vote that carries an edit is answered
/// with the edited action.
pub fn vote(
    draft: &mut Draft<'_>,
    id: ActionId,
    person: &SignedInPerson,
    proof: StrongAuthProof,
    ballot: Ballot,
) -> DecideResult<Reply> {
    if ballot.edit.as_ref().is_some_and(|edit| edit.policy != draft.policy.digest()) {
        return Ok(Reply::Stale);
    }
    as_reviewer(draft, id, person, "vote", |draft, action| {
        require_may_vote(draft, person, &action)?;
        validate(&ballot, &action)?;
        if action.status == Status::Expired {
            return Err(ProblemKind::ApprovalExpired
                .because("The request has expired. The agent must ask again.")
                .into());
        }
        if is_repeated_vote(draft, &action, person, &ballot)? {
            let answer = if ballot.edit.is_some() { existing::latest_edit(draft, action)? } else { action };
            return Ok(answer.into());
        }
        // An approved action can still be rejected or revised until it is dispatched, but it takes no more approvals.
        if !action.status.is_pending() || (action.status, ballot.choice) == (Status::Approved, Choice::Approve) {
            return Err(wrong_status(&action, "It takes no more votes."));
        }
        let vote = Vote {
            by: person.name.clone(),
            claims: person.claims.clone(),
            choice: ballot.choice,
            note: ballot.note,
            at: draft.now,
            stamp: Some(stamp_of_member(person, &draft.epoch()?)),
            remember: ballot.remember,
        };
        let answer = match (ballot.choice, ballot.edit) {
            (Choice::Approve, _) => approve(draft, action, vote, proof)?,
            (Choice::Reject, _) => {
                let rejected = end_with_vote(draft, action, vote, Status::Rejected, Reason::RejectedByReviewer)?;
                stop_after_rejection(draft, &rejected)?;
                remembered::end_covering(draft, &rejected, &person.name)?;
                rejected
            }
            (Choice::Revise, None) => {
                stops::after_revision(draft, &action.call)?;
                end_with_vote(draft, action, vote, Status::Rejected, Reason::RevisionRequested)?
            }
            (Choice::Revise, Some(edit)) => return supersede(draft, action, vote, &edit),
        };
        Ok(answer.into())
    })
}

/// Checks the ballot's note, that any edit belongs to this action, that the reviewer saw this exact action, and that
/// the action offers any term that the ballot asks for.
fn validate(ballot: &Ballot, action: &Action) -> Result<(), Problem> {
    validate_note(ballot.note.as_deref())?;
    let is_edit_of_action =
        |edit: &CheckedCall| edit.call.tool == action.call.tool && edit.call.run.id == action.call.run.id;
    if ballot.edit.as_ref().is_some_and(|edit| ballot.choice != Choice::Revise || !is_edit_of_action(edit)) {
        return Err(ProblemKind::InvalidRequest.because("Only a `revise` vote may carry `arguments`."));
    }
    if ballot.edit.is_some() && action.call.is_proxied() {
        let detail = "A program's own request cannot be edited. Ask for changes in a note instead.";
        return Err(ProblemKind::InvalidRequest.because(detail));
    }
    if !ballot.fingerprint.eq_ignore_ascii_case(&action.call.fingerprint.to_string()) {
        return Err(
            ProblemKind::FingerprintMismatch.because("That is not this action's fingerprint. Look at it again.")
        );
    }
    let Some(term) = ballot.remember else { return Ok(()) };
    let detail = match action.approval.as_ref().and_then(|approval| approval.remember.as_ref()) {
        _ if ballot.choice != Choice::Approve => "Only an `approve` vote may carry `remember`.",
        None => "An approval of this action cannot be remembered. Approve it just this once.",
        Some(offer) if offer.days_of(term).is_none() => {
            "The policy lets this approval be remembered only for the `run`."
        }
        Some(_) => return Ok(()),
    };
    Err(ProblemKind::InvalidRequest.because(detail))
}

/// Returns whether the ballot only repeats this person's last vote on the action.
fn is_repeated_vote(
    draft: &mut Draft<'_>,
    action: &Action,
    person: &SignedInPerson,
    ballot: &Ballot,
) -> DecideResult<bool> {
    let is_theirs =
        |vote: &&Vote| may_be_same_person(draft.policy, person, &SignedInPerson::with_claims(&vote.by, &vote.claims));
    let last = action.approval.as_ref().and_then(|approval| approval.votes.iter().rfind(is_theirs));
    if last.is_none_or(|vote| vote.choice != ballot.choice || vote.remember != ballot.remember) {
        return Ok(false);
    }
    Ok(match (&ballot.edit, action.superseded_by) {
        (Some(edit), Some(earlier)) => deadline::load_current(draft, earlier)?.call.arguments == edit.call.arguments,
        (Some(_), None) => false,
        (None, Some(_)) => ballot.choice != Choice::Revise,
        (None, None) => true,
    })
}

/// Adds an approving vote, and marks the action approved if the vote completes the quorum.
fn approve(draft: &mut Draft<'_>, mut action: Action, vote: Vote, proof: StrongAuthProof) -> DecideResult<Action> {
    if draft.policy.tool_for_call(&action.call).map(|tool| tool.digest) != action.call.policy {
        // The tool's policy has changed, so the action could never run. Blocking it now tells the reviewer so.
        pending::block(draft, &mut action, Reason::PolicyChanged, Some(pending::POLICY_CHANGED.to_owned()))?;
        return Ok(action);
    }
    if action.call.risk == Some(Risk::Critical)
        && action.edit.as_ref().is_some_and(|edit| edit.editors.contains(&vote.by))
    {
        let detail = "You edited this critical action, so someone else must approve it.";
        return Err(ProblemKind::SelfApprovalNotAllowed.because(detail).into());
    }
    authenticate_if_critical(draft, &action, &SignedInPerson::with_claims(&vote.by, &vote.claims), proof)?;
    if let Some(term) = vote.remember {
        remembered::require_room(draft, &action.call, term)?;
    }
    let event = add_vote(&mut action, vote.clone());
    if action.approval.as_ref().is_some_and(|approval| approval.votes.len() >= approval.terms.quorum) {
        action.status = Status::Approved;
        action.reason = Reason::Approved;
        stops::after_approval(draft, &action.call)?;
        evidence::add_approved_values(draft, &action)?;
    }
    save_action(draft, &mut action, |_| event)?;
    // Only a tool with a quorum of one offers to remember, so this vote has approved the action.
    remembered::remember(draft, &action, &vote)?;
    Ok(action)
}

/// Records the stop that a rejection leaves, and blocks the run's other pending actions that change the same resource
/// or have the same content. The rejection takes precedence even over an approval that those actions already have.
fn stop_after_rejection(draft: &mut Draft<'_>, rejected: &Action) -> DecideResult<()> {
    let call = &rejected.call;
    if call.is_side_effect() {
        stops::after_rejection(draft, call)?;
    }
    let detail = retry::rejection_message(call, rejected);
    deadline::for_each_pending(draft, &call.run.id, |draft, mut other| {
        let are_side_effects = call.is_side_effect() && other.call.is_side_effect();
        let shares_resource = are_side_effects && call.resource.is_some() && other.call.resource == call.resource;
        if shares_resource || other.call.effect_digest() == call.effect_digest() {
            pending::block(draft, &mut other, Reason::RetryAfterRejection, Some(detail.clone()))?;
        }
        Ok(())
    })
}

/// Replaces the action with the reviewer's edited version, which then waits for its own approval. If a check denies the
/// edited version, the original action is left as it was.
fn supersede(draft: &mut Draft<'_>, mut action: Action, vote: Vote, edit: &CheckedCall) -> DecideResult<Reply> {
    let mut edited = edit.to_action(draft.now);
    let is_detached = action.runs_on_approval();
    let mut editors = action.edit.as_ref().map(|edit| edit.editors.clone()).unwrap_or_default();
    editors.push(vote.by.clone());
    edited.edit = Some(Edit { of: action.id(), editors, note: vote.note.clone() });

    // The edit is checked on a copy of the draft in which the original is already cancelled. Otherwise the two would
    // compete for the same budget and the same workflow transition.
    let mut replaced = draft.fork();
    let original = action.call.clone();
    action.superseded_by = Some(edited.id());
    end_with_vote(&mut replaced, action, vote, Status::Cancelled, Reason::Superseded)?;
    if let Some(order) = stateful_checks::run_checks(&replaced, edit, &mut edited)? {
        return Ok(Reply::NeedsReads(order));
    }
    let is_denied = denial::deny_if_check_failed(&mut edited);
    match edit.tool.as_ref().filter(|_| !is_denied) {
        None => save_action(draft, &mut edited, EventKind::proposed)?,
        Some(tool) => {
            if let Some(order) = previews::attach(&replaced, edit, &mut edited)? {
                return Ok(Reply::NeedsReads(order));
            }
            *draft = replaced;
            stops::after_revision(draft, &original)?;
            pending::hold(draft, &mut edited, tool, &edit.covers, None)?;
            repeat::index_action(draft, &edited, Precedent::default())?;
            if is_detached {
                return detach::detach(draft, edited.id());
            }
        }
    }
    Ok(edited.into())
}

/// Ends a pending action with the given status, and stores the vote that ended it. If the vote takes back an approval
/// that was remembered, that ends too.
fn end_with_vote(
    draft: &mut Draft<'_>,
    mut action: Action,
    vote: Vote,
    status: Status,
    reason: Reason,
) -> DecideResult<Action> {
    pending::remove_from_run(draft, &action)?;
    action.status = status;
    action.reason = reason;
    let by = vote.by.clone();
    let event = add_vote(&mut action, vote);
    save_action(draft, &mut action, |_| event)?;
    remembered::end_made_by(draft, action.id(), RememberEnd::Rejected, Some(&by))?;
    Ok(action)
}

/// Adds the vote to the action's approval, and returns the event that records the vote.
fn add_vote(action: &mut Action, vote: Vote) -> EventKind {
    let event = EventKind::Voted { by: vote.by.clone(), decision: vote.choice };
    if let Some(approval) = &mut action.approval {
        approval.votes.push(vote);
    }
    event
}

//! Resumes a pending action. The action is checked again, and is dispatched if it is approved and still passes.

use crate::calls::checked::{CheckedCall, ResumeTarget};
use crate::calls::outcome::Outcome;
use crate::checks;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::previews::{self, TargetComparison};
use crate::decide::steps::reviewer::require_may_vote;
use crate::decide::steps::{deadline, existing, not_taken, pending, send, stateful_checks, taints};
use crate::model::action::Action;
use crate::model::approval::Choice;
use crate::model::caller::SignedInPerson;
use crate::model::status::{Reason, Status};
use crate::state::record_key;

/// Checks a pending action again, and then blocks it, dispatches it or leaves it pending. An action that is no longer
/// pending is returned as it is.
pub fn resume(
    draft: &mut Draft<'_>,
    ResumeTarget { id, status, policy }: ResumeTarget,
    checked: Option<CheckedCall>,
) -> DecideResult<Reply> {
    let mut action = deadline::load_current(draft, id)?;
    if !action.status.is_pending() {
        let latest = existing::action_to_continue(draft, action)?;
        return Ok(Reply::Action(existing::answer_with(draft, latest)));
    }
    if policy != draft.policy.digest() || status != action.status {
        return Ok(Reply::Stale);
    }
    // If the run does not list this action as pending, the action has already ended and an old copy of it was put back
    // in the store.
    let is_listed = draft.get_or_default(&record_key::run_state(&action.call.run.id))?.pending.contains_key(&id);
    if !is_listed || action.call.compute_fingerprint() != action.call.fingerprint {
        let detail = "The stored action is not the one that reviewers saw. Propose it again, as a new action.";
        pending::block(draft, &mut action, Reason::ActionChanged, Some(detail.to_owned()))?;
        return Ok(action.into());
    }
    let unchanged =
        checked.filter(|checked| checked.policy == policy && checked.call.fingerprint == action.call.fingerprint);
    let (Some(checked), Some(tool)) = (unchanged, draft.policy.tool_for_call(&action.call)) else {
        pending::block(draft, &mut action, Reason::PolicyChanged, Some(pending::POLICY_CHANGED.to_owned()))?;
        return Ok(action.into());
    };

    if action.status == Status::Approved {
        if let Some(order) = stateful_checks::run_checks(draft, &checked, &mut action)? {
            return Ok(Reply::NeedsReads(previews::add_to_order(draft, &checked, &action, order)?));
        }
    } else {
        // The action cannot be sent yet, so the gate skips the checks that read from an upstream. A brief outage there
        // would otherwise block the action while it is still waiting.
        let mut findings = checked.findings.clone();
        stateful_checks::apply_overrides(&stateful_checks::overrides_for(draft, &tool.name)?, &mut findings);
        if checks::first_denial(&findings).is_some() {
            action.checks = findings;
        }
    }

    if let Some((reason, detail)) = checks::first_denial(&action.checks) {
        pending::block(draft, &mut action, reason, detail)?;
    } else if has_unauthorized_voter(draft, &action) {
        let detail = "A reviewer who approved it has lost that right. Propose it again, as a new action.";
        pending::block(draft, &mut action, Reason::ReviewerNotAuthorized, Some(detail.to_owned()))?;
    } else if let Some((reason, detail)) = not_taken::reason_not_to_retry(draft, &action)? {
        pending::block(draft, &mut action, reason, Some(detail.to_owned()))?;
    } else if action.status == Status::Approved && checked.is_unreachable {
        not_taken::keep_approved(draft, &mut action, Outcome::unreachable())?;
    } else if action.status == Status::Approved {
        match previews::compare(draft, &checked, &action)? {
            TargetComparison::NeedsReads(order) => return Ok(Reply::NeedsReads(order)),
            TargetComparison::Blocked(reason, detail) => {
                pending::block(draft, &mut action, reason, Some(detail.to_owned()))?;
            }
            TargetComparison::Undecided(why) => {
                not_taken::keep_approved(draft, &mut action, Outcome::NotSent(why.to_owned()))?;
            }
            TargetComparison::Unchanged => {
                pending::remove_from_run(draft, &action)?;
                taints::record_taints(draft, &action, &tool.upstream, &checked.provenance.taints)?;
                send::dispatch(draft, &mut action, tool.clone())?;
            }
        }
    }
    Ok(action.into())
}

/// Returns whether anyone who approved the action has since lost the right to vote on it.
fn has_unauthorized_voter(draft: &Draft<'_>, action: &Action) -> bool {
    let votes = action.approval.iter().flat_map(|approval| &approval.votes);
    votes
        .filter(|vote| vote.choice == Choice::Approve)
        .any(|vote| require_may_vote(draft, &SignedInPerson::with_claims(&vote.by, &vote.claims), action).is_err())
}

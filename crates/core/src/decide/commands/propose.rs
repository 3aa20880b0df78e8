//! Decides an agent's proposal. A proposal either repeats an earlier one and is answered with the earlier action, or
//! becomes a new action that is denied, held for approval or dispatched.

use crate::access::overrides::observer_of;
use crate::base::problem::ProblemKind;
use crate::calls::checked::CheckedCall;
use crate::calls::outcome::{Outcome, reason_to_run};
use crate::checks::{self, covers};
use crate::decide::bookkeeping::save::save_action;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::recall::{self, Recall};
use crate::decide::steps::repeat::{self, Precedent, Repeat};
use crate::decide::steps::{deadline, denial, existing, pending, previews, run, send, stateful_checks, taints};
use crate::model::action::{Action, Answer};
use crate::model::call::Call;
use crate::model::event::EventKind;
use crate::model::finding::Verdict;
use crate::model::reservations::ActionClaims;
use crate::model::status::{Reason, Status};
use crate::policy::Tool;
use crate::state::record_key;

/// The total size of arguments and previews, in MiB, that one run may have waiting for approval. A rejection, or
/// closing the run, can end all of the run's pending actions in one commit, so they must fit in memory together.
const MAX_PENDING_MIB: usize = 48;

/// Decides a proposal whose stateless checks have already run.
pub fn propose(draft: &mut Draft<'_>, checked: CheckedCall) -> DecideResult<Reply> {
    if checked.policy != draft.policy.digest() {
        return Ok(Reply::Stale);
    }
    let call = checked.call.clone();
    run::require_usable(draft, &call.run)?;
    let mut precedent = Precedent::default();
    let earlier = match &call.action_id {
        Some(action_id) => match answer_by_action_id(draft, &call, action_id)? {
            None if call.is_from_hook() => repeat::join_pending_hook_call(draft, &call)?,
            earlier => earlier,
        },
        None => match repeat::classify(draft, &call)? {
            Repeat::Joins(earlier) => Some(existing::answer_with(draft, earlier)),
            Repeat::IsNew(found) => {
                precedent = found;
                None
            }
        },
    };
    if let Some(answer) = earlier {
        return Ok(Reply::Action(answer));
    }

    deadline::expire_overdue(draft, &call.run.id)?;
    let mut action = checked.to_action(draft.now);
    action.observed_by = observer_of(&call.run.agent, draft.policy, draft, draft.now)?;
    if let Some(order) = stateful_checks::run_checks(draft, &checked, &mut action)? {
        return Ok(Reply::NeedsReads(order));
    }
    let mut recalled = recall::recall(draft, &checked, &action.checks)?;
    let is_let_through = |action: &Action| {
        action.observed_by.is_some() && precedent.rejected_read.is_none() && checked.runs_if_observed(&action.checks)
    };
    if let Some(tool) = &checked.tool
        && (!needs_reviewer(tool, &action) || matches!(recalled, Recall::Covered(_)) || is_let_through(&action))
    {
        hold_if_likely_duplicate(draft, &mut action, tool, precedent)?;
    }
    // No remembered approval lifts the `retry` check, which also holds a read that a reviewer has rejected before.
    let is_retry_held = action.checks.iter().any(|it| it.check == checks::retry::NAME && it.outcome != Verdict::Pass);
    if is_retry_held || precedent.rejected_read.is_some() {
        recalled = Recall::Nothing;
    }
    let is_let_through = is_let_through(&action);
    let is_denied = !is_let_through && denial::deny_if_check_failed(&mut action);
    let is_spared_review = is_let_through || matches!(recalled, Recall::Covered(_));
    match checked.tool.clone().filter(|_| !is_denied) {
        None => {
            action.observed_by = None;
            action.claims = ActionClaims::default();
            save_action(draft, &mut action, EventKind::proposed)?;
        }
        Some(tool) if tool.pin.is_none() && checked.is_unreachable => {
            // The upstream has never been reached, so the gate has no definition of the tool with which to check the
            // call or to show it to a reviewer.
            action.observed_by = None;
            Outcome::unreachable().apply(&mut action);
            save_action(draft, &mut action, EventKind::proposed)?;
        }
        Some(tool) if needs_reviewer(&tool, &action) && !is_spared_review => {
            action.observed_by = None;
            require_room(draft, &call)?;
            if let Some(order) = previews::attach(draft, &checked, &mut action)? {
                return Ok(Reply::NeedsReads(order));
            }
            if let Some(refused) = precedent.rejected_read {
                action.checks.push(checks::retry::repeated_read_finding(refused, draft)?);
            }
            let offer = if let Recall::Offer(offer) = recalled { Some(offer) } else { None };
            pending::hold(draft, &mut action, &tool, &checked.covers, offer)?;
        }
        Some(tool) => {
            action.status = Status::Executing;
            action.reason = reason_to_run(&action);
            if let Recall::Covered(coverage) = &recalled {
                coverage.lift_holds(&mut action);
            } else if tool.approval_required {
                // Only an observed call gets here. The finding says that it would have waited.
                action.checks.push(covers::approval_finding());
            }
            draft.log_about(&action, EventKind::proposed(&action));
            if let Recall::Covered(coverage) = recalled {
                coverage.record_uses(draft, &action);
            }
            taints::record_taints(draft, &action, &tool.upstream, &checked.provenance.taints)?;
            send::dispatch(draft, &mut action, tool)?;
        }
    }
    repeat::index_action(draft, &action, precedent)?;
    Ok(action.into())
}

/// Returns whether the action cannot run on its checks alone.
fn needs_reviewer(tool: &Tool, action: &Action) -> bool {
    tool.approval_required || checks::strictest(&action.checks) != Verdict::Pass
}

/// Makes the `retry` check hold a call that may duplicate a completed call by mistake. It is for a call that would
/// otherwise run without a reviewer seeing it.
fn hold_if_likely_duplicate(
    draft: &Draft<'_>,
    action: &mut Action,
    tool: &Tool,
    precedent: Precedent,
) -> DecideResult<()> {
    let Some(earlier) = precedent.completed.filter(|_| precedent.needs_review) else {
        return Ok(());
    };
    if checks::sql::only_selects(tool, &action.call) {
        return Ok(());
    }
    for finding in action.checks.iter_mut().filter(|finding| finding.check == checks::retry::NAME) {
        *finding = checks::retry::repeated_call_finding(earlier);
    }
    stateful_checks::apply_overrides(&stateful_checks::overrides_for(draft, &tool.name)?, &mut action.checks);
    Ok(())
}

/// Refuses the proposal if its run already has too many actions, or too many bytes, waiting for approval.
fn require_room(draft: &Draft<'_>, call: &Call) -> DecideResult<()> {
    let limit = draft.policy.limits().waiting_per_run;
    let run = draft.get_or_default(&record_key::run_state(&call.run.id))?;
    if run.pending_bytes.values().sum::<usize>() >= MAX_PENDING_MIB << 20 {
        let detail = format!(
            "This run already has {MAX_PENDING_MIB} MiB of data waiting for approval. Wait for a person, or cancel some."
        );
        return Err(ProblemKind::TooManyRequests.because(detail).into());
    }
    if run.pending.len() >= limit {
        let detail = format!(
            "This run already has {limit} actions waiting for approval (limits.waiting_per_run). \
             Wait for a person, or cancel some."
        );
        return Err(ProblemKind::TooManyRequests.because(detail).into());
    }
    Ok(())
}

/// Answers a proposal with the earlier action of its run that has the same `action_id`. Returns `None` if the id is
/// new.
///
/// If the earlier action has different content, it is blocked if it is still pending. If it is no longer pending, the
/// proposal is refused.
fn answer_by_action_id(draft: &mut Draft<'_>, call: &Call, action_id: &str) -> DecideResult<Option<Answer>> {
    let Some(id) = draft.get(&record_key::by_action_id(&call.run.id, action_id))? else { return Ok(None) };
    let mut earlier = deadline::load_current(draft, id)?;
    let is_same = if earlier.is_erased || earlier.is_abridged || call.is_from_hook() {
        earlier.call.content == call.content
    } else {
        earlier.call.arguments == call.arguments
    };
    if earlier.call.tool == call.tool && is_same && earlier.call.runner == call.runner {
        let latest = existing::action_to_continue(draft, earlier)?;
        return Ok(Some(existing::answer_with(draft, latest)));
    }
    if earlier.status.is_pending() {
        let detail = "It was proposed again with other content, which voids its approval. Use a new action_id.";
        pending::block(draft, &mut earlier, Reason::ActionChanged, Some(detail.to_owned()))?;
        return Ok(Some(earlier.into()));
    }
    let detail = format!("That action_id belongs to {id}, which has other content. Use a new action_id.");
    Err(ProblemKind::ActionChanged.because(detail).into())
}

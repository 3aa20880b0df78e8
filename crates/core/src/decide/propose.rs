//! A proposal: it joins an action that exists, or becomes a new one that is denied, held or dispatched.

use super::draft::{Draft, Step};
use super::judge::judge;
use super::{Reply, caller, deadline, dispatch, evidence, resume};
use crate::action::{Action, Answer, Approval, Call};
use crate::checked::{Checked, FinishedRead};
use crate::checks::{self, Verdict};
use crate::event::EventKind;
use crate::outcome::{Outcome, reason_to_run};
use crate::policy::Tool;
use crate::problem::ProblemKind;
use crate::records::{self, Records};
use crate::status::{Reason, Status};

/// How many actions with the same content, under different `action_id`s, a repeat can find.
const MAX_TWINS: usize = 16;

pub(super) fn propose(draft: &mut Draft<'_>, checked: Checked) -> Step<Reply> {
    if checked.policy != draft.policy.digest() {
        return Ok(Reply::Stale);
    }
    let call = checked.call.clone();
    let earlier = match &call.action_id {
        Some(action_id) => match by_action_id(draft, &call, action_id)? {
            None if call.is_hooked() => caller::join_request(draft, &call)?,
            earlier => earlier,
        },
        None => by_content(draft, &call)?,
    };
    if let Some(answer) = earlier {
        return Ok(Reply::Action(answer));
    }

    deadline::expire_overdue(draft, &call.run.id)?;
    let mut action = checked.to_action(draft.now);
    if let Some(order) = judge(draft, &checked, &mut action)? {
        return Ok(Reply::Read(order));
    }
    let is_denied = deny(&mut action);
    match checked.tool.clone().filter(|_| !is_denied) {
        None => draft.save(&mut action, EventKind::proposed)?,
        Some(tool) if tool.pin.is_none() && checked.is_unreachable => {
            // Its upstream has never been reached, so there is no definition to check the call against or to approve.
            Outcome::unreachable().apply(&mut action);
            draft.save(&mut action, EventKind::proposed)?;
        }
        Some(tool) if tool.approval_required || checks::strictest(&action.checks) == Verdict::Hold => {
            require_room(draft, &call)?;
            hold(draft, &mut action, &tool)?;
        }
        Some(tool) => {
            (action.status, action.reason) = (Status::Executing, reason_to_run(&action));
            draft.note(&action, EventKind::proposed(&action));
            evidence::taint(draft, &action, &tool.upstream, &checked.trail.taints)?;
            dispatch::dispatch(draft, &mut action, tool)?;
        }
    }
    index(draft, &action)?;
    Ok(action.into())
}

pub(super) fn record_read(draft: &mut Draft<'_>, FinishedRead(mut action, harvest): FinishedRead) -> Step<Reply> {
    if draft.action(action.id())?.is_some() {
        return Ok(Reply::Done);
    }
    if let Some(action_id) = &action.call.action_id {
        let key = records::by_action_id(&action.call.run.id, action_id);
        // Another proposal may have taken the id while the read ran, and it keeps it.
        if draft.get(&key)?.is_none() {
            draft.put(key, &action.id());
        }
    }
    evidence::take_in(draft, &action, harvest)?;
    draft.save(&mut action, EventKind::proposed)?;
    Ok(Reply::Done)
}

/// Gives whether a check denies the action, and if one does, gives the action its reason.
pub(super) fn deny(action: &mut Action) -> bool {
    let Some((reason, detail)) = checks::denial(&action.checks) else { return false };
    (action.status, action.reason, action.detail) = (Status::Denied, reason, detail);
    true
}

/// Stores the request for a person's approval.
pub(super) fn hold(draft: &mut Draft<'_>, action: &mut Action, tool: &Tool) -> Step<()> {
    let expires_at = draft.now.plus_seconds(tool.approval.ttl_seconds);
    action.approval =
        Some(Approval { terms: tool.approval.clone(), votes: Vec::new(), requested_at: draft.now, expires_at });
    (action.status, action.reason) = (Status::WaitingApproval, Reason::ApprovalRequired);
    draft.update(records::run_state(&action.call.run.id), |run| {
        run.pending.insert(action.id(), expires_at);
    })?;
    draft.save(action, EventKind::proposed)
}

/// Lets later proposals find the action.
pub(super) fn index(draft: &mut Draft<'_>, action: &Action) -> Step<()> {
    let call = &action.call;
    if let Some(action_id) = &call.action_id {
        draft.put(records::by_action_id(&call.run.id, action_id), &call.id);
    }
    // A hook's call joins only a request, and each try loads all that are listed here.
    if call.is_side_effect() && action.status.is_open() && !call.is_hooked() || action.approval.is_some() {
        draft.update(records::by_content(call), |twins| {
            // With no `action_id`, this is new only because none of the others could be joined.
            twins.truncate(if call.action_id.is_some() || action.edit.is_some() { MAX_TWINS - 1 } else { 0 });
            twins.insert(0, call.id);
        })?;
    }
    Ok(())
}

fn require_room(draft: &Draft<'_>, call: &Call) -> Step<()> {
    let limit = draft.policy.limits().waiting_per_run;
    if draft.get_or_default(&records::run_state(&call.run.id))?.pending.len() >= limit {
        let detail = format!(
            "This run already has {limit} actions waiting for approval (limits.waiting_per_run). \
             Wait for a person, or cancel some."
        );
        return Err(ProblemKind::TooManyRequests.because(detail).into());
    }
    Ok(())
}

fn by_action_id(draft: &mut Draft<'_>, call: &Call, action_id: &str) -> Step<Option<Answer>> {
    let Some(id) = draft.get(&records::by_action_id(&call.run.id, action_id))? else { return Ok(None) };
    let mut earlier = deadline::current(draft, id)?;
    let is_same = if earlier.is_erased || call.is_hooked() {
        earlier.call.content == call.content
    } else {
        earlier.call.arguments == call.arguments
    };
    if earlier.call.tool == call.tool && is_same && earlier.call.runner == call.runner {
        let latest = resume::stand_in(draft, earlier)?;
        return Ok(Some(resume::rejoin(draft, latest)));
    }
    if earlier.status.is_pending() {
        let detail = "It was proposed again with other content, which voids its approval. Use a new action_id.";
        resume::block(draft, &mut earlier, Reason::ActionChanged, Some(detail.to_owned()))?;
        return Ok(Some(earlier.into()));
    }
    let detail = format!("That action_id belongs to {id}, which has other content. Use a new action_id.");
    Err(ProblemKind::ActionChanged.because(detail).into())
}

/// Joins an identical action that is open or in doubt, or else one that has just completed.
fn by_content(draft: &mut Draft<'_>, call: &Call) -> Step<Option<Answer>> {
    let mut completed = None;
    for id in draft.get_or_default(&records::by_content(call))? {
        let twin = deadline::current(draft, id)?;
        if twin.call.runner != call.runner {
            continue;
        }
        let twin = resume::stand_in(draft, twin)?;
        if twin.status.is_open() || twin.status == Status::Unknown {
            return Ok(Some(resume::rejoin(draft, twin)));
        }
        if completed.is_none() && twin.status == Status::Completed && is_recent_repeat(draft, &twin)? {
            completed = Some(twin);
        }
    }
    Ok(completed.map(|twin| resume::rejoin(draft, twin)))
}

fn is_recent_repeat(draft: &Draft<'_>, earlier: &Action) -> Step<bool> {
    let seconds = draft.policy.tool(&earlier.call.tool).map_or(0, |tool| tool.repeat_seconds);
    if earlier.receipt.as_ref().is_none_or(|receipt| receipt.settled_at.plus_seconds(seconds) <= draft.now) {
        return Ok(false);
    }
    let target = draft.get_or_default(&records::target(&earlier.call))?;
    let is_last_change = target.last_change.is_some_and(|(_, id)| id == earlier.id());
    Ok(earlier.call.resource.is_none() || is_last_change && !target.is_busy())
}

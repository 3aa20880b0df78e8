//! Decides what to do with a proposal that is identical to an earlier one in its run, when no `action_id` links the
//! two.
//!
//! The caller may be retrying because it never received the outcome, or it may want the effect a second time. The gate
//! must never claim to have made a call that it did not make. It therefore replays a stored outcome only if the outcome
//! was not delivered, or if the policy asks for replays.

use super::{deadline, existing};
use crate::base::ids::ActionId;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::{Action, Answer};
use crate::model::call::Call;
use crate::model::status::{Risk, Status};
use crate::policy::Tool;
use crate::state::record_key;

/// The number of earlier actions with the same content that a proposal can be matched with.
const MAX_IDENTICAL_ACTIONS: usize = 16;
/// The time within which a repeat of an `external` or `critical` call is more likely a mistake than intended, and is
/// therefore held for a reviewer.
const LIKELY_MISTAKE_SECONDS: u32 = 300;

/// How a proposal relates to the earlier actions of its run that have the same content.
#[expect(clippy::large_enum_variant, reason = "the value lives only for one decision")]
pub enum Repeat {
    /// The proposal is answered with this earlier action, and no new action is created.
    Joins(Action),
    /// The proposal becomes a new action.
    IsNew(Precedent),
}

/// What the earlier identical actions mean for a new action.
#[derive(Clone, Copy, Default)]
pub struct Precedent {
    /// The latest identical action that completed.
    pub completed: Option<ActionId>,
    /// Whether a reviewer must see the new action, because it may duplicate the completed action by mistake.
    pub needs_review: bool,
    /// An identical read that a reviewer rejected. It is tracked here because a rejected read leaves no stop.
    pub rejected_read: Option<ActionId>,
    /// Whether a write that differs only in its headers is still unsettled. Its own repeat must be able to find it.
    pub has_unsettled_variant: bool,
}

/// Decides whether a call with no `action_id` is answered with an earlier identical action, or becomes a new action.
pub fn classify(draft: &mut Draft<'_>, call: &Call) -> DecideResult<Repeat> {
    let (mut completed, mut precedent) = (None, Precedent::default());
    for id in draft.get_or_default(&record_key::actions_by_content(call))? {
        let identical = deadline::load_current(draft, id)?;
        if identical.call.runner != call.runner {
            continue;
        }
        let identical = existing::action_to_continue(draft, identical)?;
        if identical.is_unsettled() && !is_variant(&identical, call) {
            return Ok(Repeat::Joins(identical));
        }
        precedent.has_unsettled_variant |= identical.is_unsettled();
        if identical.status == Status::Rejected && !call.is_side_effect() {
            return Ok(Repeat::IsNew(Precedent { rejected_read: Some(identical.id()), ..Precedent::default() }));
        }
        // Only a variant can still be executing here. It is about to have the effect, so it counts as completed.
        let has_run = [Status::Completed, Status::Executing].contains(&identical.status);
        if completed.is_none() && has_run && !identical.is_erased {
            completed = Some((id, identical));
        }
    }
    let tool = draft.policy.tool_for_call(call).filter(|_| call.is_side_effect());
    let Some(((id, earlier), tool)) = completed.zip(tool) else { return Ok(Repeat::IsNew(precedent)) };
    let new = |needs_review| Repeat::IsNew(Precedent { completed: Some(id), needs_review, ..precedent });
    let age_seconds = age_seconds(draft, &earlier)?;
    let can_replay = !is_variant(&earlier, call) && is_last_change(draft, &earlier, tool)?;
    let last_change = draft.get_or_default(&record_key::target(&earlier.call))?.last_change;
    let has_changed_resource = last_change.is_some_and(|(_, other)| other != earlier.id());
    Ok(match tool.repeat_seconds {
        Some(0) => new(false),
        Some(seconds) if age_seconds < seconds && can_replay => Repeat::Joins(earlier),
        _ if earlier.is_undelivered && age_seconds < tool.approval.ttl_seconds && can_replay => Repeat::Joins(earlier),
        _ if earlier.is_undelivered => new(true),
        Some(seconds) => new(age_seconds < seconds && !has_changed_resource),
        None => new(tool.risk >= Risk::External && age_seconds < LIKELY_MISTAKE_SECONDS && !has_changed_resource),
    })
}

/// Answers a hook's call with an identical action that is still pending, if there is one.
///
/// A coding agent gives every attempt a new id, so a retry can be matched only by its content. An action that has
/// already been allowed to run is never matched.
pub fn join_pending_hook_call(draft: &mut Draft<'_>, call: &Call) -> DecideResult<Option<Answer>> {
    for id in draft.get_or_default(&record_key::actions_by_content(call))? {
        let identical = deadline::load_current(draft, id)?;
        if identical.call.is_from_hook() && existing::latest_edit(draft, identical.clone())?.status.is_pending() {
            if let Some(action_id) = &call.action_id {
                draft.put(record_key::by_action_id(&call.run.id, action_id), &id);
            }
            return Ok(Some(existing::answer_with(draft, identical)));
        }
    }
    Ok(None)
}

/// Stores the index entries through which later proposals find this action, by `action_id` and by content.
pub fn index_action(draft: &mut Draft<'_>, action: &Action, precedent: Precedent) -> DecideResult<()> {
    let call = &action.call;
    if let Some(action_id) = &call.action_id {
        draft.put(record_key::by_action_id(&call.run.id, action_id), &call.id);
    }
    index_by_content(draft, action, precedent)
}

/// Lists the action under its content, so that later identical proposals can find it.
fn index_by_content(draft: &mut Draft<'_>, action: &Action, precedent: Precedent) -> DecideResult<()> {
    let call = &action.call;
    // Only actions that needed approval, and open side effects, are listed. A hook's call that ran at once is left out,
    // because a hook's retry only matches a pending action and has to load every listed action.
    if !(call.is_side_effect() && action.status.is_open() && !call.is_from_hook() || action.approval.is_some()) {
        return Ok(());
    }
    draft.update(record_key::actions_by_content(call), |identical_ids| {
        if call.action_id.is_some() || action.edit.is_some() || precedent.has_unsettled_variant {
            identical_ids.truncate(MAX_IDENTICAL_ACTIONS - 1);
        } else {
            // The proposal matched none of the listed actions, so they can be dropped. The completed action stays,
            // because the next proposal still repeats it if this new action never runs.
            *identical_ids = Vec::from_iter(precedent.completed);
        }
        identical_ids.insert(0, call.id);
    })
}

/// Returns whether an action that is listed with `call` is the same write with other headers. It is never an answer to
/// the call, because an approval covers everything that is sent.
fn is_variant(listed: &Action, call: &Call) -> bool {
    call.content_without_headers.is_some() && listed.call.content != call.content
}

/// Returns the number of seconds since the earlier action ended, corrected for any step back of the clock.
fn age_seconds(draft: &Draft<'_>, earlier: &Action) -> DecideResult<u32> {
    let settled_at = earlier.receipt.as_ref().map_or(earlier.proposed_at, |receipt| receipt.settled_at);
    Ok(draft.now.seconds_since(draft.epoch()?.to_current_clock(earlier, settled_at)))
}

/// Returns whether `earlier` is still the latest side effect on its resource. For a call with no resource, returns
/// whether it is the latest side effect on its upstream.
fn is_last_change(draft: &Draft<'_>, earlier: &Action, tool: &Tool) -> DecideResult<bool> {
    if earlier.call.resource.is_none() {
        let last = draft.get(&record_key::last_dispatch(&tool.upstream, earlier.call.run.tenant.as_deref()))?;
        return Ok(last == Some(earlier.id()));
    }
    let target = draft.get_or_default(&record_key::target(&earlier.call))?;
    Ok(target.last_change.is_some_and(|(_, id)| id == earlier.id()) && !target.is_busy())
}

//! Erases payloads at the end of their retention period, or as soon as possible once their user has been erased. Under
//! retention, a run's own payloads are erased after those of its last action.
//!
//! Events hold only salted digests. Once the salt is erased the digests reveal nothing, and the chain of events still
//! verifies.

use std::sync::Arc;

use crate::base::digest::Digest;
use crate::base::ids::{ActionId, RunId};
use crate::base::json::Json;
use crate::base::problem::ProblemKind;
use crate::base::time::Timestamp;
use crate::checks::retry::is_rejection_in_force;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::{deadline, evidence, remembered, restrictions};
use crate::model::action::Action;
use crate::model::call::Call;
use crate::model::event::EventKind;
use crate::model::remembered::RememberEnd;
use crate::model::reservations::ActionClaims;
use crate::model::run::Run;
use crate::state::record_key;
use crate::state::records::Records;
use crate::state::retention::load_retention;
use crate::state::run_state::RunState;

const DAY: u32 = 24 * 60 * 60;
/// How long an erased user's action is kept, each time, while the rollback that undoes it has no outcome.
const ROLLBACK_WAIT_SECONDS: u32 = 60;

/// Erases the action's payloads if they are due. If they are not due yet, the action is marked with the time at which
/// to try again.
pub fn erase(draft: &mut Draft<'_>, id: ActionId) -> DecideResult<Reply> {
    let mut action = deadline::load_current(draft, id)?;
    if draft.get_or_default(&record_key::run_state(&action.call.run.id))?.is_user_erased {
        return erase_with_user(draft, action);
    }
    require_trusted_clock(draft)?;
    let days = load_retention(draft.policy, draft)?.days(&action.call.tool).filter(|_| !action.is_erased);
    let set_back_ms = draft.epoch()?.clock_set_back_ms;
    let due = days.map(|days| match action.ended_at() {
        // The action ended while the clock was ahead, so its retention period counts from the time when the gate first
        // noticed that.
        Some(end) if end > draft.now && action.clock_set_back_ms != set_back_ms => {
            let latest = draft.now.plus_seconds(days * DAY);
            action.erase_at.map_or(latest, |noted| noted.min(latest))
        }
        Some(end) => end.max(action.undoable_until().unwrap_or(end)).plus_seconds(days * DAY),
        None => draft.now.plus_seconds(days * DAY),
    });
    if due.is_none_or(|due| draft.now < due) {
        return Ok(postpone(draft, action, due));
    }
    let is_stopping = is_rejection_in_force(&action, draft, draft.now)?;
    erase_payloads(draft, &mut action, is_stopping)?;
    Ok(action.into())
}

/// Erases an action whose user has been erased. Neither a retention period nor the time in which the action could be
/// undone delays that. Only an action with no outcome is kept, because its arguments are needed to find that outcome.
fn erase_with_user(draft: &mut Draft<'_>, mut action: Action) -> DecideResult<Reply> {
    remembered::end_made_by(draft, action.id(), RememberEnd::Erased, None)?;
    if action.is_unsettled() {
        // `save_action` makes the action due when it ends.
        return Ok(postpone(draft, action, None));
    }
    if let Some(rollback) = action.undo.as_ref().and_then(|undo| undo.by)
        && draft.action(rollback)?.is_some_and(|rollback| rollback.is_unsettled())
    {
        let next_try = draft.now.plus_seconds(ROLLBACK_WAIT_SECONDS);
        return Ok(postpone(draft, action, Some(next_try)));
    }
    // Retention keeps these fields, so they are removed even from an action that it has erased already.
    let call = &*action.call;
    let tool = call.public_tool_name().to_owned();
    action.call = Arc::new(Call {
        tool,
        resource: None,
        action_id: None,
        shown: None,
        traceparent: None,
        confinement: None,
        ..call.clone()
    });
    if action.is_erased {
        draft.put_action(&action);
    } else {
        erase_payloads(draft, &mut action, false)?;
    }
    // A result that arrived after the user was erased may have left new restrictions in the run.
    let state = draft.get_or_default(&record_key::run_state(&action.call.run.id))?;
    erase_words(draft, &action.call.run.id, state)?;
    Ok(action.into())
}

/// Sets the time at which to try again to erase the action.
fn postpone(draft: &mut Draft<'_>, mut action: Action, until: Option<Timestamp>) -> Reply {
    if std::mem::replace(&mut action.erase_at, until) != until {
        draft.put_action(&action);
    }
    action.into()
}

/// Erases the action's payloads, with the remembered approval and the evidence that came from it.
fn erase_payloads(draft: &mut Draft<'_>, action: &mut Action, keeps_resource: bool) -> DecideResult<()> {
    let id = action.id();
    draft.update(record_key::actions_by_content(&action.call), |identical_ids| {
        identical_ids.retain(|identical| *identical != id)
    })?;
    if action.approval.as_ref().is_some_and(|approval| approval.remember.is_some()) {
        remembered::end_made_by(draft, id, RememberEnd::Erased, None)?;
    }
    remove_payloads(action, keeps_resource);
    draft.put_action(action);
    draft.log_about(action, EventKind::Erased);
    delete_erased_evidence(draft, &action.call.run.id)
}

/// Erases the user's inputs and the restrictions of a run that has no action left to erase. Nothing is erased if the
/// user has added input in the last `days` days.
///
/// A standing run never ends, so it loses only the evidence that has expired, a limited number of rows at a time.
pub fn erase_run(draft: &mut Draft<'_>, id: &RunId, days: u32) -> DecideResult<Reply> {
    require_trusted_clock(draft)?;
    if RunId::is_standing(id.as_str()) {
        return evidence::delete_expired(draft, id).map(|()| Reply::Done);
    }
    let state = draft.get_or_default(&record_key::run_state(id))?;
    // An input with a future date was added before the clock was set back. It does not count as recent, and is erased
    // along with the run's actions.
    let is_recent = |at: Timestamp| (at..at.plus_seconds(days * DAY)).contains(&draft.now);
    let has_recent_input = draft.get(&record_key::input_time(id, state.inputs))?.is_some_and(is_recent);
    if !has_recent_input {
        erase_words(draft, id, state)?;
    }
    Ok(Reply::Done)
}

/// Erases the user's inputs and the restrictions of the run that has this state, if any are left.
pub fn erase_words(draft: &mut Draft<'_>, id: &RunId, mut state: RunState) -> DecideResult<()> {
    let has_input = draft.get(&record_key::input(id, state.inputs))?.is_some();
    let has_restrictions = state.evidence.deleted_restrictions < state.evidence.restrictions;
    if !has_input && !has_restrictions {
        return Ok(());
    }
    for number in 0..=state.inputs {
        draft.delete(record_key::input(id, number));
    }
    restrictions::erase_all(draft, id, &mut state.evidence)?;
    draft.put(record_key::run_state(id), &state);
    draft.log(EventKind::RunErased { run: id.clone() });
    Ok(())
}

/// Stores the last action that the erasure pass for a retention period of `days` has examined.
pub fn save_cursor(draft: &mut Draft<'_>, days: u32, terms: Digest, id: ActionId) -> DecideResult<Reply> {
    draft.put(record_key::erased_through(days), &(terms, id));
    Ok(Reply::Done)
}

/// Stores the last event that the search for runs with erasable inputs has examined.
pub fn save_input_cursor(draft: &mut Draft<'_>, days: u32, terms: Digest, seq: u64) -> DecideResult<Reply> {
    draft.put(record_key::words_erased_through(days), &(terms, seq));
    Ok(Reply::Done)
}

/// Refuses to erase during the pause that follows a large forward jump of the clock.
fn require_trusted_clock(draft: &Draft<'_>) -> DecideResult<()> {
    if draft.is_clock_trusted_to_erase()? {
        return Ok(());
    }
    Err(ProblemKind::Unavailable.because("The clock has stepped far forward, so nothing is erased for a day.").into())
}

/// Removes everything private from the action. `keeps_resource` is set for a rejection whose stop is still in force,
/// because the resource's name is needed to lift that stop.
fn remove_payloads(action: &mut Action, keeps_resource: bool) {
    let call = &*action.call;
    action.call = Arc::new(Call {
        run: Arc::new(Run { user: None, ..Run::clone(&call.run) }),
        resource: call.resource.clone().filter(|_| keeps_resource),
        arguments: Json::of(&serde_json::json!({})),
        amounts: Default::default(),
        salt: [0; 16],
        title: None,
        project: None,
        ..call.clone()
    });
    action.detail = None;
    action.output = None;
    action.undo = None;
    action.preview = None;
    action.preview_digest = None;
    action.erase_at = None;
    action.is_erased = true;
    action.sightings = Vec::new();
    action.claims = ActionClaims::default();
    for finding in &mut action.checks {
        finding.message = None;
        finding.argument = None;
    }
    if let Some(approval) = &mut action.approval {
        approval.remember = None;
        approval.covers = Vec::new();
        for vote in &mut approval.votes {
            vote.note = None;
        }
    }
    if let Some(edit) = &mut action.edit {
        edit.note = None;
    }
    if let Some(receipt) = &mut action.receipt {
        receipt.note = None;
    }
}

/// Deletes the run's oldest evidence rows for as long as they belong to erased actions.
///
/// Rows are deleted in order, so a row can outlive its action while an older action of the run is still kept. The
/// checks ignore such a row.
fn delete_erased_evidence(draft: &mut Draft<'_>, run: &RunId) -> DecideResult<()> {
    let mut log = draft.get_or_default(&record_key::run_state(run))?.evidence;
    while let Some(oldest) = draft.get(&record_key::evidence(run, log.kept.start))? {
        if !draft.action(oldest.action)?.is_none_or(|action| action.is_erased) {
            break;
        }
        draft.delete(record_key::evidence(run, log.kept.start));
        log.kept.start += 1;
        log.bytes = log.bytes.saturating_sub(oldest.bytes);
    }
    draft.update(record_key::run_state(run), |state| state.evidence = log)
}

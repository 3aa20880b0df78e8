//! The marks that a rejection, an expiry or a request for changes leaves for the `retry` check.

use super::draft::{Draft, Step};
use crate::action::Call;
use crate::checks::Finding;
use crate::checks::retry::{self, History};
use crate::records::{self, Key, Stop};

const OTHER_RUNS_SECONDS: u32 = 24 * 60 * 60;

pub(super) fn check(draft: &Draft<'_>, call: &Call) -> Step<Finding> {
    let history = History {
        target: &draft.get_or_default(&records::target(call))?,
        target_stop: &draft.get_or_default(&records::target_stop(call))?,
        tool_stop: &if call.resource.is_none() {
            draft.get_or_default(&records::tool_stop(call))?
        } else {
            Stop::default()
        },
        inputs: draft.get_or_default(&records::run_state(&call.run.id))?.inputs,
    };
    Ok(retry::finding(call, &history, draft.now))
}

pub(super) fn after_rejection(draft: &mut Draft<'_>, call: &Call) -> Step<()> {
    if !call.is_side_effect() {
        return Ok(());
    }
    let (now, inputs) = (draft.now, draft.get_or_default(&records::run_state(&call.run.id))?.inputs);
    draft.update(records::target(call), |target| {
        target.rejected.retain(|_, until| now < *until);
        target.rejected.insert(call.id, now.plus_seconds(OTHER_RUNS_SECONDS));
    })?;
    update_stops(draft, call, |stop| {
        stop.rejected.insert(call.id, inputs);
        stop.unanswered = None;
    })
}

pub(super) fn after_expiry(draft: &mut Draft<'_>, call: &Call) -> Step<()> {
    mark_unanswered(draft, call, records::target_stop(call))
}

/// With no resource, the changed call has other arguments, so the mark goes on the tool.
pub(super) fn after_revision(draft: &mut Draft<'_>, call: &Call) -> Step<()> {
    mark_unanswered(
        draft,
        call,
        if call.resource.is_some() { records::target_stop(call) } else { records::tool_stop(call) },
    )
}

/// Only a person's answer clears the mark. If the next proposal did, the one after it would run unasked.
pub(super) fn after_approval(draft: &mut Draft<'_>, call: &Call) -> Step<()> {
    if !call.is_side_effect() {
        return Ok(());
    }
    update_stops(draft, call, |stop| stop.unanswered = None)
}

/// Removes every mark that this one action left.
pub(super) fn lift(draft: &mut Draft<'_>, call: &Call) -> Step<()> {
    draft.update(records::target(call), |target| {
        target.rejected.remove(&call.id);
    })?;
    update_stops(draft, call, |stop| {
        stop.rejected.remove(&call.id);
        stop.unanswered.take_if(|unanswered| *unanswered == call.id);
    })
}

fn mark_unanswered(draft: &mut Draft<'_>, call: &Call, key: Key<Stop>) -> Step<()> {
    if !call.is_side_effect() {
        return Ok(());
    }
    draft.update(key, |stop| stop.unanswered = Some(call.id))
}

fn update_stops(draft: &mut Draft<'_>, call: &Call, change: impl Fn(&mut Stop)) -> Step<()> {
    draft.update(records::target_stop(call), &change)?;
    if call.resource.is_none() {
        draft.update(records::tool_stop(call), &change)?;
    }
    Ok(())
}

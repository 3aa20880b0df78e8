//! Keeps each tool's tally in step with a decision's events.

use std::collections::BTreeMap;

use super::draft::{Draft, Step};
use crate::action::{Action, Choice};
use crate::checks::Verdict;
use crate::event::{Event, EventKind};
use crate::ids::ActionId;
use crate::records::{self, Key, Records};
use crate::stats::{DECISION_SPANS, Tally};
use crate::status::Status;

/// How many sampled actions wait for a look, and how many of a tool's judged ones are kept in view for suggestions.
const MAX_SAMPLES: usize = 500;
const MAX_JUDGED: usize = 200;

pub(super) fn follow(draft: &mut Draft<'_>) -> Step<()> {
    let is_counted = |event: &&Event| {
        matches!(event.kind, EventKind::Proposed { .. } | EventKind::Voted { .. } | EventKind::Expired)
    };
    for event in Vec::from_iter(draft.events().iter().filter(is_counted).cloned()) {
        let Some(stamp) = event.action else { continue };
        let Some(mut action) = draft.action(stamp.action)?.filter(|action| action.call.undoes.is_none()) else {
            continue;
        };
        match event.kind {
            EventKind::Proposed { .. } => proposed(draft, &mut action)?,
            EventKind::Voted { .. } if stamp.status == Status::WaitingApproval => {}
            EventKind::Voted { decision, .. } => decided(draft, &mut action, decision)?,
            _ => {
                draft.update(key(draft, &action), |tally| tally.expired += u64::from(action.is_legitimate.is_none()))?
            }
        }
    }
    Ok(())
}

fn proposed(draft: &mut Draft<'_>, action: &mut Action) -> Step<()> {
    draft.update(key(draft, action), |tally| {
        (tally.calls, tally.requests) = (tally.calls + 1, tally.requests + u64::from(action.approval.is_some()));
        for (check, verdict) in verdicts(action) {
            let counts = tally.checks.entry(check.to_owned()).or_default();
            counts.evaluated += 1;
            counts.held += u64::from(verdict == Verdict::Hold);
            counts.denied += u64::from(verdict == Verdict::Deny);
        }
    })?;
    // The salt is random, and the agent never sees it.
    let ([a, b, c, d, ..], share) =
        (action.call.salt, draft.policy.tool_of(&action.call).map_or(0.0, |tool| tool.sample));
    let ran_unasked = action.approval.is_none() && matches!(action.status, Status::Executing | Status::Completed);
    if ran_unasked && f64::from(u32::from_be_bytes([a, b, c, d])) < share * 2_f64.powi(32) {
        action.is_sampled = true;
        draft.keep(action);
        draft.update(records::samples(), |samples| remember(samples, action.id(), MAX_SAMPLES))?;
    }
    Ok(())
}

/// A hold that is approved unchanged was a false alarm, and one that is rejected was not. A change says neither.
fn decided(draft: &mut Draft<'_>, action: &mut Action, choice: Choice) -> Step<()> {
    let span = DECISION_SPANS.partition_point(|end| *end <= draft.now.seconds_since(action.proposed_at));
    draft.update(key(draft, action), |tally| {
        match action.is_legitimate {
            // An approval that has been taken back.
            Some(_) => tally.approved = tally.approved.saturating_sub(1),
            None => tally.decided_within.get_mut(span).into_iter().for_each(|count| *count += 1),
        }
        *if choice == Choice::Approve { &mut tally.approved } else { &mut tally.refused } += 1;
    })?;
    judge(draft, action, (choice != Choice::Revise).then_some(choice == Choice::Approve))
}

pub(super) fn judge(draft: &mut Draft<'_>, action: &mut Action, is_legitimate: Option<bool>) -> Step<()> {
    let (was, objection) =
        (action.is_legitimate, if action.status == Status::Denied { Verdict::Deny } else { Verdict::Hold });
    let recount = |count: &mut u64, is_counted: fn(Option<bool>) -> bool| {
        *count = (*count + u64::from(is_counted(is_legitimate))).saturating_sub(is_counted(was).into());
    };
    draft.update(key(draft, action), |tally| {
        if action.is_sampled {
            recount(&mut tally.reviewed, |word| word.is_some());
            recount(&mut tally.misses, |word| word == Some(false));
        }
        // A reviewer's own edit is no call of the agent's, and says nothing of the checks.
        let is_judged = |(_, verdict): &(_, Verdict)| *verdict == objection && action.edit.is_none();
        for (check, _) in verdicts(action).into_iter().filter(is_judged) {
            let counts = tally.checks.entry(check.to_owned()).or_default();
            recount(&mut counts.labelled, |word| word.is_some());
            recount(&mut counts.false_alarms, |word| word == Some(true));
        }
    })?;
    action.is_legitimate = is_legitimate;
    draft.keep(action);
    let judged = records::judged(draft.policy.counted_as(&action.call));
    draft.update(judged, |judged| remember(judged, action.id(), MAX_JUDGED))
}

/// A check with several findings counts once, by its strictest.
fn verdicts(action: &Action) -> BTreeMap<&str, Verdict> {
    let mut verdicts = BTreeMap::new();
    for finding in &action.checks {
        let strictest = verdicts.entry(finding.check.as_str()).or_insert(finding.outcome);
        *strictest = finding.outcome.max(*strictest);
    }
    verdicts
}

fn remember(ids: &mut Vec<ActionId>, id: ActionId, max: usize) {
    ids.retain(|other| *other != id);
    ids.push(id);
    ids.drain(..ids.len().saturating_sub(max));
}

fn key(draft: &Draft<'_>, action: &Action) -> Key<Tally> {
    records::tally(draft.policy.counted_as(&action.call))
}

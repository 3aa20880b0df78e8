//! Updates the statistics of each tool and tenant, called tallies, from the events of a decision. It also picks the
//! actions that are sampled for later review.

use std::collections::BTreeMap;

use crate::checks::covers;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::approval::Choice;
use crate::model::event::{Event, EventKind};
use crate::model::finding::{Finding, Verdict};
use crate::model::status::Status;
use crate::state::record_key;
use crate::state::records::Records;
use crate::state::tally::{DECISION_BUCKET_SECONDS, Tally, TenantTally, tally_name};

/// The number of sampled actions that may wait for review, for each tenant.
const MAX_SAMPLES: usize = 500;
/// The number of judged actions that are remembered for each tool and tenant. Policy suggestions are derived from these
/// actions.
const MAX_JUDGED: usize = 200;
/// The number of tenants whose samples are listed for a person who serves all tenants.
const MAX_SAMPLED_TENANTS: usize = 1000;
/// The number of tenants whose judged actions are listed, for each tool, for a person who serves all tenants.
const MAX_JUDGED_TENANTS: usize = 100;
/// The number of tenants whose calls of a tool are counted only in their own tally. The tool's total is the sum of
/// those tallies and the tool's own. Calls of any further tenant are counted both in the tenant's tally and in the
/// tool's, so that reading the total stays cheap.
const MAX_COUNTED_APART: usize = 32;

/// Counts the proposals, final votes and expiries among the draft's events. Rollbacks are not counted.
pub fn count_events(draft: &mut Draft<'_>) -> DecideResult<()> {
    let is_counted = |event: &&Event| {
        matches!(event.kind, EventKind::Proposed { .. } | EventKind::Voted { .. } | EventKind::Expired)
    };
    for event in Vec::from_iter(draft.events().iter().filter(is_counted).cloned()) {
        let Some(stamp) = event.action else { continue };
        let Some(mut action) = draft.action(stamp.action)?.filter(|action| action.call.undoes.is_none()) else {
            continue;
        };
        match event.kind {
            EventKind::Proposed { .. } => count_proposal(draft, &mut action)?,
            EventKind::Voted { .. } if stamp.status == Status::WaitingApproval => {}
            EventKind::Voted { decision, .. } => count_decision(draft, &mut action, decision)?,
            _ => update_tallies(draft, &action, |tally| tally.expired += u64::from(action.is_legitimate.is_none()))?,
        }
    }
    Ok(())
}

/// Counts a new action and its findings. If the action ran without approval, it may also be sampled for review.
fn count_proposal(draft: &mut Draft<'_>, action: &mut Action) -> DecideResult<()> {
    ensure_tenant_tally(draft, action)?;
    update_tallies(draft, action, |tally| add_proposal(tally, action))?;
    // The salt serves as the random number for sampling. The agent never sees it, so it cannot predict the choice.
    let [a, b, c, d, ..] = action.call.salt;
    let share = draft.policy.tool_for_call(&action.call).map_or(0.0, |tool| tool.sample_rate);
    let ran_unreviewed = action.approval.is_none() && matches!(action.status, Status::Executing | Status::Completed);
    // A sample looks for calls that no check objected to.
    if ran_unreviewed
        && !action.ran_despite_checks()
        && f64::from(u32::from_be_bytes([a, b, c, d])) < share * 2_f64.powi(32)
    {
        action.is_sampled = true;
        draft.put_action(action);
        add_sample(draft, action)?;
    }
    Ok(())
}

/// Adds a new action and its findings to one tally.
pub fn add_proposal(tally: &mut Tally, action: &Action) {
    tally.calls += 1;
    tally.requests += u64::from(action.approval.is_some());
    tally.remembered += u64::from(action.was_remembered());
    for (check, verdict) in verdicts(action) {
        let counts = tally.checks.entry(check.to_owned()).or_default();
        counts.evaluated += 1;
        match verdict {
            Verdict::Pass => {}
            Verdict::Hold | Verdict::Deny if action.observed_by.is_some() => counts.observed += 1,
            // Another check denied the call, so it never waited for anyone.
            Verdict::Hold if action.status == Status::Denied => {}
            Verdict::Hold => counts.held += 1,
            Verdict::Deny => counts.denied += 1,
        }
    }
}

/// Counts the vote that decided an action. A held call that is approved unchanged was a false alarm, and a rejected
/// call was not. A request for changes counts as neither.
fn count_decision(draft: &mut Draft<'_>, action: &mut Action, choice: Choice) -> DecideResult<()> {
    let span = DECISION_BUCKET_SECONDS.partition_point(|end| *end <= draft.now.seconds_since(action.proposed_at));
    update_tallies(draft, action, |tally| {
        match action.is_legitimate {
            // The action was already counted as approved, and this vote withdraws that approval.
            Some(_) => tally.approved = tally.approved.saturating_sub(1),
            None => {
                if let Some(count) = tally.decided_within.get_mut(span) {
                    *count += 1;
                }
            }
        }
        if choice == Choice::Approve {
            tally.approved += 1;
        } else {
            tally.refused += 1;
        }
    })?;
    set_legitimacy(draft, action, (choice != Choice::Revise).then_some(choice == Choice::Approve))
}

/// Records a person's judgement of whether the action was legitimate, and updates the counts of false alarms and
/// misses. Any earlier judgement of the action is subtracted first.
pub fn set_legitimacy(draft: &mut Draft<'_>, action: &mut Action, is_legitimate: Option<bool>) -> DecideResult<()> {
    let was = action.is_legitimate;
    let objection = if action.has_denial() { Verdict::Deny } else { Verdict::Hold };
    let recount = |count: &mut u64, is_counted: fn(Option<bool>) -> bool| {
        *count = (*count + u64::from(is_counted(is_legitimate))).saturating_sub(is_counted(was).into());
    };
    update_tallies(draft, action, |tally| {
        if action.is_sampled {
            recount(&mut tally.reviewed, |judgement| judgement.is_some());
            recount(&mut tally.misses, |judgement| judgement == Some(false));
        }
        // An edited action holds a reviewer's arguments and not the agent's, so it says nothing about false alarms.
        let is_judged = |(_, verdict): &(_, Verdict)| *verdict == objection && action.edit.is_none();
        for (check, _) in verdicts(action).into_iter().filter(is_judged) {
            let counts = tally.checks.entry(check.to_owned()).or_default();
            recount(&mut counts.labelled, |judgement| judgement.is_some());
            recount(&mut counts.false_alarms, |judgement| judgement == Some(true));
        }
    })?;
    action.is_legitimate = is_legitimate;
    draft.put_action(action);
    let tool = tally_name(draft.policy, &action.call);
    let tenant = action.call.run.tenant.as_deref();
    if let Some(tenant) = tenant {
        draft
            .update(record_key::judged_tenants(tool), |all| push_bounded(all, tenant.to_owned(), MAX_JUDGED_TENANTS))?;
    }
    draft.update(record_key::judged_actions(tool, tenant), |judged| push_bounded(judged, action.id(), MAX_JUDGED))
}

/// Removes the action from the lists of samples that wait for review.
pub fn remove_sample(draft: &mut Draft<'_>, action: &Action) -> DecideResult<()> {
    draft.update(record_key::samples(None), |samples| samples.retain(|id| *id != action.id()))?;
    let Some(tenant) = &action.call.run.tenant else { return Ok(()) };
    draft.update(record_key::samples(Some(tenant)), |samples| samples.retain(|id| *id != action.id()))?;
    if draft.get(&record_key::samples(Some(tenant)))?.is_none() {
        draft.update(record_key::sampled_tenants(), |all| all.retain(|other| other != tenant))?;
    }
    Ok(())
}

/// Adds the action to its tenant's list of samples that wait for review.
fn add_sample(draft: &mut Draft<'_>, action: &Action) -> DecideResult<()> {
    let tenant = action.call.run.tenant.as_ref();
    if let Some(tenant) = tenant {
        draft.update(record_key::sampled_tenants(), |all| {
            if !all.contains(tenant) {
                push_bounded(all, tenant.clone(), MAX_SAMPLED_TENANTS);
            }
        })?;
    }
    draft.update(record_key::samples(tenant.map(String::as_str)), |samples| {
        push_bounded(samples, action.id(), MAX_SAMPLES)
    })
}

/// Makes sure that the tenant of a new action has a tally which covers that action.
fn ensure_tenant_tally(draft: &mut Draft<'_>, action: &Action) -> DecideResult<()> {
    let Some(tenant) = &action.call.run.tenant else { return Ok(()) };
    let tool = tally_name(draft.policy, &action.call);
    let own = match draft.get(&record_key::tenant_tally(tool, tenant))? {
        Some(own) if own.first <= action.id() => return Ok(()),
        Some(own) => TenantTally { first: action.id(), ..own },
        None => {
            let mut apart = draft.get_or_default(&record_key::tenants_counted_apart(tool))?;
            let is_apart = apart.len() < MAX_COUNTED_APART;
            if is_apart {
                apart.push(tenant.clone());
                draft.put(record_key::tenants_counted_apart(tool), &apart);
            }
            TenantTally { tally: Tally::default(), first: action.id(), is_apart }
        }
    };
    draft.put(record_key::tenant_tally(tool, tenant), &own);
    Ok(())
}

/// Applies `change` to the tallies that counted the action when it was proposed.
fn update_tallies(draft: &mut Draft<'_>, action: &Action, change: impl Fn(&mut Tally)) -> DecideResult<()> {
    let tool = tally_name(draft.policy, &action.call);
    if let Some(key) = action.call.run.tenant.as_ref().map(|tenant| record_key::tenant_tally(tool, tenant))
        && let Some(mut own) = draft.get(&key)?.filter(|own| own.first <= action.id())
    {
        change(&mut own.tally);
        let is_apart = own.is_apart;
        draft.put_parsed(key, own)?;
        if is_apart {
            return Ok(());
        }
    }
    draft.update(record_key::tally(tool), change)
}

/// Returns each check's verdict on the action. A check with several findings is represented by its strictest finding.
fn verdicts(action: &Action) -> BTreeMap<&str, Verdict> {
    let mut verdicts = BTreeMap::new();
    // `approval.required` is no check, but an observed call that it would have held is counted like one.
    let is_counted = |finding: &&Finding| finding.check != covers::APPROVAL || finding.outcome != Verdict::Pass;
    for finding in action.checks.iter().filter(is_counted) {
        let strictest = verdicts.entry(finding.check.as_str()).or_insert(finding.outcome);
        *strictest = finding.outcome.max(*strictest);
    }
    verdicts
}

/// Moves or adds the item to the end of the list, and keeps only the last `max` items.
fn push_bounded<T: PartialEq>(list: &mut Vec<T>, item: T, max: usize) {
    list.retain(|other| *other != item);
    list.push(item);
    list.drain(..list.len().saturating_sub(max));
}

//! Keeps budgets and workflows consistent with an action's status. An action reserves its cost and its workflow
//! transition while it is unfinished, and then either spends or releases them.

use crate::base::ids::RunId;
use crate::decide::draft::{DecideResult, Draft};
use crate::model::action::Action;
use crate::model::reservations::{BudgetPer, ClaimStage, Reservation};
use crate::model::status::{Reason, Status};
use crate::state::budget::{self, BudgetSubjects, RunningTotal, budget_account_id, window_seconds_of};
use crate::state::record_key;

/// The number of expired running totals that one spend may delete. Each spend adds one total, so deleting several lets
/// a backlog shrink.
const MAX_PRUNED_PER_SPEND: usize = 4;
/// The number of buckets into which a budget's window is divided. The spends of one bucket share a running total, and
/// leave the window together with the last of them.
const BUCKETS_PER_WINDOW: i64 = 10_000;

/// Reserves, spends or releases the action's budget and workflow transition, according to the action's status.
pub fn update_for(draft: &mut Draft<'_>, action: &mut Action) -> DecideResult<()> {
    let was = action.claims.stage;
    let stage = stage_of(action);
    // A cost that has been spent is never refunded, even if the action's outcome changes later.
    let stage = if was == ClaimStage::Spent { was } else { stage };
    for reservation in action.claims.reservations.iter().filter(|_| stage != was) {
        draft.update(record_key::budget_account(&reservation.account), |account| {
            if was == ClaimStage::Reserved {
                account.reserved = &account.reserved - &reservation.amount;
            } else if stage == ClaimStage::Reserved {
                account.reserved = &account.reserved + &reservation.amount;
            }
        })?;
        if stage == ClaimStage::Spent {
            spend(draft, reservation)?;
        }
    }
    if let Some(transition) = action.claims.transition.as_ref().filter(|_| stage != was) {
        draft.update(record_key::workflow_state(&transition.instance), |workflow| {
            workflow.open.retain(|open| *open != action.id());
            if stage == ClaimStage::Reserved {
                workflow.open.push(action.id());
            }
            // An outcome that arrives after a reviewer resolved the action must not undo later transitions.
            let has_moved_on = was == ClaimStage::Free && workflow.state.is_some() && workflow.state != transition.from;
            if action.status == Status::Completed && !has_moved_on {
                workflow.state = Some(transition.to.clone());
            }
        })?;
    }
    if let Some(instance) = &action.claims.within {
        draft.update(record_key::workflow_state(instance), |workflow| {
            workflow.relied_on_by.retain(|other| *other != action.id());
            if matches!(action.status, Status::Executing | Status::Unknown) {
                workflow.relied_on_by.push(action.id());
            }
        })?;
    }
    if !action.claims.is_empty() {
        action.claims.stage = stage;
    }
    Ok(())
}

/// Resets a standing run's per-run budgets to unspent, and its per-run workflows to their initial state.
pub fn reset_run(draft: &mut Draft<'_>, run: &RunId) -> DecideResult<()> {
    let policy = draft.policy;
    let subjects = BudgetSubjects { run: Some(run.as_str()), ..BudgetSubjects::default() };
    for budget in policy.budgets().filter(|budget| budget.per == BudgetPer::Run) {
        for id in budget.limits.keys().filter_map(|currency| budget_account_id(budget, subjects, currency.as_deref())) {
            draft.update(record_key::budget_account(&id), |account| account.written_off = account.total.clone())?;
        }
    }
    for instance in policy.workflows().filter_map(|workflow| workflow.instance(Some(run), None, None)) {
        draft.update(record_key::workflow_state(&instance), |workflow| workflow.state = None)?;
    }
    Ok(())
}

/// Returns whether an action in this status has its cost reserved, spent or released.
fn stage_of(action: &Action) -> ClaimStage {
    match action.status {
        Status::WaitingApproval | Status::Approved | Status::Executing | Status::Unknown => ClaimStage::Reserved,
        Status::Completed | Status::RolledBack => ClaimStage::Spent,
        // The tool ran or may have run, so its cost counts as spent.
        Status::Failed
            if action.may_have_run_and_failed()
                || [Reason::OutOfScope, Reason::UpstreamError].contains(&action.reason) =>
        {
            ClaimStage::Spent
        }
        Status::Failed | Status::Denied | Status::Rejected | Status::Expired | Status::Cancelled | Status::Blocked => {
            ClaimStage::Free
        }
    }
}

/// Adds a reserved amount to what the budget has spent. A budget with a time window also stores running totals,
/// from which the spending inside the window is computed.
fn spend(draft: &mut Draft<'_>, Reservation { account: id, amount, .. }: &Reservation) -> DecideResult<()> {
    let mut account = draft.get_or_default(&record_key::budget_account(id))?;
    let epoch = draft.epoch()?;
    let now = epoch.steady_time(draft.now);
    if let Some(window) = draft.policy.budget(&id.budget).and_then(|budget| window_seconds_of(budget, id)) {
        // Spending from before the budget had a window has no running totals, so it leaves the window all at once.
        if account.kept.is_empty() && epoch.has_lasted(account.last_spent_at, window, draft.now) {
            account.forgotten = account.total.clone();
        }
        for number in account.kept.clone().take(MAX_PRUNED_PER_SPEND) {
            let oldest = budget::running_total(id, number, draft)?;
            if !epoch.has_lasted(oldest.at, window, draft.now) || !draft.is_clock_trusted_to_erase()? {
                break;
            }
            account.forgotten = oldest.total;
            account.kept.start = number + 1;
            draft.delete(record_key::running_total(id, number));
        }
        let bucket_ms = (i64::from(window) * 1000 / BUCKETS_PER_WINDOW).max(1);
        if account.kept.is_empty() || account.last_spent_at.millis() / bucket_ms != now.millis() / bucket_ms {
            account.kept.end += 1;
        }
        let running = RunningTotal { at: now, total: &account.total + amount };
        draft.put_parsed(record_key::running_total(id, account.kept.end - 1), running)?;
    }
    account.total = &account.total + amount;
    account.last_spent_at = now;
    draft.put_parsed(record_key::budget_account(id), account)
}

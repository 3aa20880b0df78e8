//! The stored accounts of a budget, and the calculation of how much of each account is spent, reserved and left.
//!
//! A budget may have a window, such as "200 messages a day". An account of such a budget stores a numbered list of
//! running totals. The amount spent inside the window is the difference between two totals, which a search finds
//! without reading the whole list.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::ids::RunId;
use crate::base::time::Timestamp;
use crate::model::reservations::{BudgetAccountId, BudgetPer};
use crate::policy::Budget;
use crate::state::epoch::Epoch;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::values::amount::Amount;

/// The window of a `per: run` budget in a standing run. A standing run never ends, so without a window its budget would
/// stay used up forever.
const STANDING_WINDOW_SECONDS: u32 = 24 * 60 * 60;

/// The `tenant` in the id of a user's account when the user has no tenant. An empty string is used because `None` marks
/// an account from an older store, which all tenants' users of that name share.
pub(crate) const NO_TENANT: &str = "";

/// The names that could select a budget's account. The budget's `per` setting decides which name is used.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetSubjects<'a> {
    pub run: Option<&'a str>,
    pub agent: Option<&'a str>,
    pub user: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub resource: Option<&'a str>,
}

/// The stored amounts of one budget for one subject, such as one run or one user, in one currency.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetAccount {
    /// The amount set aside for actions whose cost has been neither spent nor released yet.
    pub reserved: Amount,
    /// The sum of everything that has ever been spent from the account.
    pub total: Amount,
    /// The time of the latest spend, in steady time (see `Epoch::steady_time`).
    pub last_spent_at: Timestamp,
    /// The numbers of the [`RunningTotal`] records that are still stored.
    pub kept: std::ops::Range<u64>,
    /// The latest running total that was deleted because it had left the window.
    pub forgotten: Amount,
    /// The value of `total` when the account's standing run was last closed. Spending up to that point no longer
    /// counts.
    pub written_off: Amount,
}

/// The `total` of an account just after the last spend of one bucket of its window, with the steady time of that spend.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningTotal {
    pub at: Timestamp,
    pub total: Amount,
}

/// How much of one budget account is spent, reserved and left.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Balance")]
pub struct BudgetBalance {
    #[serde(flatten)]
    pub account: BudgetAccountId,
    pub window_seconds: Option<u32>,
    pub limit: Amount,
    pub reserved: Amount,
    pub spent: Amount,
    /// The limit, less what is spent and reserved. It can be negative after an override, or after the limit was
    /// lowered.
    pub left: Amount,
}

/// Returns the id of the account that `budget` keeps for these subjects. Returns `None` if the subject that the budget
/// needs is missing, such as the user for a `per: user` budget.
pub fn budget_account_id(
    budget: &Budget,
    subjects: BudgetSubjects<'_>,
    currency: Option<&str>,
) -> Option<BudgetAccountId> {
    let subject = match budget.per {
        BudgetPer::Run => subjects.run?,
        BudgetPer::Agent => subjects.agent?,
        BudgetPer::User => subjects.user?,
        BudgetPer::Tenant => subjects.tenant?,
        BudgetPer::Resource => subjects.resource?,
        BudgetPer::All => "",
    };
    let tenant = match budget.per {
        BudgetPer::User => Some(subjects.tenant.unwrap_or(NO_TENANT).to_owned()),
        BudgetPer::Resource => subjects.tenant.map(str::to_owned),
        BudgetPer::Run | BudgetPer::Agent | BudgetPer::Tenant | BudgetPer::All => None,
    };
    Some(BudgetAccountId {
        budget: budget.name.clone(),
        per: budget.per,
        subject: subject.to_owned(),
        tenant,
        currency: currency.map(str::to_owned),
    })
}

/// Returns the number of seconds for which a spend counts against the account, or `None` if it counts forever.
pub fn window_seconds_of(budget: &Budget, account: &BudgetAccountId) -> Option<u32> {
    let ages_out = account.per == BudgetPer::Run && RunId::is_standing(&account.subject);
    budget.window_seconds.into_iter().chain(ages_out.then_some(STANDING_WINDOW_SECONDS)).min()
}

/// Calculates the balance of one of the budget's accounts at the time `now`.
pub fn account_balance(
    budget: &Budget,
    id: BudgetAccountId,
    records: &dyn Records,
    now: Timestamp,
) -> Result<BudgetBalance, RecordError> {
    let (mut spent, mut reserved) = amounts_in_use(budget, &id, records, now)?;
    // An older store may hold an account for this user name with no tenant. Nobody knows which tenant that account
    // belongs to, so it counts against the user of that name in every tenant.
    if id.per == BudgetPer::User && id.tenant.is_some() {
        let (shared_spent, shared_reserved) =
            amounts_in_use(budget, &BudgetAccountId { tenant: None, ..id.clone() }, records, now)?;
        spent = &spent + &shared_spent;
        reserved = &reserved + &shared_reserved;
    }
    let limit = budget.limits.get(&id.currency).cloned().unwrap_or_default();
    let left = &(&limit - &spent) - &reserved;
    Ok(BudgetBalance { window_seconds: window_seconds_of(budget, &id), account: id, limit, reserved, spent, left })
}

/// Returns the amount that the account has spent within its window, and the amount that it has reserved.
fn amounts_in_use(
    budget: &Budget,
    id: &BudgetAccountId,
    records: &dyn Records,
    now: Timestamp,
) -> Result<(Amount, Amount), RecordError> {
    let account = record_key::budget_account(id).load(records)?.unwrap_or_default();
    let aged_out = match window_seconds_of(budget, id) {
        Some(window) => {
            let epoch = Epoch::load(records)?;
            total_before_window(id, &account, records, |at| epoch.has_lasted(at, window, now))?
        }
        None => Amount::default(),
    };
    Ok((&account.total - &aged_out.max(account.written_off), account.reserved))
}

/// Returns how much the account had spent before its window began.
///
/// The edge of the window is nearly always close to the oldest stored total. The search therefore starts there and
/// doubles its step, and then falls back to a binary search.
fn total_before_window(
    id: &BudgetAccountId,
    account: &BudgetAccount,
    records: &dyn Records,
    is_old: impl Fn(Timestamp) -> bool,
) -> Result<Amount, RecordError> {
    if is_old(account.last_spent_at) {
        return Ok(account.total.clone());
    }
    let (mut total, mut unknown, mut stride) = (account.forgotten.clone(), account.kept.clone(), 1_u64);
    while !unknown.is_empty() {
        let number = unknown.start + (stride - 1).min((unknown.end - unknown.start) / 2);
        let running = running_total(id, number, records)?;
        if is_old(running.at) {
            total = running.total;
            unknown.start = number + 1;
            stride = stride.saturating_mul(2);
        } else {
            unknown.end = number;
        }
    }
    Ok(total)
}

pub(crate) fn running_total(
    id: &BudgetAccountId,
    number: u64,
    records: &dyn Records,
) -> Result<RunningTotal, RecordError> {
    record_key::running_total(id, number)
        .load(records)?
        .ok_or_else(|| RecordError("a budget's history has a gap".to_owned()))
}

//! Shows a person how much of each budget is left.

use std::collections::BTreeSet;

use crate::access::roles::{own_tenants, serves_tenant};
use crate::base::time::Timestamp;
use crate::model::action::Action;
use crate::model::caller::SignedInPerson;
use crate::model::reservations::BudgetPer;
use crate::policy::Policy;
use crate::state::budget::{BudgetBalance, BudgetSubjects, NO_TENANT, account_balance, budget_account_id};
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::state::selector::{LookupError, SubjectSelector, find_selected_run};

/// The most tenants whose balances are listed without being asked for by name.
const MAX_LISTED_TENANTS: usize = 32;

/// Returns the balances that the person may see. They cover the accounts that the selector names, and the accounts that
/// need no name: those with `per: all`, and each agent's.
pub fn budget_balances(
    policy: &Policy,
    person: &SignedInPerson,
    of: &SubjectSelector,
    records: &dyn Records,
    now: Timestamp,
) -> Result<Vec<BudgetBalance>, LookupError> {
    let run = find_selected_run(policy, of, records)?;
    let tenant = run.as_ref().map_or(of.tenant.as_deref(), |run| run.tenant.as_deref());
    let user = run.as_ref().map_or(of.user.as_deref(), |run| run.user.as_deref());
    let named = BudgetSubjects {
        run: run.as_ref().map(|run| run.id.as_str()),
        agent: None,
        user,
        tenant,
        resource: of.resource.as_deref(),
    };
    let mut balances = Vec::new();
    for budget in policy.budgets() {
        // A `per: agent` or `per: all` account adds up several tenants' spending, so only a person who serves all
        // tenants may see it.
        let belongs_to_one_tenant =
            [BudgetPer::Run, BudgetPer::User, BudgetPer::Tenant, BudgetPer::Resource].contains(&budget.per);
        let agents = policy.agent_names().filter(|agent| run.as_ref().is_none_or(|run| run.agent == *agent));
        let subjects = if budget.per == BudgetPer::Agent {
            agents.map(|agent| BudgetSubjects { agent: Some(agent), ..named }).collect()
        } else {
            vec![named]
        };
        let accounts = subjects.iter().flat_map(|subjects| {
            budget.limits.keys().filter_map(|currency| budget_account_id(budget, *subjects, currency.as_deref()))
        });
        for account in accounts.filter(|_| serves_tenant(policy, person, tenant.filter(|_| belongs_to_one_tenant))) {
            let mut balance = account_balance(budget, account, records, now)?;
            balance.account.tenant.take_if(|tenant| tenant == NO_TENANT);
            balances.push(balance);
        }
    }
    Ok(balances)
}

/// Returns the balances of the `per: tenant` budgets for a bounded number of tenants. These are the person's own tenants
/// or, for a person who serves all, the tenants that the statistics list.
pub fn tenant_balances(
    policy: &Policy,
    person: &SignedInPerson,
    records: &dyn Records,
    now: Timestamp,
) -> Result<Vec<BudgetBalance>, RecordError> {
    let budgets = Vec::from_iter(policy.budgets().filter(|budget| budget.per == BudgetPer::Tenant));
    let mut tenants = BTreeSet::new();
    match own_tenants(policy, person) {
        Some(own) => tenants.extend(own),
        None if budgets.is_empty() => {}
        None => {
            for tool in policy.tools() {
                tenants.extend(record_key::tenants_counted_apart(&tool.name).load(records)?.unwrap_or_default());
            }
        }
    }
    let mut balances = Vec::new();
    for tenant in tenants.iter().take(MAX_LISTED_TENANTS) {
        let subjects = BudgetSubjects { run: None, agent: None, user: None, tenant: Some(tenant), resource: None };
        for budget in &budgets {
            let accounts = budget.limits.keys().filter_map(|it| budget_account_id(budget, subjects, it.as_deref()));
            for account in accounts {
                balances.push(account_balance(budget, account, records, now)?);
            }
        }
    }
    Ok(balances)
}

/// Updates a waiting or approved action to show what its budgets would have left if it ran now. The updated action is
/// for display only, and must not be stored.
pub fn refresh_budget_figures(
    policy: &Policy,
    action: &mut Action,
    records: &dyn Records,
    now: Timestamp,
) -> Result<(), RecordError> {
    if !action.status.is_pending() {
        return Ok(());
    }
    for reservation in &mut action.claims.reservations {
        if let Some(budget) = policy.budget(&reservation.account.budget) {
            // The budget's balance already includes the amount that this action has reserved.
            let balance = account_balance(budget, reservation.account.clone(), records, now)?;
            reservation.left = balance.left;
            reservation.limit = balance.limit;
        }
    }
    Ok(())
}

//! This module renders the budgets on the Policy page, with their balances and a form to look up anyone else's.

use maud::{Markup, html};
use trainstop_core::model::reservations::BudgetPer;
use trainstop_core::policy::Budget;
use trainstop_core::state::budget::BudgetBalance;
use trainstop_core::state::selector::SubjectSelector;
use trainstop_core::{Problem, ProblemKind};

use super::text::untrusted;
use super::visitor::Visitor;
use super::words;
use crate::text::format_exact_duration;

/// The name and the label of each field of the form, and the kinds of budget that need the field.
const FIELDS: [(&str, &str, &[BudgetPer]); 4] = [
    ("tenant", "Tenant", &[BudgetPer::Tenant, BudgetPer::User, BudgetPer::Resource]),
    ("user", "User", &[BudgetPer::User]),
    ("resource", "Resource", &[BudgetPer::Resource]),
    ("run", "Run", &[BudgetPer::Run]),
];

pub fn section(visitor: &Visitor) -> Result<Markup, Problem> {
    let (policy, admin, query) = (visitor.gate.policy(), visitor.gate.admin(), visitor.query());
    let [tenant, user, resource, run_id] = FIELDS.map(|(name, ..)| query.get(name).map(str::to_owned));
    let is_lookup = FIELDS.iter().any(|(name, ..)| query.get(name).is_some());
    let (mut balances, refusal) =
        match admin.balances(&visitor.caller, &SubjectSelector { run_id, user, tenant, resource }) {
            Ok(balances) => (balances, None),
            Err(problem) if problem.kind == ProblemKind::NotFound => (Vec::new(), Some(problem.detail)),
            Err(problem) => return Err(problem),
        };
    if !is_lookup {
        balances.extend(admin.tenant_balances(&visitor.caller)?);
    }
    let fields = FIELDS.iter().filter(|(.., kinds)| policy.budgets().any(|budget| kinds.contains(&budget.per)));
    let fields = Vec::from_iter(fields);
    Ok(html! {
        section #budgets {
            h2 { "Budgets" }
            @if let Some(refusal) = refusal { p.note.bad role="alert" { (words::message(&refusal)) } }
            ul.rows { @for budget in policy.budgets() { li { (row(budget, &balances)) } } }
            @if !fields.is_empty() {
                form #whose action="/policy#budgets" autocomplete="off" {
                    @for (name, label, _) in fields { label { (label) input name=(name) value=(query.text(name)) autocapitalize="off"; } }
                    button { "Show the balance" }
                }
            }
        }
    })
}

fn row(budget: &Budget, balances: &[BudgetBalance]) -> Markup {
    let limits =
        Vec::from_iter(budget.limits.iter().map(|(currency, limit)| with_currency(limit, currency.as_deref())));
    let own = Vec::from_iter(balances.iter().filter(|balance| balance.account.budget == budget.name));
    html! {
        div.row {
            span.title.whole { (budget.name) }
            span.dim {
                (limits.join(", "))
                @if budget.per == BudgetPer::All { " in all" } @else { " per " (budget.per) }
                @if let Some(window) = budget.window_seconds { ", in any period of " (format_exact_duration(window)) }
            }
            @if !own.is_empty() { div.balances { @for one in own { (balance(one)) } } }
        }
    }
}

fn balance(BudgetBalance { account, limit, left, .. }: &BudgetBalance) -> Markup {
    html! {
        div {
            @if !account.subject.is_empty() { (untrusted(&account.subject)) ": " }
            strong { (with_currency(left, account.currency.as_deref())) } " left"
            meter value=(left.to_string()) max=(limit.to_string()) aria-label={ "Left of " (account.budget) } {}
        }
    }
}

fn with_currency(amount: &impl std::fmt::Display, currency: Option<&str>) -> String {
    currency.map_or_else(|| amount.to_string(), |currency| format!("{amount} {currency}"))
}

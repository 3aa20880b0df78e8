//! This module renders a card's context: the budgets and workflow step that the action uses, who asked for the action,
//! and related earlier actions.

use maud::{Markup, html};
use trainstop_core::model::reservations::Reservation;
use trainstop_core::report::review_context::{ReviewContext, UserMessage};
use trainstop_core::values::amount::{Amount, Currency};
use trainstop_core::{Action, Policy};

use crate::web::text::{shortened, timestamp, untrusted};
use crate::web::words;

const FOLD_AFTER_CHARS: usize = 400;

pub fn effects(action: &Action) -> Markup {
    html! {
        @if !action.claims.is_empty() {
            section #effects data-live {
                h2 { "What it uses" }
                dl.facts {
                    @for reservation in &action.claims.reservations { (budget(reservation, action.status.is_pending())) }
                    @if let Some(step) = &action.claims.transition {
                        dt { a href="/policy#workflows" { (step.instance.workflow) } }
                        dd { "moves from " strong { (untrusted(step.from.as_deref().unwrap_or("a state that could not be read"))) } " to " strong { (step.to) } }
                    }
                }
            }
        }
    }
}

pub fn requester(
    action: &Action,
    policy: &Policy,
    ReviewContext { user_messages: said, rejected, identical: twins }: &ReviewContext,
) -> Markup {
    let (call, run) = (&action.call, &action.call.run);
    html! {
        section {
            h2 { "Who asks" }
            @for earlier in rejected { p.note.warn { "A reviewer rejected " (link(earlier, policy)) ", on the same thing, " (timestamp(earlier.proposed_at)) "." } }
            @for twin in twins { p.note.warn { "The very same call was made " (timestamp(twin.proposed_at)) ": " (link(twin, policy)) " " (words::status_chip(twin.status)) } }
            dl.facts {
                dt { "Agent" } dd { (untrusted(&run.agent)) }
                @for (label, value) in [("For", &run.user), ("Tenant", &run.tenant), ("About", &call.resource)] {
                    @if let Some(value) = value { dt { (label) } dd { (untrusted(value)) } }
                }
                dt { "Asked" } dd { (timestamp(action.proposed_at)) }
                @for UserMessage { text, at } in said { dt { @if at.is_some() { "Last said" } @else { "Task" } } dd { (quoted(text)) } }
            }
            a.more href=(words::path_of_run(action)) { "See the whole run" }
        }
    }
}

/// Renders text as a quotation. Long text is shortened, and the full text is in a section that the reader can expand.
pub fn quoted(text: &str) -> Markup {
    html! {
        blockquote { (if text.chars().nth(FOLD_AFTER_CHARS).is_some() { shortened(text, FOLD_AFTER_CHARS) } else { untrusted(text) }) }
        @if text.chars().nth(FOLD_AFTER_CHARS).is_some() { details { summary { "All of it" } blockquote { (untrusted(text)) } } }
    }
}

fn link(action: &Action, policy: &Policy) -> Markup {
    html! { a href=(words::path_of(action)) { (shortened(&words::consequence(action, policy), 80)) } }
}

/// Renders a budget's balance before and after the action. The figures are current while the action is pending, and
/// afterwards are those that were recorded at the time.
fn budget(Reservation { account, amount, limit, left }: &Reservation, is_pending: bool) -> Markup {
    let currency = account.currency.as_deref().and_then(Currency::parse);
    let show = |amount: &Amount| currency.map_or_else(|| amount.to_string(), |currency| currency.display(amount));
    html! {
        dt { (account.budget) }
        dd {
            (show(&(left + amount))) " left before, " strong { (show(left)) " after" } span.dim { ", of " (show(limit)) @if !is_pending { ", at the time" } }
            meter value=((limit - left).to_string()) max=(limit.to_string()) aria-label={ "Used of " (account.budget) } {}
        }
    }
}

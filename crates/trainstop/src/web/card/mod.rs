//! This module renders an action's card: the page that shows exactly what will run, and what a reviewer needs in order
//! to judge it.

mod arguments;
mod change;
mod context;
mod decision;
mod diff;
mod edited;
mod reasons;
mod remember;
mod traffic;

use axum::response::{Html, IntoResponse};
use maud::{Markup, html};
use trainstop_core::report::change::CallView;
use trainstop_core::{ActionId, Risk};

use super::signin::STEP_UP_FAILED;
use super::text::{shortened, untrusted};
use super::visitor::{FormFields, PageResult, Visitor};
use super::{changes, layout, words};
use crate::door::request::PathParameter;

pub use self::context::quoted;

/// The reason why a form was refused, and the form's fields, so that the page can show again what the reviewer typed.
#[derive(Clone, Copy)]
pub struct RefusedForm<'a>(pub &'a str, pub &'a FormFields);

pub async fn page(PathParameter(id): PathParameter, visitor: Visitor) -> PageResult {
    // The page's script polls with `?part=1`, and needs only the parts of the card that can change.
    if visitor.query().get("part").is_some() {
        let action = visitor.gate.review_queries().action_to_show(&visitor.caller, id.parse()?).await?.action;
        let policy = visitor.gate.policy();
        let parts = html! { (head(&CallView::of(&action, &policy))) (context::effects(&action)) (decision::panel(&visitor, &action, None)?) };
        return Ok(Html(parts.into_string()).into_response());
    }
    render(&visitor, id.parse()?, None).await
}

pub async fn render(visitor: &Visitor, id: ActionId, refused: Option<RefusedForm<'_>>) -> PageResult {
    let action = visitor.gate.review_queries().action_to_show(&visitor.caller, id).await?.action;
    let (policy, background) =
        (visitor.gate.policy(), visitor.gate.review_queries().context(&visitor.caller, &action)?);
    let changes = changes::section(visitor, &action).await?;
    let original = edited::AgentsCall::load(visitor, &action).await;
    let view = CallView::of(&action, &policy);
    let wants_exact = visitor.query().get("exact").is_some();
    let main = html! {
        article.card data-poll={ (words::path_of(&action)) "?part=1" @if visitor.query().get(STEP_UP_FAILED).is_some() { "&" (STEP_UP_FAILED) "=1" } } {
            (head(&view))
            div.story {
                (reasons::section(&view))
                (edited::section(&view, original.as_ref()))
                @if !action.call.is_restore() { (arguments::section(&view, original.as_ref(), wants_exact)) }
                (changes)
                (context::effects(&action))
                (context::requester(&action, &policy, &background))
                (reasons::passed_checks(&action))
            }
            (decision::panel(visitor, &action, refused)?)
        }
    };
    let last_decision = super::queue::last_decision(visitor, id).await;
    layout::page(visitor, action.call.public_tool_name(), html! { (last_decision) (main) })
}

fn head(view: &CallView<'_>) -> Markup {
    let (action, call) = (view.action, &view.action.call);
    let is_final = call.risk >= Some(Risk::External) && action.status.is_pending();
    html! {
        header #head data-live data-version=(action.status) {
            h1 { (shortened(&view.consequence(), 200)) }
            @if let Some(title) = view.further_title() { p.subtitle { (shortened(title, 200)) } }
            p.chips {
                (words::status_chip(action.status))
                @if let Some(server) = view.server() { span.chip { "On " (untrusted(server)) } }
                @else if call.is_from_hook() { span.chip { "On the agent's machine" } }
                @if let Some(environment) = words::environment(action) { span.chip { (untrusted(environment)) } }
                @if call.risk == Some(Risk::Critical) { span.chip.bad { "Critical" } }
                @if is_final { span.chip.bad { "Cannot be undone" } }
                @if call.risk == Some(Risk::Reversible) && action.status.is_pending() { span.chip { "Can be undone" } }
            }
            @if !action.status.is_open() && action.approval.is_some() { a #to-outcome .more href="#decision" { "Go to the outcome" } }
        }
    }
}

//! This module renders an action's card: the page that shows exactly what will run, and what a reviewer needs in order
//! to judge it.

mod arguments;
mod context;
mod decision;
mod remember;
mod traffic;

use axum::response::{Html, IntoResponse};
use maud::{Markup, html};
use trainstop_core::model::finding::{Finding, Verdict};
use trainstop_core::{Action, ActionId, Risk, Status};

use super::signin::STEP_UP_FAILED;
use super::text::untrusted;
use super::visitor::{FormFields, PageResult, Visitor};
use super::{changes, layout, words};
use crate::door::request::PathParameter;

pub use self::context::quoted;
pub use self::traffic::view_of as traffic_view_of;

/// The reason why a form was refused, and the form's fields, so that the page can show again what the reviewer typed.
#[derive(Clone, Copy)]
pub struct RefusedForm<'a>(pub &'a str, pub &'a FormFields);

pub async fn page(PathParameter(id): PathParameter, visitor: Visitor) -> PageResult {
    // The page's script polls with `?part=1`, and needs only the parts of the card that can change.
    if visitor.query().get("part").is_some() {
        let action = visitor.gate.review_queries().action_to_show(&visitor.caller, id.parse()?).await?.action;
        let parts = html! { (head(&action)) (context::effects(&action)) (decision::panel(&visitor, &action, None)?) };
        return Ok(Html(parts.into_string()).into_response());
    }
    render(&visitor, id.parse()?, None).await
}

pub async fn render(visitor: &Visitor, id: ActionId, refused: Option<RefusedForm<'_>>) -> PageResult {
    let action = visitor.gate.review_queries().action_to_show(&visitor.caller, id).await?.action;
    let (policy, background) =
        (visitor.gate.policy(), visitor.gate.review_queries().context(&visitor.caller, &action)?);
    let changes = changes::section(visitor, &action).await?;
    let main = html! {
        article.card data-poll={ (words::path_of(&action)) "?part=1" @if visitor.query().get(STEP_UP_FAILED).is_some() { "&" (STEP_UP_FAILED) "=1" } } {
            (head(&action))
            div.story {
                (findings(&action))
                @if !action.call.is_restore() { (arguments::section(&action, &policy)) }
                (changes)
                (context::effects(&action))
                (context::requester(&action, &background))
            }
            (decision::panel(visitor, &action, refused)?)
        }
    };
    layout::page(visitor, action.call.public_tool_name(), main)
}

fn head(action: &Action) -> Markup {
    let call = &action.call;
    let is_final = call.risk >= Some(Risk::External) && action.status.is_pending();
    html! {
        header #head data-live data-version=(action.status) {
            h1 { (words::heading(action, 200)) }
            p.chips {
                (words::status_chip(action.status))
                span.chip { (untrusted(&call.environment)) }
                @if call.risk == Some(Risk::Critical) { span.chip.bad { "Critical" } }
                @if is_final { span.chip.bad { "Cannot be undone" } }
                @if call.risk == Some(Risk::Reversible) && action.status.is_pending() { span.chip { "Can be undone" } }
            }
        }
    }
}

fn findings(action: &Action) -> Markup {
    let is_plain_pass = |finding: &&Finding| {
        finding.outcome == Verdict::Pass && finding.overridden_by.is_none() && finding.remembered.is_none()
    };
    let (passed, others): (Vec<_>, Vec<_>) = action.checks.iter().partition(is_plain_pass);
    let mut passed = Vec::from_iter(passed.into_iter().map(|finding| finding.check.as_str()));
    passed.dedup();
    let is_refused = matches!(action.status, Status::Denied | Status::Blocked);
    let was_asked = action.approval.is_some() && action.call.undoes.is_none();
    html! {
        section {
            h2 { @if is_refused { "Why it was refused" } @else if was_asked { "Why a person is needed" } @else { "Checks" } }
            @if let Some(admin) = action.observed_by.as_ref().filter(|_| action.ran_despite_checks()) {
                p { "It ran only because " strong { (untrusted(admin)) } " was observing the agent. Otherwise it would have " @if action.has_denial() { "been denied:" } @else { "waited for a person:" } }
            }
            @for finding in &others {
                p.note.bad[finding.outcome == Verdict::Deny].warn[finding.outcome != Verdict::Deny] {
                    @if let Some(person) = &finding.overridden_by { strong { (untrusted(person)) " has switched off " code { (finding.check) } ". " } }
                    @if let Some(id) = &finding.remembered { (remember::source_of(id)) }
                    (words::message(finding.message.as_deref().unwrap_or_default()))
                }
            }
            @if let Some(edit) = &action.edit {
                p.note { (untrusted(&edit.editors.join(", "))) " edited " a href={ "/actions/" (edit.of) } { "what the agent asked for" } "." }
            } @else if others.is_empty() && is_refused {
                p.note.bad { (words::message(action.detail.as_deref().unwrap_or("It no longer fits the policy."))) }
            } @else if others.is_empty() && was_asked {
                p.note { "Every call of " code { (action.call.tool) } " needs a person. No check objects to this one." }
            }
            @if !passed.is_empty() {
                details { summary { (passed.len()) @if passed.len() == 1 { " check" } @else { " checks" } " passed" } p.dim { (passed.join(", ")) } }
            }
        }
    }
}

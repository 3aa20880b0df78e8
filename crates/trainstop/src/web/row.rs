//! This module renders an action as a row of a list.

use maud::{Markup, html};
use serde_json::{Map, Value};
use trainstop_core::model::finding::Verdict;
use trainstop_core::{Action, Risk, Status};

use super::text::{shortened, time_left, timestamp};
use super::visitor::Visitor;
use super::words;

/// The size of the largest arguments that are parsed for a row's summary. Larger arguments are left out of the row.
const MAX_SUMMARIZED_BYTES: usize = 16 << 10;

pub fn rows(visitor: &Visitor, actions: &[Action], with_status: bool) -> Markup {
    html! {
        @if !actions.is_empty() {
            ul.rows { @for action in actions { li id=(action.id()) { (row(visitor, action, with_status)) } } }
        }
    }
}

pub fn row(visitor: &Visitor, action: &Action, with_status: bool) -> Markup {
    let call = &action.call;
    let objection = action
        .checks
        .iter()
        .find(|finding| finding.outcome != Verdict::Pass)
        .and_then(|finding| finding.message.as_ref());
    html! {
        a.row href=(words::path_of(action)) {
            span.title { (shortened(&words::consequence(action, &visitor.gate.policy()), 90)) }
            span.when {
                @match action.approval.as_ref().filter(|_| !with_status && action.status.is_pending()) {
                    Some(approval) => (time_left(approval.expires_at)),
                    None => (timestamp(action.proposed_at)),
                }
            }
            span.gist { (call_summary(action)) }
            span.meta {
                @if with_status { (words::status_chip(action.status)) }
                @if action.ran_despite_checks() { span.chip.warn { @if action.has_denial() { "Would be denied" } @else { "Would ask" } } }
                @if call.risk == Some(Risk::Critical) { span.chip.bad { "Critical" } }
                span { (shortened(&call.run.agent, 40)) @if let Some(user) = &call.run.user { " for " (shortened(user, 40)) } " · " (shortened(&call.environment, 40)) }
            }
            @if let Some(objection) = objection.filter(|_| action.status.is_pending() || action.status == Status::Denied || action.ran_despite_checks()) {
                span.why { (words::message(&crate::text::truncate_with_ellipsis(objection, 140))) }
            }
        }
    }
}

/// Renders a one-line summary of a call: its amounts, followed by its shortest arguments.
fn call_summary(action: &Action) -> Markup {
    let call = &action.call;
    let small = Some(&call.arguments).filter(|arguments| arguments.as_str().len() <= MAX_SUMMARIZED_BYTES);
    if let Some(view) = small.and_then(|_| super::card::traffic_view_of(action)) {
        return html! { span { (shortened(&view.summary(), 140)) } };
    }
    let arguments = small.and_then(|arguments| arguments.parse::<Map<String, Value>>().ok()).unwrap_or_default();
    let mut pairs = Vec::from_iter(
        arguments
            .iter()
            .filter(|(name, _)| !call.amounts.contains_key(*name))
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))),
    );
    let is_questioned = |name: &String| action.checks.iter().any(|finding| finding.argument.as_ref() == Some(name));
    pairs.sort_by_key(|(name, value)| (value.len() / 40, !is_questioned(name)));
    html! {
        @for amount in call.amounts.values().take(2) { strong { (shortened(amount, 40)) } " " }
        @for (name, value) in pairs.iter().take(3) { span { span.dim { (shortened(name, 24)) " " } (shortened(value, 60)) } " " }
    }
}

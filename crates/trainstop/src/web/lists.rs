//! This module renders the three lists of actions: the inbox, the actions that are in doubt, and the history.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde_json::{Map, Value};
use trainstop_core::model::finding::Verdict;
use trainstop_core::{Action, ActionId, Risk, Status};
use trainstop_engine::Filter;
use trainstop_store::{Scan, now};
use url::form_urlencoded::Serializer;

use super::text::{shortened, time_left, timestamp};
use super::visitor::{PageResult, Visitor};
use super::{layout, words};
use crate::door::request::time_filter;

/// The size of the largest arguments that are parsed for a row's summary. Larger arguments are left out of the row.
const MAX_SUMMARIZED_BYTES: usize = 16 << 10;

/// The name, the label and the example of each filter that is typed into the history's form.
const TYPED_FILTERS: [(&str, &str, &str); 5] = [
    ("agent", "Agent", ""),
    ("user", "User", ""),
    ("tenant", "Tenant", ""),
    ("since", "Since (UTC)", "2030-01-31"),
    ("until", "Before (UTC)", "2030-01-31T09:00:00Z"),
];

/// Lists the actions that are waiting for approval. The oldest comes first, so that a new action does not move the
/// existing rows.
pub async fn inbox(visitor: Visitor) -> PageResult {
    queue(
        &visitor,
        Status::WaitingApproval,
        "Inbox",
        ("Nothing is waiting for you.", "New requests appear here by themselves."),
    )
    .await
}

pub async fn in_doubt(visitor: Visitor) -> PageResult {
    queue(
        &visitor,
        Status::Unknown,
        "In doubt",
        ("No outcome is in doubt.", "A call that got no clear answer would be listed here."),
    )
    .await
}

pub async fn history(visitor: Visitor) -> PageResult {
    let query = visitor.query();
    if let Ok(id) = query.text("q").parse::<ActionId>() {
        return Ok(Redirect::to(&format!("/actions/{id}")).into_response());
    }
    let scan = Scan {
        status: Status::from_word(query.text("status")),
        cursor: query.text("cursor").parse().ok(),
        agent: query.get("agent"),
        user: query.get("user"),
        tenant: query.get("tenant"),
        since: time_filter("since", query.get("since"))?,
        until: time_filter("until", query.get("until"))?,
        ..Scan::default()
    };
    let page =
        visitor.gate.actions(&visitor.caller, Filter { scan, tool: query.get("tool"), text: query.get("q") }).await?;
    let older = page.next.map(|next| {
        let names = ["q", "status", "tool"].into_iter().chain(TYPED_FILTERS.map(|(name, ..)| name));
        let kept = names.filter_map(|name| Some((name, query.get(name)?)));
        Serializer::for_suffix("?".to_owned(), 1).extend_pairs(kept).append_pair("cursor", &next.to_string()).finish()
    });
    let main = html! {
        h1 { "History" }
        form.filters role="search" {
            input #search type="search" name="q" value=(query.text("q")) placeholder="An address, an order, a person…" aria-label="Search";
            select name="status" aria-label="Status" {
                option value="" { "Any status" }
                @for status in Status::ALL { option value=(status) selected[scan.status == Some(*status)] { (words::status_name(*status).0) } }
            }
            select name="tool" aria-label="Tool" {
                option value="" { "Any tool" }
                @for tool in visitor.gate.policy().tools() { option selected[query.text("tool") == tool.name] { (tool.name) } }
            }
            div.typed {
                @for (name, label, example) in TYPED_FILTERS {
                    label { (label) input name=(name) value=(query.text(name)) placeholder=(example) autocapitalize="off"; }
                }
            }
            button { "Search" }
        }
        @if page.actions.is_empty() { p.empty { @if older.is_some() { "Nothing in this stretch of the history fits." } @else { "Nothing fits." } } }
        (rows(&page.actions, true))
        @if let Some(older) = older { a.button.onward href=(older) { "Look further back" } }
    };
    layout::page(&visitor, "History", main)
}

async fn queue(visitor: &Visitor, status: Status, title: &str, (nothing, hint): (&str, &str)) -> PageResult {
    let scan = Scan {
        status: Some(status),
        cursor: visitor.query().text("cursor").parse().ok(),
        oldest_first: true,
        ..Scan::default()
    };
    let mut page = visitor.gate.actions(&visitor.caller, Filter { scan, ..Filter::default() }).await?;
    page.actions.retain(|action| action.deadline().is_none_or(|deadline| now() < deadline));
    let main = html! {
        div.heading {
            h1 { (title) }
            @if visitor.gate.halts().may_begin(&visitor.caller) { a.button.stop href="/halts" { "Halt…" } }
        }
        div #list data-live data-poll=(visitor.path_and_query) {
            @if page.actions.is_empty() { div.empty { p { strong { (nothing) } } p { (hint) } } }
            (rows(&page.actions, false))
            @if let Some(next) = page.next { a.button.onward href={ "?cursor=" (next) } { "Show newer ones" } }
        }
    };
    layout::page(visitor, title, main)
}

pub fn rows(actions: &[Action], with_status: bool) -> Markup {
    html! {
        @if !actions.is_empty() {
            ul.rows { @for action in actions { li id=(action.id()) { (row(action, with_status)) } } }
        }
    }
}

pub fn row(action: &Action, with_status: bool) -> Markup {
    let call = &action.call;
    let objection = action
        .checks
        .iter()
        .find(|finding| finding.outcome != Verdict::Pass)
        .and_then(|finding| finding.message.as_ref());
    html! {
        a.row href=(words::path_of(action)) {
            span.title { (words::heading(action, 90)) }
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

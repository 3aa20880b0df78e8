//! This module renders the three lists of actions: the inbox, the actions that are in doubt, and the history.

use axum::response::{IntoResponse, Redirect};
use maud::html;
use trainstop_core::{ActionId, Status};
use trainstop_engine::Filter;
use trainstop_store::{Scan, now};
use url::form_urlencoded::Serializer;

use super::row::rows;
use super::visitor::{PageResult, Visitor};
use super::{layout, words};
use crate::door::request::time_filter;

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
        (rows(&visitor, &page.actions, true))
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
            (rows(visitor, &page.actions, false))
            @if let Some(next) = page.next { a.button.onward href={ "?cursor=" (next) } { "Show newer ones" } }
        }
    };
    layout::page(visitor, title, main)
}

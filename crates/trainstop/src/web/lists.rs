//! This module renders the inbox, and the list of the actions that are in doubt.

use maud::html;
use trainstop_core::Status;
use trainstop_engine::Filter;
use trainstop_store::{Scan, now};

use super::layout;
use super::row::rows;
use super::visitor::{PageResult, Visitor};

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

//! This module renders the History page, which lists every action and has a form to filter them.
//!
//! Only the browser knows the reader's time zone. The URL therefore holds instants, in `since` and `until`, and
//! `assets/pages.js` converts between those and the form's days. That script also groups the rows by day.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use trainstop_core::{Action, ActionId, Policy, Problem, ProblemKind, Status, Timestamp};
use trainstop_engine::Filter;
use trainstop_store::{Page, Scan};
use url::form_urlencoded::Serializer;

use super::text::timestamp;
use super::visitor::{FormFields, PageResult, Visitor};
use super::{layout, row, words};
use crate::door::request::{invalid, time_filter};

const FILTERS: [&str; 8] = ["q", "since", "until", "agent", "user", "tenant", "tool", "status"];
/// The value of `status` that selects the calls which ran only because their agent was observed.
pub const WOULD_STOP: &str = "would_stop";

pub async fn page(visitor: Visitor) -> PageResult {
    let query = visitor.query();
    if let Ok(id) = query.text("q").parse::<ActionId>() {
        return Ok(Redirect::to(&format!("/actions/{id}")).into_response());
    }
    let (status, found) = match find(&visitor, &query).await {
        Ok(page) => (StatusCode::OK, results(&visitor, &page, &query)),
        // The form stays on the page, so that the person can correct the filter.
        Err(problem) if problem.kind == ProblemKind::InvalidRequest => {
            (StatusCode::BAD_REQUEST, html! { p.note.bad role="alert" { (words::message(&problem.detail)) } })
        }
        Err(problem) => return Err(problem.into()),
    };
    let main = html! { h1 { "History" } (form(&visitor.gate.policy(), &query)) (found) };
    Ok((status, layout::page(&visitor, "History", main)?).into_response())
}

async fn find(visitor: &Visitor, query: &FormFields) -> Result<Page, Problem> {
    let only = (query.text("status") == WOULD_STOP).then_some(Action::ran_despite_checks as fn(&Action) -> bool);
    let word = query.get("status").filter(|word| *word != WOULD_STOP);
    let status =
        word.map(|word| Status::from_word(word).ok_or_else(|| invalid("There is no such status."))).transpose()?;
    let (since, until) = (time_filter("since", query.get("since"))?, time_filter("until", query.get("until"))?);
    if since.zip(until).is_some_and(|(since, until)| since >= until) {
        return Err(invalid("The first day must not be after the last day."));
    }
    let scan = Scan {
        status,
        cursor: query.text("cursor").parse().ok(),
        agent: query.get("agent"),
        user: query.get("user"),
        tenant: query.get("tenant"),
        since,
        until,
        ..Scan::default()
    };
    visitor.gate.actions(&visitor.caller, Filter { scan, tool: query.get("tool"), text: query.get("q"), only }).await
}

fn form(policy: &Policy, query: &FormFields) -> Markup {
    let instant = |name| query.get(name).and_then(Timestamp::parse_day_or_time);
    let name_field = |name, label, list: Option<&str>| {
        html! { label { (label) input name=(name) value=(query.text(name)) list=[list] autocapitalize="off" spellcheck="false"; } }
    };
    let mut tools = Vec::from_iter(policy.tools().into_iter().map(|tool| tool.name.as_str()));
    // The history can hold a tool that the policy no longer has.
    let unlisted = query.get("tool").filter(|tool| !tools.contains(tool));
    tools.extend(unlisted);
    html! {
        // With `autocomplete` on, Back would fill the form with the next search's filters.
        form #finder role="search" autocomplete="off" {
            input #search type="search" name="q" value=(query.text("q")) placeholder="Words, a note, or \"a phrase\"" aria-label="Search";
            label { "First day" input type="date" data-bound="since" data-instant=[instant("since")] max="9998-12-31"; }
            label { "Last day" input type="date" data-bound="until" data-instant=[instant("until")] max="9998-12-31"; }
            (name_field("agent", "Agent", Some("agents")))
            (name_field("user", "User", None))
            (name_field("tenant", "Tenant", None))
            div {
                label for="tool" { "Tool" }
                select #tool name="tool" {
                    option value="" { "Any" }
                    @for tool in tools { option selected[query.text("tool") == tool] { (tool) } }
                }
            }
            div {
                label for="status" { "Status" }
                select #status name="status" {
                    option value="" { "Any" }
                    @for status in Status::ALL {
                        option value=(status) selected[query.text("status") == status.as_str()] { (words::status_name(*status).0) }
                    }
                    option value=(WOULD_STOP) selected[query.text("status") == WOULD_STOP] { "Would ask or be denied" }
                }
            }
            div.submit {
                button { "Search" }
                @if FILTERS.iter().any(|name| query.get(name).is_some()) { a.more href="/history" { "Clear" } }
            }
            datalist #agents { @for agent in policy.agent_names() { option value=(agent) {} } }
        }
        p #exact-times .note hidden {
            "This lists only what was proposed"
            @if let Some(since) = instant("since") { " from " (timestamp(since)) }
            @if let Some(until) = instant("until") { " before " (timestamp(until)) }
            "."
        }
    }
}

fn results(visitor: &Visitor, Page { actions, next }: &Page, query: &FormFields) -> Markup {
    let older = next.map(|next| {
        let kept = FILTERS.into_iter().filter_map(|name| Some((name, query.get(name)?)));
        Serializer::for_suffix("?".to_owned(), 1).extend_pairs(kept).append_pair("cursor", &next.to_string()).finish()
    });
    html! {
        @if !actions.is_empty() {
            div #days {
                ul.rows { @for action in actions { li id=(action.id()) data-at=(action.proposed_at) { (row::row(visitor, action, true)) } } }
            }
        } @else if older.is_some() {
            p.empty { "Nothing in this stretch of the history fits. Look further back, or narrow it by a day or a name." }
        } @else {
            p.empty { "Nothing fits." @if ["agent", "user", "tenant"].iter().any(|name| !query.text(name).is_empty()) { " Agent, User and Tenant need the whole name, exactly. The search box finds a part of one." } }
        }
        @if let Some(older) = older { a.button.onward href=(older) { "Look further back" } }
    }
}

//! This module renders a run's timeline, which shows what the user said and every call with its verdict, votes and
//! receipt.

use maud::{Markup, html};
use trainstop_core::access::reviewers::{may_undo, reviews_any_tool};
use trainstop_core::report::review_context::UserMessage;
use trainstop_core::{Action, Digest, ProblemKind};
use trainstop_engine::Filter;
use trainstop_engine::view::ChangesView;
use trainstop_store::Scan;

use super::card::quoted;
use super::text::{timestamp, untrusted};
use super::undo_run::can_be_undone_by;
use super::visitor::{PageResult, Visitor};
use super::{changes, layout, row, words};
use crate::door::request::PathParameter;

pub async fn page(PathParameter(run): PathParameter, visitor: Visitor) -> PageResult {
    render(&visitor, &run, html! {}).await
}

/// Renders the run's page, with `notice` above the timeline.
pub async fn render(visitor: &Visitor, run: &str, notice: Markup) -> PageResult {
    let scan = Scan {
        run: Some(run),
        cursor: visitor.query().text("cursor").parse().ok(),
        oldest_first: true,
        ..Scan::default()
    };
    let page = visitor.gate.actions(&visitor.caller, Filter { scan, ..Filter::default() }).await?;
    let unknown = || ProblemKind::NotFound.because("There is no such run, or no more of it that is yours to see.");
    let (first, last) = page.actions.first().zip(page.actions.last()).ok_or_else(unknown)?;

    let is_on_this_page = |at: Option<_>| {
        (scan.cursor.is_none() || at >= Some(first.proposed_at))
            && (page.next.is_none() || at <= Some(last.proposed_at))
    };
    let said =
        visitor.gate.review_queries().user_messages(first)?.into_iter().filter(|words| is_on_this_page(words.at));
    let mut entries = Vec::from_iter(said.map(|words| (words.at, user_message(&words))));
    let changed = visitor.gate.steps().changes_by(&page.actions).await?;
    entries.extend(
        page.actions.iter().map(|action| (Some(action.proposed_at), step(visitor, action, changed.get(&action.id())))),
    );
    entries.sort_by_key(|(at, _)| *at);

    let (policy, who, path) = (visitor.gate.policy(), &first.call.run, words::path_of_run(first));
    let is_restorable =
        |action: &Action| changed.contains_key(&action.id()) && may_undo(&policy, &visitor.member, &action.call);
    let has_other_pages = scan.cursor.is_some() || page.next.is_some();
    let offers_undo = page.actions.iter().any(|action| can_be_undone_by(visitor, action) || is_restorable(action))
        || has_other_pages && reviews_any_tool(&policy, &visitor.member, who.tenant.as_deref());
    // The page's script replaces the timeline when its version changes. The markup cannot serve as the version, because
    // the script rewrites the times in it.
    let states = page.actions.iter().map(|it| (it.status, it.approval.as_ref().map(|approval| approval.votes.len())));
    let version = (Vec::from_iter(states), entries.len(), changed.len(), page.next, offers_undo);
    let main = html! {
        h1 { "Run of " (untrusted(&who.agent)) @if let Some(user) = &who.user { " for " (untrusted(user)) } }
        p.print { code { (untrusted(run)) } @if let Some(tenant) = &who.tenant { " · " (untrusted(tenant)) } }
        (notice)
        div #run data-live data-version=(Digest::of(format!("{version:?}"))) data-poll=(visitor.path_and_query) {
            @if offers_undo { a #undo-run .button.stop.onward href={ (path) "/undo" } { "Undo this run…" } }
            @if scan.cursor.is_some() { a #run-start .more href=(path) { "Back to the start of the run" } }
            ol.timeline { @for (_, entry) in entries { (entry) } }
            @if let Some(next) = page.next { a #run-next .button.onward href={ "?cursor=" (next) } { "Show what came next" } }
        }
    };
    layout::page(visitor, "Run", main)
}

fn user_message(UserMessage { text, at }: &UserMessage) -> Markup {
    html! { li.said { p { strong { @if at.is_some() { "The user said" } @else { "The user's task" } } @if let Some(at) = at { " " span.dim { (timestamp(*at)) } } } (quoted(text)) } }
}

fn step(visitor: &Visitor, action: &Action, changed: Option<&ChangesView>) -> Markup {
    html! {
        li id=(action.id()) class=(words::status_name(action.status).1) {
            (row::row(visitor, action, true))
            @if let Some(changed) = changed.filter(|changed| !changed.is_empty()) {
                div.changed {
                    div { (changes::list(changed)) }
                    a.button href={ (words::path_of(action)) "#undo" } { "Undo…" }
                }
            }
            @for vote in action.approval.iter().flat_map(|approval| &approval.votes) {
                p.aside { strong { (untrusted(&vote.by)) } " " (words::voted(action, vote.choice)) " " (timestamp(vote.at)) @if let Some(note) = &vote.note { ": " (untrusted(note)) } }
            }
            @if let Some(receipt) = action.receipt.as_ref().filter(|_| action.call.is_side_effect()) {
                p.aside { (words::outcome(action)) " Receipt " code { (action.id().with_prefix("rcp")) } " " (timestamp(receipt.settled_at)) }
            }
        }
    }
}

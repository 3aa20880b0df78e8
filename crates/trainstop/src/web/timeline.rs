//! This module renders a run's timeline, which shows what the user said and every call with its verdict, votes and
//! receipt. It also handles the form that undoes the run.

use std::collections::BTreeMap;

use maud::{Markup, html};
use trainstop_core::report::review_context::UserMessage;
use trainstop_core::{Action, ActionId, ProblemKind, Status};
use trainstop_engine::view::ChangesView;
use trainstop_engine::{Filter, RestorePreview, RunRollback};
use trainstop_store::{Scan, now};

use super::card::quoted;
use super::text::{timestamp, untrusted};
use super::visitor::{PageResult, SignedInForm, Visitor};
use super::{changes, layout, row, words};
use crate::door::request::{PathParameter, invalid};

pub async fn page(PathParameter(run): PathParameter, visitor: Visitor) -> PageResult {
    render(&visitor, &run, None).await
}

pub async fn undo(PathParameter(run): PathParameter, SignedInForm(visitor, fields): SignedInForm) -> PageResult {
    let shown = fields.get("shown").and_then(read_changes);
    let shown =
        shown.ok_or_else(|| invalid("The form did not say what to undo, so nothing was done. Reload the run."))?;
    let report = visitor.gate.rollbacks().roll_back_shown(&visitor.caller, &run, shown, fields.get("totp")).await?;
    render(&visitor, &run, Some(&report)).await
}

async fn render(visitor: &Visitor, run: &str, report: Option<&RunRollback>) -> PageResult {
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
    // The rest of the page stays usable if the snapshots are not.
    let previews = visitor.gate.steps().preview_run(&visitor.caller, run).await.unwrap_or_default();
    entries.extend(
        page.actions.iter().map(|action| (Some(action.proposed_at), step(visitor, action, changed.get(&action.id())))),
    );
    entries.sort_by_key(|(at, _)| *at);

    let is_undoable = |action: &Action| {
        action.status == Status::Completed && action.undoable_until().is_some_and(|until| now() < until)
    };
    let who = &first.call.run;
    let main = html! {
        h1 { "Run of " (untrusted(&who.agent)) @if let Some(user) = &who.user { " for " (untrusted(user)) } }
        p.print { code { (untrusted(run)) } @if let Some(tenant) = &who.tenant { " · " (untrusted(tenant)) } }
        @if let Some(report) = report { (rollback_report(report)) }
        ol.timeline { @for (_, entry) in entries { (entry) } }
        @if let Some(next) = page.next { a.button.onward href={ "?cursor=" (next) } { "Show what came next" } }
        @if page.actions.iter().any(is_undoable) || previews.iter().any(|preview| preview.is_allowed) {
            details.panel {
                summary { "Undo this run…" }
                form method="post" {
                    (visitor.csrf_field())
                    input type="hidden" name="shown" value=(write_changes(&page.actions, &previews));
                    p { "This puts back the changes on this page, newest first, and lists those that cannot be put back. It goes on if you leave." }
                    @for preview in &previews { div.restoring { (changes::outlook(preview, "this run")) } }
                    @if page.next.is_some() && page.actions.iter().any(is_undoable) { p.note.warn { "The run goes on past this page. To undo all of it, begin on its last page." } }
                    button.stop { "Undo all that can be undone" }
                }
            }
        }
    };
    layout::page(visitor, "Run", main)
}

/// Encodes the side effects on the page for the undo form, so that only what the reviewer saw is undone. Each is
/// written as `ID`, or as `ID:ROLLBACK` if a rollback has already been tried. Each project follows, as `FIRST:LATEST` of
/// the run's steps in it.
fn write_changes(actions: &[Action], previews: &[RestorePreview]) -> String {
    let write = |action: &Action| match action.undo.as_ref().and_then(|undo| undo.by) {
        Some(rollback) => format!("{}:{rollback}", action.id()),
        None => action.id().to_string(),
    };
    let projects = previews.iter().map(|preview| format!("{}:{}", preview.step, preview.latest));
    Vec::from_iter(actions.iter().filter(|action| action.may_have_lasting_effect()).map(write).chain(projects))
        .join(" ")
}

fn read_changes(text: &str) -> Option<BTreeMap<ActionId, Option<ActionId>>> {
    let read = |change: &str| match change.split_once(':') {
        Some((id, rollback)) => Some((id.parse().ok()?, Some(rollback.parse().ok()?))),
        None => Some((change.parse().ok()?, None)),
    };
    text.split(' ').map(read).collect()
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
                p.aside { strong { (untrusted(&vote.by)) } " " (words::voted(vote.choice)) " " (timestamp(vote.at)) @if let Some(note) = &vote.note { ": " (untrusted(note)) } }
            }
            @if let Some(receipt) = action.receipt.as_ref().filter(|_| action.call.is_side_effect()) {
                p.aside { (words::outcome(action)) " Receipt " code { (action.id().with_prefix("rcp")) } " " (timestamp(receipt.settled_at)) }
            }
        }
    }
}

fn rollback_report(RunRollback { steps, unseen }: &RunRollback) -> Markup {
    let left = Vec::from_iter(steps.iter().filter(|step| !step.is_undone()));
    html! {
        div role="status" {
            p.note { (steps.len() - left.len()) " of " (steps.len() + unseen) " changes were undone." @if *unseen > 0 { " " (unseen) " are not yours to see." } }
            @for restore in steps.iter().filter_map(|step| step.rollback.as_ref().ok()).map(|answer| &answer.action) {
                @if let Some(changed) = ChangesView::of_restore(restore) {
                    div.panel.restored {
                        p { "This is what changed in " code { (untrusted(&changed.project)) } ". " a href={ (words::path_of(restore)) "#undo" } { "Take it back…" } }
                        (changes::list(&changed))
                    }
                }
            }
            @for step in left {
                p.note.warn {
                    "Not undone: " a href=(words::path_of(&step.original)) { (words::heading(&step.original, 80)) } ". "
                    @match &step.rollback { Ok(answer) => (words::outcome(&answer.action)), Err(problem) => (words::message(&problem.detail)) }
                }
            }
        }
    }
}

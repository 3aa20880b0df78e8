//! A run from its start: what the user said, and every call with its verdict, votes and receipt.

use maud::{Markup, html};
use trainstop_core::background::Words;
use trainstop_core::{Action, ProblemKind, Status};
use trainstop_gate::{Filter, RunRollback, Scan, now};

use super::card::quoted;
use super::text::{moment, shown};
use super::visitor::{Page, Posted, Visitor};
use super::{frame, lists, words};
use crate::api::request::Id;

pub async fn page(Id(run): Id, visitor: Visitor) -> Page {
    render(&visitor, &run, None).await
}

pub async fn undo(Id(run): Id, Posted(visitor, fields): Posted) -> Page {
    let report = visitor.gate.roll_back_run(&visitor.caller, &run, fields.get("totp")).await?;
    render(&visitor, &run, Some(&report)).await
}

async fn render(visitor: &Visitor, run: &str, report: Option<&RunRollback>) -> Page {
    let scan =
        Scan { run: Some(run), cursor: visitor.query().text("cursor").parse().ok(), oldest_first: true, status: None };
    let page = visitor.gate.actions(&visitor.caller, Filter { scan, ..Filter::default() }).await?;
    let unknown = || ProblemKind::NotFound.because("There is no such run, or no more of it that is yours to see.");
    let (first, last) = page.actions.first().zip(page.actions.last()).ok_or_else(unknown)?;

    let is_on_this_page = |at: Option<_>| {
        (scan.cursor.is_none() || at >= Some(first.proposed_at))
            && (page.next.is_none() || at <= Some(last.proposed_at))
    };
    let said = visitor.gate.words(first)?.into_iter().filter(|words| is_on_this_page(words.at));
    let mut entries = Vec::from_iter(said.map(|words| (words.at, saying(&words))));
    entries.extend(page.actions.iter().map(|action| (Some(action.proposed_at), step(action))));
    entries.sort_by_key(|(at, _)| *at);

    let is_undoable = |action: &Action| {
        action.status == Status::Completed && action.undoable_until().is_some_and(|until| now() < until)
    };
    let who = &first.call.run;
    let main = html! {
        h1 { "Run of " (shown(&who.agent)) @if let Some(user) = &who.user { " for " (shown(user)) } }
        p.print { code { (shown(run)) } @if let Some(tenant) = &who.tenant { " · " (shown(tenant)) } }
        @if let Some(report) = report { (undone(report)) }
        ol.timeline { @for (_, entry) in entries { (entry) } }
        @if let Some(next) = page.next { a.button.onward href={ "?cursor=" (next) } { "Show what came next" } }
        @if page.actions.iter().any(is_undoable) {
            details.panel {
                summary { "Undo this run…" }
                form method="post" {
                    (visitor.csrf_field())
                    p { "This puts back all that can be put back, newest first, and lists the rest." }
                    button.stop { "Undo all that can be undone" }
                }
            }
        }
    };
    frame::page(visitor, "Run", main)
}

fn saying(Words { text, at }: &Words) -> Markup {
    html! { li.said { p { strong { @if at.is_some() { "The user said" } @else { "The user's task" } } @if let Some(at) = at { " " span.dim { (moment(*at)) } } } (quoted(text)) } }
}

fn step(action: &Action) -> Markup {
    html! {
        li id=(action.id()) class=(words::status_name(action.status).1) {
            (lists::row(action, true))
            @for vote in action.approval.iter().flat_map(|approval| &approval.votes) {
                p.aside { strong { (shown(&vote.by)) } " " (words::voted(vote.choice)) " " (moment(vote.at)) @if let Some(note) = &vote.note { ": " (shown(note)) } }
            }
            @if let Some(receipt) = action.receipt.as_ref().filter(|_| action.call.is_side_effect()) {
                p.aside { (words::outcome(action)) " Receipt " code { (action.id().with_prefix("rcp")) } " " (moment(receipt.settled_at)) }
            }
        }
    }
}

fn undone(RunRollback { steps, unseen }: &RunRollback) -> Markup {
    let left = Vec::from_iter(steps.iter().filter(|step| !step.is_undone()));
    html! {
        div role="status" {
            p.note { (steps.len() - left.len()) " of " (steps.len() + unseen) " changes were undone." @if *unseen > 0 { " " (unseen) " are not yours to see." } }
            @for step in left {
                p.note.warn {
                    "Not undone: " a href=(words::path_of(&step.original)) { (words::heading(&step.original, 80)) } ". "
                    @match &step.rollback { Ok(answer) => (words::outcome(&answer.action)), Err(problem) => (words::message(&problem.detail)) }
                }
            }
        }
    }
}

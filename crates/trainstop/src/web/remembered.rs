//! This module renders the Remembered page, which lists the remembered approvals and lets a person end one.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use trainstop_core::model::remembered::{Cover, remembered_id};
use trainstop_core::report::remember_words::{describe_cover, describe_scope, describe_tools};
use trainstop_core::state::remembered::RememberedApproval;
use trainstop_core::{ProblemKind, RunId};

use super::layout;
use super::text::{time_left, timestamp, untrusted};
use super::visitor::{PageResult, SignedInForm, Visitor};
use crate::door::request::PathParameter;
use crate::text::encode_path_segment;

pub async fn page(visitor: Visitor) -> PageResult {
    let page = visitor.gate.remembered().list(&visitor.caller, visitor.query().text("cursor").parse().ok()).await?;
    let main = html! {
        h1 { "Remembered approvals" }
        @if !page.items.is_empty() {
            ul.rows { @for remembered in &page.items { li { (row(&visitor, remembered)) } } }
        } @else if page.next.is_none() {
            div.empty {
                p { strong { "No approval is remembered." } }
                p { "Where the policy allows it, a card offers to remember your approval." }
            }
        }
        @if let Some(next) = page.next { a.button.onward href={ "?cursor=" (next) } { "Show older ones" } }
    };
    layout::page(&visitor, "Remembered approvals", main)
}

pub async fn end(PathParameter(id): PathParameter, SignedInForm(visitor, _): SignedInForm) -> PageResult {
    match visitor.gate.remembered().end(&visitor.caller, &id).await {
        // If the approval has ended in the meantime, the person has what they wanted, and the list shows that.
        Err(problem) if problem.kind != ProblemKind::NotFound => Err(problem.into()),
        Ok(()) | Err(_) => Ok(Redirect::to("/remembered").into_response()),
    }
}

/// Renders a list of the things that an approval covers.
pub fn covers(covers: &[Cover]) -> Markup {
    html! { ul.covers { @for cover in covers { li { (untrusted(&describe_cover(cover))) } } } }
}

fn row(visitor: &Visitor, remembered: &RememberedApproval) -> Markup {
    let RememberedApproval { action, scope, by, uses, .. } = remembered;
    html! {
        form.row.settling method="post" action={ "/remembered/" (remembered_id(*action)) "/end" } data-decision {
            span.title { (describe_tools(&scope.tool, &remembered.covers)) }
            span.when { (time_left(remembered.expires_at)) }
            (covers(&remembered.covers))
            span.dim {
                "Calls of " (untrusted(&describe_scope(scope, &remembered.covers)))
                @match scope.run.as_ref().map(RunId::as_str) {
                    Some(run) if RunId::is_standing(run) => ", whenever it calls with its own token, even after a restart",
                    Some(run) => { ", only in the run " a href={ "/runs/" (encode_path_segment(run)) } { (untrusted(run)) } },
                    None => ", in any run",
                }
            }
            span.dim {
                (untrusted(by)) " " a href={ "/actions/" (action) } { "approved it" } " " (timestamp(remembered.made_at)) ". "
                @match uses { 0 => "Not used yet.", 1 => "Used once.", _ => { "Used " (uses) " times." } }
            }
            @if visitor.gate.remembered().may_end(&visitor.caller, scope) {
                (visitor.csrf_field())
                button.stop.ending { "End it, and ask again" }
            }
        }
    }
}

//! This module renders an action as a row of a list.

use maud::{Markup, html};
use serde_json::Value;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::finding::Verdict;
use trainstop_core::policy::kind_named_by;
use trainstop_core::report::change::{CallShape, CallView};
use trainstop_core::{Action, Risk, Status};

use super::text::{shortened, time_left, timestamp};
use super::visitor::Visitor;
use super::words;
use crate::text::truncate_with_ellipsis;

/// The most characters in the summary of a command, a path or a request.
const MAX_GIST_CHARS: usize = 140;
const MAX_HEADING_CHARS: usize = 90;

pub fn rows(visitor: &Visitor, actions: &[Action], with_status: bool) -> Markup {
    html! {
        @if !actions.is_empty() {
            ul.rows { @for action in actions { li id=(action.id()) { (row(visitor, action, with_status)) } } }
        }
    }
}

/// Renders one row. A row `with_status` is a record of the past, and one without is in a queue that waits for a person.
pub fn row(visitor: &Visitor, action: &Action, with_status: bool) -> Markup {
    let (call, policy) = (&action.call, visitor.gate.policy());
    let view = CallView::of(action, &policy);
    let is_questioned = action.status.is_pending() || action.status == Status::Denied || action.ran_despite_checks();
    let objection = action.checks.iter().find(|finding| is_questioned && finding.outcome != Verdict::Pass);
    let heading = view.consequence();
    html! {
        a.row href=(words::path_of(action)) {
            span.title { (shortened(&heading, MAX_HEADING_CHARS)) }
            span.when {
                @match action.approval.as_ref().filter(|_| !with_status && action.status.is_pending()) {
                    Some(approval) => (time_left(approval.expires_at)),
                    None => (timestamp(action.proposed_at)),
                }
            }
            span.gist { (gist(&view, &truncate_with_ellipsis(&heading, MAX_HEADING_CHARS))) }
            @if let Some(objection) = objection {
                span.why { (words::message_without_links(&truncate_with_ellipsis(&view.reason(objection), 200))) }
            }
            span.meta {
                @if with_status { (words::status_chip(action.status)) }
                @if action.ran_despite_checks() { span.chip.warn { @if action.has_denial() { "Would be denied" } @else { "Would ask" } } }
                @if call.risk == Some(Risk::Critical) { span.chip.bad { "Critical" } }
                (votes(action, &visitor.member.name))
                span {
                    (shortened(&call.run.agent, 40))
                    @if let Some(user) = &call.run.user { " for " (shortened(user, 40)) }
                    @for place in view.server().into_iter().chain(words::environment(action)) { " · " (shortened(place, 40)) }
                }
            }
        }
    }
}

/// Renders the tally while the action waits, and afterwards who decided it.
fn votes(action: &Action, viewer: &str) -> Markup {
    let Some(approval) = &action.approval else {
        return html! { @if action.was_remembered() { span.decided { "A remembered approval let it run" } } };
    };
    let voters =
        |choice| Vec::from_iter(approval.votes.iter().filter(|it| it.choice == choice).map(|it| it.by.as_str()));
    let approvers = voters(Choice::Approve);
    html! {
        @if action.status == Status::WaitingApproval {
            @if approval.terms.quorum > 1 { span.chip { (approvers.len()) " of " (approval.terms.quorum) " approvals" } }
            @if approvers.contains(&viewer) { span.chip.good { "You approved" } }
        } @else {
            @for choice in Choice::ALL {
                @let names = voters(*choice);
                @if !names.is_empty() { span.decided { (shortened(&names.join(", "), 80)) " " (words::voted(action, *choice)) } }
            }
        }
    }
}

/// Renders what matters most in the call, apart from what its heading says.
fn gist(view: &CallView<'_>, heading: &str) -> Markup {
    let code = |text: &str| html! { code { (shortened(text, MAX_GIST_CHARS)) } };
    match &view.shape {
        CallShape::Traffic(traffic) => html! { span { (shortened(&traffic.summary(), MAX_GIST_CHARS)) } },
        CallShape::Files(files) => code(&Vec::from_iter(files.iter().map(|file| file.path.as_str())).join(", ")),
        CallShape::Sql(argument) => code(view.text(argument)),
        CallShape::Command(argument) => {
            let text = view.text(argument).trim();
            html! { @if !heading.ends_with(text) { (code(&truncate_with_ellipsis(text, MAX_GIST_CHARS).replace('\n', " ⏎ "))) } }
        }
        CallShape::Mail | CallShape::OldAndNew(_) | CallShape::Other => telling_arguments(view, heading),
    }
}

/// Renders the call's amounts, and then the arguments that a check questions or that say what the call acts on.
fn telling_arguments(view: &CallView<'_>, heading: &str) -> Markup {
    let (call, checks) = (&view.action.call, &view.action.checks);
    let arguments = view.arguments.iter().filter(|(name, _)| !call.amounts.contains_key(*name));
    let mut pairs = Vec::from_iter(arguments.map(|(name, value)| (name.as_str(), in_brief(value))));
    pairs.sort_by_cached_key(|(name, value)| {
        let is_questioned =
            checks.iter().any(|it| it.outcome != Verdict::Pass && it.argument.as_deref() == Some(*name));
        let is_prose = view.is_description(name) || ["description", "reason", "comment", "note"].contains(name);
        let is_telling =
            ["to", "subject", "title", "command", "sql", "query"].contains(name) || kind_named_by(name).is_some();
        (!is_questioned, is_prose, heading.contains(value.as_str()), !is_telling, value.len() / 40)
    });
    html! {
        @for amount in call.amounts.values().filter(|amount| !heading.contains(*amount)).take(2) { strong { (shortened(amount, 40)) } " " }
        @for (name, value) in pairs.iter().take(3) { span { span.dim { (shortened(name, 24)) " " } (shortened(value, 60)) } " " }
    }
}

/// Returns the start of a value as text. A list is written as its items.
fn in_brief(value: &Value) -> String {
    match value {
        Value::String(text) => truncate_with_ellipsis(text, MAX_GIST_CHARS),
        Value::Array(items) => Vec::from_iter(items.iter().take(32).map(in_brief)).join(", "),
        _ => truncate_with_ellipsis(&value.to_string(), MAX_GIST_CHARS),
    }
}

//! This module words the gate's statuses, outcomes and votes for a reviewer who is not an engineer.

use maud::{Markup, html};
use trainstop_core::model::approval::Choice;
use trainstop_core::report::change::CallView;
use trainstop_core::report::reasons::without_advice;
use trainstop_core::{Action, ActionId, Policy, Reason, Status};

use super::text::{shortened, untrusted};
use crate::text::encode_path_segment;

pub fn heading(action: &Action, max_chars: usize) -> Markup {
    html! {
        @if action.call.undoes.is_some() { "Undo: " }
        (shortened(action.call.title.as_ref().unwrap_or(&action.call.tool), max_chars))
    }
}

/// Returns a short phrase that says what the action does, such as "Overwrite notes.txt". It holds untrusted text.
pub fn consequence(action: &Action, policy: &Policy) -> String {
    CallView::of(action, policy).consequence()
}

/// Returns the action's environment, unless the policy names none.
pub fn environment(action: &Action) -> Option<&str> {
    Some(action.call.environment.as_str()).filter(|name| *name != "default")
}

pub fn path_of(action: &Action) -> String {
    format!("/actions/{}", action.id())
}

pub fn path_of_run(action: &Action) -> String {
    format!("/runs/{}", encode_path_segment(action.call.run.id.as_str()))
}

/// Returns the label of a status, and the CSS class that colors the label.
pub fn status_name(status: Status) -> (&'static str, &'static str) {
    match status {
        Status::Denied => ("Denied", "bad"),
        Status::WaitingApproval => ("Waiting", "warn"),
        Status::Approved => ("Approved", "good"),
        Status::Rejected => ("Rejected", "bad"),
        Status::Expired => ("Expired", "dull"),
        Status::Cancelled => ("Cancelled", "dull"),
        Status::Blocked => ("Blocked", "bad"),
        Status::Executing => ("Running", "warn"),
        Status::Completed => ("Done", "good"),
        Status::Failed => ("Failed", "bad"),
        Status::Unknown => ("In doubt", "warn"),
        Status::RolledBack => ("Undone", "dull"),
    }
}

pub fn status_chip(status: Status) -> Markup {
    let (name, tone) = status_name(status);
    html! { span class={ "chip " (tone) } { (name) } }
}

/// Returns a short description of what has happened to the action.
pub fn outcome(action: &Action) -> &'static str {
    match (action.status, action.reason) {
        (Status::Denied, _) => "A check refused it. It did not run.",
        (Status::WaitingApproval, _) => "Nothing has run yet.",
        (Status::Approved, _) if action.runs_on_approval() => "It is approved, and about to run.",
        (Status::Approved, _) => "It is approved, and runs when the agent comes back for it.",
        (Status::Rejected, Reason::RevisionRequested) => "It was sent back for changes. It did not run.",
        (Status::Rejected, _) => "It was rejected. It did not run.",
        (Status::Expired, _) => "Its time ran out. It did not run, and can no longer be approved.",
        (Status::Blocked, Reason::Halted) => "It was halted while it waited. It did not run.",
        (Status::Cancelled, Reason::Superseded) => "A reviewer's edit took its place. It did not run.",
        (Status::Cancelled, _) => "It was withdrawn. It did not run, and can no longer be approved.",
        (Status::Blocked, _) => "Something changed while it waited. It did not run, and can no longer be approved.",
        (Status::Executing, _) => "It is running now.",
        (Status::Completed, Reason::Resolved) => "It was found to have taken effect.",
        (Status::Completed, _) => "It ran.",
        (Status::Failed, Reason::ToolError) => "It ran, and the tool reported an error.",
        (Status::Failed, Reason::NotReported) => {
            "The agent was let run it, and never said how it went. It may have taken effect."
        }
        (Status::Failed, Reason::Resolved) => "It was found to have taken no effect.",
        (Status::Failed, _) => "It failed, and changed nothing.",
        (Status::Unknown, _) => "It was sent, and no clear answer came back. It may or may not have taken effect.",
        (Status::RolledBack, _) => "It ran, and has been undone.",
    }
}

pub fn voted(action: &Action, choice: Choice) -> &'static str {
    match choice {
        Choice::Approve => "approved",
        Choice::Reject => "rejected",
        Choice::Revise if action.superseded_by.is_some() => "edited it",
        Choice::Revise => "asked for changes",
    }
}

/// Renders one of the gate's messages, without its advice to the agent. Names between backticks are shown as code, and
/// the id of an action becomes a link to it.
pub fn message(text: &str) -> Markup {
    render_message(text, true)
}

/// Renders a message for a place that is a link already.
pub fn message_without_links(text: &str) -> Markup {
    render_message(text, false)
}

fn render_message(text: &str, has_links: bool) -> Markup {
    html! {
        @for (index, part) in without_advice(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (untrusted(part)) } } @else { (prose(part, has_links)) }
        }
    }
}

fn prose(text: &str, has_links: bool) -> Markup {
    const ID_BYTES: usize = "act_".len() + 32;
    // A reviewer's note is quoted as it was written.
    let own_words = text.split('"').next().unwrap_or_default();
    let id_at = |(start, _): (usize, _)| Some((start, text.get(start..start + ID_BYTES)?.parse::<ActionId>().ok()?));
    let Some((start, id)) = own_words.match_indices("act_").find_map(id_at) else { return untrusted(text) };
    let (before, after) = (text.split_at(start).0, text.split_at(start + ID_BYTES).1);
    let (before, label) = match ["call ", "action ", "Action "].iter().find(|noun| before.ends_with(*noun)) {
        Some(noun) => (before.split_at(start - noun.len()).0, noun.trim_end()),
        None if before.is_empty() => (before, "An earlier request"),
        None => (before, "an earlier request"),
    };
    html! { (untrusted(before)) @if has_links { a href={ "/actions/" (id) } { (label) } } @else { (label) } (untrusted(after)) }
}

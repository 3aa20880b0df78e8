//! This module renders the part of a card that says why a person is needed, or why the call was refused.

use maud::{Markup, html};
use trainstop_core::Reason;
use trainstop_core::model::finding::{Finding, Verdict};
use trainstop_core::report::change::{CallShape, CallView};
use trainstop_core::report::reasons::without_advice;
use trainstop_core::{Action, Status};

use super::remember;
use crate::web::text::{shortened, untrusted};
use crate::web::words;

/// The most held parts of a command that its reason quotes. All of them are marked in the command itself.
const MAX_QUOTED_PARTS: usize = 3;

pub fn section(view: &CallView<'_>) -> Markup {
    let action = view.action;
    // A hold says why a blocked call waited, and not why it was blocked.
    let is_a_reason = |finding: &&Finding| match action.status {
        Status::Blocked => finding.outcome == Verdict::Deny,
        _ => !is_plain_pass(finding),
    };
    let objections = Vec::from_iter(action.checks.iter().filter(is_a_reason));
    let is_refused = matches!(action.status, Status::Denied | Status::Blocked);
    let was_asked = action.approval.is_some() && action.call.undoes.is_none();
    html! {
        @if action.status == Status::Unknown { p.note.warn { "No answer showed whether this took effect, so a person must find out." } }
        @if is_refused || was_asked || !objections.is_empty() {
            section #why {
                h2 { @if is_refused { "Why it was refused" } @else if was_asked { "Why a person is needed" } @else { "Checks" } }
                @if let Some(admin) = action.observed_by.as_ref().filter(|_| action.ran_despite_checks()) {
                    p { "It ran only because " strong { (untrusted(admin)) } " was observing the agent. Otherwise it would have " @if action.has_denial() { "been denied:" } @else { "waited for a person:" } }
                }
                @for finding in &objections { (objection(view, finding)) }
                @if objections.is_empty() && is_refused {
                    p.note.bad { (words::message(&without_advice(action.detail.as_deref().unwrap_or("It no longer fits the policy.")))) }
                } @else if let Some(reason) = view.dot_file_reason() {
                    p.note { (words::message(&reason)) }
                } @else if objections.is_empty() && action.edit.is_some() {
                    p.note { "An edited call needs an approval of its own." }
                } @else if objections.is_empty() {
                    p.note { (view.standing_reason()) }
                }
            }
        }
    }
}

/// Renders the names of the checks that passed, folded away.
pub fn passed_checks(action: &Action) -> Markup {
    let mut passed = Vec::from_iter(action.checks.iter().filter(|it| is_plain_pass(it)).map(|it| it.check.as_str()));
    passed.dedup();
    html! {
        @if !passed.is_empty() {
            details { summary { (passed.len()) @if passed.len() == 1 { " check" } @else { " checks" } " passed" } p.dim { (passed.join(", ")) } }
        }
    }
}

fn objection(view: &CallView<'_>, finding: &Finding) -> Markup {
    let held = match view.shape {
        CallShape::Command(argument)
            if finding.check == "destination" && finding.argument.as_deref() == Some(argument) =>
        {
            let text = view.text(argument);
            Vec::from_iter(
                view.held_parts(argument)
                    .into_iter()
                    .filter_map(|part| text.get(part))
                    .filter(|part| *part != text.trim()),
            )
        }
        _ => Vec::new(),
    };
    html! {
        p.note.bad[finding.outcome == Verdict::Deny].warn[finding.outcome != Verdict::Deny] {
            @if let Some(person) = &finding.overridden_by { strong { (untrusted(person)) " has switched off " code { (finding.check) } ". " } }
            @if let Some(id) = &finding.remembered { (remember::source_of(id)) }
            @if finding.remembered.is_none() || finding.reason != Some(Reason::ApprovalRequired) { (words::message(&view.reason(finding))) }
            @for part in held.iter().take(MAX_QUOTED_PARTS) { code.part { (shortened(part, 70)) } }
        }
    }
}

fn is_plain_pass(finding: &Finding) -> bool {
    finding.outcome == Verdict::Pass && finding.overridden_by.is_none() && finding.remembered.is_none()
}

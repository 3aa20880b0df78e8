//! This module renders the last part of a card: the buttons while there is something to decide, and the receipt
//! afterwards.

mod buttons;

use maud::{Markup, html};
use trainstop_core::model::tool_result::data_of;
use trainstop_core::{Action, Digest, Problem, Status};
use trainstop_engine::{AvailableDecisions, DecisionAccess};

use self::buttons::{DecisionButtons, is_available};
use super::{RefusedForm, remember};
use crate::web::step_up::StepUpMethods;
use crate::web::text::{json_value, time_left, timestamp, untrusted};
use crate::web::visitor::Visitor;
use crate::web::words;

/// The size of the largest result that is laid out field by field. A larger result is shown as plain text, which is
/// much faster to render.
const MAX_LAID_OUT_BYTES: usize = 64 << 10;

pub fn panel(visitor: &Visitor, action: &Action, refused: Option<RefusedForm<'_>>) -> Result<Markup, Problem> {
    let decisions = visitor.gate.review_queries().available_decisions(&visitor.caller, action)?;
    let votes = action.approval.as_ref().map_or(&[][..], |approval| &approval.votes);
    let version = Digest::of(format!("{} {} {decisions:?} {:?}", action.status, votes.len(), action.is_legitimate));
    let all = [&decisions.approve, &decisions.resolve, &decisions.reopen, &decisions.roll_back];
    let needs_proof = all.contains(&&Some(DecisionAccess::NeedsStrongAuth));
    let proofs = needs_proof.then(|| StepUpMethods::of(visitor, &words::path_of(action))).transpose()?;
    let policy = visitor.gate.policy();
    let buttons = DecisionButtons { action, policy: &policy, decisions: &decisions, proofs: proofs.as_ref() };
    let choices = choices(visitor, &buttons, refused);
    // While votes can still arrive, they are shown below the buttons and the area above never shrinks, so that the
    // buttons do not move under the reviewer's finger.
    let is_pending = action.status.is_pending();
    Ok(html! {
        section #decision .panel tabindex="-1" data-live data-version=(version) data-keeps-height[is_pending] aria-labelledby="decision-title" {
            h2 #decision-title { @if action.status == Status::WaitingApproval { "Your decision" } @else { "Outcome" } }
            form.settling method="post" action=(words::path_of(action)) autocomplete="off" data-decision data-action=(action.id())
                data-recorded=(recorded_verbs(visitor, action, &decisions).join(" ")) {
                (visitor.csrf_field())
                input type="hidden" name="fingerprint" value=(action.call.fingerprint);
                // Pressing Enter in a field activates the form's first button. This disabled button comes first so that
                // Enter decides nothing.
                button disabled hidden {}
                @if is_pending { (tally(action)) } @else { (outcome_and_votes(action)) }
                // An agent that runs a call itself normally reports how it went, so nothing is in doubt yet.
                @if action.status == Status::Executing && is_available(&decisions.resolve) {
                    details #unreported open[refused.is_some()] { summary { "If the agent never reports back" } (choices) }
                } @else {
                    (choices)
                }
                (buttons.afterwards())
                (buttons.reasons())
            }
            @if is_pending { (outcome_and_votes(action)) }
            @if action.status != Status::WaitingApproval || !is_available(&decisions.approve) {
                a.more href="/" { "Back to the inbox" }
            }
            p.print { "Fingerprint " code { (format!("{:.12}", action.call.fingerprint.to_string())) } }
        }
    })
}

/// Renders the main buttons and the fields that go with them. With the class `dock`, a phone fixes the buttons to the
/// bottom of the screen, and shows the rest above them on request.
fn choices(visitor: &Visitor, buttons: &DecisionButtons<'_>, refused: Option<RefusedForm<'_>>) -> Markup {
    let (action, decisions) = (buttons.action, buttons.decisions);
    let note = refused.map_or("", |RefusedForm(_, fields)| fields.text("note"));
    html! {
        div.choices.dock[buttons.are_awaited()] {
            div #before-buttons data-keeps-height[action.status.is_pending()] {
                @if is_available(&decisions.reject) || is_available(&decisions.resolve) {
                    label for="note" { @if decisions.resolve.is_some() { "What you found" } @else { "Note to the agent" } span.dim { " (optional)" } }
                    textarea #note name="note" rows="2" maxlength="1000" { "\n" (note) }
                }
                @if is_available(&decisions.approve) { (remember::choice(action)) }
                @if let Some(proofs) = buttons.proofs { (proofs.fields(visitor, is_available(&decisions.approve))) }
            }
            @if is_available(&decisions.resolve) {
                p.advice { "Check the real system before you answer." span.rest { " Until then, the agent cannot use this tool on the same thing." } }
            }
            (buttons.main())
            (buttons.changes())
            @match refused {
                Some(RefusedForm(why, _)) => p #sending .note.bad role="alert" { (words::message(why)) },
                None => p #sending .note hidden {},
            }
        }
    }
}

/// Returns the values of the buttons whose decision the gate has on record. The page's script uses them to say whether
/// a decision arrived when its answer did not.
fn recorded_verbs(visitor: &Visitor, action: &Action, decisions: &AvailableDecisions) -> Vec<&'static str> {
    let person = &visitor.member.name;
    let votes = action.approval.iter().flat_map(|approval| &approval.votes).filter(|vote| vote.by == *person);
    let has_resolved = action.receipt.as_ref().is_some_and(|receipt| receipt.resolved_by.as_ref() == Some(person));
    let others = [
        ("completed", has_resolved && action.status == Status::Completed),
        ("failed", has_resolved && action.status == Status::Failed),
        ("legitimate", action.is_legitimate == Some(true)),
        ("wrong", action.is_legitimate == Some(false)),
        ("reopen", action.status == Status::Rejected && decisions.reopen.is_none()),
        ("undo", action.undo.as_ref().is_some_and(|undo| undo.by.is_some())),
    ];
    let others = others.into_iter().filter_map(|(verb, is_recorded)| is_recorded.then_some(verb));
    votes.map(|vote| vote.choice.as_str()).chain(others).collect()
}

fn tally(action: &Action) -> Markup {
    let Some(approval) = &action.approval else { return html! {} };
    html! {
        p.tally {
            (time_left(approval.expires_at))
            span { (approval.votes.len()) " of " (approval.terms.quorum) @if approval.terms.quorum == 1 { " approval" } @else { " approvals" } }
        }
    }
}

/// Renders the action's outcome so far, with its votes, links to related actions, and its receipt.
fn outcome_and_votes(action: &Action) -> Markup {
    let votes = action.approval.iter().flat_map(|approval| &approval.votes);
    html! {
        div.standing {
            @if action.status != Status::WaitingApproval {
                p.verdict role="status" { (words::status_chip(action.status)) " " (words::outcome(action)) }
                @if let Some(detail) = action.detail.as_ref().filter(|_| action.status != Status::Denied) { p.dim { (words::message(detail)) } }
            }
            @for vote in votes {
                p { strong { (untrusted(&vote.by)) } " " (words::voted(action, vote.choice)) " " span.dim { (timestamp(vote.at)) } }
                (remember::chosen(action, vote))
                @if let Some(note) = &vote.note { blockquote { (untrusted(note)) } }
            }
            @for (label, other) in [("See the edit", action.superseded_by), ("See what it undoes", action.call.undoes), ("See the undoing", action.undo.as_ref().and_then(|undo| undo.by))] {
                @if let Some(other) = other { a.more href={ "/actions/" (other) } { (label) } }
            }
            (receipt(action))
        }
    }
}

fn receipt(action: &Action) -> Markup {
    let Some(receipt) = &action.receipt else { return html! {} };
    let data = action.output.as_ref().and_then(|output| Some((output.as_str().len(), data_of(&output.parse().ok()?))));
    html! {
        @if let Some(person) = &receipt.resolved_by { p { strong { (untrusted(person)) } " resolved it" } }
        @if let Some(note) = &receipt.note { blockquote { (untrusted(note)) } }
        p.print { "Receipt, " (timestamp(receipt.settled_at)) br; code { (action.id().with_prefix("rcp")) } }
        @if let Some((bytes, data)) = data.filter(|(_, data)| !data.is_null() && !action.call.is_restore()) {
            details open[bytes < 600] {
                summary { "What the tool answered" }
                @if bytes <= MAX_LAID_OUT_BYTES { (json_value(&data)) } @else { div.text { (untrusted(&data.to_string())) } }
            }
        }
    }
}

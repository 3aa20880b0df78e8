//! This module renders the last part of a card: the buttons while there is something to decide, and the receipt
//! afterwards.

use maud::{Markup, html};
use trainstop_core::model::tool_result::data_of;
use trainstop_core::{Action, Digest, Problem, Status};
use trainstop_engine::{AvailableDecisions, DecisionAccess};

use super::{RefusedForm, remember};
use crate::web::signin::{STEP_UP_FAILED, provider_link};
use crate::web::text::{json_value, time_left, timestamp, untrusted};
use crate::web::visitor::Visitor;
use crate::web::words;

/// The size of the largest result that is laid out field by field. A larger result is shown as plain text, which is
/// much faster to render.
const MAX_LAID_OUT_BYTES: usize = 64 << 10;

pub fn panel(visitor: &Visitor, action: &Action, refused: Option<RefusedForm<'_>>) -> Result<Markup, Problem> {
    let decisions = visitor.gate.review_queries().available_decisions(&visitor.caller, action)?;
    let votes = action.approval.as_ref().map_or(&[][..], |approval| &approval.votes);
    let version = Digest::of(format!("{} {} {decisions:?}", action.status, votes.len()));
    let note = refused.map_or("", |RefusedForm(_, fields)| fields.text("note"));
    let all = [&decisions.approve, &decisions.resolve, &decisions.reopen, &decisions.roll_back];
    let proofs =
        all.contains(&&Some(DecisionAccess::NeedsStrongAuth)).then(|| StepUpMethods::of(visitor)).transpose()?;
    // While votes can still arrive, they are shown below the buttons and the area above never shrinks, so that the
    // buttons do not move under the reviewer's finger.
    let is_pending = action.status.is_pending();
    Ok(html! {
        section #decision .panel tabindex="-1" data-live data-version=(version) data-keeps-height[is_pending] aria-labelledby="decision-title" {
            h2 #decision-title { @if action.status == Status::WaitingApproval { "Your decision" } @else { "Outcome" } }
            form.settling method="post" action=(words::path_of(action)) data-decision {
                (visitor.csrf_field())
                input type="hidden" name="fingerprint" value=(action.call.fingerprint);
                // Pressing Enter in a field activates the form's first button. This disabled button comes first so that
                // Enter decides nothing.
                button disabled hidden {}
                div #before-buttons data-keeps-height[is_pending] {
                    @if let Some(RefusedForm(why, _)) = refused { p.note.bad role="alert" { (words::message(why)) } }
                    @if is_pending { (tally(action)) } @else { (outcome_and_votes(action)) }
                    @if is_available(&decisions.reject) || is_available(&decisions.resolve) {
                        label for="note" { @if decisions.resolve.is_some() { "What you found" } @else { "Note to the agent" } span.dim { " (optional)" } }
                        textarea #note name="note" rows="2" maxlength="1000" { "\n" (note) }
                    }
                    @if is_available(&decisions.approve) { (remember::choice(action)) }
                    @if let Some(proofs) = proofs { (proof_fields(visitor, proofs)) }
                }
                (buttons(action, &decisions, proofs))
                (reasons(action, &decisions))
            }
            @if is_pending { (outcome_and_votes(action)) }
            @if action.status != Status::WaitingApproval || !is_available(&decisions.approve) {
                a.more href="/" { "Back to the inbox" }
            }
            p.print { "Fingerprint " code { (format!("{:.12}", action.call.fingerprint.to_string())) } }
        }
    })
}

/// The methods by which this reviewer can authenticate again before a critical decision.
#[derive(Clone, Copy)]
struct StepUpMethods {
    has_passkey: bool,
    has_codes: bool,
    has_provider: bool,
}

impl StepUpMethods {
    fn of(visitor: &Visitor) -> Result<Self, Problem> {
        let name = &visitor.member.name;
        let can_provider_help =
            visitor.gate.sign_in().offers_oidc_step_up() && visitor.query().get(STEP_UP_FAILED).is_none();
        Ok(Self {
            has_passkey: visitor.gate.passkeys().has_passkey(name)?,
            has_codes: visitor.gate.policy().person(name).is_some_and(|person| person.totp_secret.is_some()),
            has_provider: visitor.member.claims.is_some() && can_provider_help,
        })
    }

    fn can_prove_on_card(self) -> bool {
        self.has_passkey || self.has_codes
    }
}

fn proof_fields(visitor: &Visitor, proofs: StepUpMethods) -> Markup {
    let StepUpMethods { has_passkey, has_codes, has_provider } = proofs;
    html! {
        div.proof data-passkey=[has_passkey.then_some("step-up")] {
            p.note {
                "This is critical, so you must prove who you are. "
                @if visitor.member.claims.is_some() && !has_provider { "Your sign-in provider does not confirm that on request. " }
                @if has_passkey { "Your passkey is asked for when you press the button." }
                @else if has_provider && visitor.member.strong_at.is_none() { "Your last sign-in was not strong enough. Use your second factor." }
                @else if !has_codes && !has_provider {
                    "You have no passkey yet. Ask whoever runs the gate for an invitation"
                    @if visitor.gate.policy().person(&visitor.member.name).is_none() { ", for which they must list you in the policy" } "."
                }
            }
            @if has_provider {
                a.button.go[!proofs.can_prove_on_card()] href=(provider_link(&visitor.path_and_query.replace("?part=1", ""), true)) { "Sign in again" }
            }
            @if has_codes {
                label for="totp" { @if has_passkey || has_provider { "Or a code" } @else { "A code" } " from your authenticator app" }
                input #totp name="totp" inputmode="numeric" autocomplete="one-time-code" maxlength="7";
            }
        }
    }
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
                p { strong { (untrusted(&vote.by)) } " " (words::voted(vote.choice)) " " span.dim { (timestamp(vote.at)) } }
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

fn buttons(action: &Action, decisions: &AvailableDecisions, proofs: Option<StepUpMethods>) -> Markup {
    let button = |access: &Option<DecisionAccess>, verb: &str, class: &str, label: Markup| {
        html! {
            @if has_button(access, proofs) { button name="do" value=(verb) class=(class) data-proves[*access == Some(DecisionAccess::NeedsStrongAuth)] { (label) } }
        }
    };
    let is_waiting = action.status == Status::WaitingApproval;
    html! {
        div.buttons {
            @if is_available(&decisions.reject) { (approve_button(action, &decisions.approve, proofs)) }
            (button(&decisions.reject, "reject", "stop", html! { @if is_waiting { "Reject and stop it" } @else { "Take it back and reject" } }))
            @if is_waiting && is_available(&decisions.reject) {
                @let revise = html! { button name="do" value="revise" { "Ask for changes" } };
                @if action.call.is_proxied() { (revise) } @else {
                    div.pair { (revise) a.button href={ (words::path_of(action)) "/edit" } { "Edit it myself" } }
                }
            }
            @if is_available(&decisions.resolve) { p { "Look at the real system first. Until you say, this tool is held on the same thing." } }
            (button(&decisions.resolve, "completed", "", html! { "It did take effect" }))
            (button(&decisions.resolve, "failed", "", html! { "It did not" small { "The agent may then try again" } }))
            @if is_available(&decisions.label) {
                p { @match action.is_legitimate { None => "Should this call have run?", Some(true) => "It is marked as a rightful call.", Some(false) => "It is marked as one that should not run." } span.dim { " Your answer runs nothing. It helps to tune the policy." } }
                div.pair { button name="do" value="legitimate" { "It was rightful" } button name="do" value="wrong" { "It should not run" } }
                (crate::web::review::next_link(action))
            }
            (button(&decisions.reopen, "reopen", "", html! { "Lift the stop" small { "The agent may then ask again" } }))
            (button(&decisions.roll_back, "undo", "stop", html! { "Undo it" @if let Some(until) = action.undoable_until() { small { (time_left(until)) } } }))
        }
    }
}

/// Renders the approve button, or a notice of the same size if the reviewer cannot approve. The reject button therefore
/// never moves to where the approve button was.
fn approve_button(action: &Action, access: &Option<DecisionAccess>, proofs: Option<StepUpMethods>) -> Markup {
    // Another reviewer may vote at any moment, so even the button for the first of several approvals says that the call
    // will run.
    let short = action.approval.as_ref().filter(|approval| approval.votes.len() + 1 < approval.terms.quorum);
    let subject = html! { small { (words::heading(action, 60)) } };
    html! {
        @if has_button(access, proofs) {
            button #approval .go name="do" value="approve" data-keeps-height data-proves[*access == Some(DecisionAccess::NeedsStrongAuth)] {
                @if let Some(approval) = short { "Approve; it runs once " (approval.terms.quorum) " have" } @else { "Approve and run" }
                (subject)
            }
        } @else {
            div #approval .slot data-keeps-height {
                @match access {
                    None => "Approved",
                    Some(DecisionAccess::AlreadyMade) => "You have approved",
                    Some(DecisionAccess::NeedsStrongAuth) => "Prove who you are first",
                    Some(DecisionAccess::Allowed | DecisionAccess::Refused(_)) => "Not yours to approve",
                }
                (subject)
            }
        }
    }
}

/// Renders the reasons why the reviewer is not offered a button.
fn reasons(action: &Action, decisions: &AvailableDecisions) -> Markup {
    let is_waiting = action.status == Status::WaitingApproval;
    let mut all = Vec::from_iter(
        [&decisions.approve, &decisions.reject, &decisions.resolve, &decisions.reopen, &decisions.roll_back]
            .into_iter()
            .flatten(),
    );
    all.dedup();
    html! {
        @for access in all {
            @match access {
                DecisionAccess::Refused(why) if is_waiting => p.note.warn { strong { "You cannot approve this. " } (words::message(why)) },
                DecisionAccess::Refused(why) => p.note { @if decisions.roll_back.is_some() { strong { "You cannot undo this. " } } (words::message(why)) },
                DecisionAccess::AlreadyMade if is_waiting => p.note { "Your approval is in. It needs another person's too." },
                DecisionAccess::AlreadyMade | DecisionAccess::Allowed | DecisionAccess::NeedsStrongAuth => {}
            }
        }
    }
}

fn has_button(access: &Option<DecisionAccess>, proofs: Option<StepUpMethods>) -> bool {
    *access == Some(DecisionAccess::Allowed)
        || is_available(access) && proofs.is_some_and(StepUpMethods::can_prove_on_card)
}

fn is_available(access: &Option<DecisionAccess>) -> bool {
    matches!(access, Some(DecisionAccess::Allowed | DecisionAccess::NeedsStrongAuth))
}

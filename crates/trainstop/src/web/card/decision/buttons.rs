//! This module renders a card's buttons. It offers only the decisions that the gate would accept, and says why any
//! other is missing.

use maud::{Markup, html};
use trainstop_core::{Action, Policy, Status};
use trainstop_engine::{AvailableDecisions, DecisionAccess};

use crate::web::step_up::StepUpMethods;
use crate::web::text::{shortened, time_left};
use crate::web::{review, words};

/// The buttons that one reviewer gets for one action.
pub struct DecisionButtons<'a> {
    pub action: &'a Action,
    pub policy: &'a Policy,
    pub decisions: &'a AvailableDecisions,
    /// It is set if any decision needs the reviewer to authenticate again.
    pub proofs: Option<&'a StepUpMethods>,
}

impl DecisionButtons<'_> {
    /// Returns whether the card waits for this reviewer, so that a phone keeps its main buttons on the screen.
    pub fn are_awaited(&self) -> bool {
        is_available(&self.decisions.reject)
            || self.action.status == Status::Unknown && self.has_button(&self.decisions.resolve)
    }

    /// Renders the two answers to the card's question. On a phone they share a bar with the button for the other choices.
    pub fn main(&self) -> Markup {
        let decisions = self.decisions;
        let reject = match self.action.status {
            Status::WaitingApproval => html! { span { "Reject" span.rest { " and stop it" } } },
            _ => html! { span { "Take it back" span.rest { " and reject" } } },
        };
        html! {
            div.buttons.main.even[decisions.reject.is_none()] {
                @if is_available(&decisions.reject) { (self.approve()) }
                (self.button(&decisions.reject, "reject", "stop", reject))
                (self.button(&decisions.resolve, "completed", "", html! { "It did take effect" }))
                (self.button(&decisions.resolve, "failed", "", html! { "It did not take effect" small { "The agent may try again" } }))
                @if self.are_awaited() {
                    button #more-choices type="button" aria-expanded="false" aria-controls="before-buttons" {
                        "More" small.if-noted { "1 note" }
                    }
                }
            }
        }
    }

    /// Renders the ways to have a waiting call changed.
    pub fn changes(&self) -> Markup {
        html! {
            @if self.action.status == Status::WaitingApproval && is_available(&self.decisions.reject) {
                div.pair.other-choices {
                    button name="do" value="revise" { "Ask for changes" }
                    @if !self.action.call.is_proxied() { a.button href={ (words::path_of(self.action)) "/edit" } { "Edit it myself" } }
                }
            }
        }
    }

    /// Renders what can be done about a call that has ended.
    pub fn afterwards(&self) -> Markup {
        let (action, decisions) = (self.action, self.decisions);
        html! {
            div.buttons {
                @if is_available(&decisions.label) {
                    p {
                        @match action.is_legitimate {
                            None => "Was it fine for the agent to make this call?",
                            Some(true) => "It is marked as a call that was fine.",
                            Some(false) => "It is marked as a call that was wrong.",
                        }
                        span.dim { " Your answer runs nothing. It helps to tune the policy." }
                    }
                    div.pair { button name="do" value="legitimate" { "It was fine" } button name="do" value="wrong" { "It was wrong" } }
                    (review::next_link(action))
                }
                (self.button(&decisions.reopen, "reopen", "", html! { "Let the agent ask again" small { "Lift the stop that the rejection left" } }))
                (self.button(&decisions.roll_back, "undo", "stop", html! { "Undo it" @if let Some(until) = action.undoable_until() { small { (time_left(until)) } } }))
            }
        }
    }

    /// Renders the reasons why the reviewer is not offered a button.
    pub fn reasons(&self) -> Markup {
        let (decisions, is_waiting) = (self.decisions, self.action.status == Status::WaitingApproval);
        let all = [&decisions.approve, &decisions.reject, &decisions.resolve, &decisions.reopen, &decisions.roll_back];
        let mut all = Vec::from_iter(all.into_iter().flatten());
        all.dedup();
        html! {
            @for access in all {
                @match access {
                    DecisionAccess::Refused(why) if is_waiting => p.note.warn { strong { "You cannot approve this. " } (words::message(why)) },
                    // Nothing is asked of anyone while a call runs.
                    DecisionAccess::Refused(_) if self.action.status == Status::Executing => {}
                    DecisionAccess::Refused(why) => p.note { @if decisions.roll_back.is_some() { strong { "You cannot undo this. " } } (words::message(why)) },
                    DecisionAccess::AlreadyMade if is_waiting => p.note { "Your approval is in. It needs another person's too." },
                    DecisionAccess::AlreadyMade | DecisionAccess::Allowed | DecisionAccess::NeedsStrongAuth => {}
                }
            }
        }
    }

    /// Renders the approve button, or a notice of the same size if the reviewer cannot approve. The reject button
    /// therefore never moves to where the approve button was.
    fn approve(&self) -> Markup {
        let (access, approval) = (&self.decisions.approve, self.action.approval.as_ref());
        let needs_proof = *access == Some(DecisionAccess::NeedsStrongAuth);
        // Another reviewer may vote at any moment, so even the button for the first of several approvals says that the
        // call will run.
        let short = approval.filter(|approval| approval.votes.len() + 1 < approval.terms.quorum);
        let consequence = html! { span.consequence { (shortened(&words::consequence(self.action, self.policy), 80)) } };
        html! {
            @if self.has_button(access) {
                button #approval .go name="do" value="approve" data-keeps-height data-proves[needs_proof] {
                    small {
                        span.unless-remembered {
                            @if let Some(approval) = short { "Approve; runs if " (approval.terms.quorum) " agree" } @else { "Approve and run" }
                        }
                        span.if-remembered { "Approve and remember" }
                    }
                    " " (consequence)
                }
            } @else if let Some(link) = self.proofs.and_then(|proofs| proofs.provider.as_ref()).filter(|_| needs_proof) {
                a #approval .button.go href=(link) data-keeps-height { small { "Sign in again to approve" } " " (consequence) }
            } @else {
                div #approval .slot data-keeps-height {
                    @match access {
                        None => { "Approved" @if let Some(approval) = approval { small { (time_left(approval.expires_at)) " to run" } } }
                        Some(DecisionAccess::AlreadyMade) => { "You have approved" small { "It needs another person" } }
                        Some(DecisionAccess::NeedsStrongAuth) => "You need a passkey to approve",
                        Some(DecisionAccess::Allowed | DecisionAccess::Refused(_)) => "You cannot approve",
                    }
                }
            }
        }
    }

    fn button(&self, access: &Option<DecisionAccess>, verb: &str, class: &str, label: Markup) -> Markup {
        html! {
            @if self.has_button(access) {
                button name="do" value=(verb) class=(class) data-proves[*access == Some(DecisionAccess::NeedsStrongAuth)] { (label) }
            }
        }
    }

    fn has_button(&self, access: &Option<DecisionAccess>) -> bool {
        *access == Some(DecisionAccess::Allowed)
            || is_available(access) && self.proofs.is_some_and(StepUpMethods::can_prove_on_card)
    }
}

pub fn is_available(access: &Option<DecisionAccess>) -> bool {
    matches!(access, Some(DecisionAccess::Allowed | DecisionAccess::NeedsStrongAuth))
}

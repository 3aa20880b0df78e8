//! This module renders the parts of a card that are about remembered approvals: the choice to have an approval
//! remembered, the choice that a reviewer made, and the approval that let a call run.

use maud::{Markup, html};
use trainstop_core::Action;
use trainstop_core::model::approval::Vote;
use trainstop_core::model::remembered::{RememberOffer, RememberScope, RememberTerm, action_of_remembered};
use trainstop_core::report::remember_words::{describe_scope, describe_term};

use crate::web::remembered::covers;
use crate::web::text::untrusted;

/// Renders the choice of how long an approval lasts, if the action offers one. "Just this once" is always selected.
pub fn choice(action: &Action) -> Markup {
    let Some(offer) = offer_of(action) else { return html! {} };
    let scope = describe_scope(&RememberScope::of(&action.call, RememberTerm::Days), &offer.covers);
    html! {
        fieldset.remember aria-describedby="would-cover" {
            legend { "If you approve" }
            label { input #remember-once type="radio" name="remember" value="" checked autocomplete="off"; "Just this once" }
            @for (term, days) in offer.terms() {
                label {
                    input id={ "remember-" (term) } type="radio" name="remember" value=(term) autocomplete="off";
                    "Remember it " (describe_term(term, days, &action.call.run))
                }
            }
            div #would-cover .dim {
                "If it is remembered, calls of " (untrusted(&scope)) " need no approval for:"
                (covers(&offer.covers))
            }
        }
    }
}

/// Renders what a vote had remembered, if anything.
pub fn chosen(action: &Action, vote: &Vote) -> Markup {
    let Some((offer, term)) = offer_of(action).zip(vote.remember) else { return html! {} };
    html! {
        p { "They had it remembered " (describe_term(term, offer.days_of(term).unwrap_or_default(), &action.call.run)) ":" }
        (covers(&offer.covers))
        a.more href="/remembered" { "See what is still remembered" }
    }
}

/// Renders the start of a finding that a remembered approval lifted, with a link to the action that was approved.
pub fn source_of(id: &str) -> Markup {
    html! {
        @if let Ok(action) = action_of_remembered(id) {
            strong { "Nobody was asked, because " a href={ "/actions/" (action) } { "an earlier approval" } " was remembered. " }
        }
    }
}

fn offer_of(action: &Action) -> Option<&RememberOffer> {
    action.approval.as_ref()?.remember.as_ref()
}

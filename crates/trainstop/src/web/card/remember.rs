//! This module renders the parts of a card that are about remembered approvals: the choice to have an approval
//! remembered, the choice that a reviewer made, and the approval that let a call run.

use maud::{Markup, html};
use trainstop_core::Action;
use trainstop_core::model::approval::Vote;
use trainstop_core::model::remembered::{
    Cover, GroupMember, RememberOffer, RememberScope, RememberTerm, action_of_remembered,
};
use trainstop_core::report::remember_words::{describe_cover, describe_tools};
use trainstop_core::report::traffic_view::counted;

use crate::web::text::untrusted;

/// Renders the choice of how long an approval lasts, if the action offers one. "Just this once" is always selected.
pub fn choice(action: &Action) -> Markup {
    let Some(offer) = offer_of(action) else { return html! {} };
    html! {
        fieldset.remember aria-describedby="would-cover" {
            legend { "If you approve" }
            label { input #remember-once type="radio" name="remember" value="" checked autocomplete="off"; "Just this once" }
            @for (term, days) in offer.terms() {
                label {
                    input id={ "remember-" (term) } type="radio" name="remember" value=(term) autocomplete="off";
                    "Remember it " (length(action, term, days))
                }
            }
            div #would-cover .dim {
                "While it is remembered, " (coverage(action, offer))
                @if reaches_files(offer) { strong { "That lets these tools change or overwrite any ordinary file there, perhaps for good. " } }
                "All other checks still apply. You can end it early on the Remembered page."
            }
        }
    }
}

/// Renders what a vote had remembered, if anything.
pub fn chosen(action: &Action, vote: &Vote) -> Markup {
    let Some((offer, term)) = offer_of(action).zip(vote.remember) else { return html! {} };
    html! {
        div.dim {
            "The approval was remembered " (length(action, term, offer.days_of(term).unwrap_or_default())) ". "
            "While that lasts, " (coverage(action, offer))
        }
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

/// Returns whether the offer covers changes to files other than the one that the reviewer is looking at.
fn reaches_files(offer: &RememberOffer) -> bool {
    let has_folders = |members: &[GroupMember]| members.iter().any(|member| !member.folders.is_empty());
    offer
        .covers
        .iter()
        .any(|cover| matches!(cover, Cover::Group { members, paths, .. } if paths.is_empty() && has_folders(members)))
}

fn length(action: &Action, term: RememberTerm, days: u32) -> String {
    let length = counted(days.into(), "day");
    match term {
        // A standing run has no task that could end.
        _ if action.call.run.is_standing() => format!("for {length}"),
        RememberTerm::Run => format!("until this task ends, and for {length} at most"),
        RememberTerm::Days => format!("for {length}, in later tasks too"),
    }
}

/// Renders the end of a sentence that says whose calls need no approval, and the list of what they may contain.
fn coverage(action: &Action, offer: &RememberOffer) -> Markup {
    let scope = RememberScope::of(&action.call, RememberTerm::Days);
    html! {
        "nobody is asked when " (value(&scope.agent)) " uses " (value(&describe_tools(&scope.tool, &offer.covers)))
        @for (words, name) in [(" for ", &scope.user), (" of the tenant ", &scope.tenant), (" in the project ", &scope.project)] {
            @if let Some(name) = name { (words) (value(name)) }
        }
        ":"
        ul.covers { @for cover in &offer.covers { li { (covered(cover)) } } }
    }
}

fn covered(cover: &Cover) -> Markup {
    html! {
        @match cover {
            Cover::Value { argument, value: text, .. } => { "with " (value(text)) " as its " (value(argument)) }
            Cover::Host { argument, host } => { "with any link to " (value(host)) " in its " (value(argument)) }
            Cover::Folder { argument, folder } => {
                "with any file directly in " (value(folder)) " as its " (value(argument)) ", unless the file's name starts with a dot"
            }
            Cover::SameCall { resource, values } | Cover::ExactCall { resource, values } => {
                @if let Some(resource) = resource { "on " (value(resource)) ", " }
                @if matches!(cover, Cover::SameCall { .. }) { "whatever text it writes" } @else { "adding nothing else" }
                @if !values.is_empty() {
                    ", as long as"
                    ul.covers { @for (pointer, text) in values { li { (value(pointer.strip_prefix('/').unwrap_or(pointer))) " is " (value(text)) } } }
                }
            }
            Cover::Branch { repository, branch } => { "to add commits to the branch " (value(branch)) " of " (value(repository)) }
            Cover::WholeTool => "in any way, with any arguments",
            Cover::Group { .. } => (untrusted(&describe_cover(cover))),
        }
    }
}

/// Renders a name or a value in a box, so that it cannot pass for a part of the sentence.
fn value(text: &str) -> Markup {
    html! { code.covered { (untrusted(text)) } }
}

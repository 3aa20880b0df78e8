//! This module serves the form in which a reviewer edits an action's arguments. An edit creates a new action, which
//! goes through all the checks again.

mod controls;
mod field;
mod reading;
mod shape;
mod text_box;

use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::html;
use serde_json::Value;
use trainstop_core::model::approval::Choice;
use trainstop_core::report::money_view::MoneyView;
use trainstop_core::{Action, Problem, Status};
use trainstop_engine::{DecisionAccess, VoteRequest};

use self::reading::{PostedEdit, TypingError};
use super::decision_form::{go_to, vote_of};
use super::text::shortened;
use super::visitor::{FormFields, PageResult, SignedInForm, Visitor, page_status};
use super::{layout, words};
use crate::door::request::{PathParameter, invalid};

/// The start of every field's name in the form.
const ROOT_KEY: &str = "a";

pub async fn page(PathParameter(id): PathParameter, visitor: Visitor) -> PageResult {
    let action = visitor.gate.action(&visitor.caller, id.parse()?).await?.action;
    if action.call.is_proxied() {
        return Err(invalid("A program's own request cannot be edited. Ask for changes in a note instead.").into());
    }
    // The card says why this person cannot edit the action, or what has become of it.
    if visitor.gate.review_queries().available_decisions(&visitor.caller, &action)?.reject
        != Some(DecisionAccess::Allowed)
    {
        return Ok(Redirect::to(&words::path_of(&action)).into_response());
    }
    let policy = visitor.gate.policy();
    let money = MoneyView::of(&action.call, &policy);
    let has_votes = action.approval.as_ref().is_some_and(|approval| !approval.votes.is_empty());
    let main = html! {
        form.narrow.editing method="post" action={ (words::path_of(&action)) "/edit" } data-action=(action.id())
            autocomplete="off" autocapitalize="off" autocorrect="off" spellcheck="false" {
            h1 { "Change the request: " (shortened(&words::consequence(&action, &policy), 200)) }
            p.dim {
                "Your edit replaces this request, and runs only once it has been approved."
                @if has_votes { " The approvals so far do not carry over." }
            }
            (visitor.csrf_field())
            input type="hidden" name="fingerprint" value=(action.call.fingerprint);
            // Pressing Enter in a field activates the form's first submit button. This disabled button comes first so
            // that Enter sends nothing.
            button disabled hidden {}
            div.fields-panel { (controls::control(&field::arguments_of(&action.call, &policy, &money), ROOT_KEY)) }
            label for="note" { "Note to the agent" span.dim { " (optional)" } }
            textarea #note name="note" rows="2" maxlength="1000" autocapitalize="sentences" spellcheck="true" {}
            div.form-foot {
                p #sending .note hidden {}
                div.pair { button.go data-default { "Check my edit" } a.button href=(words::path_of(&action)) data-discards { "Cancel" } }
            }
        }
    };
    layout::page(&visitor, "Edit", main)
}

pub async fn submit(PathParameter(id): PathParameter, SignedInForm(visitor, fields): SignedInForm) -> PageResult {
    let action = visitor.gate.action(&visitor.caller, id.parse()?).await?.action;
    let policy = visitor.gate.policy();
    let money = MoneyView::of(&action.call, &policy);
    let posted = PostedEdit { fields: &fields, max_json_depth: policy.limits().json_depth.saturating_sub(2) };
    let typed = match posted.control(&field::arguments_of(&action.call, &policy, &money), ROOT_KEY, "") {
        Ok(typed) => typed,
        Err(TypingError { key, message }) => return Ok(refusal(&invalid(message), Some(&key))),
    };
    let edit = async { replace(&visitor, &action, money.to_arguments(typed)?, &fields).await };
    Ok(match edit.await {
        Ok(edit) => go_to(&words::path_of(&edit), &fields),
        Err(problem) => refusal(&problem, None),
    })
}

/// Replaces the action with one that has these arguments, and returns the new action.
async fn replace(visitor: &Visitor, action: &Action, arguments: Value, fields: &FormFields) -> Result<Action, Problem> {
    if action.call.arguments.parse::<Value>().is_ok_and(|original| original == arguments) {
        return Err(invalid("You have changed no argument, so the request and its votes stay as they are."));
    }
    let Value::Object(arguments) = arguments else { return Err(invalid("This call has no arguments to edit.")) };
    let vote = VoteRequest { arguments: Some(arguments), ..vote_of(Choice::Revise, fields) };
    let edit = visitor.gate.vote(&visitor.caller, action.id(), &vote).await?.action;
    if edit.status == Status::Denied {
        let why = edit.detail.as_deref().unwrap_or_default();
        return Err(invalid(format!("A check refuses that edit, so the original still waits. {why}")));
    }
    Ok(edit)
}

/// Answers with only the reason for a refusal. The page's script shows it in the form, which keeps all that was typed.
fn refusal(problem: &Problem, key: Option<&str>) -> Response {
    let reason = html! { p role="alert" data-field=[key] { (words::message(&problem.detail)) } };
    (page_status(problem.kind), Html(reason.into_string())).into_response()
}

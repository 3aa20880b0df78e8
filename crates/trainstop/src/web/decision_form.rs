//! This module handles the form on a card. It turns the button that was pressed into a call of the gate.

use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Redirect, Response};
use trainstop_core::decide::Resolution;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::remembered::RememberTerm;
use trainstop_core::{Action, ActionId, Answer, Problem, Status};
use trainstop_engine::VoteRequest;

use super::card::{self, RefusedForm};
use super::queue;
use super::visitor::{FormFields, PageResult, SignedInForm, Visitor, page_status};
use crate::door::request::{PathParameter, invalid};

pub async fn decide(PathParameter(id): PathParameter, SignedInForm(visitor, fields): SignedInForm) -> PageResult {
    let id = id.parse()?;
    match perform(&visitor, id, &fields).await {
        Ok(Answer { action, .. }) => Ok(go_to(&path_after(&visitor, id, fields.text("do"), &action).await, &fields)),
        Err(problem) => {
            let card = card::render(&visitor, id, Some(RefusedForm(&problem.detail, &fields))).await?;
            Ok((page_status(problem.kind), card).into_response())
        }
    }
}

/// Leads the browser to another page after a form has been accepted. The page's script posts with the field
/// `scripted`. It is only told the path, so that it knows that the form arrived even if the next page does not.
pub fn go_to(path: &str, fields: &FormFields) -> Response {
    match fields.get("scripted") {
        Some(_) => ([(LOCATION, path)], "").into_response(),
        None => Redirect::to(path).into_response(),
    }
}

pub fn vote_of(decision: Choice, fields: &FormFields) -> VoteRequest {
    let text = |name| fields.get(name).map(|text| text.replace("\r\n", "\n"));
    VoteRequest {
        decision,
        fingerprint: fields.text("fingerprint").to_owned(),
        note: text("note"),
        totp: text("totp"),
        remember: RememberTerm::from_word(fields.text("remember")).filter(|_| decision == Choice::Approve),
        arguments: None,
    }
}

async fn perform(Visitor { gate, caller, .. }: &Visitor, id: ActionId, fields: &FormFields) -> Result<Answer, Problem> {
    let (verb, totp) = (fields.text("do"), fields.get("totp"));
    match (verb, Choice::from_word(verb), Resolution::from_word(verb)) {
        (_, Some(choice), _) => gate.vote(caller, id, &vote_of(choice, fields)).await,
        (_, _, Some(resolution)) => {
            gate.resolve(caller, id, resolution, fields.get("note").map(str::to_owned), totp).await
        }
        ("legitimate" | "wrong", ..) => gate.review().label(caller, id, verb == "legitimate").await,
        ("reopen", ..) => gate.reopen(caller, id, totp).await,
        ("undo", ..) => gate.roll_back(caller, id, totp).await,
        _ => Err(invalid("No button was pressed, so nothing was done.")),
    }
}

/// Returns the page to show after the button `verb` was pressed on the card of `id`, and the gate answered `answer`.
async fn path_after(visitor: &Visitor, id: ActionId, verb: &str, answer: &Action) -> String {
    if answer.call.is_restore() {
        // A restore's own card lists the files that changed.
        format!("/actions/{}", answer.id())
    } else if Choice::from_word(verb).is_some() && answer.status != Status::Blocked {
        queue::path_after(visitor, id, Status::WaitingApproval).await
    } else if Resolution::from_word(verb).is_some() {
        queue::path_after(visitor, id, Status::Unknown).await
    } else {
        // If a rollback did not complete, the rollback's own card says why.
        format!("/actions/{}#decision", if answer.status == Status::Completed { id } else { answer.id() })
    }
}

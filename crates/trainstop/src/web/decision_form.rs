//! This module handles the form on a card. It turns the button that was pressed into a call of the gate.

use axum::response::{IntoResponse, Redirect};
use trainstop_core::decide::Resolution;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::remembered::RememberTerm;
use trainstop_core::{ActionId, Answer, Problem, Status};
use trainstop_engine::VoteRequest;

use super::card::{self, RefusedForm};
use super::visitor::{FormFields, PageResult, SignedInForm, Visitor, page_status};
use crate::door::request::{PathParameter, invalid};

pub async fn decide(PathParameter(id): PathParameter, SignedInForm(visitor, fields): SignedInForm) -> PageResult {
    let id = id.parse()?;
    match perform(&visitor, id, &fields).await {
        // If a rollback did not complete, show the rollback's own card, which says why. Otherwise return to the same
        // card. A restore's card is always shown, because it lists the files that changed.
        Ok(Answer { action, .. }) if action.call.is_restore() => {
            Ok(Redirect::to(&format!("/actions/{}", action.id())).into_response())
        }
        Ok(Answer { action, .. }) => {
            let shown = if action.status == Status::Completed { id } else { action.id() };
            Ok(Redirect::to(&format!("/actions/{shown}#decision")).into_response())
        }
        Err(problem) => {
            let card = card::render(&visitor, id, Some(RefusedForm(&problem.detail, &fields))).await?;
            Ok((page_status(problem.kind), card).into_response())
        }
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

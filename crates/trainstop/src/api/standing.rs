//! Budgets, workflows and overrides.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use trainstop_core::Problem;
use trainstop_core::decide::{Correction, NewOverride};
use trainstop_core::records::Override;
use trainstop_core::standing::Selector;

use super::request::{Id, Received, invalid};
use super::response::{self, Answered};
use crate::server::Door;

type Selection = Result<Query<Selector>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Correct {
    state: String,
    reason: String,
    totp: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Begin {
    check: String,
    tool: String,
    reason: String,
    ttl_seconds: u32,
    totp: Option<String>,
}

pub async fn budgets(State(door): State<Door>, of: Selection, request: Received) -> Answered {
    Ok(response::json(StatusCode::OK, &json!({ "items": door.gate.balances(&request.caller, &selector(of)?)? })))
}

pub async fn workflow(State(door): State<Door>, Id(name): Id, of: Selection, request: Received) -> Answered {
    Ok(response::json(StatusCode::OK, &door.gate.position(&request.caller, &name, &selector(of)?)?))
}

pub async fn correct(State(door): State<Door>, Id(workflow): Id, of: Selection, mut request: Received) -> Answered {
    let Correct { state, reason, totp } = request.fields()?;
    let correction = Correction { workflow, of: selector(of)?, state, reason };
    Ok(response::json(StatusCode::OK, &door.gate.correct(&request.caller, correction, totp.as_deref()).await?))
}

pub async fn overrides(State(door): State<Door>, request: Received) -> Answered {
    Ok(response::json(
        StatusCode::OK,
        &json!({ "items": Vec::from_iter(door.gate.overrides(&request.caller)?.iter().map(view)) }),
    ))
}

pub async fn begin_override(State(door): State<Door>, mut request: Received) -> Answered {
    let Begin { check, tool, reason, ttl_seconds, totp } = request.fields()?;
    let lifted = door
        .gate
        .begin_override(&request.caller, NewOverride { check, tool, reason, ttl_seconds }, totp.as_deref())
        .await?;
    Ok(response::json(StatusCode::CREATED, &view(&lifted)))
}

pub async fn end_override(State(door): State<Door>, Id(id): Id, request: Received) -> Answered {
    door.gate.end_override(&request.caller, id.clone()).await?;
    Ok(response::json(StatusCode::OK, &json!({ "id": id })))
}

fn selector(selection: Selection) -> Result<Selector, Problem> {
    selection.map(|Query(selector)| selector).map_err(|error| invalid(error.body_text()))
}

fn view(Override { id, check, tool, by, reason, expires_at, .. }: &Override) -> Value {
    json!({ "id": id, "check": check, "tool": tool, "by": by, "reason": reason, "expires_at": expires_at.to_string() })
}

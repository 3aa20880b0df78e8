//! Runs: opening one, adding the user's words to it, and undoing it.

use axum::extract::State;
use axum::http::StatusCode;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use trainstop_gate::{RunRollback, Undone};

use super::actions::Confirmation;
use super::request::{Id, Received};
use super::response::{self, Answered};
use crate::server::Door;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    text: String,
}

pub async fn open(State(door): State<Door>, mut request: Received) -> Answered {
    let run = request.fields()?;
    let (run_id, token) = door.gate.open_run(&request.caller, run).await?;
    Ok(response::json(StatusCode::CREATED, &json!({ "run_id": run_id, "token": token.expose_secret() })))
}

pub async fn add_input(State(door): State<Door>, Id(run_id): Id, mut request: Received) -> Answered {
    let Input { text } = request.fields()?;
    door.gate.add_input(&request.caller, run_id.clone(), text).await?;
    Ok(response::json(StatusCode::OK, &json!({ "run_id": run_id })))
}

pub async fn roll_back(State(door): State<Door>, Id(run_id): Id, mut request: Received) -> Answered {
    let Confirmation { totp } = request.fields()?;
    let RunRollback { steps, unseen } = door.gate.roll_back_run(&request.caller, &run_id, totp.as_deref()).await?;
    Ok(response::json(StatusCode::OK, &json!({ "items": Vec::from_iter(steps.iter().map(step)), "unseen": unseen })))
}

fn step(step @ Undone { original, rollback }: &Undone) -> Value {
    let (id, reason, message) = match rollback {
        Ok(answer) => (Some(answer.action.id()), answer.action.reason.as_str(), answer.message()),
        Err(problem) => (None, problem.kind.as_str(), problem.detail.clone()),
    };
    let call = &original.call;
    json!({
        "id": call.id, "tool": call.tool, "resource": call.resource, "undone": step.is_undone(),
        "rollback": id, "reason": reason, "message": message,
    })
}

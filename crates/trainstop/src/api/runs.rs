//! What a host asks: a run, and the user's words added to one.

use axum::extract::State;
use axum::http::StatusCode;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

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

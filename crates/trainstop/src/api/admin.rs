//! What an operator asks: health, readiness, the gate's public keys and a reload.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use trainstop_core::{Digest, ProblemKind};

use super::actions::NoFields;
use super::request::Received;
use super::response::{self, Answered};
use crate::server::Door;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Reloaded {
    digest: Digest,
    warnings: Vec<String>,
}

pub async fn health() -> Response {
    response::json(StatusCode::OK, &Health { status: "ok" })
}

pub async fn readiness(State(door): State<Door>) -> Answered {
    if !door.gate.is_ready() {
        return Err(ProblemKind::Unavailable.because("The gate is stopping, or cannot write to its store.").into());
    }
    Ok(response::json(StatusCode::OK, &Health { status: "ready" }))
}

pub async fn grant_keys(State(door): State<Door>) -> Response {
    response::json(StatusCode::OK, &door.gate.grant_keys())
}

pub async fn reload(State(door): State<Door>, mut request: Received) -> Answered {
    let NoFields {} = request.fields()?;
    let policy = door.gate.reload(Some(&request.caller)).await?;
    let warnings = Vec::from_iter(policy.warnings().iter().map(ToString::to_string));
    Ok(response::json(StatusCode::OK, &Reloaded { digest: policy.digest(), warnings }))
}

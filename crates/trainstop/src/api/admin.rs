//! These handlers serve operators: the health and readiness probes, and the gate's public keys.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use trainstop_core::ProblemKind;

use crate::door::Door;
use crate::door::response::{self, ApiResult};

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub async fn health() -> Response {
    response::json(StatusCode::OK, &Health { status: "ok" })
}

pub async fn readiness(State(door): State<Door>) -> ApiResult {
    if !door.gate.is_ready() {
        return Err(ProblemKind::Unavailable.because("The gate is stopping, or cannot write to its store.").into());
    }
    Ok(response::json(StatusCode::OK, &Health { status: "ready" }))
}

pub async fn grant_keys(State(door): State<Door>) -> Response {
    response::json(StatusCode::OK, &door.gate.grant_keys())
}

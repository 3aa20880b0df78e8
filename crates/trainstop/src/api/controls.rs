//! These handlers show budget balances, show and correct workflow states, and list, begin and end overrides.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::Problem;
use trainstop_core::decide::{NewOverride, WorkflowCorrection};
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::state::overrides::Override;
use trainstop_core::state::selector::SubjectSelector;

use super::actions::NoFields;
use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, PathParameter, invalid};
use crate::door::response::{self, ApiResult};

type SelectorQuery = Result<Query<SubjectSelector>, QueryRejection>;

/// An admin's request to set a workflow's state by hand.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Correct")]
pub struct CorrectWorkflowRequest {
    state: String,
    reason: String,
    totp: Option<String>,
}

/// An admin's request to let one tool's calls past one check, or to observe an agent, for a limited time.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Begin")]
pub struct BeginOverrideRequest {
    check: Option<String>,
    tool: Option<String>,
    /// The agent to observe. Give this, or else `check` and `tool`.
    observe: Option<String>,
    reason: String,
    /// The number of seconds for which the override lasts. The maximum is 4 hours, or 14 days for observing.
    #[schemars(range(min = 1))]
    ttl_seconds: u32,
    totp: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Override")]
pub struct OverrideView<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<&'a str>,
    /// The agent that is observed. An override has this, or else `check` and `tool`.
    #[serde(skip_serializing_if = "Option::is_none")]
    observe: Option<&'a str>,
    by: &'a str,
    reason: &'a str,
    #[schemars(extend("format" = "date-time"))]
    expires_at: String,
}

#[derive(Serialize, JsonSchema)]
pub struct OverrideEnded {
    id: String,
}

pub async fn budgets(State(door): State<Door>, of: SelectorQuery, request: AuthenticatedRequest) -> ApiResult {
    response::items(door.gate.admin().balances(&request.caller, &selector(of)?)?)
}

pub async fn workflow(
    State(door): State<Door>,
    PathParameter(name): PathParameter,
    of: SelectorQuery,
    request: AuthenticatedRequest,
) -> ApiResult {
    Ok(response::json(StatusCode::OK, &door.gate.admin().workflow_position(&request.caller, &name, &selector(of)?)?))
}

pub async fn correct(
    State(door): State<Door>,
    PathParameter(workflow): PathParameter,
    of: SelectorQuery,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let CorrectWorkflowRequest { state, reason, totp } = request.fields()?;
    let correction = WorkflowCorrection { workflow, selector: selector(of)?, state, reason };
    Ok(response::json(
        StatusCode::OK,
        &door.gate.admin().correct_workflow(&request.caller, correction, totp.as_deref()).await?,
    ))
}

pub async fn overrides(State(door): State<Door>, request: AuthenticatedRequest) -> ApiResult {
    response::items(door.gate.admin().overrides(&request.caller)?.iter().map(override_view))
}

pub async fn begin_override(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let BeginOverrideRequest { check, tool, observe, reason, ttl_seconds, totp } = request.fields()?;
    let target = match (check, tool, observe) {
        (Some(check), Some(tool), None) => OverrideTarget::Check { check, tool },
        (None, None, Some(agent)) => OverrideTarget::Agent { agent },
        _ => return Err(invalid("Give `check` and `tool`, or else `observe`.").into()),
    };
    let active = door
        .gate
        .admin()
        .begin_override(&request.caller, NewOverride { target, reason, ttl_seconds }, totp.as_deref())
        .await?;
    Ok(response::json(StatusCode::CREATED, &override_view(&active)))
}

pub async fn end_override(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let NoFields {} = request.fields()?;
    door.gate.admin().end_override(&request.caller, id.clone()).await?;
    Ok(response::json(StatusCode::OK, &OverrideEnded { id }))
}

fn selector(selection: SelectorQuery) -> Result<SubjectSelector, Problem> {
    selection.map(|Query(selector)| selector).map_err(|error| invalid(error.body_text()))
}

fn override_view(Override { id, target, by, reason, expires_at, .. }: &Override) -> OverrideView<'_> {
    let (check, tool, observe) = match target {
        OverrideTarget::Check { check, tool } => (Some(check.as_str()), Some(tool.as_str()), None),
        OverrideTarget::Agent { agent } => (None, None, Some(agent.as_str())),
    };
    OverrideView { id, check, tool, observe, by, reason, expires_at: expires_at.to_string() }
}

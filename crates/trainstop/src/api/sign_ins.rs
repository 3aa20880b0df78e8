//! With these handlers a host signs its users in to upstreams, and out again.

use axum::extract::State;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::state::upstream_sign_in::SignInUser;

use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, PathParameter};
use crate::door::response::{self, ApiResult};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BeginSignInRequest {
    upstream: String,
    /// The host's page to which the browser is sent afterwards, with `code` added to its query. Without it, the gate
    /// shows the user the code to copy.
    return_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfirmSignInRequest {
    code: String,
    /// The user who brought the code, according to the host's own session.
    user: String,
    tenant: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndSignInRequest {
    upstream: String,
    user: String,
    tenant: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct BegunSignIn {
    /// The link for the run's user. Show it to them directly, and never through the model.
    url: String,
    expires_at: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ConfirmedSignIn {
    upstream: String,
}

#[derive(Serialize, JsonSchema)]
pub struct EndedSignIn {
    was_signed_in: bool,
    /// Whether the authorization server has also revoked the erased tokens.
    revoked: bool,
}

pub async fn begin(
    State(door): State<Door>,
    PathParameter(run_id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let BeginSignInRequest { upstream, return_url } = request.fields()?;
    let link = door.gate.user_sign_ins().begin(&request.caller, run_id, &upstream, return_url.as_deref()).await?;
    Ok(response::json(
        StatusCode::CREATED,
        &BegunSignIn { url: link.url.into(), expires_at: link.expires_at.to_string() },
    ))
}

pub async fn confirm(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let ConfirmSignInRequest { code, user, tenant } = request.fields()?;
    let upstream =
        door.gate.user_sign_ins().confirm(&request.caller, &code, &SignInUser { tenant, name: user }).await?;
    Ok(response::json(StatusCode::OK, &ConfirmedSignIn { upstream }))
}

pub async fn end(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let EndSignInRequest { upstream, user, tenant } = request.fields()?;
    let report = door.gate.user_sign_ins().end(&request.caller, upstream, SignInUser { tenant, name: user }).await?;
    let revoked = report.was_signed_in && report.not_revoked.is_none();
    Ok(response::json(StatusCode::OK, &EndedSignIn { was_signed_in: report.was_signed_in, revoked }))
}

//! These handlers erase a user, and say beforehand what that would erase.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use trainstop_core::base::ids::NameSchema;
use trainstop_core::state::erasures::ErasedUser;

use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, invalid};
use crate::door::response::{self, ApiResult};

/// The query parameters that name the user whose erasure is previewed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErasureQuery {
    #[schemars(with = "NameSchema")]
    user: String,
    /// The user's tenant. If it is left out, the users of that name in every tenant are counted.
    #[schemars(with = "Option<NameSchema>")]
    tenant: Option<String>,
}

/// An admin's order to erase a user.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EraseUserRequest {
    #[schemars(with = "NameSchema")]
    user: String,
    /// The user's tenant. If it is left out, the users of that name in every tenant are erased.
    #[schemars(with = "Option<NameSchema>")]
    tenant: Option<String>,
    totp: Option<String>,
}

pub async fn preview(
    State(door): State<Door>,
    query: Result<Query<ErasureQuery>, QueryRejection>,
    request: AuthenticatedRequest,
) -> ApiResult {
    let Query(ErasureQuery { user, tenant }) = query.map_err(|error| invalid(error.body_text()))?;
    let held = door.gate.erasures().preview(&request.caller, ErasedUser { name: user, tenant }).await?;
    Ok(response::json(StatusCode::OK, &held))
}

pub async fn erase(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let EraseUserRequest { user, tenant, totp } = request.fields()?;
    let report =
        door.gate.erasures().erase(&request.caller, ErasedUser { name: user, tenant }, totp.as_deref()).await?;
    Ok(response::json(StatusCode::CREATED, &report))
}

//! These handlers list the steps by which a confined coding agent changed its project, and say what undoing would do.

use std::path::PathBuf;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::ActionId;
use trainstop_engine::view::{ChangesView, StepView};

use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, invalid};
use crate::door::response::{self, ApiResult};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepListQuery {
    /// The absolute path, without links, of a folder in the project.
    #[serde(default)]
    folder: String,
    /// The absolute path of a file. Only changes to it are listed, including those that were seen while a process ran.
    #[serde(default)]
    file: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewQuery {
    /// The action to undo. Give either this or `run`.
    #[serde(default)]
    action: String,
    /// The run to undo.
    #[serde(default)]
    run: String,
}

#[derive(Serialize, JsonSchema)]
pub struct StepList {
    items: Vec<StepView>,
}

#[derive(Serialize, JsonSchema)]
pub struct PreviewList {
    /// The changes to each project. The list is empty if the gate has no snapshot to restore.
    items: Vec<ChangesView>,
}

pub async fn list(
    State(door): State<Door>,
    query: Result<Query<StepListQuery>, QueryRejection>,
    request: AuthenticatedRequest,
) -> ApiResult {
    let Query(StepListQuery { folder, file }) = query.map_err(|error| invalid(error.body_text()))?;
    let folder = Some(PathBuf::from(folder)).filter(|folder| folder.is_absolute());
    let folder = folder.ok_or_else(|| invalid("`folder` must be an absolute path."))?;
    let items = door.gate.steps().in_folder(&request.caller, folder, (!file.is_empty()).then(|| file.into())).await?;
    Ok(response::json(StatusCode::OK, &StepList { items }))
}

pub async fn preview(
    State(door): State<Door>,
    query: Result<Query<PreviewQuery>, QueryRejection>,
    request: AuthenticatedRequest,
) -> ApiResult {
    let Query(PreviewQuery { action, run }) = query.map_err(|error| invalid(error.body_text()))?;
    let (steps, caller) = (door.gate.steps(), &request.caller);
    let previews = match (action.is_empty(), run.is_empty()) {
        (false, true) => Vec::from_iter(steps.preview(caller, action.parse::<ActionId>()?).await?),
        (true, false) => steps.preview_run(caller, &run).await?,
        _ => return Err(invalid("Give either `action` or `run`.").into()),
    };
    let items = previews.into_iter().map(|preview| preview.changes).collect::<Result<_, _>>()?;
    Ok(response::json(StatusCode::OK, &PreviewList { items }))
}

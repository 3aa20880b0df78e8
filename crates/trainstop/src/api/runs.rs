//! These handlers open a run, add the user's input to it, close it, and roll it back.

use axum::extract::State;
use axum::http::StatusCode;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use trainstop_core::calls::restore::label_of;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::{ActionId, RunId};
use trainstop_engine::view::ChangesView;
use trainstop_engine::{RunRollback, Undone};

use super::actions::{Confirmation, NoFields};
use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, PathParameter};
use crate::door::response::{self, ApiResult};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Input")]
pub struct AddInputRequest {
    #[schemars(pattern(r"\S"))]
    text: String,
}

#[derive(Serialize, JsonSchema)]
pub struct OpenedRun<'a> {
    run_id: RunId,
    /// The token that the agent uses to make calls in this run.
    token: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub struct InputAdded {
    run_id: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ClosedRun {
    run_id: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunUndone")]
pub struct RunRollbackView<'a> {
    items: Vec<UndoStep<'a>>,
    /// The number of the run's side effects that the caller is not allowed to see.
    unseen: usize,
}

#[derive(Serialize, JsonSchema)]
struct UndoStep<'a> {
    id: ActionId,
    tool: &'a str,
    resource: Option<&'a str>,
    /// A short text by which a person can recognize the action.
    label: String,
    undone: bool,
    /// What was changed in order to put a confined agent's project back. The item then stands for all its steps there.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<ChangesView>,
    rollback: Option<ActionId>,
    /// The reason of the rollback action, or the reason of the error that prevented a rollback.
    reason: &'a str,
    message: String,
}

pub async fn open(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let run = request.fields()?;
    let (run_id, token) = door.gate.runs().open_with_token(&request.token, run).await?;
    Ok(response::json(StatusCode::CREATED, &OpenedRun { run_id, token: token.expose_secret() }))
}

pub async fn add_input(
    State(door): State<Door>,
    PathParameter(run_id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let AddInputRequest { text } = request.fields()?;
    door.gate.add_input(&request.caller, run_id.clone(), text).await?;
    Ok(response::json(StatusCode::OK, &InputAdded { run_id }))
}

pub async fn close(
    State(door): State<Door>,
    PathParameter(run_id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let NoFields {} = request.fields()?;
    door.gate.close_run(&request.caller, run_id.clone()).await?;
    Ok(response::json(StatusCode::OK, &ClosedRun { run_id }))
}

pub async fn roll_back(
    State(door): State<Door>,
    PathParameter(run_id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let Confirmation { totp } = request.fields()?;
    let RunRollback { steps, unseen } = door.gate.roll_back_run(&request.caller, &run_id, totp.as_deref()).await?;
    Ok(response::json(StatusCode::OK, &RunRollbackView { items: steps.iter().map(undo_step).collect(), unseen }))
}

fn undo_step(step @ Undone { original, rollback }: &Undone) -> UndoStep<'_> {
    let changes = rollback.as_ref().ok().and_then(|answer| ChangesView::of_restore(&answer.action));
    let (rollback, reason, message) = match rollback {
        Ok(answer) => (Some(answer.action.id()), answer.action.reason.as_str(), agent_message(answer)),
        Err(problem) => (None, problem.kind.as_str(), problem.detail.clone()),
    };
    let (id, tool, resource) = (original.id(), &original.call.tool, original.call.resource.as_deref());
    UndoStep {
        id,
        tool,
        resource,
        label: label_of(original),
        undone: step.is_undone(),
        changes,
        rollback,
        reason,
        message,
    }
}

//! These handlers list and show actions, and let a reviewer vote on, resolve, reopen or roll back an action.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::base::ids::NameSchema;
use trainstop_core::decide::Resolution;
use trainstop_core::{ActionId, Answer, Status};
use trainstop_engine::VoteRequest;
use trainstop_engine::view::ActionView;
use trainstop_store::Scan;

use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, PathParameter, invalid, time_filter};
use crate::door::response::{self, ApiResult};

/// The query parameters that select which actions are listed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Filter")]
pub struct ActionListQuery {
    #[serde(default)]
    #[schemars(extend("enum" = Vec::from_iter(Status::ALL.iter().map(|one| one.as_str()).chain([""]))))]
    status: String,
    /// The `next_cursor` of the previous page. Leave it out to get the first page.
    #[serde(default)]
    #[schemars(pattern("^(act_[0-9a-fA-F]{32})?$"))]
    cursor: String,
    run_id: Option<String>,
    #[schemars(with = "Option<NameSchema>")]
    agent: Option<String>,
    /// The user that the run's host named. An action that has been erased has no user.
    #[schemars(with = "Option<NameSchema>")]
    user: Option<String>,
    #[schemars(with = "Option<NameSchema>")]
    tenant: Option<String>,
    #[schemars(with = "Option<NameSchema>")]
    tool: Option<String>,
    /// Lists only actions that were proposed at this RFC 3339 time or later. A day stands for its start in UTC.
    since: Option<String>,
    /// Lists only actions that were proposed before this RFC 3339 time. A day stands for its start in UTC.
    until: Option<String>,
}

/// One page of a list of actions.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ActionPage")]
pub struct ActionPage<'a> {
    items: Vec<ActionView<'a>>,
    /// The cursor of the next page, or null on the last page. A short or empty page may still be followed by more.
    next_cursor: Option<ActionId>,
}

/// The body of a request that takes no fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

/// A reviewer's statement of what happened to an action whose outcome is unknown.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Resolve")]
pub struct ResolveRequest {
    outcome: Resolution,
    note: Option<String>,
    totp: Option<String>,
}

/// The body of a request that needs nothing but, for a critical action, a code from an authenticator app.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    pub totp: Option<String>,
}

pub async fn list(
    State(door): State<Door>,
    filter: Result<Query<ActionListQuery>, QueryRejection>,
    request: AuthenticatedRequest,
) -> ApiResult {
    let Query(ActionListQuery { status, cursor, run_id, agent, user, tenant, tool, since, until }) =
        filter.map_err(|error| invalid(error.body_text()))?;
    let unknown_status = || {
        invalid(format!(
            "`status` must be one of: {}.",
            Vec::from_iter(Status::ALL.iter().map(|one| one.as_str())).join(", ")
        ))
    };
    let status = (!status.is_empty()).then(|| Status::from_word(&status).ok_or_else(unknown_status)).transpose()?;
    let before = (!cursor.is_empty())
        .then(|| {
            cursor.parse().map_err(|_| invalid("`cursor` is not valid. Use the `next_cursor` of the previous page."))
        })
        .transpose()?;
    let scan = Scan {
        status,
        cursor: before,
        run: run_id.as_deref(),
        agent: agent.as_deref(),
        user: user.as_deref(),
        tenant: tenant.as_deref(),
        tool: tool.as_deref(),
        since: time_filter("since", since.as_deref())?,
        until: time_filter("until", until.as_deref())?,
        oldest_first: false,
    };
    let page = door.gate.actions(&request.caller, trainstop_engine::Filter { scan, ..Default::default() }).await?;
    let (answers, base_url) = (Vec::from_iter(page.actions.into_iter().map(Answer::from)), door.gate.base_url());
    let items = answers.iter().map(|answer| ActionView::new(answer, &base_url)).collect();
    Ok(response::json(StatusCode::OK, &ActionPage { items, next_cursor: page.next }))
}

pub async fn show(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    request: AuthenticatedRequest,
) -> ApiResult {
    let answer = door.gate.review_queries().action_to_show(&request.caller, id.parse()?).await?;
    Ok(response::json(StatusCode::OK, &ActionView::for_caller(&answer, &door.gate.base_url(), &request.caller)))
}

pub async fn vote(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let (vote, arguments) = request.fields_and_arguments()?;
    response::action(&door, &door.gate.vote(&request.caller, id.parse()?, &VoteRequest { arguments, ..vote }).await?)
}

pub async fn cancel(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let NoFields {} = request.fields()?;
    response::action(&door, &door.gate.cancel(&request.caller, id.parse()?).await?)
}

pub async fn resolve(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let ResolveRequest { outcome, note, totp } = request.fields()?;
    response::action(&door, &door.gate.resolve(&request.caller, id.parse()?, outcome, note, totp.as_deref()).await?)
}

pub async fn reopen(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let Confirmation { totp } = request.fields()?;
    response::action(&door, &door.gate.reopen(&request.caller, id.parse()?, totp.as_deref()).await?)
}

pub async fn roll_back(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let Confirmation { totp } = request.fields()?;
    response::action(&door, &door.gate.roll_back(&request.caller, id.parse()?, totp.as_deref()).await?)
}

//! These handlers begin, list and end halts.

use axum::extract::State;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trainstop_core::state::halts::{Halt, HaltTarget};
use trainstop_core::{ActionId, Caller, Problem};

use super::actions::NoFields;
use crate::door::Door;
use crate::door::request::{AuthenticatedRequest, PathParameter, invalid};
use crate::door::response::{self, ApiResult};

/// A reviewer's request to stop some calls. It has exactly one of `agent`, `run_id`, `tenant`, `tool` and `all`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BeginHaltRequest {
    agent: Option<String>,
    run_id: Option<String>,
    tenant: Option<String>,
    tool: Option<String>,
    all: Option<bool>,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Halt")]
pub struct HaltView {
    id: String,
    /// `all`, or `agent:`, `run:`, `tenant:` or `tool:` followed by a name.
    halted: String,
    /// The only tenants whose calls are stopped, or null if the halt is not limited to any.
    tenants: Option<Vec<String>>,
    /// Which calls are stopped, in words.
    summary: String,
    by: String,
    reason: String,
    #[schemars(extend("format" = "date-time"))]
    begun_at: String,
    /// The actions that had been sent before the halt, and that have no outcome yet. Reads, and actions that the
    /// caller may not see, are left out.
    in_flight: Vec<ActionId>,
}

#[derive(Serialize, JsonSchema)]
pub struct HaltEnded {
    id: String,
}

pub async fn list(State(door): State<Door>, request: AuthenticatedRequest) -> ApiResult {
    let halts = door.gate.halts().list(&request.caller)?.into_iter();
    response::items(halts.map(|halt| view(&door, &request.caller, halt)).collect::<Result<Vec<_>, _>>()?)
}

pub async fn begin(State(door): State<Door>, mut request: AuthenticatedRequest) -> ApiResult {
    let BeginHaltRequest { agent, run_id, tenant, tool, all, reason } = request.fields()?;
    let named = [
        agent.map(HaltTarget::Agent),
        run_id.map(HaltTarget::Run),
        tenant.map(HaltTarget::Tenant),
        tool.map(HaltTarget::Tool),
        (all == Some(true)).then_some(HaltTarget::All),
    ];
    let Ok([target]) = <[_; 1]>::try_from(Vec::from_iter(named.into_iter().flatten())) else {
        return Err(invalid("Give exactly one of `agent`, `run_id`, `tenant`, `tool` and `all`.").into());
    };
    let halt = door.gate.halts().begin(&request.caller, target, reason).await?;
    Ok(response::json(StatusCode::CREATED, &view(&door, &request.caller, halt)?))
}

pub async fn end(
    State(door): State<Door>,
    PathParameter(id): PathParameter,
    mut request: AuthenticatedRequest,
) -> ApiResult {
    let NoFields {} = request.fields()?;
    door.gate.halts().end(&request.caller, id.clone()).await?;
    Ok(response::json(StatusCode::OK, &HaltEnded { id }))
}

fn view(door: &Door, caller: &Caller, halt: Halt) -> Result<HaltView, Problem> {
    let (summary, in_flight) = (halt.to_string(), door.gate.halts().in_flight(caller, &halt)?);
    let Halt { id, target, tenants, by, reason, begun_at } = halt;
    Ok(HaltView {
        id,
        halted: target.to_string(),
        tenants,
        summary,
        by,
        reason,
        begun_at: begun_at.to_string(),
        in_flight,
    })
}

//! The stored form of a halt, and which calls it stops.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::record_key;
use super::records::{RecordError, Records};
use crate::base::time::Timestamp;
use crate::model::call::Call;
use crate::model::run::Run;

/// A person's decision to stop some calls. It stays in force until an admin ends it, whatever becomes of that person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    pub id: String,
    pub target: HaltTarget,
    /// The only tenants whose calls are stopped. With `None`, a call is stopped whatever its tenant is.
    pub tenants: Option<Vec<String>>,
    /// The name of the person who began the halt.
    pub by: String,
    pub reason: String,
    pub begun_at: Timestamp,
}

/// The calls that a halt is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HaltTarget {
    Agent(String),
    Run(String),
    Tenant(String),
    Tool(String),
    All,
}

impl Halt {
    /// Returns whether the halt stops the call. A rollback is a person's own call, and is never stopped.
    pub fn stops(&self, call: &Call) -> bool {
        call.undoes.is_none() && self.stops_tool(&call.run, &call.tool)
    }

    /// Returns whether the halt stops the run's use of the tool with this name.
    fn stops_tool(&self, run: &Run, name: &str) -> bool {
        let is_meant = match &self.target {
            HaltTarget::Agent(agent) => run.agent == *agent,
            HaltTarget::Run(id) => run.id.as_str() == id,
            HaltTarget::Tenant(tenant) => run.tenant.as_ref() == Some(tenant),
            HaltTarget::Tool(tool) => tool == name,
            HaltTarget::All => true,
        };
        let has_tenant = |tenants: &Vec<String>| run.tenant.as_ref().is_some_and(|own| tenants.contains(own));
        is_meant && self.tenants.as_ref().is_none_or(has_tenant)
    }
}

/// Gives the target as it is in the audit record, such as `agent:bot` or `all`.
impl fmt::Display for HaltTarget {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(agent) => write!(out, "agent:{agent}"),
            Self::Run(run) => write!(out, "run:{run}"),
            Self::Tenant(tenant) => write!(out, "tenant:{tenant}"),
            Self::Tool(tool) => write!(out, "tool:{tool}"),
            Self::All => write!(out, "all"),
        }
    }
}

/// Says which calls the halt stops, as in `the agent "bot", for "acme"`.
impl fmt::Display for Halt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            HaltTarget::Tenant(tenant) => return write!(out, "the tenant {tenant:?}"),
            HaltTarget::Run(run) => return write!(out, "the run {run:?}"),
            HaltTarget::Agent(agent) => write!(out, "the agent {agent:?}")?,
            HaltTarget::Tool(tool) => write!(out, "the tool {tool:?}")?,
            HaltTarget::All => write!(out, "every agent")?,
        }
        let quoted = |tenants: &Vec<String>| Vec::from_iter(tenants.iter().map(|it| format!("{it:?}"))).join(", ");
        self.tenants.as_ref().map_or(Ok(()), |tenants| write!(out, ", for {}", quoted(tenants)))
    }
}

/// Returns whether a halt that is in force stops the call.
pub fn is_halted(call: &Call, records: &dyn Records) -> Result<bool, RecordError> {
    Ok(call.undoes.is_none() && is_tool_halted(&call.run, &call.tool, records)?)
}

/// Returns whether a halt that is in force keeps the gate from using the tool on the run's behalf.
pub fn is_tool_halted(run: &Run, tool: &str, records: &dyn Records) -> Result<bool, RecordError> {
    Ok(record_key::halts().load(records)?.is_some_and(|halts| halts.iter().any(|halt| halt.stops_tool(run, tool))))
}

//! Defines what a reviewer can ask the gate to remember: what an approval would cover, for whose calls, and for how
//! long. A remembered approval lets later calls that it covers run with no reviewer.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::ids::{ActionId, RunId};
use crate::base::problem::{Problem, ProblemKind};
use crate::base::words::words;
use crate::model::call::Call;
use crate::values::destination::ValueKind;
use crate::values::sql::StatementKind;

words! {
    /// How long an approval is remembered: for the `run` that asked, or in every run for the policy's number of `days`.
    pub enum RememberTerm {
        Run = "run",
        Days = "days",
    }
}

/// One thing that a remembered approval covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Cover {
    /// One address, account, id or name, in one argument.
    Value { argument: String, kind: ValueKind, value: String },
    /// Every URL on one host, in one argument. Subdomains and other ports are not covered.
    Host { argument: String, host: String },
    /// The files directly in one folder, in one argument. Dot-files are not covered.
    Folder { argument: String, folder: String },
    /// The tool's `approval.required`, for calls with this resource and exactly these values. `values` holds each
    /// value of the call that is not prose, by its JSON pointer.
    SameCall { resource: Option<String>, values: BTreeMap<String, String> },
    /// The tool's `approval.required`, for calls with exactly these arguments. This is the cover of a tool that takes a
    /// program, so `values` holds every string too.
    ExactCall { resource: Option<String>, values: BTreeMap<String, String> },
    /// The approval of a push, for the pushes that create this branch or only add commits to it.
    Branch { repository: String, branch: String },
    /// The tool's `approval.required`, for every call.
    WholeTool,
    /// The calls of several tools, each within its own folders and kinds of statement. If `paths` is not empty, only
    /// the calls that name exactly those paths outside the folders are covered.
    Group { name: String, members: Vec<GroupMember>, paths: Vec<String> },
}

/// One tool of a group that shares a remembered approval.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GroupMember {
    pub tool: String,
    /// Whether the tool has an argument of the kind `path`.
    pub takes_paths: bool,
    /// The real folders in and below which the tool's paths are covered, except dot-files.
    pub folders: Vec<String>,
    /// The kinds of SQL statement that are covered.
    pub statements: Vec<StatementKind>,
}

impl Cover {
    /// Returns the scopes in which the cover is stored for an approval of `scope`: one for each tool that it covers.
    pub(crate) fn scopes(&self, scope: &RememberScope) -> Vec<RememberScope> {
        let Self::Group { members, .. } = self else { return vec![scope.clone()] };
        members.iter().map(|member| RememberScope { tool: member.tool.clone(), ..scope.clone() }).collect()
    }

    /// Returns the digest under which the cover is looked up. It has no salt, so it is never published.
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(serde_json::json!(self).to_string())
    }
}

/// What the gate offers to remember if an action is approved. It is fixed when approval is requested, so the gate
/// remembers exactly what the reviewer was shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RememberOffer {
    pub covers: Vec<Cover>,
    /// The number of days after which the term `run` ends, even if the run is still open.
    pub run_days: u32,
    /// The length of the term `days`, or `None` if the policy offers only `run`.
    pub days: Option<u32>,
}

impl RememberOffer {
    /// Returns the longest time, in days, that a term lasts. Returns `None` if the term is not offered.
    pub fn days_of(&self, term: RememberTerm) -> Option<u32> {
        match term {
            RememberTerm::Run => Some(self.run_days),
            RememberTerm::Days => self.days,
        }
    }

    /// Returns each term that is offered, with its number of days. The narrowest term comes first.
    pub fn terms(&self) -> impl Iterator<Item = (RememberTerm, u32)> {
        RememberTerm::ALL.iter().filter_map(|term| Some((*term, self.days_of(*term)?)))
    }
}

/// The calls to which a remembered approval applies. A later call must match in every field, except that a
/// [`Cover::Group`] names its own tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RememberScope {
    pub tool: String,
    pub agent: String,
    pub user: Option<String>,
    pub tenant: Option<String>,
    /// The root folder of a coding agent's project. It is `None` for a call that did not come from a hook.
    pub project: Option<String>,
    /// The one run whose calls are covered. It is `None` for the term `days`.
    pub run: Option<RunId>,
}

impl RememberScope {
    pub fn of(call: &Call, term: RememberTerm) -> Self {
        Self {
            tool: call.tool.clone(),
            agent: call.run.agent.clone(),
            user: call.run.user.clone(),
            tenant: call.run.tenant.clone(),
            project: call.project.clone(),
            run: (term == RememberTerm::Run).then(|| call.run.id.clone()),
        }
    }
}

words! {
    /// Why a remembered approval ended.
    pub enum RememberEnd {
        Expired = "expired",
        EndedByPerson = "ended_by_person",
        // A reviewer rejected a call that it covers, or took back the approval that it came from.
        Rejected = "rejected",
        // A newer remembered approval took over everything that it covered.
        Replaced = "replaced",
        RunClosed = "run_closed",
        PolicyChanged = "policy_changed",
        ReviewerNotAuthorized = "reviewer_not_authorized",
        TokenRevoked = "token_revoked",
        ClockSetBack = "clock_set_back",
        Restored = "restored",
        // The action that it came from was erased.
        Erased = "erased",
    }
}

/// Returns the id of the remembered approval that came from this action. An action has at most one.
pub fn remembered_id(action: ActionId) -> String {
    action.with_prefix("rem")
}

/// Returns the action that a remembered approval came from, given the remembered approval's id.
pub fn action_of_remembered(id: &str) -> Result<ActionId, Problem> {
    id.strip_prefix("rem_").and_then(|digits| format!("act_{digits}").parse().ok()).ok_or_else(no_such_remembered)
}

pub(crate) fn no_such_remembered() -> Problem {
    ProblemKind::NotFound.because("There is no such remembered approval. It may have ended already.")
}

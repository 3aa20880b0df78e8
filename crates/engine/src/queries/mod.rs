//! Answers questions about actions, tools and statistics, and shows each caller only what that caller may see.

mod catalog;
mod metrics;
mod search;
mod statistics;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use trainstop_core::access::roles::own_tenants;
use trainstop_core::access::visibility::{may_see, may_see_call};
use trainstop_core::base::ids::validate_name;
use trainstop_core::model::call::ActionVisibility;
use trainstop_core::state::record_key;
use trainstop_core::{Action, ActionId, Answer, Caller, Command, Problem, ProblemKind, Status};
use trainstop_store::{Page, Scan, now};

use crate::admission::MemoryCost;
use crate::error::unavailable;
use crate::state::{GateState, apply_epoch, block_voided_actions};

pub use self::catalog::Catalog;
use self::search::SearchTerms;
pub use self::statistics::StatsQueries;
pub(crate) use self::steps::FoundStep;
pub use self::steps::{RestorePreview, StepQueries};

/// Selects the actions to list. The default selects every action, newest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    /// The status, names and times to select, the order of the list, and the position to continue from.
    pub scan: Scan<'a>,
    /// If this is set, only calls of this tool are listed. It takes the place of the scan's `tool`.
    pub tool: Option<&'a str>,
    /// Only actions that contain every word of this text are listed. Words in double quotes must appear together. The
    /// search ignores case, and covers the title, the arguments, the resource, reviewers' notes, and the names of the
    /// run and its people.
    pub text: Option<&'a str>,
    /// If this is set, only actions for which it returns true are listed. Like `text`, it uses no index.
    pub only: Option<fn(&Action) -> bool>,
}

/// The facts about the running gate that `trainstop sandbox` needs in order to confine an agent.
#[derive(Debug)]
pub struct SandboxPaths {
    /// The name of the agent that asked.
    pub agent: String,
    /// The absolute path of the gate's policy file.
    pub config: PathBuf,
    /// The absolute path of the gate's state folder.
    pub state: PathBuf,
}

/// Finds, lists and counts actions.
pub struct Queries {
    state: Arc<GateState>,
}

impl Queries {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Returns an action that the caller may see. If the action's deadline has passed, or a revocation or a new policy
    /// affects it, its status is updated first.
    pub(crate) async fn action(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        let action = self.load_visible(caller, id).await?;
        let is_overdue = action.deadline().is_some_and(|deadline| deadline <= now());
        let is_voided = self.state.policy().has_voided(&action)
            || action.is_unsettled() && self.state.epoch()?.has_invalidated(&action);
        let answer = if is_overdue || is_voided {
            self.state.submit_for_action(Command::Sweep(id)).await?
        } else {
            action.into()
        };
        Ok(if caller.as_agent().is_ok() { self.state.deliver(answer).await } else { answer })
    }

    /// Returns an action for the MCP door, and refuses an action that its caller has to run itself. The gate tells a
    /// caller only once to run such an action, and an MCP client, which runs no tools, would waste that permission.
    pub async fn action_run_by_gate(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.action(caller, id).await?.require_gate_run()
    }

    /// Returns the id of the action that has this `action_id` in the caller's run.
    pub fn find(&self, caller: &Caller, action_id: &str) -> Result<Option<ActionId>, Problem> {
        self.state.store.get(&record_key::by_action_id(&caller.as_agent()?.id, action_id)).map_err(unavailable)
    }

    /// Tells an agent which paths its sandbox must guard.
    pub fn sandbox_paths(&self, caller: &Caller) -> Result<SandboxPaths, Problem> {
        let agent = caller.as_agent()?.agent.clone();
        let settings = &self.state.settings;
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        Ok(SandboxPaths { agent, config: absolute(&settings.config), state: absolute(&settings.state) })
    }

    /// Returns a page of the actions that match the filter and that the caller may see.
    pub(crate) async fn actions(
        &self,
        caller: &Caller,
        Filter { scan, tool, text, only }: Filter<'_>,
    ) -> Result<Page, Problem> {
        let mut scan = Scan { tool: tool.or(scan.tool), ..scan };
        validate_scan(&scan)?;
        self.state.flush_reads().await;
        // An action that a revocation or a reload has just ended should not be listed as open. A failure here is ignored,
        // because a vote on such an action is refused anyway.
        drop(apply_epoch(&self.state).await);
        block_voided_actions(&self.state).await;
        let (policy, terms) = (self.state.policy(), text.map(SearchTerms::parse).transpose()?);
        let wanted = |action: ActionVisibility<'_>| may_see(&policy, caller, action);
        // Naming a person's only tenant lets the store pass over the others. Another tenant is not searched at all, so
        // that the time of the answer says nothing about it.
        let tenants = caller.as_person().ok().and_then(|person| own_tenants(&policy, person));
        match (tenants.as_deref(), scan.tenant) {
            (Some([only]), None) => scan.tenant = Some(only),
            (Some(own), Some(named)) if !own.iter().any(|tenant| tenant == named) => {
                return Ok(Page { actions: Vec::new(), next: None });
            }
            _ => {}
        }
        let search = (terms.is_some() || only.is_some()).then_some(|action: &Action| {
            only.is_none_or(|only| only(action)) && terms.as_ref().is_none_or(|terms| terms.are_all_in(action))
        });
        // An agent sees only its own run. Naming the run lets the store use an index instead of scanning every action.
        let own_run = caller.as_agent().ok().map(|run| run.id.as_str());
        scan.run = scan.run.or(own_run);
        let list =
            || self.state.store.list(scan, wanted, search.as_ref().map(|search| search as _)).map_err(unavailable);
        let admission = self.state.admission();
        admission.set_caller(caller);
        let mut page = admission.load(list, |page| MemoryCost::of_list(&page.actions)).await?;
        page.actions.retain(|action| may_see_call(&policy, caller, &action.call));
        Ok(page)
    }

    /// Counts the actions with this status that the caller may see. It is meant for actions that wait for a reviewer or
    /// are in doubt.
    pub fn count(&self, caller: &Caller, status: Status) -> Result<usize, Problem> {
        let policy = self.state.policy();
        self.state.store.count(status, |action| may_see(&policy, caller, action)).map_err(unavailable)
    }

    /// Returns the newest page of the actions that wait for a reviewer, each as its id and the name that a notice gives
    /// its tool. It is for the process that serves the gate, and takes no caller.
    pub fn waiting_tools(&self) -> Result<Vec<(ActionId, String)>, Problem> {
        let scan = Scan { status: Some(Status::WaitingApproval), ..Scan::default() };
        let page = self.state.store.list(scan, |_| true, None).map_err(unavailable)?;
        Ok(page.actions.iter().map(|action| (action.id(), action.call.public_tool_name().to_owned())).collect())
    }

    /// Loads an action that the caller may see. The action counts against the caller's memory limit until the request
    /// ends.
    pub(crate) async fn load_visible(&self, caller: &Caller, id: ActionId) -> Result<Action, Problem> {
        let open = || {
            let action = self.state.store.action(id).map_err(unavailable)?;
            Ok(action.filter(|action| may_see_call(&self.state.policy(), caller, &action.call)))
        };
        let cost = |action: &Option<Action>| action.as_ref().map(MemoryCost::of_action).unwrap_or_default();
        let admission = self.state.admission();
        admission.set_caller(caller);
        if let Some(action) = admission.load(open, cost).await? {
            return Ok(action);
        }
        self.state.flush_reads().await;
        admission.load(open, cost).await?.ok_or_else(Problem::no_such_action)
    }
}

/// Refuses a filter that no action could fit, because its empty list would pass for an answer.
fn validate_scan(scan: &Scan<'_>) -> Result<(), Problem> {
    for (field, name) in [("agent", scan.agent), ("user", scan.user), ("tenant", scan.tenant), ("tool", scan.tool)] {
        name.map_or(Ok(()), |name| validate_name(field, name))?;
    }
    if scan.since.zip(scan.until).is_some_and(|(since, until)| since >= until) {
        return Err(ProblemKind::InvalidRequest.because("`since` must be earlier than `until`."));
    }
    Ok(())
}

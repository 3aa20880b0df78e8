//! [`Gate`] and its methods. Each method converts its arguments, calls the engine, and converts the result.

use std::sync::Arc;

use secrecy::SecretString;
use serde_json::Value;
use trainstop_core::decide::Resolution;
use trainstop_core::model::remembered::RememberTerm;
use trainstop_core::{ActionId, Problem, RunId};
use trainstop_engine::{Filter, NewRun, Settings, SetupError, Wait};

use crate::action::{Answer, Page, RunRollback};
use crate::caller::Caller;
use crate::policy::{Policy, Tool};
use crate::proposal::Proposal;
use crate::remembered::RememberedPage;
use crate::vote::Vote;

/// A gate that runs inside your program. Clones share one gate.
///
/// The methods that take a [`Caller`] authorize that caller as the HTTP API does. Some also take `totp`, which is a
/// code from the person's authenticator app. It is needed only for an action of a `critical` tool.
#[derive(Clone)]
pub struct Gate {
    engine: trainstop_engine::Gate,
}

impl Gate {
    /// Loads the policy, opens the store, and starts the policy's MCP servers. The store is created if it is missing.
    /// Only one gate at a time can have a state folder's store open.
    pub async fn open(settings: Settings) -> Result<Self, SetupError> {
        Ok(Self { engine: trainstop_engine::Gate::open(settings).await? })
    }

    /// Opens a gate for the first time on a copy of its store, such as a backup. Any action that is open in the copy
    /// may have run since the copy was made, so it becomes `unknown`. This fails if there is no store.
    pub async fn open_restored(settings: Settings) -> Result<Self, SetupError> {
        Ok(Self { engine: trainstop_engine::Gate::open_restored(settings).await? })
    }

    /// Ends every wait, refuses new calls, lets the calls in flight finish, and stops the policy's MCP servers. Call
    /// this before your program exits.
    pub async fn stop(&self) {
        self.engine.stop().await;
    }

    /// Returns whether the gate is taking calls. It is not while it stops, or while it cannot use its store.
    pub fn is_ready(&self) -> bool {
        self.engine.is_ready()
    }

    /// Returns this gate's metrics in Prometheus's text format, as `trainstop serve` gives them at `/metrics`.
    pub async fn metrics(&self) -> Result<String, Problem> {
        self.engine.statistics().own_metrics().await
    }

    /// Reads the policy file again, and puts it in force. If the file is not valid, the old policy stays in force.
    ///
    /// `caller` must be a person with the `admin` role, or `None` if your program itself wants the reload.
    pub async fn reload(&self, caller: Option<&Caller>) -> Result<Arc<Policy>, Problem> {
        let policy = self.engine.reload(caller.map(Caller::to_internal).as_ref()).await?;
        Ok(Arc::new(Policy::new(&policy)))
    }

    /// Returns the caller who holds this token. For a run's token, that is the run's agent.
    pub async fn identify(&self, token: &str) -> Result<Caller, Problem> {
        self.engine.identify(token).await.map(Caller::new)
    }

    /// Opens a run, for a host. Returns the run's id and its token, which [`Gate::identify`] turns into the agent.
    /// Revoking any of the host's tokens also ends the run's token.
    pub async fn open_run(&self, caller: &Caller, new: NewRun) -> Result<(RunId, SecretString), Problem> {
        self.engine.open_run(&caller.to_internal(), new).await
    }

    /// Adds a message from the user to a run, for the run's host. The checks treat the values in the message as the
    /// user's own, so never pass a model's words.
    pub async fn add_input(&self, caller: &Caller, run: String, text: String) -> Result<(), Problem> {
        self.engine.add_input(&caller.to_internal(), run, text).await
    }

    /// Closes a run, for its host or an admin. The run's token stops working, and its waiting and approved actions are
    /// cancelled.
    pub async fn close_run(&self, caller: &Caller, run: String) -> Result<(), Problem> {
        self.engine.close_run(&caller.to_internal(), run).await
    }

    /// Checks an agent's call, and makes the call if it is allowed. For an `upstream: caller` tool the gate only gives
    /// permission: see [`Answer::is_callers_turn`].
    ///
    /// A call that needs a person returns at once, as `waiting_approval`. To run it after the approval, repeat the
    /// proposal, or use [`Gate::resume`] or [`Gate::wait`].
    pub async fn propose(&self, caller: &Caller, proposal: &Proposal) -> Result<Answer, Problem> {
        self.engine.propose(&caller.to_internal(), &proposal.internal).await.map(Answer::new)
    }

    /// Checks one of the agent's actions again, and runs it if it has been approved. An action that has finished is
    /// returned with its outcome, and does not run again.
    pub async fn resume(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.engine.resume(&caller.to_internal(), id).await.map(Answer::new)
    }

    /// Waits until the action in `answer` has an outcome or the time is up, and runs the action if it is approved
    /// meanwhile. Returns the action as it is when the wait ends.
    ///
    /// `token` is the agent's token, and the wait fails if that token stops working. Dropping the future also ends the
    /// wait. In both cases an approval is kept for a later [`Gate::resume`].
    pub async fn wait(&self, token: &SecretString, answer: Answer, wait: Wait) -> Result<Answer, Problem> {
        self.engine.wait(token, answer.to_internal(), wait).await.map(Answer::new)
    }

    /// Records the outcome of a call that your program has made, for the agent that proposed it. `report` is `Ok` with
    /// the tool's data, or `Err` with the tool's error.
    pub async fn report(&self, caller: &Caller, id: ActionId, report: Result<Value, Value>) -> Result<Answer, Problem> {
        self.engine.report(&caller.to_internal(), id, report).await.map(Answer::new)
    }

    /// Approves, rejects or revises a waiting action, for a person who holds its reviewer role.
    pub async fn vote(&self, caller: &Caller, id: ActionId, vote: &Vote) -> Result<Answer, Problem> {
        self.engine.vote(&caller.to_internal(), id, &vote.to_internal(None)).await.map(Answer::new)
    }

    /// Approves a waiting action as [`Gate::vote`] does, and has the approval remembered, so that later calls that it
    /// covers need no reviewer. The action's [`Approval::remember`](crate::action::Approval::remember) must offer `term`.
    pub async fn vote_and_remember(
        &self,
        caller: &Caller,
        id: ActionId,
        vote: &Vote,
        term: RememberTerm,
    ) -> Result<Answer, Problem> {
        self.engine.vote(&caller.to_internal(), id, &vote.to_internal(Some(term))).await.map(Answer::new)
    }

    /// Returns one page of the remembered approvals that a person may see, newest first. `cursor` is the `next` of the
    /// previous page.
    pub async fn remembered(&self, caller: &Caller, cursor: Option<u64>) -> Result<RememberedPage, Problem> {
        self.engine.remembered().list(&caller.to_internal(), cursor).await.map(RememberedPage::new)
    }

    /// Ends a remembered approval, for one of its tool's reviewers or an admin.
    pub async fn end_remembered(&self, caller: &Caller, id: &str) -> Result<(), Problem> {
        self.engine.remembered().end(&caller.to_internal(), id).await
    }

    /// Withdraws an action that has not run, for its agent, its host or a reviewer.
    pub async fn cancel(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.engine.cancel(&caller.to_internal(), id).await.map(Answer::new)
    }

    /// Records whether an action with an unknown outcome took effect, for a reviewer who has looked at the real system.
    pub async fn resolve(
        &self,
        caller: &Caller,
        id: ActionId,
        resolution: Resolution,
        note: Option<String>,
        totp: Option<&str>,
    ) -> Result<Answer, Problem> {
        self.engine.resolve(&caller.to_internal(), id, resolution, note, totp).await.map(Answer::new)
    }

    /// Lifts the stop that rejecting this action put on its resource, for a reviewer. The agent may then ask again.
    pub async fn reopen(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        self.engine.reopen(&caller.to_internal(), id, totp).await.map(Answer::new)
    }

    /// Undoes a completed action whose tool has a `rollback`, for a reviewer. Returns the rollback, which is an action
    /// of its own.
    pub async fn roll_back(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        self.engine.roll_back(&caller.to_internal(), id, totp).await.map(Answer::new)
    }

    /// Undoes a run's side effects, newest first, and goes on past those that cannot be undone. The work finishes even
    /// if the future is dropped.
    pub async fn roll_back_run(&self, caller: &Caller, run: &str, totp: Option<&str>) -> Result<RunRollback, Problem> {
        self.engine.roll_back_run(&caller.to_internal(), run, totp).await.map(RunRollback::new)
    }

    /// Returns one action. An action that the caller may not see is reported as `not_found`.
    pub async fn action(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.engine.action(&caller.to_internal(), id).await.map(Answer::new)
    }

    /// Returns one page of the actions that the filter selects and that the caller may see.
    pub async fn actions(&self, caller: &Caller, filter: Filter<'_>) -> Result<Page, Problem> {
        self.engine.actions(&caller.to_internal(), filter).await.map(Page::new)
    }

    /// Returns the tools that the calling agent may use. A tool stays listed while its upstream is down.
    pub async fn tools(&self, caller: &Caller) -> Result<Vec<Arc<Tool>>, Problem> {
        let tools = self.engine.tools(&caller.to_internal()).await?;
        Ok(tools.iter().map(|tool| Arc::new(Tool::new(tool))).collect())
    }
}

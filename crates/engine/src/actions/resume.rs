//! Resumes a stored action, which means checking the action again and dispatching it if it has been approved.

use std::sync::Arc;

use trainstop_core::calls::checked::{bind_stored_action, resume_target};
use trainstop_core::{Action, ActionId, Answer, Caller, Command, Problem, Reply, Status};

use super::{Checker, Dispatcher};
use crate::executor::{Freshness, Requester};
use crate::policy_sync::{PolicySync, StaleRetry};
use crate::queries::Queries;
use crate::state::GateState;
use crate::telemetry::{CallMeter, CallPhase};

/// Resumes actions that have been proposed before.
pub struct Resumer {
    state: Arc<GateState>,
    dispatcher: Dispatcher,
}

impl Resumer {
    pub(crate) fn new(state: &Arc<GateState>, client: Option<&Arc<Requester>>) -> Self {
        Self { state: state.clone(), dispatcher: Dispatcher::new(state, client) }
    }

    /// Makes a waiting action run once it is approved, whether or not its agent resumes it.
    pub async fn detach(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.authorize(caller, id).await?;
        self.state.submit_for_action(Command::Detach(id)).await
    }

    /// Resumes an action at the request of the agent that proposed it.
    pub(crate) async fn resume(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.authorize(caller, id).await?;
        let answer = self.resume_authorized(id).await?;
        Ok(self.state.deliver(answer).await)
    }

    /// Resumes an action, for code that has already authorized its caller or that acts for the gate itself.
    pub(crate) async fn resume_authorized(&self, mut id: ActionId) -> Result<Answer, Problem> {
        let mut retry = StaleRetry::new(&self.state);
        loop {
            let action = self.state.stored_action(id)?;
            // Only an approved action can be sent. To resume any other is to ask about it, which is not a call.
            let reply = if action.status == Status::Approved {
                CallMeter::measure(&self.state.metrics, CallPhase::Resume, self.attempt(action)).await?
            } else {
                self.attempt(action).await?
            };
            let Some(answer) = retry.answer_unless_stale(reply).await? else { continue };
            if answer.action.id() == id || !answer.action.status.is_pending() {
                return Ok(answer);
            }
            // A reviewer's edit has replaced the action, so the edit is resumed next.
            id = answer.action.id();
            retry = StaleRetry::new(&self.state);
        }
    }

    /// Requires the caller to be the agent in whose run the action was proposed.
    async fn authorize(&self, caller: &Caller, id: ActionId) -> Result<(), Problem> {
        caller.as_agent()?;
        Queries::new(&self.state).load_visible(caller, id).await.map(drop)
    }

    /// Checks the action under the active policy, and submits it to the writer.
    async fn attempt(&self, action: Action) -> Result<Reply, Problem> {
        let tool = &action.call.tool;
        if !action.status.is_pending() {
            let active = self.state.active_policy();
            let replay = Command::Resume(resume_target(&active.policy, &action), None);
            return self.dispatcher.commit_and_dispatch(&active, tool, replay).await;
        }
        // The call that is checked again is bound afresh, and only the stored one has the `traceparent`.
        CallMeter::note_call(&self.state.policy(), &action.call);
        let freshness = if action.status == Status::Approved { Freshness::Refetch } else { Freshness::Cached };
        let (active, definition) =
            PolicySync::new(&self.state).upstream_definition(tool, &action.call.run, freshness).await;
        let (resumption, bound) = bind_stored_action(&active.policy, &action);
        let submit = |checked| self.dispatcher.commit_and_dispatch(&active, tool, Command::Resume(resumption, checked));
        let Some(bound) = bound else { return submit(None).await };
        let checker = Checker::new(&self.state);
        let checked = checker.check(bound, &active, definition).await?;
        checker.submit_with_gate_reads(&active, checked, |checked| submit(Some(checked))).await
    }
}

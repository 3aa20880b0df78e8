//! Commits the decision on a call, executes the call if the decision permits that, and records the outcome.

use std::sync::Arc;

use futures_util::future::join;
use tokio::sync::oneshot;
use trainstop_core::{ActionId, Command, Outcome, Problem, Reason, Reply, Run};
use trainstop_mcp::memory::ResponseMemory;
use trainstop_mcp::shares::ShareOwner;
use trainstop_store::{Permit, Slot};

use crate::error::unavailable;
use crate::executor::Requester;
use crate::state::{ActivePolicy, GateState};
use crate::telemetry::CallMeter;

/// Submits the commands that can lead to a call, and makes the calls that they permit.
#[derive(Clone)]
pub(crate) struct Dispatcher {
    state: Arc<GateState>,
    /// The MCP client or sandboxed program that made the request, or `None` if the request came through another door.
    client: Option<Arc<Requester>>,
}

impl Dispatcher {
    pub fn new(state: &Arc<GateState>, client: Option<&Arc<Requester>>) -> Self {
        Self { state: state.clone(), client: client.cloned() }
    }

    /// Has the writer decide and commit `command`. If that gives a permit, this executes the call and records its
    /// outcome. All three steps run as one task, which goes on if the caller disconnects.
    pub async fn commit_and_dispatch(
        &self,
        active: &Arc<ActivePolicy>,
        tool: &str,
        command: Command,
    ) -> Result<Reply, Problem> {
        // Capacity at the tool and in the writer's queue is reserved first, so that a permitted call never lacks
        // either.
        let dispatchable = active.policy.tool(tool).zip(run_to_dispatch_for(&command));
        let capacity = dispatchable.map(|(tool, run)| active.executor.reserve(tool, run)).transpose()?;
        let slot = self.state.store.call_slot().map_err(unavailable)?;
        // The receiver is dropped if the caller disconnects, and the task sees that through `caller`.
        let (caller, _receiver) = oneshot::channel::<()>();
        let (dispatcher, active) = (self.clone(), active.clone());

        let task = async move {
            // Decide and commit. The task ends here if there is no permit, or if the caller runs the tool itself.
            let committed = dispatcher.state.store.submit(&slot, command).await.map_err(unavailable)?;
            let Some(permit) = committed.permit.filter(|permit| !permit.call().is_run_by_caller()) else {
                CallMeter::note_reply(&committed.reply);
                return committed.reply;
            };

            // Execute the call with the permit. The memory for the response stays reserved until the outcome is stored.
            let (id, attempt) = (permit.call().id, permit.attempt());
            let memory = ResponseMemory::new(ShareOwner::of(&permit.call().run));
            let outcome = dispatcher.execute(&active, &slot, permit, &memory).await;
            drop(capacity);

            // Record the outcome.
            let settle = Command::Settle { id, attempt, outcome };
            let reply = dispatcher.record_outcome(&slot, id, settle, &caller).await;
            CallMeter::note_reply(&reply);
            if matches!(&reply, Ok(Reply::Action(answer)) if answer.action.reason == Reason::OutcomeUnknown) {
                tracing::warn!("the outcome of {id} is unknown; check it, then `trainstop resolve` it");
            }
            reply
        };
        self.state.run_to_completion(task).await
    }

    /// Sends the call, and sends it again for as long as the rules give a new permit. Returns the last outcome.
    async fn execute(
        &self,
        active: &ActivePolicy,
        slot: &Slot,
        mut permit: Permit,
        memory: &ResponseMemory,
    ) -> Outcome {
        let mut is_resend = false;
        loop {
            let id = permit.call().id;
            let (outcome, pause) = active
                .executor
                .dispatch(permit, is_resend, self.client_for(id).as_deref(), memory, &self.state.store)
                .await;
            let Some(pause) = pause else { return outcome };
            let wait = CallMeter::wait_for_upstream();
            tokio::time::sleep(pause).await;
            drop(wait);
            let resend = self.state.store.submit(slot, Command::Resend(id)).await;
            match resend.ok().and_then(|committed| committed.permit) {
                Some(next) => permit = next,
                None => return outcome,
            }
            is_resend = true;
        }
    }

    /// Commits an outcome. If the caller will not receive the outcome, the action is also marked as undelivered.
    async fn record_outcome(
        &self,
        slot: &Slot,
        id: ActionId,
        settle: Command,
        caller: &oneshot::Sender<()>,
    ) -> Result<Reply, Problem> {
        let state = &self.state;
        if caller.is_closed() {
            // The mark is queued first, so that a retry which is waiting for this outcome sees the mark together with
            // it.
            let both = join(state.record(slot, Command::MarkUndelivered(id)), state.record(slot, settle));
            return Box::pin(both).await.1;
        }
        let reply = state.record(slot, settle).await;
        if reply.is_err() || caller.is_closed() {
            state.tasks.spawn(state.record(slot, Command::MarkUndelivered(id)));
        }
        reply
    }

    /// Returns the client with which the call exchanges more than its outcome. That is the client that made this request
    /// or, if there is no such client, a client that is waiting for the action.
    fn client_for(&self, id: ActionId) -> Option<Arc<Requester>> {
        self.client.clone().or_else(|| self.state.waiting_clients.get(id))
    }
}

/// Returns the run whose call the command may dispatch. Only a call that has just been checked can be dispatched.
fn run_to_dispatch_for(command: &Command) -> Option<&Run> {
    match command {
        Command::Propose(checked)
        | Command::Resume(_, Some(checked))
        | Command::RollBack { checked: Some(checked), .. } => Some(&checked.call().run),
        _ => None,
    }
}

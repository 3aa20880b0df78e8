//! Keeps a caller waiting while a reviewer decides, or while a duplicate of the caller's call is running.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep, sleep_until};
use trainstop_core::{Answer, Caller, Problem, Status};

use super::Resumer;
use crate::admission::MemoryCost;
use crate::executor::Requester;
use crate::executor::client_channel::ClientEvent;
use crate::identity::Callers;
use crate::state::{GateState, WaitingClient};

/// The delay before answering a caller that the gate has no capacity to keep waiting. The delay prevents a busy loop in
/// a client that asks again immediately.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

/// The limits on how long a caller waits for an action to get an outcome.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// The longest time to wait.
    pub duration: Duration,
    /// If this is true, the wait goes on past `duration` while the call is running at its tool. The tool's timeout
    /// then bounds the wait.
    pub outlast_dispatch: bool,
}

/// Keeps a caller waiting until its action has an outcome.
pub struct Waiter {
    state: Arc<GateState>,
    /// The MCP client or sandboxed program that is waiting, or `None` if the request came through another door.
    client: Option<Arc<Requester>>,
}

impl Waiter {
    pub(crate) fn new(state: &Arc<GateState>, client: Option<&Arc<Requester>>) -> Self {
        Self { state: state.clone(), client: client.cloned() }
    }

    /// Waits until the action in `answer` has an outcome or the time is up, and runs the action if it is approved
    /// meanwhile.
    ///
    /// The wait also ends if the future is dropped or the caller's `token` stops being valid, and an approval is then
    /// kept for a retry. A caller that already uses too much of the gate's capacity is not kept waiting, and gets the
    /// action in its current state.
    pub(crate) async fn wait(&self, token: &SecretString, answer: Answer, wait: Wait) -> Result<Answer, Problem> {
        if !answer.action.status.is_open() {
            return Ok(answer);
        }
        let answer = self.wait_without_delivering(token, answer, wait).await?;
        Ok(self.state.deliver(answer).await)
    }

    /// Waits as `Gate::wait` does, but does not mark the outcome as delivered. It is for a task that will not pass the
    /// outcome on to the agent.
    pub async fn wait_without_delivering(
        &self,
        token: &SecretString,
        mut answer: Answer,
        wait: Wait,
    ) -> Result<Answer, Problem> {
        let until = Instant::now() + wait.duration;
        let mut registered = None::<WaitingClient<'_>>;
        let (admission, mut has_room) = (self.state.admission(), false);
        loop {
            let outlasts = wait.outlast_dispatch && answer.action.status == Status::Executing;
            if !answer.action.status.is_open()
                || answer.is_callers_turn()
                || answer.action.waits_for_resume()
                || self.state.stopping.is_cancelled()
                || (Instant::now() >= until && !outlasts)
            {
                return Ok(answer);
            }
            if !has_room {
                admission.set_caller(&Caller::Agent(answer.action.call.run.clone()));
                has_room = admission.may_wait(MemoryCost::of_action(&answer.action));
            }
            if !has_room {
                sleep(SHORTEST_WAIT).await;
                return Ok(answer);
            }
            let (id, before) = (answer.action.id(), answer.action.status);
            if let Some(client) = &self.client
                && registered.as_ref().is_none_or(|registered| registered.action != id)
            {
                registered = Some(self.state.waiting_clients.register(id, client));
                if let Some(channel) = client.mcp() {
                    channel.notify(ClientEvent::Waiting);
                }
            }
            let mut watch = self.state.store.watch(id);
            Callers::new(&self.state).identify(token.expose_secret()).await?;
            answer.action = self.state.stored_action(id)?;
            // If the upstream did not accept an earlier attempt, this loop does not retry. The sweeper or a new request
            // does.
            let is_ready = answer.action.status == Status::Approved && !answer.action.is_awaiting_retry();
            if is_ready || answer.action.superseded_by.is_some() {
                answer = Resumer::new(&self.state, self.client.as_ref()).resume_authorized(id).await?.after_waiting();
            } else if answer.action.status == before && !answer.action.waits_for_resume() {
                tokio::select! {
                    () = watch.changed() => {}
                    () = sleep_until(until), if !outlasts => {}
                    () = self.state.stopping.cancelled() => {}
                }
            } else {
                // Another request changed the action. If that request dispatched it, this caller's answer is a replay.
                answer.replayed |= answer.action.lease.is_some() && !answer.action.runs_on_approval();
            }
        }
    }
}

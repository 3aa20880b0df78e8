//! The fast path for a plain read: a call of a `read` tool that has passed its checks, and needs nothing from the
//! store's writer. It runs at once, and its record joins the writer's next batch.

use std::sync::Arc;

use trainstop_core::calls::checked::ReadPermission;
use trainstop_core::state::record_key;
use trainstop_core::{Answer, CheckedCall, Command, Problem};
use trainstop_mcp::memory::ResponseMemory;
use trainstop_mcp::shares::ShareOwner;
use trainstop_store::now;

use crate::error::unavailable;
use crate::executor::Requester;
use crate::state::{ActionIdClaim, ActivePolicy, GateState};
use crate::telemetry::CallMeter;

/// A read that may run before anything about it has been committed.
pub(crate) struct PlainRead {
    permission: ReadPermission,
    /// The claim that keeps another read from using the same `action_id`. It is `None` if the read has no `action_id`.
    claim: Option<ActionIdClaim>,
}

/// Recognizes plain reads, and runs them.
pub(crate) struct PlainReads<'a> {
    state: &'a Arc<GateState>,
    /// The MCP client or sandboxed program that made the request, or `None` if the request came through another door.
    client: Option<&'a Arc<Requester>>,
}

impl<'a> PlainReads<'a> {
    pub fn new(state: &'a Arc<GateState>, client: Option<&'a Arc<Requester>>) -> Self {
        Self { state, client }
    }

    /// Returns the call as a plain read. Returns `None` if the call needs the writer, either because it is not a plain
    /// read or because its `action_id` has been used before. The call must have just been checked.
    pub fn claim(&self, checked: &CheckedCall) -> Result<Option<PlainRead>, Problem> {
        let store = &self.state.store;
        let permission = store.look_up_known(|records| checked.authorize_read(&self.state.policy(), records, now()));
        let Some(permission) = permission.map_err(unavailable)? else {
            return Ok(None);
        };
        let Some(action_id) = &permission.call().action_id else {
            return Ok(Some(PlainRead { permission, claim: None }));
        };
        let key = record_key::by_action_id(&permission.call().run.id, action_id);
        let Some(claim) = self.state.unrecorded_reads.claim(key.raw.clone()) else { return Ok(None) };
        Ok(store.get(&key).map_err(unavailable)?.is_none().then_some(PlainRead { permission, claim: Some(claim) }))
    }

    /// Runs the read and queues its record. The answer waits for the commit only if later calls depend on the record.
    pub async fn run(
        &self,
        active: Arc<ActivePolicy>,
        PlainRead { permission, claim }: PlainRead,
    ) -> Result<Answer, Problem> {
        let capacity = active.executor.reserve(permission.tool(), &permission.call().run)?;
        let memory = ResponseMemory::new(ShareOwner::of(&permission.call().run));
        let slot = self.state.store.call_slot().map_err(unavailable)?;
        let (state, client) = (self.state.clone(), self.client.cloned());
        let task = async move {
            let started_at = now();
            let outcome = active.executor.read(&permission, client.as_deref(), &memory, &state.store).await;
            let read = permission.finish(outcome, started_at, now());
            let (answer, restricts_run) = (Answer::from(read.action().clone()), read.restricts_run());
            CallMeter::note_action(&answer.action);
            let counted = state.unrecorded_reads.count(&answer.action.call.run.id);
            let recorded = state.record(&slot, Command::RecordRead(read));
            // The agent's next call may go to another node, which sees only committed records. If that call could
            // depend on this read, wait for the commit before answering.
            let is_needed_elsewhere = state.store.is_shared() && (active.policy.uses_provenance() || claim.is_some());
            if restricts_run || is_needed_elsewhere {
                return recorded.await.map(|_| answer);
            }

            // Everything that the read holds is released only after its record has been committed.
            state.tasks.spawn(async move { drop((recorded.await, claim, capacity, memory, counted)) });
            Ok(answer)
        };
        self.state.run_to_completion(task).await
    }
}

//! Blocks the waiting and approved actions that a new policy has voided, so that nobody is asked about them any more.

use futures_util::future::try_join_all;
use trainstop_core::{Command, Problem, Status};
use trainstop_store::Scan;

use super::GateState;
use crate::error::unavailable;

/// Sweeps every action that the active policy has voided, a page at a time. It does nothing if the policy is unchanged
/// since the last call. No decision depends on this work, because a resume compares the tool's policy itself.
pub(crate) async fn block_voided_actions(state: &GateState) -> Result<(), Problem> {
    let mut applied = state.applied_policy.lock().await;
    let policy = state.policy();
    if policy.digest() == *applied {
        return Ok(());
    }
    // An action moves from waiting to approved, so this order misses none that is approved during the pass.
    for status in [Status::WaitingApproval, Status::Approved] {
        for page in state.store.pages(Scan { status: Some(status), ..Scan::default() }) {
            let voided = page.map_err(unavailable)?.into_iter().filter(|action| policy.has_voided(action));
            try_join_all(voided.map(|action| state.submit(Command::Sweep(action.id())))).await?;
            tokio::task::yield_now().await;
        }
    }
    *applied = policy.digest();
    Ok(())
}

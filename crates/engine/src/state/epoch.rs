//! Updates the actions that are affected when a token is revoked or the clock steps back, so that lists show their true
//! status.

use trainstop_core::state::epoch::Epoch;
use trainstop_core::{Problem, Status};

use super::GateState;

/// Sweeps every unsettled action that a revocation or a step back of the clock has invalidated. It does nothing if the
/// epoch is unchanged since the last call.
pub(crate) async fn apply_epoch(state: &GateState) -> Result<(), Problem> {
    let mut applied = state.applied_epoch.lock().await;
    let Epoch { clock_set_back_ms, revocations, .. } = state.epoch()?;
    let epoch = Epoch { clock_set_back_ms, revocations, ..Epoch::default() };
    if epoch == *applied {
        return Ok(());
    }
    let unsettled = [Status::Approved, Status::WaitingApproval, Status::Executing, Status::Unknown];
    state.sweep_where(&unsettled, |action| epoch.has_invalidated(action), drop).await?;
    *applied = epoch;
    Ok(())
}

//! Blocks the waiting and approved actions that a new policy has voided, so that nobody is asked about them any more.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;
use trainstop_core::{Digest, Problem};

use super::{GateState, PENDING};

/// The time for which a list or the sweeper waits for the pass, which has to decrypt every pending action.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Starts a pass over the pending actions if the policy has changed since the last one, and waits a short time for it.
/// No decision depends on this work, because a resume compares the tool's policy itself. A pass that fails is started
/// again by the next call.
pub(crate) async fn block_voided_actions(state: &Arc<GateState>) {
    let waiting = async {
        let applied = state.applied_policy.clone().lock_owned().await;
        if state.policy().digest() != *applied {
            let pass = state.stopping.clone().run_until_cancelled_owned(sweep_voided(state.clone(), applied));
            drop(state.tasks.spawn(pass).await);
        }
    };
    drop(timeout(MAX_WAIT, waiting).await);
}

/// Sweeps every action that the active policy has voided, a page at a time, and then notes that policy in `applied`.
async fn sweep_voided(state: Arc<GateState>, mut applied: OwnedMutexGuard<Digest>) -> Result<(), Problem> {
    let policy = state.policy();
    state.sweep_where(&PENDING, |action| policy.has_voided(action), drop).await?;
    *applied = policy.digest();
    Ok(())
}

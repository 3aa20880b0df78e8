//! Removes the snapshots that are too old, or for which there is no more room.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use trainstop_core::state::retention::load_retention;

use crate::state::{GateState, run_blocking};

const INTERVAL: Duration = Duration::from_secs(60);

/// Prunes the snapshots at every interval, forever. Each node prunes its own.
pub(super) async fn prune_snapshots(state: Arc<GateState>) {
    loop {
        let (state, policy) = (state.clone(), state.policy());
        // If the store cannot be read, that has been logged, and the pass is made again after the interval.
        if let Ok(retention) = state.store.look_up(|records| load_retention(&policy, records)) {
            let max_age = retention.days_for_snapshots(&policy).map(|days| Duration::from_hours(24) * days);
            if let Ok(Err(error)) = run_blocking(move || state.snapshots.prune(max_age, SystemTime::now())).await {
                tracing::warn!("old snapshots could not be removed, because {error}");
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

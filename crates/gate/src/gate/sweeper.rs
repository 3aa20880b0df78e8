//! Does what falls due while nobody is calling: expiries, lapsed leases, and actions that run on approval.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use trainstop_core::{ActionId, Command, Problem};
use trainstop_store::now;

use super::Gate;
use crate::error::unavailable;

const INTERVAL: Duration = Duration::from_millis(500);
const MAX_RESUMING: usize = 1024;

impl Gate {
    pub(super) async fn sweep(self) {
        let mut resuming = HashMap::new();
        loop {
            if self.0.store.is_failing() {
                drop(self.0.store.flush().await);
            }
            // A failure has been logged, and what was due stays due.
            drop(self.sweep_once(&mut resuming).await);
            self.pin_late_tools().await;
            tokio::select! {
                () = tokio::time::sleep(INTERVAL) => {}
                () = self.0.wake_sweeper.notified() => {}
                () = self.0.stopping.cancelled() => return,
            }
        }
    }

    async fn sweep_once(&self, resuming: &mut HashMap<ActionId, JoinHandle<()>>) -> Result<(), Problem> {
        resuming.retain(|_, task| !task.is_finished());
        let (now, mut after) = (now(), None);
        loop {
            let due = self.0.store.due(now, after).map_err(unavailable)?;
            let swept = join_all(due.iter().map(|(_, id)| self.submit_for_action(Command::Sweep(*id)))).await;
            // What is still pending after its sweep was due only to be dispatched.
            for id in swept
                .iter()
                .flatten()
                .filter(|answer| answer.action.status.is_pending())
                .map(|answer| answer.action.id())
            {
                if resuming.len() < MAX_RESUMING {
                    let gate = self.clone();
                    resuming
                        .entry(id)
                        .or_insert_with(|| tokio::spawn(async move { drop(gate.resume_unchecked(id).await) }));
                }
            }
            after = due.last().copied();
            if after.is_none() {
                return Ok(());
            }
        }
    }
}

//! Finds the actions that are old enough to be erased. Ids are in order of time, so one pass from the oldest finds them all
//! with no index, and an action that is not due when it is passed is left a time of its own.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use trainstop_core::{Action, ActionId, Command, Digest, Json, Problem, Timestamp, records};
use trainstop_store::{Scan, now};

use super::Gate;
use crate::error::unavailable;

const INTERVAL: Duration = Duration::from_secs(60);
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

impl Gate {
    pub(super) async fn keep_erasing(self) {
        loop {
            // A failure has been logged, and the next pass starts from the same place.
            drop(self.erase_what_is_due().await);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Erases one action if it is due, and its run's words if it was the last.
    pub(super) async fn erase(&self, ids: impl Iterator<Item = ActionId>) -> Result<(), Problem> {
        let answers = try_join_all(ids.map(|id| self.submit_for_action(Command::Erase(id)))).await?;
        let erased = answers.iter().map(|answer| &answer.action).filter(|action| action.is_erased);
        for run in HashSet::<_>::from_iter(erased.map(|action| &action.call.run.id)) {
            self.0.indexes.forget(run);
            if let Some(last) = self.last_if_all_erased(run.as_str())? {
                let days = self.policy().retain_days(&last.call.tool).unwrap_or(0);
                self.submit(Command::EraseRun { run: run.clone(), before: days_ago(days) }).await?;
                self.0.indexes.forget(run);
            }
        }
        Ok(())
    }

    async fn erase_what_is_due(&self) -> Result<(), Problem> {
        let policy = self.policy();
        // The empty name stands for every tool that the policy does not have.
        let tools = Vec::from_iter(policy.tools().iter().map(|tool| tool.name.as_str()).chain([""]));
        for days in BTreeSet::from_iter(tools.iter().filter_map(|tool| policy.retain_days(tool))) {
            // A change to which tools are kept how long starts the pass again.
            let terms = Vec::from_iter(tools.iter().map(|tool| (tool, policy.retain_days(tool) == Some(days))));
            let (terms, edge) = (Digest::of(Json::of(&terms).as_str()), first_id_at(days_ago(days)));
            let passed = self.0.store.get(&records::erased_through(days)).map_err(unavailable)?;
            let mut cursor = passed.filter(|(then, _)| *then == terms).map(|(_, id)| id);
            loop {
                let rows = self.0.store.tools_after(cursor).map_err(unavailable)?;
                let old = Vec::from_iter(rows.into_iter().take_while(|(id, _)| *id < edge));
                let Some((last, _)) = old.last() else { break };
                self.erase(old.iter().filter(|(_, tool)| policy.retain_days(tool) == Some(days)).map(|(id, _)| *id))
                    .await?;
                self.submit(Command::ErasedThrough { days, terms, id: *last }).await?;
                cursor = Some(*last);
            }
        }
        Ok(())
    }

    /// The newest is nearly always the one that is not.
    fn last_if_all_erased(&self, run: &str) -> Result<Option<Action>, Problem> {
        let (mut scan, mut last) = (Scan { run: Some(run), ..Scan::default() }, None);
        loop {
            let page = self.0.store.list(scan, |_| true, None).map_err(unavailable)?;
            if !page.actions.iter().all(|action| action.is_erased) {
                return Ok(None);
            }
            (last, scan.cursor) = (last.or(page.actions.into_iter().next()), page.next);
            if scan.cursor.is_none() {
                return Ok(last);
            }
        }
    }
}

fn days_ago(days: u32) -> Timestamp {
    Timestamp::from_millis(now().millis() - i64::from(days) * DAY_MS)
}

/// An id is a version 7 UUID, which starts with its time.
fn first_id_at(time: Timestamp) -> ActionId {
    ActionId::from_bytes((u128::try_from(time.millis()).unwrap_or(0) << 80).to_be_bytes())
}

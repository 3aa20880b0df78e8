//! Erases payloads whose retention period has passed. Action ids sort by time, so one pass from the oldest id finds the
//! old actions with no extra index. An action that cannot be erased yet when the pass reaches it gets its own due time,
//! at which the sweeper handles it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use trainstop_core::state::epoch::LARGE_STEP_BACK_SECONDS;
use trainstop_core::state::record_key;
use trainstop_core::state::retention::{Retention, load_retention};
use trainstop_core::{ActionId, Command, Digest, Problem, RunId, Timestamp};
use trainstop_store::{Scan, now};

use crate::admin::Erasures;
use crate::error::unavailable;
use crate::state::GateState;

const INTERVAL: Duration = Duration::from_secs(60);
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// Erases payloads and evidence once the policy's retention period for them has passed. It also finishes the
/// erasure of a user that a crash has interrupted.
pub(super) struct Eraser {
    state: Arc<GateState>,
}

impl Eraser {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Makes one pass at every interval, forever. Only the leading node erases.
    pub async fn run(self) {
        let (mut last_tick, mut handled_set_back_ms) = (Instant::now(), 0);
        loop {
            // Errors in this loop are ignored. They have been logged, and the next pass starts from the same position.
            while !self.state.store.is_leader() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                last_tick = Instant::now();
            }
            let ran_seconds = std::mem::replace(&mut last_tick, Instant::now()).elapsed().as_secs();
            drop(self.state.submit(Command::Tick { ran_seconds: ran_seconds.try_into().unwrap_or(u32::MAX) }).await);
            drop(Erasures::new(&self.state).finish_interrupted().await);
            drop(self.expire_evidence().await);
            drop(self.erase_what_is_due().await);
            drop(self.schedule_future_actions(&mut handled_set_back_ms).await);
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Erases each of these actions that is due. If that leaves a run with only erased actions, the user's messages in
    /// the run are erased too, once they are due.
    pub async fn erase(&self, ids: impl Iterator<Item = ActionId>) -> Result<(), Problem> {
        let erase = async |id| {
            let action = self.state.submit_for_action(Command::Erase(id)).await?.action;
            Ok::<_, Problem>(action.is_erased.then(|| action.call.run.id.clone()))
        };
        for run in &HashSet::<_>::from_iter(try_join_all(ids.map(erase)).await?.into_iter().flatten()) {
            self.state.evidence.evict(run);
            self.erase_user_messages(run).await?;
        }
        Ok(())
    }

    /// Deletes the expired evidence of standing runs, which are the runs that agents use when no host has opened one.
    async fn expire_evidence(&self) -> Result<(), Problem> {
        let mut runs = HashSet::<_>::from_iter(self.state.policy().agent_names().map(RunId::standing));
        runs.extend(self.state.store.get(&record_key::standing_runs()).map_err(unavailable)?.unwrap_or_default());
        for run in runs {
            let mut before = self.state.stored_evidence(&run)?;
            while !before.is_empty() {
                self.state.submit(Command::EraseRun { run: run.clone(), days: 0 }).await?;
                let after = self.state.stored_evidence(&run)?;
                if (after.kept.start, after.deleted_restrictions) == (before.kept.start, before.deleted_restrictions) {
                    break;
                }
                before = after;
            }
        }
        Ok(())
    }

    /// Erases the user's messages in a run, if all the run's actions are erased. The messages have the retention period
    /// of the run's last action, or the period in the policy's `defaults` if the run has no action.
    async fn erase_user_messages(&self, run: &RunId) -> Result<(), Problem> {
        let tool = self.last_tool_if_all_erased(run.as_str())?;
        let retention = self.retention()?;
        if let Some(days) = tool.and_then(|tool| retention.days(&tool)) {
            self.state.submit(Command::EraseRun { run: run.clone(), days }).await?;
            self.state.evidence.evict(run);
        }
        Ok(())
    }

    /// Erases old messages in the runs that the pass over actions misses: runs with no action, and runs whose user
    /// wrote after the last action. The audit events say when each user wrote.
    async fn erase_user_messages_older_than(&self, days: u32, terms: Digest) -> Result<(), Problem> {
        #[derive(serde::Deserialize)]
        struct EventHeader {
            seq: u64,
            at: String,
            r#type: String,
            run: Option<RunId>,
        }
        let (store, cutoff) = (&self.state.store, days_ago(days));
        // An event that is dated far in the future is passed too, so that it does not block all the events after it.
        let is_passed = |at| at <= cutoff || at > days_ago(0).plus_seconds(LARGE_STEP_BACK_SECONDS);
        let passed = store.get(&record_key::words_erased_through(days)).map_err(unavailable)?;
        let mut seq = passed.filter(|(then, _)| *then == terms).map_or(0, |(_, seq)| seq);
        loop {
            let lines = store.events_after(seq).map_err(unavailable)?;
            let events = lines.iter().filter_map(|line| serde_json::from_str::<EventHeader>(line).ok());
            let old = Vec::from_iter(events.take_while(|event| Timestamp::parse(&event.at).is_some_and(is_passed)));
            let Some(last) = old.last() else { return Ok(()) };
            let spoken = old.iter().filter(|event| ["run_opened", "input_added"].contains(&event.r#type.as_str()));
            let runs = HashSet::<_>::from_iter(spoken.filter_map(|event| event.run.as_ref()));
            try_join_all(runs.into_iter().map(|run| self.erase_user_messages(run))).await?;
            seq = last.seq;
            self.state.submit(Command::SaveInputErasureCursor { days, terms, seq }).await?;
        }
    }

    /// Erases the actions and messages that are old enough. Each retention period has its own pass, whose position is
    /// saved in the store.
    async fn erase_what_is_due(&self) -> Result<(), Problem> {
        let retention = self.retention()?;
        // The empty name represents every tool that no policy has listed.
        let tools = Vec::from_iter(retention.tools.keys().map(String::as_str).chain([""]));
        let periods = BTreeSet::from_iter(tools.iter().filter_map(|tool| retention.days(tool)));
        for days in periods {
            // The saved position is valid only for one digest of the settings, so the pass restarts if the set of tools
            // with this retention period changes.
            let terms = Vec::from_iter(tools.iter().map(|tool| (tool, retention.days(tool) == Some(days))));
            // The pass also restarts after the clock steps back, because new ids then sort before the saved position.
            let terms = Digest::of(serde_json::json!([terms, self.state.epoch()?.clock_set_back_ms]).to_string());
            let cutoff = ActionId::first_at(days_ago(days));
            let passed = self.state.store.get(&record_key::erased_through(days)).map_err(unavailable)?;
            let mut cursor = passed.filter(|(then, _)| *then == terms).map(|(_, id)| id);
            loop {
                let rows = self.state.store.tools_after(cursor).map_err(unavailable)?;
                let old = Vec::from_iter(rows.into_iter().take_while(|(id, _)| *id < cutoff));
                let Some((last, _)) = old.last() else { break };
                self.erase(old.iter().filter(|(_, tool)| retention.days(tool) == Some(days)).map(|(id, _)| *id))
                    .await?;
                self.state.submit(Command::SaveErasureCursor { days, terms, id: *last }).await?;
                cursor = Some(*last);
            }
            self.erase_user_messages_older_than(days, terms).await?;
        }
        Ok(())
    }

    /// Gives each action that is dated in the future its own time of erasure, once after each step back of the clock.
    /// Such an action was made while the clock was ahead, and the pass from the oldest id would not reach it until that
    /// date really came. `handled_set_back_ms` is the total step back that has already been handled.
    async fn schedule_future_actions(&self, handled_set_back_ms: &mut i64) -> Result<(), Problem> {
        let set_back_ms = self.state.epoch()?.clock_set_back_ms;
        let mut cursor = Some(ActionId::first_at(now())).filter(|_| set_back_ms != *handled_set_back_ms);
        while cursor.is_some() {
            let rows = self.state.store.tools_after(cursor).map_err(unavailable)?;
            self.erase(rows.iter().map(|(id, _)| *id)).await?;
            cursor = rows.last().map(|(id, _)| *id);
        }
        *handled_set_back_ms = set_back_ms;
        Ok(())
    }

    fn retention(&self) -> Result<Retention, Problem> {
        self.state.store.look_up(|records| load_retention(&self.state.policy(), records)).map_err(unavailable)
    }

    /// Returns the tool of the run's newest action if all its actions are erased, and `None` if any is not. The name is
    /// empty if the run has no action. The scan starts at the newest action, which is the most likely not to be erased.
    fn last_tool_if_all_erased(&self, run: &str) -> Result<Option<String>, Problem> {
        let mut last = None;
        for page in self.state.store.pages(Scan { run: Some(run), ..Scan::default() }) {
            let page = page.map_err(unavailable)?;
            if !page.iter().all(|action| action.is_erased) {
                return Ok(None);
            }
            last = last.or(page.into_iter().next());
        }
        Ok(Some(last.map(|action| action.call.tool.clone()).unwrap_or_default()))
    }
}

fn days_ago(days: u32) -> Timestamp {
    Timestamp::from_millis(now().millis() - i64::from(days) * DAY_MS)
}

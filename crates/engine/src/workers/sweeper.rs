//! Does the work that becomes due while nobody is calling. The sweeper expires approvals and leases, makes the reads
//! that resolve unknown outcomes, sends notices and reminders, and dispatches the actions that run as soon as they are approved.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use trainstop_core::calls::recovery::{Reconciliation, reconciler_for};
use trainstop_core::policy::Route;
use trainstop_core::{ActionId, Answer, Caller, Command, Problem, Status};
use trainstop_store::now;

use super::busy_sandboxes::watch_busy_sandboxes;
use super::eraser::Eraser;
use super::lapsed_approvals::end_lapsed_approvals;
use super::old_snapshots::prune_snapshots;
use super::outbox::{NoticeTasks, Outbox};
use crate::actions::Resumer;
use crate::admission::MemoryCost;
use crate::error::unavailable;
use crate::policy_sync::PolicySync;
use crate::state::{GateState, apply_epoch, block_voided_actions, run_blocking};

const INTERVAL: Duration = Duration::from_millis(500);
/// The time for which a node delays an approved MCP call if the call's client is not connected to that node. The delay
/// lets the node that has the client dispatch first, because only that node can relay the upstream's questions.
const HEAD_START: Duration = Duration::from_secs(2);
/// The largest number of due actions that the sweeper works on at once.
const MAX_FOLLOW_UPS: usize = 1024;

/// The background task that does the work which becomes due while nobody is calling.
#[derive(Clone)]
pub(crate) struct Sweeper {
    state: Arc<GateState>,
}

impl Sweeper {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    fn spawn_worker(&self, worker: impl Future<Output = ()> + Send + 'static) {
        self.state.tasks.spawn(self.state.stopping.clone().run_until_cancelled_owned(worker));
    }

    /// Sweeps at every interval, and whenever it is woken, until the gate stops.
    pub async fn run(self) {
        let (policy_sync, outbox) = (PolicySync::new(&self.state), Outbox::new(&self.state));
        let (mut follow_ups, mut notice_tasks) = (HashMap::new(), NoticeTasks::new());
        self.spawn_worker(Eraser::new(&self.state).run());
        self.spawn_worker(end_lapsed_approvals(self.state.clone()));
        self.spawn_worker(prune_snapshots(self.state.clone()));
        self.spawn_worker(watch_busy_sandboxes(self.state.clone()));
        loop {
            if self.state.store.is_failing() {
                drop(self.state.store.flush().await);
            }
            // Errors here are ignored. They have been logged, and work that was due is still due at the next sweep.
            if policy_sync.sync_policy().await.is_ok() {
                drop(self.state.store.record_clock_step_back().await);
                drop(apply_epoch(&self.state).await);
                block_voided_actions(&self.state).await;
                drop(self.sweep_once(&mut follow_ups).await);
                drop(outbox.send_notices(&mut notice_tasks));
                if let Some(keys) = &self.state.active_policy().authenticators.issuer_keys {
                    keys.keep_fresh();
                }
                policy_sync.pin_late_tools().await;
                if self.state.file_drift.is_check_due() {
                    self.state.check_file_drift();
                }
            }
            self.state.evidence.evict_idle();
            self.state.conversations.tidy_up();
            tokio::select! {
                () = tokio::time::sleep(INTERVAL) => {}
                () = self.state.wake_sweeper.notified() => {}
                () = self.state.stopping.cancelled() => break,
            }
        }
        // A task that sends notices may be reading the store, and that read must end before the runtime shuts down.
        notice_tasks.values().for_each(|task| task.abort());
        join_all(notice_tasks.into_values()).await;
    }

    /// Sweeps every action that is due, and starts a task for each action that needs more work. `follow_ups` holds
    /// those tasks, so that no action gets two at once.
    async fn sweep_once(&self, follow_ups: &mut HashMap<ActionId, JoinHandle<()>>) -> Result<(), Problem> {
        follow_ups.retain(|_, task| !task.is_finished());
        let (now, mut after) = (now(), None);
        loop {
            let due = self.state.store.due(now, after).map_err(unavailable)?;
            // An action that is still due after its sweep must be dispatched, reconciled or erased. An action can be
            // large, so only its id and its run are kept until there is enough memory to load it.
            let sweep = async |id| {
                let Answer { action, .. } = self.state.submit_for_action(Command::Sweep(id)).await.ok()?;
                action.due_at().is_some_and(|due| due <= now).then(|| (id, Caller::Agent(action.call.run.clone())))
            };
            for (id, agent) in join_all(due.iter().map(|(_, id)| sweep(*id))).await.into_iter().flatten() {
                if follow_ups.len() < MAX_FOLLOW_UPS {
                    let follow_up =
                        || tokio::spawn(self.state.admission().scope(self.clone().follow_up(id, agent).map(drop)));
                    follow_ups.entry(id).or_insert_with(follow_up);
                }
            }
            after = due.last().copied();
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Dispatches a due action if it is approved, reconciles it if its outcome is unknown, and otherwise erases it.
    async fn follow_up(self, id: ActionId, agent: Caller) -> Result<Answer, Problem> {
        let admission = self.state.admission();
        admission.set_caller(&agent);
        let action = admission.load(|| self.state.stored_action(id), MemoryCost::of_action).await?;
        let active = self.state.active_policy();
        if action.status.is_open() {
            // The action may seem due only because this node's clock is ahead of the store's clock.
            if action.status != Status::Approved || !action.runs_on_approval() || action.waits_for_resume() {
                return Ok(action.into());
            }
            let may_ask = active.policy.tool(&action.call.tool).is_some_and(|tool| matches!(tool.route, Route::Mcp));
            if may_ask && self.state.store.is_shared() && self.state.waiting_clients.get(id).is_none() {
                tokio::time::sleep(HEAD_START).await;
            }
            return Resumer::new(&self.state, None).resume_authorized(id).await;
        }
        if action.reconcile_at.is_none() {
            return Eraser::new(&self.state).erase([id].into_iter()).await.map(|()| action.into());
        }
        let policy = active.policy.clone();
        let found = match run_blocking(move || reconciler_for(&policy, &action)).await? {
            Some(reconciler) => {
                let read_result = active.executor.read_for_check(reconciler.permission()).await;
                run_blocking(move || reconciler.evaluate(&read_result)).await?
            }
            None => Reconciliation::inconclusive(id),
        };
        self.state.submit_for_action(Command::Reconcile(found)).await
    }
}

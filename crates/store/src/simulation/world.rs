//! The whole simulated system: the nodes, their shared ledger and the mock tool. It does the work of the gate around
//! the writer, one step at a time, when a schedule or the story tells it to.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use serde_json::Value;
use trainstop_core::decide::{PERMIT_SECONDS, PublishCause};
use trainstop_core::state::budget::{BudgetSubjects, account_balance, budget_account_id};
use trainstop_core::state::epoch::Epoch;
use trainstop_core::{
    Action, ActionId, ActionSeed, Answer, Command, Digest, Outcome, Principal, Reply, Status, Timestamp,
};

use super::coverage::Coverage;
use super::history::{CallIntent, ReportedStatus, SimulationLog};
use super::ledger::MemoryDatabase;
use super::node::{KEYS, QueuedCommand, SimulatedNode};
use super::policy::{POLICY_VERSIONS, RUNS};
use super::request::{self, NodeRequest};
use super::tool::{MockTool, ToolBehavior};
use crate::error::StoreError;
use crate::writer::job::Committed;

/// The simulation's start time, 2030-01-10. The auditor's parser needs every time to be within that month.
const START: Timestamp = Timestamp::from_millis(1_894_233_600_000);
const HOUR_MS: u64 = 60 * 60 * 1000;
const DAY_MS: u64 = 24 * HOUR_MS;
const MAX_ROUNDS: usize = 50;

/// The store from which every simulation starts: the first policy is published, two tokens are issued, and the runs are
/// open.
static FIRST_DISK: LazyLock<MemoryDatabase> = LazyLock::new(|| {
    let disk = Arc::new(Mutex::new(MemoryDatabase {
        now: START,
        head_seal: Some(KEYS.seal_head("")),
        ..MemoryDatabase::default()
    }));
    let publish = Command::PublishPolicy { policy: POLICY_VERSIONS[0].clone(), cause: PublishCause::Start };
    let holders = [Principal::Agent("bot".to_owned()), Principal::Person("ann".to_owned())];
    let tokens = holders.map(|holder| Command::SetToken { digest: Some(Digest::of(holder.name())), holder });
    let open = (0..RUNS.len()).map(request::open);
    for answer in
        SimulatedNode::new(&disk, &POLICY_VERSIONS[0], false).serve([publish].into_iter().chain(tokens).chain(open))
    {
        answer.unwrap().reply.unwrap();
    }
    MemoryDatabase { calls: 0, ..disk.lock().unwrap().clone() }
});

/// The number of nodes in a simulation, and the kind of store that they use.
#[derive(Clone, Copy)]
pub struct Topology {
    pub nodes: usize,
    /// Whether the store behaves like PostgreSQL (true) or like SQLite (false).
    pub is_shared: bool,
}

/// The state of one simulation.
pub struct SimulatedWorld {
    pub nodes: Vec<SimulatedNode>,
    pub tool: MockTool,
    pub history: SimulationLog,
    pub coverage: Coverage,
    disk: Arc<Mutex<MemoryDatabase>>,
    is_shared: bool,
    /// The monotonic clock, which does not move when the wall clock is stepped.
    elapsed_ms: u64,
    serial: u128,
}

impl SimulatedWorld {
    pub fn new(Topology { nodes, is_shared }: Topology) -> Self {
        let disk = Arc::new(Mutex::new(FIRST_DISK.clone()));
        let nodes = Vec::from_iter((0..nodes).map(|_| SimulatedNode::new(&disk, &POLICY_VERSIONS[0], is_shared)));
        let versions = POLICY_VERSIONS.iter().map(|policy| policy.digest().to_string()).collect();
        let (history, tool, coverage) =
            (SimulationLog { versions, ..SimulationLog::default() }, MockTool::default(), Coverage::default());
        Self { nodes, tool, history, coverage, disk, is_shared, elapsed_ms: 0, serial: 0 }
    }

    /// Returns an independent copy of the world. The nodes must have no pending work, because it is not copied.
    pub fn fork(&self) -> Self {
        let disk = Arc::new(Mutex::new(self.disk().clone()));
        let nodes =
            self.nodes.iter().map(|node| SimulatedNode::new(&disk, &node.writer.policy, self.is_shared)).collect();
        Self {
            nodes,
            tool: self.tool.clone(),
            history: self.history.clone(),
            coverage: Coverage::default(),
            disk,
            ..*self
        }
    }

    pub fn disk(&self) -> MutexGuard<'_, MemoryDatabase> {
        self.disk.lock().unwrap()
    }

    /// Returns whether a planned failure of the store has yet to happen.
    pub fn has_planned_failure(&self) -> bool {
        self.disk().planned_failure.is_some()
    }

    pub fn actions(&self, fits: impl Fn(&Action) -> bool) -> Vec<ActionId> {
        self.disk().actions.iter().filter(|(_, action)| fits(action)).map(|(id, _)| *id).collect()
    }

    pub fn seed(&mut self) -> ActionSeed {
        self.serial += 1;
        ActionSeed { id: ActionId::from_bytes(self.serial.to_be_bytes()), salt: self.serial.to_le_bytes() }
    }

    pub fn wait(&mut self, millis: u64) {
        self.elapsed_ms += millis;
        self.step_clock(millis.cast_signed());
    }

    pub fn step_clock(&mut self, millis: i64) {
        let mut disk = self.disk();
        disk.now = Timestamp::from_millis(disk.now.millis() + millis);
    }

    /// Checks a request on a node, and adds its command to that node's queue.
    pub fn submit(&mut self, node: usize, request: NodeRequest) {
        request.record_intent(&mut self.history);
        let checked_under = self.nodes[node].policy.clone();
        let command = request.command(&checked_under, &self.disk(), &self.history, &self.tool);
        self.nodes[node].queue.push(QueuedCommand { request, command, checked_under });
    }

    /// Commits the node's queue as one batch. The reply at the index `lost` is dropped, together with any permit in it.
    pub fn serve(&mut self, node: usize, lost: Option<usize>) {
        let (batch, policy) = (std::mem::take(&mut self.nodes[node].queue), self.nodes[node].writer.policy.clone());
        let answers = self.nodes[node].serve(batch.iter().map(|queued| queued.command.clone()));
        assert!(!self.disk().is_locked, "the writer kept the lock");

        let (failed, latest) = (self.disk().failed.take(), &self.nodes[node].writer.policy);
        let has_compiled =
            !Arc::ptr_eq(latest, &policy) && !POLICY_VERSIONS.iter().any(|known| Arc::ptr_eq(known, latest));
        if let Some(call) = failed {
            self.coverage.note(call.failure());
        }
        self.coverage.note_if(has_compiled, "policy taken from another node");
        self.coverage.note_if(batch.len() > 1, "batch of several");
        for (index, (queued, answer)) in batch.into_iter().zip(answers).enumerate() {
            self.coverage.note("command");
            if lost == Some(index) { self.coverage.note("reply lost") } else { self.handle_reply(node, queued, answer) }
        }
    }

    /// Sends the call of one of the node's permits to the tool, as the executor does.
    pub fn send(&mut self, node: usize, index: usize, behavior: ToolBehavior) {
        let ((permit, decided_ms), committed) = (self.nodes[node].permits.remove(index), self.disk().events.len());
        let outcome = if self.elapsed_ms - decided_ms >= u64::from(PERMIT_SECONDS) * 1000 {
            self.coverage.note("permit lapsed");
            Outcome::NotSent(String::new())
        } else {
            self.tool.call(&permit, committed, behavior, &mut self.coverage)
        };
        // A caller that executes the call itself reports only a result or an error. In every other case it reports
        // nothing.
        if permit.call().is_run_by_caller() && !matches!(outcome, Outcome::Succeeded(_) | Outcome::ToolError(_)) {
            return self.coverage.note("never reported");
        }
        let next =
            if permit.pause_before_resend(&outcome).is_some() { NodeRequest::Resend } else { NodeRequest::Settle };
        self.nodes[node].receipts.push(next(permit.call().id, permit.attempt(), outcome));
    }

    pub fn report(&mut self, node: usize, index: usize) {
        let receipt = self.nodes[node].receipts.remove(index);
        self.submit(node, receipt);
    }

    /// Advances time by two days, and asks retention to erase every action. Returns `None` if the clock could then
    /// leave the simulated month.
    pub fn run_retention(&mut self, node: usize) -> Option<()> {
        (self.elapsed_ms < 10 * DAY_MS).then_some(())?;
        self.note_prices();
        self.wait(2 * DAY_MS);
        self.submit(node, NodeRequest::Tick);
        self.actions(|_| true).into_iter().for_each(|id| self.submit(node, NodeRequest::Erase(id)));
        Some(())
    }

    pub fn sweep(&mut self, node: usize) {
        let (now, epoch) = {
            let disk = self.disk();
            (disk.now, Epoch::load(&disk.records()).unwrap())
        };
        for id in self.actions(|action| epoch.has_invalidated(action) || action.due_at().is_some_and(|due| due <= now))
        {
            self.submit(node, NodeRequest::Sweep(id));
        }
    }

    /// Kills the node, and restarts it with this version of the policy in its policy file.
    pub fn crash(&mut self, node: usize, version: usize) {
        // The start is repeated if the store fails during it.
        loop {
            self.nodes[node] = SimulatedNode::new(&self.disk, &POLICY_VERSIONS[version], self.is_shared);
            self.submit(
                node,
                NodeRequest::Publish(version, if self.is_shared { PublishCause::Join } else { PublishCause::Start }),
            );
            for id in self.actions(|action| !self.is_shared && action.status == Status::Executing) {
                self.submit(node, NodeRequest::Abandon(id));
            }
            let had_planned_failure = self.has_planned_failure();
            self.serve(node, None);
            if !had_planned_failure || self.has_planned_failure() {
                return;
            }
        }
    }

    /// Runs all pending work on all nodes. The requests to the tool get the given behaviors in order, and later
    /// requests succeed.
    pub fn drain(&mut self, behaviors: &[ToolBehavior]) {
        let mut behaviors = behaviors.iter().copied();
        for _ in 0..MAX_ROUNDS {
            let is_busy = |node: &SimulatedNode| !node.queue.is_empty() || node.has_pending_work();
            let Some(node) = self.nodes.iter().position(is_busy) else { return };
            (0..self.nodes[node].permits.len())
                .for_each(|_| self.send(node, 0, behaviors.next().unwrap_or(ToolBehavior::Succeeds)));
            (0..self.nodes[node].receipts.len()).for_each(|_| self.report(node, 0));
            (0..self.nodes[node].commands_after_reads.len()).for_each(|_| self.nodes[node].requeue_after_reads(0));
            if !self.nodes[node].queue.is_empty() {
                self.serve(node, None);
            }
        }
        panic!("the nodes never come to rest");
    }

    /// Stops injecting faults, and lets the gate finish its work with no help from agents or people.
    pub fn settle(mut self) -> Self {
        self.disk().planned_failure = None;
        (0..self.tool.delayed.len()).for_each(|_| self.tool.deliver_delayed(0, &mut self.coverage));
        self.drain(&[]);
        // The clock may have been set back, so it is moved up to the latest proposal before the sweeper reads it.
        let latest = self.disk().actions.values().map(|action| action.proposed_at).max().unwrap_or(START);
        let now = self.disk().now;
        self.disk().now = now.max(latest);
        self.sweep(0);
        self.drain(&[]);
        self.record_stored_state();
        // The first round expires leases and approvals. The second makes the reconciling reads that the first made due.
        for _ in 0..2 {
            self.wait(2 * HOUR_MS);
            self.sweep(0);
            self.drain(&[]);
        }
        let record = std::mem::take(&mut self.disk().events);
        self.history.record = record;
        self.history.received_requests = std::mem::take(&mut self.tool.log);
        self
    }

    /// Copies the prices that are stored for rollbacks into the log for the auditor, before erasure removes them.
    fn note_prices(&mut self) {
        let before_value = |(id, action): (&ActionId, &Arc<Action>)| {
            Some((*id, action.undo.as_ref()?.before.parse::<Value>().unwrap()["price"].as_u64().unwrap()))
        };
        self.history.prices_before.extend(self.disk.lock().unwrap().actions.iter().filter_map(before_value));
    }

    fn record_stored_state(&mut self) {
        self.note_prices();
        let (disk, budget) = (self.disk.lock().unwrap(), POLICY_VERSIONS[0].budget("money").unwrap());
        let account = budget_account_id(budget, BudgetSubjects::default(), None).unwrap();
        let balance = account_balance(budget, account, &disk.records(), disk.now).unwrap();
        self.history.events_when_settled = disk.events.len();
        self.history.reserved = balance.reserved.to_string();
        self.history.stored = disk.actions.iter().map(|(id, action)| (*id, action.status.as_str())).collect();
    }

    /// Handles the writer's reply to one command, as the real gate would.
    fn handle_reply(&mut self, node: usize, mut queued: QueuedCommand, answer: Result<Committed, StoreError>) {
        let (reply, permit) = match answer {
            Ok(Committed { reply, permit }) => (reply.ok(), permit),
            Err(StoreError::Commit(_) | StoreError::Database(_))
                if matches!(queued.request, NodeRequest::Settle(..)) =>
            {
                return self.nodes[node].receipts.push(queued.request);
            }
            Err(_) => (None, None),
        };
        let this = &mut self.nodes[node];
        match (permit, &queued.request) {
            (Some(permit), _) => this.permits.push((permit, self.elapsed_ms)),
            (None, NodeRequest::Resend(id, attempt, outcome)) => {
                this.receipts.push(NodeRequest::Settle(*id, *attempt, outcome.clone()))
            }
            (None, NodeRequest::Publish(..)) => this.policy = this.writer.policy.clone(),
            (None, _) => {}
        }
        match reply {
            Some(Reply::Stale) => {
                self.coverage.note("checked again");
                this.policy = this.writer.policy.clone();
                self.submit(node, queued.request);
            }
            Some(Reply::NeedsReads(order)) => {
                self.coverage.note("reads ordered");
                queued.read(order, &self.tool);
                this.commands_after_reads.push(queued);
            }
            Some(Reply::Action(answer)) => self.follow_up(node, &queued.request, &answer),
            Some(
                Reply::Override(_)
                | Reply::Halt(_)
                | Reply::ErasedSignIns(_)
                | Reply::Checkpoint(_)
                | Reply::RunToken { .. }
                | Reply::Done,
            )
            | None => {}
        }
    }

    fn follow_up(&mut self, node: usize, request: &NodeRequest, answer: &Answer) {
        let action = &answer.action;
        let (id, is_pending, now) = (action.id(), action.status.is_pending(), self.disk().now);
        let after = self.disk().events.len();
        self.history.reported_statuses.push(ReportedStatus { id, status: action.status.as_str(), after });
        if answer.delivers_outcome() && matches!(request, NodeRequest::Propose(..) | NodeRequest::Resume(_)) {
            self.submit(node, NodeRequest::Deliver(id));
        }
        match *request {
            NodeRequest::Propose(CallIntent { action_id: None, .. }, _) if action.status == Status::Completed => {
                self.coverage.note("outcome delivered to a repeat");
                self.history.replays.push(ReportedStatus { id, status: action.status.as_str(), after });
            }
            // Repeating a proposal resumes its action, and resuming an edited action resumes the edit.
            NodeRequest::Propose(_, ActionSeed { id: asked, .. }) | NodeRequest::Resume(asked)
                if is_pending && asked != id =>
            {
                self.submit(node, NodeRequest::Resume(id));
            }
            NodeRequest::Sweep(_) if action.receipt.is_none() && action.due_at().is_some_and(|due| due <= now) => {
                self.submit(node, if is_pending { NodeRequest::Resume(id) } else { NodeRequest::Reconcile(id) });
            }
            // A tool that the caller executes itself cannot run detached, so such an action is not recorded as
            // detached.
            NodeRequest::Detach(_) if is_pending && !action.call.is_run_by_caller() => self.history.detached.push(id),
            _ => {}
        }
    }
}

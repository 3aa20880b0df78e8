//! Generates and plays a random schedule from a seed: what agents and people do, which faults occur, and the order in
//! which the nodes make progress.
//!
//! Each schedule uses only a few tools, two orders (the resources that the tools act on) and some of the faults, so
//! that its few steps are likely to interact.

use trainstop_core::decide::{PublishCause, Resolution};
use trainstop_core::model::approval::Choice;
use trainstop_core::{Action, ActionId, Principal, Status};

use super::history::{ActionOrigin, ApprovalAttempt, CallIntent};
use super::ledger::{LedgerOperation, PlannedFailure};
use super::policy::RUNS;
use super::random::SeededRandom;
use super::request::NodeRequest;
use super::tool::ToolBehavior;
use super::world::{SimulatedWorld, Topology};

const TOOLS: &[&str] = &["pay", "pay", "send", "send", "wipe", "ship", "price", "own"];
/// The tools that exercise provenance. They affect each other, so a schedule uses either all of them or none.
const TRACED_TOOLS: [&str; 4] = ["save", "fetch", "mail", "mail"];
const PEOPLE: &[&str] = &["ann", "ann", "ann", "bob", "bob", "bob", "bob", "cy", "cy", "dev"];
const PENDING: &[Status] = &[Status::WaitingApproval, Status::Approved];
const TOOL_FAULTS: &[ToolBehavior] = &[
    ToolBehavior::Errs,
    ToolBehavior::Refused,
    ToolBehavior::Unreachable,
    ToolBehavior::Throttled,
    ToolBehavior::RequestLost,
    ToolBehavior::AnswerLost,
    ToolBehavior::AnswerLost,
    ToolBehavior::Delayed,
];

/// A kind of step: its name, its relative weight, and a function that performs it on a node. The function returns
/// `None` if the step does not apply in the current state.
type ScheduleStep = (&'static str, u64, fn(&mut Schedule, usize) -> Option<()>);

const STEPS: &[ScheduleStep] = &[
    ("step: propose", 14, |it, node| {
        let intent = it.intent();
        it.propose(node, intent)
    }),
    ("step: repeat with an action_id", 4, |it, node| {
        let intent = it.earlier_intent(true)?;
        it.propose(node, intent)
    }),
    ("step: repeat without one", 4, |it, node| {
        let intent = it.earlier_intent(false)?;
        it.propose(node, intent)
    }),
    ("step: reuse an action_id", 2, |it, node| {
        let intent = it.earlier_intent(true)?;
        it.propose(node, CallIntent { amount: intent.amount + 1, ..intent })
    }),
    ("step: resume", 36, |it, node| it.act(node, &[Status::Approved], |_, id| NodeRequest::Resume(id))),
    ("step: approve", 48, |it, node| {
        it.act(node, &[Status::WaitingApproval], |Schedule { random, .. }, id| {
            let (is_strong, has_right_fingerprint) = (random.percent(85), random.percent(95));
            NodeRequest::Approve(ApprovalAttempt { id, by: random.pick(PEOPLE), is_strong, has_right_fingerprint })
        })
    }),
    ("step: reject", 2, |it, node| {
        it.act(node, PENDING, |it, id| NodeRequest::Refuse(id, it.person(), Choice::Reject))
    }),
    ("step: revise", 1, |it, node| {
        it.act(node, PENDING, |it, id| NodeRequest::Refuse(id, it.person(), Choice::Revise))
    }),
    ("step: edit", 3, |it, node| {
        it.act(node, PENDING, |it, id| NodeRequest::Edit(id, it.person(), it.amount(), it.world.seed()))
    }),
    ("step: cancel", 3, |it, node| it.act(node, PENDING, |_, id| NodeRequest::Cancel(id))),
    ("step: detach", 3, |it, node| it.act(node, PENDING, |_, id| NodeRequest::Detach(id))),
    ("step: resolve", 30, |it, node| {
        it.act(node, &[Status::Unknown], |it, id| {
            NodeRequest::Resolve(id, it.person(), it.random.pick(&[Resolution::Completed, Resolution::Failed]))
        })
    }),
    ("step: roll back", 30, |it, node| {
        let ids = it.world.actions(|action| action.call.tool == "price" && action.status != Status::Denied);
        let id = (!ids.is_empty()).then(|| it.random.pick(&ids))?;
        let request = NodeRequest::RollBack(id, it.person(), it.world.seed());
        it.world.submit(node, request);
        Some(())
    }),
    ("step: reload", 4, Schedule::reload),
    ("step: reload under an approval", 50, |it, node| {
        it.world.actions(|action| action.status == Status::Approved).first()?;
        it.reload(node)
    }),
    ("step: take a voter's role away", 12, |it, node| {
        let has_bobs_vote = |action: &Action| action.approval.iter().flat_map(|it| &it.votes).any(|it| it.by == "bob");
        it.world.actions(|action| action.status.is_pending() && has_bobs_vote(action)).first()?;
        it.version = (it.version != 1).then_some(1)?;
        it.world.submit(node, NodeRequest::Publish(it.version, PublishCause::Reload { by: None, over: None }));
        Some(())
    }),
    ("step: sweep", 16, |it, node| {
        let queued = it.world.nodes[node].queue.len();
        it.world.sweep(node);
        (it.world.nodes[node].queue.len() > queued).then_some(())
    }),
    ("step: wait", 4, |it, _| {
        it.world.wait(it.random.pick(&[1, 1000, 10_000, 20_000, 45_000, 60_000]));
        Some(())
    }),
    ("step: set the clock forward", 2, |it, _| {
        it.world.step_clock(it.random.pick(&[20_000, 59_999, 100_000]));
        Some(())
    }),
    ("step: set the clock back", 2, |it, _| {
        it.world.step_clock(-it.random.pick(&[1, 20_000, 100_000]));
        Some(())
    }),
    ("step: stall a permit, a receipt or a read", 24, |it, node| {
        it.world.nodes[node].has_pending_work().then_some(())?;
        // Time moves past the end of the lease, and a sweep then ends the lease. Waiting also expires the permit,
        // whereas setting the clock forward leaves the permit valid.
        if it.random.percent(50) {
            it.world.wait(20_000)
        } else {
            it.world.step_clock(20_000)
        }
        it.world.sweep(node);
        it.serve(node);
        it.stalled_for = 1 + it.random.below(3);
        Some(())
    }),
    ("step: leave before the outcome", 12, |it, node| {
        let ids = it.world.actions(|action| action.status == Status::Executing && !action.call.is_run_by_caller());
        let id = (!ids.is_empty()).then(|| it.random.pick(&ids))?;
        it.world.submit(node, NodeRequest::Disconnect(id));
        Some(())
    }),
    ("step: revoke the agent's token", 2, |it, node| it.revoke(node, Principal::Agent("bot".to_owned()))),
    ("step: revoke a voter's token", 6, |it, node| it.revoke(node, Principal::Person("ann".to_owned()))),
    ("step: close a run, and open it again", 1, |it, node| {
        let run = it.random.index(RUNS.len());
        it.world.submit(node, NodeRequest::Close(run));
        let other = it.random.index(it.world.nodes.len());
        it.world.submit(other, NodeRequest::Open(run));
        Some(())
    }),
    ("step: speak", 2, |it, node| {
        it.world.submit(node, NodeRequest::AddInput(it.random.index(RUNS.len())));
        Some(())
    }),
    ("step: erase", 2, |it, node| it.world.run_retention(node)),
    ("step: write, read back and use a value", 12, |it, node| {
        (it.tools == TRACED_TOOLS).then_some(())?;
        let intent = it.intent();
        for (tool, order) in [("save", intent.order), ("fetch", intent.order), ("mail", 1 - intent.order)] {
            it.propose(node, CallIntent { tool, order, action_id: None, ..intent });
            while it.advance().is_some() {}
        }
        Some(())
    }),
    ("step: crash", 2, |it, node| {
        it.world.crash(node, it.version);
        Some(())
    }),
];

struct Schedule {
    random: SeededRandom,
    world: SimulatedWorld,
    tools: Vec<&'static str>,
    reloads: bool,
    /// The version of the policy that is in the policy file.
    version: usize,
    /// The percentage of batches in which the store fails.
    store_faults: u64,
    /// The percentage of requests to the tool that go wrong.
    tool_faults: u64,
    /// The number of further steps during which the nodes do not act on their permits, receipts and reads.
    stalled_for: u64,
}

/// A piece of work that a node or the network has yet to do. The numbers are a node's index and a position in one of
/// its lists; `Land` holds a position in the tool's delayed requests.
#[derive(Clone, Copy)]
enum PendingWork {
    Serve(usize),
    Send(usize, usize),
    Report(usize, usize),
    Requeue(usize, usize),
    Land(usize),
}

pub fn kinds() -> impl Iterator<Item = &'static str> {
    STEPS.iter().map(|(kind, ..)| *kind)
}

/// Plays the schedule for `seed`, lets the gate settle, and returns the final state.
pub fn play(seed: u64) -> SimulatedWorld {
    let mut random = SeededRandom(seed);
    let (nodes, is_shared) = random.pick(&[(1, false), (1, false), (1, false), (1, true), (2, true), (3, true)]);
    let (steps, progress_percent) =
        (if random.percent(2) { 60 } else { 6 + random.below(10) }, random.pick(&[50, 75, 90]));
    let mut schedule = Schedule {
        world: SimulatedWorld::new(Topology { nodes, is_shared }),
        tools: if random.percent(12) { TRACED_TOOLS.to_vec() } else { vec![random.pick(TOOLS), random.pick(TOOLS)] },
        reloads: random.percent(35),
        version: 0,
        store_faults: random.pick(&[0, 10, 25]),
        tool_faults: random.pick(&[10, 30, 60]),
        stalled_for: 0,
        random,
    };
    for _ in 0..steps {
        schedule.step();
        while schedule.random.percent(progress_percent) && schedule.advance().is_some() {}
        schedule.stalled_for = schedule.stalled_for.saturating_sub(1);
    }
    schedule.world.settle()
}

impl Schedule {
    fn step(&mut self) {
        let total = STEPS.iter().map(|(_, weight, _)| weight).sum();
        loop {
            let (roll, mut below) = (self.random.below(total), 0);
            let is_rolled = |(_, weight, _): &&ScheduleStep| {
                below += weight;
                roll < below
            };
            let ((kind, _, take), node) =
                (STEPS.iter().find(is_rolled).unwrap(), self.random.index(self.world.nodes.len()));
            if take(self, node).is_some() {
                return self.world.coverage.note(kind);
            }
        }
    }

    /// Does one randomly chosen piece of pending work, or returns `None` if there is none.
    fn advance(&mut self) -> Option<()> {
        let mut moves = Vec::from_iter((0..self.world.tool.delayed.len()).map(PendingWork::Land));
        for (index, node) in self.world.nodes.iter().enumerate() {
            moves.extend((!node.queue.is_empty()).then_some(PendingWork::Serve(index)));
            if self.stalled_for == 0 {
                moves.extend((0..node.permits.len()).map(|permit| PendingWork::Send(index, permit)));
                moves.extend((0..node.receipts.len()).map(|receipt| PendingWork::Report(index, receipt)));
                moves.extend((0..node.commands_after_reads.len()).map(|reading| PendingWork::Requeue(index, reading)));
            }
        }
        match (!moves.is_empty()).then(|| self.random.pick(&moves))? {
            PendingWork::Serve(node) => self.serve(node),
            PendingWork::Send(node, index) => {
                let behavior = if self.random.percent(self.tool_faults) {
                    self.random.pick(TOOL_FAULTS)
                } else {
                    ToolBehavior::Succeeds
                };
                self.world.send(node, index, behavior);
            }
            PendingWork::Report(node, index) => self.world.report(node, index),
            PendingWork::Requeue(node, index) => self.world.nodes[node].requeue_after_reads(index),
            PendingWork::Land(index) => self.world.tool.deliver_delayed(index, &mut self.world.coverage),
        }
        Some(())
    }

    fn serve(&mut self, node: usize) {
        let random = &mut self.random;
        if random.percent(self.store_faults) {
            let kind = random.pick(&[
                LedgerOperation::Begin,
                LedgerOperation::Load,
                LedgerOperation::BeforeCommit,
                LedgerOperation::AfterCommit,
                LedgerOperation::AfterCommit,
            ]);
            let successes_first = if kind == LedgerOperation::Load { random.below(12) } else { 0 };
            self.world.disk().planned_failure = Some(PlannedFailure { kind: Some(kind), successes_first });
        }
        let lost =
            random.percent(self.store_faults / 4).then(|| random.index(self.world.nodes[node].queue.len().max(1)));
        self.world.serve(node, lost);
    }

    fn reload(&mut self, node: usize) -> Option<()> {
        self.version = self.reloads.then(|| (self.version + 1 + self.random.index(2)) % 3)?;
        self.world.submit(node, NodeRequest::Publish(self.version, PublishCause::Reload { by: None, over: None }));
        Some(())
    }

    fn revoke(&mut self, node: usize, holder: Principal) -> Option<()> {
        self.world.actions(|action| action.approval.is_some() && action.status.is_open()).first()?;
        let seed = self.world.seed();
        self.world.submit(node, NodeRequest::Revoke(holder, seed));
        Some(())
    }

    fn intent(&mut self) -> CallIntent {
        let (amount, random) = (self.amount(), &mut self.random);
        let action_id = random.percent(60).then_some(self.world.history.asked.len() as u64);
        CallIntent {
            run: random.pick(&[0, 0, 1]),
            tool: random.pick(&self.tools),
            order: random.pick(&[0, 0, 1]),
            amount,
            action_id,
        }
    }

    /// Picks a call that an agent has proposed before, and keeps or removes its `action_id`.
    fn earlier_intent(&mut self, keeps_action_id: bool) -> Option<CallIntent> {
        let fits = |(intent, origin): &&(CallIntent, ActionOrigin)| {
            *origin == ActionOrigin::Agent && (intent.action_id.is_some() || !keeps_action_id)
        };
        let intents = Vec::from_iter(self.world.history.asked.values().filter(fits).map(|(intent, _)| *intent));
        let intent = (!intents.is_empty()).then(|| self.random.pick(&intents))?;
        Some(CallIntent { action_id: intent.action_id.filter(|_| keeps_action_id), ..intent })
    }

    fn propose(&mut self, node: usize, intent: CallIntent) -> Option<()> {
        let seed = self.world.seed();
        self.world.submit(node, NodeRequest::Propose(intent, seed));
        Some(())
    }

    /// Sends a request about a random action that has one of these statuses. Occasionally it picks an action of any
    /// status, to test requests that come at the wrong time.
    fn act(&mut self, node: usize, statuses: &[Status], request: fn(&mut Self, ActionId) -> NodeRequest) -> Option<()> {
        let is_out_of_turn = self.random.percent(6);
        let ids = self.world.actions(|action| is_out_of_turn || statuses.contains(&action.status));
        let id = (!ids.is_empty()).then(|| self.random.pick(&ids))?;
        let request = request(self, id);
        self.world.submit(node, request);
        Some(())
    }

    fn person(&mut self) -> &'static str {
        self.random.pick(PEOPLE)
    }

    fn amount(&mut self) -> u64 {
        self.random.pick(&[2, 3, 3, 4, 5])
    }
}

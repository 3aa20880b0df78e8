//! A fixed script that takes actions through their whole lifecycle. It is divided into chapters, and each chapter
//! brings its own actions to an end.

use trainstop_core::ActionId;
use trainstop_core::decide::{PublishCause, Resolution};
use trainstop_core::model::approval::Choice;

use super::history::{ApprovalAttempt, CallIntent};
use super::request::NodeRequest;
use super::tool::ToolBehavior;
use super::world::SimulatedWorld;

/// The statuses and situations that the story covers when nothing fails.
pub const COVERED_STATUSES: [&str; 16] = [
    "denied/budget_exceeded",
    "waiting_approval/approval_required",
    "approved/approved",
    "rejected/rejected_by_reviewer",
    "expired/approval_expired",
    "cancelled/cancelled_by_user",
    "cancelled/superseded",
    "blocked/reviewer_not_authorized",
    "executing/approved",
    "completed/policy_allowed",
    "completed/approved",
    "failed/resolved",
    "unknown/outcome_unknown",
    "rolled_back/rolled_back",
    "resent",
    "replayed",
];

pub const CHAPTERS: [fn(&mut ScriptedStory<'_>); 8] = [
    |story| {
        story.propose("pay", 1, 3, &[ToolBehavior::AnswerLost]);
        story.propose("pay", 1, 3, &[]);
        story.propose("pay", 2, 6, &[]);
    },
    |story| {
        let message = story.propose("send", 3, 1, &[]);
        let edit = story.run_request(&[], |world| NodeRequest::Edit(message, "ann", 2, world.seed()));
        story.approve(edit, "ann");
        story.run_request(&[ToolBehavior::RequestLost], |_| NodeRequest::Resume(edit));
        story.run_request(&[], |_| NodeRequest::Resolve(edit, "ann", Resolution::Failed));
    },
    |story| {
        let price = story.propose("price", 4, 5, &[]);
        story.run_request(&[], |world| NodeRequest::RollBack(price, "ann", world.seed()));
    },
    |story| {
        let detached = story.propose("pay", 5, 4, &[]);
        story.run_request(&[], |_| NodeRequest::Detach(detached));
        story.approve(detached, "ann");
        story.run_request(&[], |_| NodeRequest::Sweep(detached));
    },
    |story| {
        let rejected = story.propose("wipe", 6, 1, &[]);
        story.run_request(&[], |_| NodeRequest::Refuse(rejected, "ann", Choice::Reject));
    },
    |story| {
        let cancelled = story.propose("wipe", 7, 1, &[]);
        story.run_request(&[], |_| NodeRequest::Cancel(cancelled));
    },
    |story| {
        let expired = story.propose("wipe", 8, 1, &[]);
        story.approve(expired, "bob");
        story.world.wait(120_000);
        story.run_request(&[], |_| NodeRequest::Resume(expired));
    },
    |story| {
        let blocked = story.propose("send", 9, 1, &[]);
        story.approve(blocked, "bob");
        story.run_request(&[], |_| NodeRequest::Publish(1, PublishCause::Reload { by: None, over: None }));
        story.run_request(&[], |_| NodeRequest::Resume(blocked));
    },
];

/// Plays the chapters of the script on a simulated world.
pub struct ScriptedStory<'a> {
    world: &'a mut SimulatedWorld,
    /// The index of the node that received the last request. The nodes take turns.
    node: usize,
}

impl<'a> ScriptedStory<'a> {
    pub fn on(world: &'a mut SimulatedWorld) -> Self {
        Self { world, node: 0 }
    }

    fn propose(&mut self, tool: &'static str, order: u64, amount: u64, behaviors: &[ToolBehavior]) -> ActionId {
        let intent = CallIntent { run: 0, tool, order, amount, action_id: (order % 2 == 1).then_some(order) };
        self.run_request(behaviors, |world| NodeRequest::Propose(intent, world.seed()))
    }

    fn approve(&mut self, id: ActionId, by: &'static str) {
        self.run_request(&[], |_| {
            NodeRequest::Approve(ApprovalAttempt { id, by, is_strong: true, has_right_fingerprint: true })
        });
    }

    /// Sends a request and runs all the work that follows from it. If the store failed meanwhile, the request is sent
    /// again. Returns the id of the action in the last reply.
    fn run_request(
        &mut self,
        behaviors: &[ToolBehavior],
        request: impl Fn(&mut SimulatedWorld) -> NodeRequest,
    ) -> ActionId {
        loop {
            let (had_planned_failure, request) = (self.world.has_planned_failure(), request(self.world));
            self.node = (self.node + 1) % self.world.nodes.len();
            self.world.submit(self.node, request);
            self.world.drain(behaviors);
            if !had_planned_failure || self.world.has_planned_failure() {
                return self.world.history.reported_statuses.last().unwrap().id;
            }
        }
    }
}

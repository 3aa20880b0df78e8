//! Begins, lists and ends halts. A halt binds every node from its commit on, because each decision reads the stored
//! halts. Blocking the waiting actions afterwards only makes the lists show that.

use std::sync::Arc;

use trainstop_core::access::halts::{halts_visible_to, may_end_halt, may_halt};
use trainstop_core::access::visibility::may_see_call;
use trainstop_core::state::halts::{Halt, HaltTarget};
use trainstop_core::state::record_key;
use trainstop_core::{ActionId, Answer, Caller, Command, Problem, Reason, Reply, Status};
use trainstop_store::Scan;

use crate::error::unavailable;
use crate::state::{GateState, PENDING, new_seed, policy_kept_changing};

/// Lets reviewers stop calls at once, and admins let them run again.
pub struct Halts {
    state: Arc<GateState>,
}

impl Halts {
    /// Says what [`Self::in_flight`] cannot list.
    pub const UNLISTED: &str = "Reads, and calls that you may not review, are not listed, and may still be running.";

    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Puts a halt in force, and blocks the waiting and approved actions that it stops.
    pub async fn begin(&self, caller: &Caller, target: HaltTarget, reason: String) -> Result<Halt, Problem> {
        Ok(self.begin_and_count(caller, target, reason).await?.0)
    }

    /// Does what [`Self::begin`] does. It also returns how many actions that the caller may see were blocked, unless
    /// the store failed before all of them were.
    pub async fn begin_and_count(
        &self,
        caller: &Caller,
        target: HaltTarget,
        reason: String,
    ) -> Result<(Halt, Option<usize>), Problem> {
        let (id, person) = (new_seed().id.with_prefix("hlt"), caller.as_person()?.clone());
        let Reply::Halt(halt) = self.state.submit(Command::BeginHalt { id, person, target, reason }).await? else {
            return Err(policy_kept_changing());
        };
        tracing::warn!("{:?} has halted {halt}", halt.by);
        let blocked = self.block_pending(caller, &halt).await;
        if let Err(problem) = &blocked {
            tracing::error!("{} is in force, but some of its actions are still listed as open: {problem}", halt.id);
        }
        Ok((halt, blocked.ok()))
    }

    /// Ends a halt, for an admin.
    pub async fn end(&self, caller: &Caller, id: String) -> Result<(), Problem> {
        // If the node that began the halt stopped before it had blocked every action, the rest must not come to life now.
        if let Some(halt) = self.stored(&id)?.filter(|halt| self.is_ender(caller, halt)) {
            self.block_pending(caller, &halt).await?;
        }
        self.state.submit(Command::EndHalt { id, person: caller.as_person()?.clone() }).await.map(drop)
    }

    /// Returns the halts in force that the caller may see.
    pub fn list(&self, caller: &Caller) -> Result<Vec<Halt>, Problem> {
        let (policy, person) = (self.state.policy(), caller.as_person()?);
        self.state.store.look_up(|records| halts_visible_to(&policy, person, records)).map_err(unavailable)
    }

    /// Returns the actions that the halt came too late for, because they have been sent and have no outcome yet.
    pub fn in_flight(&self, caller: &Caller, halt: &Halt) -> Result<Vec<ActionId>, Problem> {
        let (policy, mut found) = (self.state.policy(), Vec::new());
        for page in self.state.store.pages(Scan { status: Some(Status::Executing), ..Scan::default() }) {
            let calls = page.map_err(unavailable)?.into_iter().map(|action| action.call);
            found.extend(calls.filter(|call| halt.stops(call) && may_see_call(&policy, caller, call)).map(|it| it.id));
        }
        Ok(found)
    }

    pub fn may_begin(&self, caller: &Caller) -> bool {
        caller.as_person().is_ok_and(|person| may_halt(&self.state.policy(), person))
    }

    pub fn may_end(&self, caller: &Caller, id: &str) -> Result<bool, Problem> {
        Ok(self.stored(id)?.is_some_and(|halt| self.is_ender(caller, &halt)))
    }

    fn is_ender(&self, caller: &Caller, halt: &Halt) -> bool {
        caller.as_person().is_ok_and(|person| may_end_halt(&self.state.policy(), person, halt))
    }

    /// Loads a halt whole, with the tenants that a list leaves out for some people.
    fn stored(&self, id: &str) -> Result<Option<Halt>, Problem> {
        let halts = self.state.store.get(&record_key::halts()).map_err(unavailable)?;
        Ok(halts.into_iter().flatten().find(|halt| halt.id == id))
    }

    /// Blocks the waiting and approved actions that the halt stops, and counts those that the caller may see.
    async fn block_pending(&self, caller: &Caller, halt: &Halt) -> Result<usize, Problem> {
        let (policy, mut count) = (self.state.policy(), 0);
        let count_if_blocked = |reply| {
            if let Reply::Action(Answer { action, .. }) = reply {
                count += usize::from(action.reason == Reason::Halted && may_see_call(&policy, caller, &action.call));
            }
        };
        self.state.sweep_where(&PENDING, |action| halt.stops(&action.call), count_if_blocked).await?;
        Ok(count)
    }
}

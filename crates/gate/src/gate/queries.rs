//! Looking at actions and tools.

use std::sync::Arc;

use futures_util::future::join_all;
use trainstop_core::policy::Tool;
use trainstop_core::{Action, ActionId, Answer, Caller, Command, Problem, Status};
use trainstop_store::{Page, now};

use super::Gate;
use crate::error::unavailable;
use crate::executor::Freshness;

impl Gate {
    pub async fn action(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        let action = self.visible(caller, id).await?;
        if action.deadline().is_some_and(|deadline| deadline <= now()) {
            return self.submit_for_action(Command::Sweep(id)).await;
        }
        Ok(action.into())
    }

    /// A page of the actions that the caller may see, newest first.
    pub async fn actions(
        &self,
        caller: &Caller,
        status: Option<Status>,
        before: Option<ActionId>,
    ) -> Result<Page, Problem> {
        self.catch_up().await;
        let policy = self.policy();
        let mut page =
            self.0.store.list(status, before, |action| policy.may_see(caller, action)).map_err(unavailable)?;
        page.actions.retain(|action| policy.may_see_call(caller, &action.call));
        Ok(page)
    }

    /// Offers every action of a run, newest first, whoever may see it.
    pub(super) async fn each_of_run(&self, run: &str, mut each: impl FnMut(Action)) -> Result<(), Problem> {
        let mut before = None;
        loop {
            let page = self.0.store.list(None, before, |action| action.run == run).map_err(unavailable)?;
            page.actions.into_iter().for_each(&mut each);
            let Some(next) = page.next else { return Ok(()) };
            before = Some(next);
            tokio::task::yield_now().await;
        }
    }

    /// The pinned tools that the caller may use. A tool stays listed while its upstream is down.
    pub async fn tools(&self, caller: &Caller) -> Result<Vec<Arc<Tool>>, Problem> {
        let run = caller.as_agent()?;
        // A client lists once, as it starts, so an upstream that is starting too is given a moment.
        let usable = self.policy().tools_for(run);
        let unpinned =
            usable.iter().filter(|tool| tool.pin.is_none()).map(|tool| self.look(&tool.name, run, Freshness::Known));
        drop(tokio::time::timeout(super::reload::UPSTREAM_PATIENCE, join_all(unpinned)).await);
        Ok(self.policy().tools_for(run).into_iter().filter(|tool| tool.pin.is_some()).collect())
    }

    pub(super) async fn visible(&self, caller: &Caller, id: ActionId) -> Result<Action, Problem> {
        let action = match self.0.store.action(id).map_err(unavailable)? {
            Some(action) => action,
            None => {
                self.catch_up().await;
                self.stored(id)?
            }
        };
        Some(action)
            .filter(|action| self.policy().may_see_call(caller, &action.call))
            .ok_or_else(Problem::no_such_action)
    }

    pub(super) fn stored(&self, id: ActionId) -> Result<Action, Problem> {
        self.0.store.action(id).map_err(unavailable)?.ok_or_else(Problem::no_such_action)
    }

    /// Lets the reads that have been answered reach the store. What is stored can be shown even if that fails.
    async fn catch_up(&self) {
        drop(self.0.store.flush().await);
    }
}

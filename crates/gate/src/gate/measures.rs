//! The gate's measure of itself, and a person's word on an action afterwards.

use trainstop_core::stats::Stats;
use trainstop_core::suggest::Suggestion;
use trainstop_core::{Action, ActionId, Answer, Caller, Command, Problem, records};

use super::Gate;
use super::checking::off_thread;
use crate::error::unavailable;

const MAX_SAMPLES_SHOWN: usize = 50;

#[doc(hidden)]
impl Gate {
    /// Counts and the policy's own names, and nothing of any call.
    pub async fn stats(&self) -> Result<Stats, Problem> {
        self.catch_up().await;
        self.0.store.look_up(|records| self.policy().stats(records)).map_err(unavailable)
    }

    pub async fn suggestions(&self, caller: &Caller) -> Result<Vec<Suggestion>, Problem> {
        caller.as_person()?;
        let (gate, caller) = (self.clone(), caller.clone());
        off_thread(move || {
            gate.0.store.look_up(|records| gate.policy().suggestions(&caller, records)).map_err(unavailable)
        })
        .await?
    }

    /// The oldest of the sampled actions that nobody has looked at, as far as the caller may see them.
    pub fn samples(&self, caller: &Caller) -> Result<Vec<Action>, Problem> {
        caller.as_person()?;
        let (policy, ids) =
            (self.policy(), self.0.store.get(&records::samples()).map_err(unavailable)?.unwrap_or_default());
        let is_shown = |action: &Result<Action, _>| {
            action.as_ref().map_or(true, |action| !action.is_erased && policy.may_see_call(caller, &action.call))
        };
        ids.into_iter().map(|id| self.stored(id)).filter(is_shown).take(MAX_SAMPLES_SHOWN).collect()
    }

    pub async fn label(&self, caller: &Caller, id: ActionId, is_legitimate: bool) -> Result<Answer, Problem> {
        self.submit_for_action(Command::Label { id, person: caller.as_person()?.clone(), is_legitimate }).await
    }

    /// How many actions have the status, whoever may see them.
    pub fn backlog(&self, status: trainstop_core::Status) -> Result<usize, Problem> {
        self.0.store.count(status, |_| true).map_err(unavailable)
    }
}

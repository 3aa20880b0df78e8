//! Administers the gate. [`Admin`] shows and changes budgets, workflows and overrides in a running gate, and
//! [`Halts`] stops its calls. The other modules work on the files and the store directly, whether or not a gate is running.

pub mod checkpoint_and_replay;
pub mod doctor;
mod erasures;
mod halts;
mod sign_in_status;
pub mod tokens;

use std::sync::Arc;

use trainstop_core::access::overrides::overrides_visible_to;
use trainstop_core::access::roles::has_role;
use trainstop_core::decide::{NewOverride, WorkflowCorrection};
use trainstop_core::model::caller::ADMIN;
use trainstop_core::report::budgets::{budget_balances, tenant_balances};
use trainstop_core::report::workflows::{WorkflowPosition, workflow_position};
use trainstop_core::state::budget::BudgetBalance;
use trainstop_core::state::overrides::Override;
use trainstop_core::state::selector::{LookupError, SubjectSelector};
use trainstop_core::{Caller, Command, Problem, Records, Reply};
use trainstop_store::now;

pub use self::erasures::{ErasureReport, Erasures, UserHoldings};
pub use self::halts::Halts;
use crate::error::unavailable;
use crate::identity::Callers;
use crate::state::{GateState, new_seed, policy_kept_changing};

/// Shows budgets, workflows and overrides to people, and lets admins change them.
pub struct Admin {
    state: Arc<GateState>,
}

impl Admin {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Returns the balances of the budgets that apply to the selected run, user, tenant or resource.
    pub fn balances(&self, caller: &Caller, of: &SubjectSelector) -> Result<Vec<BudgetBalance>, Problem> {
        let person = caller.as_person()?;
        self.look_up(|records| budget_balances(&self.state.policy(), person, of, records, now()))
    }

    /// Returns the balances of the `per: tenant` budgets, for a bounded number of the tenants that the caller serves.
    pub fn tenant_balances(&self, caller: &Caller) -> Result<Vec<BudgetBalance>, Problem> {
        let person = caller.as_person()?;
        self.look_up(|records| Ok(tenant_balances(&self.state.policy(), person, records, now())?))
    }

    /// Returns whether the caller may read the text of the policy's files, which can name every tenant's values.
    pub fn may_read_policy_text(&self, caller: &Caller) -> bool {
        caller.as_person().is_ok_and(|person| has_role(&self.state.policy(), person, ADMIN, None))
    }

    /// Returns the state that the selected resource or run has reached in a workflow.
    pub fn workflow_position(
        &self,
        caller: &Caller,
        workflow: &str,
        of: &SubjectSelector,
    ) -> Result<WorkflowPosition, Problem> {
        let person = caller.as_person()?;
        self.look_up(|records| workflow_position(&self.state.policy(), person, workflow, of, records))
    }

    /// Sets the state of a workflow by hand, for an admin, and returns the new position.
    pub async fn correct_workflow(
        &self,
        caller: &Caller,
        correction: WorkflowCorrection,
        totp: Option<&str>,
    ) -> Result<WorkflowPosition, Problem> {
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, totp)?;
        let WorkflowCorrection { workflow, selector: of, .. } = correction.clone();
        self.state.submit(Command::CorrectWorkflow { person, proof, correction }).await?;
        self.workflow_position(caller, &workflow, &of)
    }

    /// Returns the active overrides that the caller may see.
    pub fn overrides(&self, caller: &Caller) -> Result<Vec<Override>, Problem> {
        let person = caller.as_person()?;
        self.state
            .store
            .look_up(|records| overrides_visible_to(&self.state.policy(), person, records, now()))
            .map_err(unavailable)
    }

    /// Switches off one check on one tool, or observes an agent, for a limited time. The caller must be an admin.
    pub async fn begin_override(
        &self,
        caller: &Caller,
        new: NewOverride,
        totp: Option<&str>,
    ) -> Result<Override, Problem> {
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, totp)?;
        let Reply::Override(lifted) = self
            .state
            .submit(Command::BeginOverride { id: new_seed().id.with_prefix("ovr"), person, proof, new })
            .await?
        else {
            return Err(policy_kept_changing());
        };
        tracing::warn!("{} {}, until {}", lifted.by, lifted.target, lifted.expires_at);
        Ok(lifted)
    }

    /// Returns whether the caller may end an override, so that a page offers the button only to those who may.
    pub fn may_end_overrides(&self, caller: &Caller) -> bool {
        caller.as_person().is_ok_and(|person| has_role(&self.state.policy(), person, ADMIN, None))
    }

    /// Ends an override before it expires, for an admin.
    pub async fn end_override(&self, caller: &Caller, id: String) -> Result<(), Problem> {
        self.state.submit(Command::EndOverride { id, person: caller.as_person()?.to_owned() }).await.map(drop)
    }

    /// Runs a lookup on one snapshot of the store, and turns its error into the problem that the caller is given.
    fn look_up<T>(&self, lookup: impl FnOnce(&dyn Records) -> Result<T, LookupError>) -> Result<T, Problem> {
        let found = self.state.store.look_up(|records| Ok(lookup(records))).map_err(unavailable)?;
        found.map_err(|error| match error {
            LookupError::Refused(problem) => problem,
            LookupError::Unreadable(error) => unavailable(error.into()),
        })
    }
}

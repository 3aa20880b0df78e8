//! Erases one user for an admin, and says beforehand what that would erase. The steps are commands of
//! `decide/commands/erase_user.rs` in the core, which are sent a few at a time so that other calls are decided between
//! them.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use schemars::JsonSchema;
use serde::Serialize;
use trainstop_core::access::erasures::require_may_erase;
use trainstop_core::state::erasures::ErasedUser;
use trainstop_core::state::record_key;
use trainstop_core::state::upstream_sign_in::{SignInUser, UpstreamSignIn};
use trainstop_core::{ActionId, Caller, Command, Problem, ProblemKind, Reply, Run};
use trainstop_store::{Scan, Store, StoreError, now};

use crate::error::unavailable;
use crate::executor::oauth::TokenEndpoint;
use crate::identity::Callers;
use crate::state::{GateState, new_seed, run_blocking};

/// The number of actions that are erased in one commit.
const BATCH_ACTIONS: usize = 16;
/// The most ids, and the most tenants, that a report lists.
const MAX_LISTED: usize = 100;

/// Shows admins what the gate holds about a user, and erases it.
#[derive(Clone)]
pub struct Erasures {
    state: Arc<GateState>,
}

/// What the gate holds under a user's name.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct UserHoldings {
    pub runs: usize,
    /// The first 100 tenants in which the name has runs. Null stands for the runs that have no tenant.
    pub tenants: Vec<Option<String>>,
    /// The number of actions that have not been erased yet.
    pub actions: usize,
    /// How many of the actions are waiting or approved. Erasing cancels them.
    pub pending: usize,
    /// How many of the actions can still be rolled back. Erasing ends that.
    pub undoable: usize,
    /// How many of the actions are executing or unknown. Each is erased only when it has an outcome.
    pub unsettled: usize,
    pub remembered_approvals: usize,
    /// The number of sign-ins to upstreams.
    pub sign_ins: usize,
}

/// What an erasure has done.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Erasure")]
pub struct ErasureReport {
    pub id: String,
    /// What the gate held when the erasure began.
    pub found: UserHoldings,
    /// The number of actions that are not erased yet, because they or their rollbacks have no outcome. The gate erases
    /// each by itself when that outcome is known.
    pub deferred: usize,
    /// The newest 100 of those actions.
    pub deferred_actions: Vec<ActionId>,
    /// The upstreams whose tokens were erased, but may still be valid because their servers did not revoke them.
    pub not_revoked: BTreeSet<String>,
}

impl Erasures {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Counts what erasing the user would erase, for an admin.
    pub async fn preview(&self, caller: &Caller, user: ErasedUser) -> Result<UserHoldings, Problem> {
        require_may_erase(&self.state.policy(), caller.as_person()?, &user)?;
        self.holdings(user).await
    }

    /// Erases the user, for an admin. Once the order is stored, the erasure goes on even if the caller disconnects.
    pub async fn erase(&self, caller: &Caller, user: ErasedUser, totp: Option<&str>) -> Result<ErasureReport, Problem> {
        let (person, proof) = Callers::new(&self.state).person_with_proof(caller, totp)?;
        let (this, id) = (self.clone(), new_seed().id.with_prefix("era"));
        let erasing = async move {
            this.state.submit(Command::BeginErasure { id: id.clone(), person, proof, user: user.clone() }).await?;
            this.carry_out_and_report(&id, user).await.map_err(|problem| {
                tracing::warn!("the erasure {id} was interrupted, and will be finished later: {problem}");
                ProblemKind::Unavailable.because(format!(
                    "The erasure {id} has begun, but was interrupted. The gate will finish it by itself, \
                     and then record an `erasure_finished` event."
                ))
            })
        };
        self.state.run_to_completion(erasing).await
    }

    /// Finishes every stored erasure. It is safe if another task or node is still at work on one.
    pub(crate) async fn finish_interrupted(&self) -> Result<(), Problem> {
        for erasure in self.state.store.get(&record_key::erasures()).map_err(unavailable)?.unwrap_or_default() {
            self.carry_out(&erasure.id, &erasure.user).await?;
        }
        Ok(())
    }

    async fn carry_out_and_report(&self, id: &str, user: ErasedUser) -> Result<ErasureReport, Problem> {
        let found = self.holdings(user.clone()).await?;
        let not_revoked = self.carry_out(id, &user).await?;
        let (mut deferred, mut deferred_actions) = (0, Vec::new());
        for page in self.state.store.pages(actions_of(&user)) {
            for action in page.map_err(unavailable)? {
                // The user may have come back in a new run already, which this erasure will not touch.
                let run = self.state.store.get(&record_key::run_state(&action.call.run.id)).map_err(unavailable)?;
                if run.is_some_and(|run| run.is_user_erased) {
                    deferred += 1;
                    deferred_actions.push(action.id());
                }
            }
            deferred_actions.truncate(MAX_LISTED);
        }
        Ok(ErasureReport { id: id.to_owned(), found, deferred, deferred_actions, not_revoked })
    }

    /// Erases each run that still has the user's name. Returns the upstreams that did not revoke the user's tokens.
    async fn carry_out(&self, id: &str, user: &ErasedUser) -> Result<BTreeSet<String>, Problem> {
        let (mut after, mut not_revoked) = (None, BTreeSet::new());
        loop {
            let runs = self.state.store.runs_of_user(&user.name, after.as_ref()).map_err(unavailable)?;
            let Some(last) = runs.last() else { break };
            after = Some(last.id.clone());
            for run in runs.iter().filter(|run| user.owns(run)) {
                not_revoked.extend(self.close_run(id, run).await?);
                self.erase_actions(run).await?;
                self.submit(Command::ForgetRunUser(run.id.clone())).await?;
            }
        }
        self.submit(Command::FinishErasure(id.to_owned())).await?;
        Ok(not_revoked)
    }

    /// Closes the run, which also erases its user's sign-ins, and then asks for their tokens to be revoked. Returns the
    /// upstreams for which that failed.
    async fn close_run(&self, erasure: &str, run: &Run) -> Result<Vec<String>, Problem> {
        let closed = self.submit(Command::CloseErasedRun { erasure: erasure.to_owned(), run: run.id.clone() }).await?;
        self.state.evidence.evict(&run.id);
        let Reply::ErasedSignIns(sign_ins) = closed else { return Ok(Vec::new()) };
        let policy = &self.state.policy();
        let revoke = |UpstreamSignIn { grant, tokens, .. }| async move {
            let why = TokenEndpoint { policy, grant: &grant }.revoke(&tokens).await.err()?;
            tracing::warn!("a user's tokens for {} were erased, but not revoked: {why}", grant.upstream);
            Some(grant.upstream)
        };
        Ok(join_all(sign_ins.into_iter().map(revoke)).await.into_iter().flatten().collect())
    }

    async fn erase_actions(&self, run: &Run) -> Result<(), Problem> {
        let scan = Scan { run: Some(run.id.as_str()), oldest_first: true, ..Scan::default() };
        for page in self.state.store.pages(scan) {
            let ids = Vec::from_iter(page.map_err(unavailable)?.into_iter().map(|action| action.id()));
            for batch in ids.chunks(BATCH_ACTIONS) {
                try_join_all(Vec::from_iter(batch.iter().map(|id| self.submit(Command::Erase(*id))))).await?;
            }
        }
        Ok(())
    }

    /// Commits one step, unless the gate is stopping. A long erasure must not delay a shutdown.
    async fn submit(&self, command: Command) -> Result<Reply, Problem> {
        if self.state.stopping.is_cancelled() {
            return Err(ProblemKind::Unavailable.because("The gate is shutting down."));
        }
        self.state.submit(command).await
    }

    async fn holdings(&self, user: ErasedUser) -> Result<UserHoldings, Problem> {
        self.state.flush_reads().await;
        let store = self.state.store.clone();
        run_blocking(move || count_holdings(&store, &user)).await?.map_err(unavailable)
    }
}

fn count_holdings(store: &Store, user: &ErasedUser) -> Result<UserHoldings, StoreError> {
    let (mut held, mut tenants, mut after) = (UserHoldings::default(), BTreeSet::new(), None);
    loop {
        let runs = store.runs_of_user(&user.name, after.as_ref())?;
        let Some(last) = runs.last() else { break };
        after = Some(last.id.clone());
        for run in runs.iter().filter(|run| user.owns(run)) {
            held.runs += 1;
            if tenants.insert(run.tenant.clone()) {
                held.sign_ins += sign_ins_of(store, run)?.len();
            }
        }
    }
    held.tenants = tenants.into_iter().take(MAX_LISTED).collect();
    for page in store.pages(actions_of(user)) {
        for action in page? {
            held.actions += 1;
            held.pending += usize::from(action.status.is_pending());
            held.undoable += usize::from(action.is_undoable_at(now()));
            held.unsettled += usize::from(action.is_unsettled() && !action.status.is_pending());
            if action.approval.as_ref().is_some_and(|approval| approval.remember.is_some()) {
                held.remembered_approvals += usize::from(store.get(&record_key::remembered(action.id()))?.is_some());
            }
        }
    }
    Ok(held)
}

fn actions_of(user: &ErasedUser) -> Scan<'_> {
    Scan { user: Some(&user.name), tenant: user.tenant.as_deref(), ..Scan::default() }
}

/// Returns the finished sign-ins of the run's user.
fn sign_ins_of(store: &Store, run: &Run) -> Result<Vec<UpstreamSignIn>, StoreError> {
    let Some(name) = run.user.clone() else { return Ok(Vec::new()) };
    let user = SignInUser { tenant: run.tenant.clone(), name };
    Ok(store.get(&record_key::upstream_sign_ins(Some(&user)))?.unwrap_or_default().finished)
}

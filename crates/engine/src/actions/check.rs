//! Runs the checks that do not need the store's writer: the stateless checks, the `provenance` check, and the reads
//! that the gate makes for itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::calls::gate_reads::{ReadPlan, ReadsNeeded};
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::{ActionSeed, CheckedCall, Problem, Proposal, Reply, Run};
use trainstop_store::now;

use crate::error::unavailable;
use crate::executor::{Freshness, read_local_file};
use crate::policy_sync::PolicySync;
use crate::state::{ActivePolicy, GateState, run_blocking};
use crate::telemetry::CallMeter;

/// The largest arguments, in bytes, that are checked on the async thread. Checking them takes too little time to be
/// worth another thread.
const MAX_INLINE_BYTES: usize = 4096;
/// The time that the stateless checks may take on large arguments. A call whose checks take longer is denied.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// The limit on concurrent checks of large arguments. It is needed because a check that has timed out cannot be
/// stopped.
static HEAVY_CHECKS: Semaphore = Semaphore::const_new(4);

/// The limit on concurrent builds of large evidence indexes. It is needed because the cache counts an index's memory
/// only after the index has been built.
static LARGE_BUILDS: Semaphore = Semaphore::const_new(2);

/// Checks a call outside the store's writer, so that slow checks delay no other call.
pub(crate) struct Checker {
    state: Arc<GateState>,
}

impl Checker {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Binds a new proposal to the active policy and checks it. Returns the checked call with that policy.
    pub async fn check_proposal(
        &self,
        run: &Arc<Run>,
        proposal: &Proposal,
        seed: ActionSeed,
    ) -> Result<(Arc<ActivePolicy>, CheckedCall), Problem> {
        let (active, definition) =
            PolicySync::new(&self.state).upstream_definition(proposal.tool(), run, Freshness::Cached).await;
        let bound = bind_proposal(&active.policy, run, proposal, seed)?;
        let checked = self.check(bound, &active, definition).await?;
        Ok((active, checked))
    }

    /// Runs the stateless checks on a call that has been bound to its policy, and then runs the `provenance` check.
    /// `definition` is the upstream's current definition of the tool.
    pub async fn check(
        &self,
        bound: CheckedCall,
        active: &ActivePolicy,
        definition: UpstreamDefinition,
    ) -> Result<CheckedCall, Problem> {
        CallMeter::note_call(&active.policy, bound.call());
        // The steps below and a plain read's permission use the records in memory, which must have what other nodes
        // committed before this call arrived. The writer sees those commits in any case.
        let reads_records =
            active.policy.uses_provenance() || !bound.call().is_side_effect() || bound.needs_user_input(&active.policy);
        if reads_records && self.state.store.is_shared() {
            self.state.store.catch_up().await.map_err(unavailable)?;
        }
        let bound = self.load_user_input(bound, active).await?;
        let checked = check_stateless(bound, active, definition).await;
        self.check_provenance(checked).await
    }

    /// Makes the reads that the store's writer needs before it can decide a call, and returns the call with their
    /// results. The reads fetch the data for the tool's verifiers, a workflow's real state, the value that a
    /// rollback would restore, and a preview.
    pub async fn make_gate_reads(
        &self,
        active: &Arc<ActivePolicy>,
        checked: CheckedCall,
        order: ReadsNeeded,
    ) -> Result<CheckedCall, Problem> {
        let (active, state_folder) = (active.clone(), self.state.settings.state.clone());
        let reading = async move {
            let policy = active.policy.clone();
            let (plan, checked) = run_blocking(move || (checked.plan_reads(order, &policy), checked)).await?;
            let plan = with_local_file(plan, &active, state_folder).await;
            let read_results =
                join_all(plan.permissions().iter().map(|permission| active.executor.read_for_check(permission))).await;
            run_blocking(move || checked.with_read_results(plan, &read_results)).await
        };
        self.state.run_to_completion(reading).await
    }

    /// Submits a checked call with `submit`. Each time that the writer replies that it needs reads, this function makes
    /// the reads and submits the call again. Returns the first reply that does not ask for reads.
    pub async fn submit_with_gate_reads<F>(
        &self,
        active: &Arc<ActivePolicy>,
        mut checked: CheckedCall,
        submit: impl Fn(CheckedCall) -> F,
    ) -> Result<Reply, Problem>
    where
        F: Future<Output = Result<Reply, Problem>>,
    {
        loop {
            match submit(checked.clone()).await? {
                Reply::NeedsReads(order) => checked = self.make_gate_reads(active, checked, order).await?,
                reply => return Ok(reply),
            }
        }
    }

    /// Loads the user's words from the store, if one of the call's rules or verifiers reads them.
    async fn load_user_input(&self, bound: CheckedCall, active: &ActivePolicy) -> Result<CheckedCall, Problem> {
        if !bound.needs_user_input(&active.policy) {
            return Ok(bound);
        }
        let (state, policy) = (self.state.clone(), active.policy.clone());
        let load = move || state.store.look_up_known(|records| bound.with_user_input(&policy, records));
        run_blocking(load).await?.map_err(unavailable)
    }

    /// Runs the `provenance` check, if the call needs it. When the result could depend on reads that are not stored
    /// yet, this function first waits for those reads to be committed.
    async fn check_provenance(&self, checked: CheckedCall) -> Result<CheckedCall, Problem> {
        if !checked.awaits_evidence() {
            return Ok(checked);
        }
        // A plain read is answered before it is stored, so this call may use a value that the store does not have yet.
        if checked.could_use_late_evidence() && self.state.unrecorded_reads.has_any_of(&checked.call().run.id) {
            if !checked.call().is_side_effect() {
                let traced = self.check_against_stored_evidence(checked.clone()).await?;
                if traced.is_passing_read() {
                    return Ok(traced);
                }
            }
            self.state.store.flush().await.map_err(unavailable)?;
        }
        self.check_against_stored_evidence(checked).await
    }

    /// Runs the `provenance` check against the evidence that is in the store now, and updates the run's cached index.
    async fn check_against_stored_evidence(&self, checked: CheckedCall) -> Result<CheckedCall, Problem> {
        let run = checked.call().run.id.clone();
        let mut index = self.state.evidence.get_or_create(&run).lock_owned().await;
        let is_small = checked.call().arguments.as_str().len() <= MAX_INLINE_BYTES;
        let is_current = self
            .state
            .store
            .look_up_known(|records| checked.is_index_nearly_current(&index, records))
            .map_err(unavailable)?;
        let is_large = !is_current && index.is_far_behind(&self.state.stored_evidence(&run)?);
        let capacity = if is_large { LARGE_BUILDS.acquire().await.ok() } else { None };
        let state = self.state.clone();
        let work = move || {
            let traced = state.store.look_up_known(|records| checked.check_provenance(&mut index, records, now()));
            state.evidence.record_size(&run, index.bytes());
            drop(capacity);
            traced.map_err(unavailable)
        };
        if is_small && is_current { work() } else { run_blocking(work).await? }
    }
}

/// Reads the file that the plan needs for a preview, if it needs one. If the read is late, as on a network drive that
/// hangs, the plan goes on without the file.
async fn with_local_file(plan: ReadPlan, active: &ActivePolicy, state_folder: PathBuf) -> ReadPlan {
    let Some(path) = plan.local_file().map(PathBuf::from) else { return plan };
    let policy = active.policy.clone();
    let limit = Duration::from_secs(policy.limits().read_timeout_seconds.into());
    match timeout(limit, run_blocking(move || read_local_file(&path, &policy, &state_folder))).await {
        Ok(Ok(file)) => plan.with_local_file(file),
        Ok(Err(_)) | Err(_) => plan,
    }
}

/// Runs the stateless checks. If they time out, this function returns the call unchecked, and an unchecked call is
/// denied.
async fn check_stateless(bound: CheckedCall, active: &ActivePolicy, definition: UpstreamDefinition) -> CheckedCall {
    let policy = active.policy.clone();
    if bound.call().arguments.as_str().len() + bound.user_input_bytes() <= MAX_INLINE_BYTES {
        return bound.run_stateless_checks(&policy, definition);
    }
    let copy = bound.clone();
    let examining = async {
        let capacity = HEAVY_CHECKS.acquire().await.ok()?;
        run_blocking(move || (copy.run_stateless_checks(&policy, definition), capacity).0).await.ok()
    };
    timeout(CHECK_TIMEOUT, examining).await.ok().flatten().unwrap_or(bound)
}

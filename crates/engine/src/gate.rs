//! Defines [`Gate`], the entry point to the engine. [`Gate::propose`] shows the whole path of a call. Most other
//! methods delegate to a component with one job, such as [`Runs`] or [`Review`], and the accessors at the end return
//! those components.

use std::sync::Arc;

use secrecy::SecretString;
use serde_json::Value;
use trainstop_core::decide::Resolution;
use trainstop_core::policy::Tool;
use trainstop_core::state::record_key;
use trainstop_core::{ActionId, Answer, Caller, Command, Policy, Problem, Proposal, Reply, RunId};
use trainstop_store::{Page, ReadOnlyStore, Store, StoreAccess};
use url::Url;

use crate::actions::{self, Checker, Dispatcher, PlainReads, Resumer, Rollbacks, RunRollback, Wait, Waiter};
use crate::admin::{Admin, Erasures, Halts};
use crate::admission::Admission;
use crate::config::files::load_policy;
use crate::config::{Settings, store_location};
use crate::conversations::ConfinementPlaces;
use crate::error::SetupError;
use crate::executor::client_channel::ClientChannel;
use crate::executor::{GrantKey, Requester};
use crate::identity::{Callers, Passkeys, Sealer, SignIn};
use crate::policy_sync::{PolicyStatus, PolicySync, ReloadOutcome, StaleRetry, StartingGate};
use crate::queries::{Catalog, Filter, Queries, StatsQueries, StepQueries};
use crate::review::{RememberedApprovals, Review, ReviewQueries, VoteRequest};
use crate::runs::{NewRun, Runs};
use crate::state::{GateState, ProxyLookup, new_seed};
use crate::telemetry::{CallMeter, CallPhase};
use crate::upstream_sign_ins::UserSignIns;
use crate::workers::{Sweeper, recover_open_actions};

/// What an operator can say about one start of a gate.
#[derive(Debug, Default)]
pub struct StartOptions {
    /// Whether the store was restored from a backup.
    pub is_restored: bool,
    /// The digest of the policy that the gate's file is meant to replace.
    pub expected: Option<String>,
}

/// A handle to a running gate. Clones share one gate.
#[derive(Clone)]
pub struct Gate {
    state: Arc<GateState>,
    /// The MCP client or sandboxed program for which this handle makes calls, if it is the handle of one request.
    client: Option<Arc<Requester>>,
}

impl Gate {
    /// Decides a call, and makes the call if it is allowed. This does not wait for a person; [`Gate::wait`] does.
    pub async fn propose(&self, caller: &Caller, proposal: &Proposal) -> Result<Answer, Problem> {
        CallMeter::measure(&self.state.metrics, CallPhase::Propose, self.decide_and_call(caller, proposal)).await
    }

    async fn decide_and_call(&self, caller: &Caller, proposal: &Proposal) -> Result<Answer, Problem> {
        let checker = Checker::new(&self.state);
        let plain_reads = PlainReads::new(&self.state, self.client.as_ref());
        let dispatcher = Dispatcher::new(&self.state, self.client.as_ref());
        let mut retry = StaleRetry::new(&self.state);
        let seed = new_seed();

        // 1. Authorize. Only an agent may propose, and it always does so in a run.
        let run = caller.as_agent()?;

        let mut answer = loop {
            // 2. Run the checks that need no lock on the store.
            let (active, mut checked) = checker.check_proposal(run, proposal, seed).await?;

            // 3. A plain read that has passed its checks runs at once, and is recorded afterwards.
            if let Some(read) = plain_reads.claim(&checked)? {
                break plain_reads.run(active, read).await?;
            }

            // 4. Decide and commit. If that gives a permit, execute the call with it and record the outcome. If the
            //    writer first needs the gate to make reads, such as a verifier's, make them and submit the call again.
            let reply = loop {
                let command = Command::Propose(checked.clone());
                match dispatcher.commit_and_dispatch(&active, proposal.tool(), command).await? {
                    Reply::NeedsReads(order) => {
                        checked = Box::pin(checker.make_gate_reads(&active, checked, order)).await?
                    }
                    reply => break reply,
                }
            };

            // 5. If the policy changed after step 2, nothing was committed, and the call is checked again.
            if let Some(answer) = retry.answer_unless_stale(reply).await? {
                break answer;
            }
        };

        // 6. A proposal that repeats an earlier, pending action resumes that action.
        if answer.action.id() != seed.id && answer.action.status.is_pending() {
            answer = Box::pin(self.resumer().resume_authorized(answer.action.id())).await?;
        }

        // 7. Record that the agent is being given the answer, and return it.
        CallMeter::note_action(&answer.action);
        Ok(self.state.deliver(answer).await)
    }

    /// Checks a stored action again, and runs it if it is approved. A finished action is returned with its outcome.
    pub async fn resume(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.resumer().resume(caller, id).await
    }

    /// Waits until the action has an outcome or the time is up, and runs the action if it is approved meanwhile.
    pub async fn wait(&self, token: &SecretString, answer: Answer, wait: Wait) -> Result<Answer, Problem> {
        self.waiter().wait(token, answer, wait).await
    }

    /// Records the outcome of a call that the caller ran itself. `result` holds the tool's data or its error.
    pub async fn report(&self, caller: &Caller, id: ActionId, result: Result<Value, Value>) -> Result<Answer, Problem> {
        actions::report(&self.state, caller, id, result).await
    }

    /// Loads the policy, opens the store, and starts the upstreams and the background work.
    pub async fn open(settings: Settings) -> Result<Self, SetupError> {
        Self::start(settings, StartOptions::default()).await
    }

    /// Opens a gate on a store that was restored from a backup. The store's open actions may have run since the backup
    /// was made, so they become `unknown`.
    pub async fn open_restored(settings: Settings) -> Result<Self, SetupError> {
        Self::start(settings, StartOptions { is_restored: true, expected: None }).await
    }

    /// Stops the gate. This ends every wait for a reviewer, refuses new calls, lets running calls finish, and stops the
    /// upstreams.
    pub async fn stop(&self) {
        self.state.stopping.cancel();
        self.state.tasks.close();
        self.state.tasks.wait().await;
        self.state.conversations.clear();
        self.state.active_policy().executor.close().await;
    }

    /// Returns whether the gate is taking calls.
    pub fn is_ready(&self) -> bool {
        self.state.is_ready()
    }

    /// Reads the policy file again. The caller must be an admin, or `None` for the operator of the process.
    pub async fn reload(&self, caller: Option<&Caller>) -> Result<Arc<Policy>, Problem> {
        Ok(self.reload_expecting(caller, None).await?.policy)
    }

    /// Returns the caller who holds this token.
    pub async fn identify(&self, token: &str) -> Result<Caller, Problem> {
        self.callers().identify(token).await
    }

    /// Opens a run for a host. Returns the run's id, and the token with which its agent calls.
    pub async fn open_run(&self, caller: &Caller, new: NewRun) -> Result<(RunId, SecretString), Problem> {
        self.runs().open(caller, new).await
    }

    /// Adds a message from the user to a run. Only the run's host may do this.
    pub async fn add_input(&self, caller: &Caller, run: String, text: String) -> Result<(), Problem> {
        self.runs().add_input(caller, run, text).await
    }

    /// Invalidates a run's token and cancels its pending actions. Only the run's host or an admin may do this.
    pub async fn close_run(&self, caller: &Caller, run: String) -> Result<(), Problem> {
        self.runs().close(caller, run).await
    }

    /// Casts a reviewer's vote, which approves, rejects or revises an action.
    pub async fn vote(&self, caller: &Caller, id: ActionId, vote: &VoteRequest) -> Result<Answer, Problem> {
        self.review().vote(caller, id, vote).await
    }

    /// Withdraws an action that has not run.
    pub async fn cancel(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.review().cancel(caller, id).await
    }

    /// Records what a reviewer has found out about an action whose outcome is unknown.
    pub async fn resolve(
        &self,
        caller: &Caller,
        id: ActionId,
        resolution: Resolution,
        note: Option<String>,
        totp: Option<&str>,
    ) -> Result<Answer, Problem> {
        self.review().resolve(caller, id, resolution, note, totp).await
    }

    /// Lifts the stop that a rejection put on an action's resource.
    pub async fn reopen(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        self.review().reopen(caller, id, totp).await
    }

    /// Undoes an action. Returns the rollback, which is an action of its own.
    pub async fn roll_back(&self, caller: &Caller, id: ActionId, totp: Option<&str>) -> Result<Answer, Problem> {
        self.rollbacks().roll_back(caller, id, totp).await
    }

    /// Undoes all of a run's actions that can be undone, newest first.
    pub async fn roll_back_run(&self, caller: &Caller, run: &str, totp: Option<&str>) -> Result<RunRollback, Problem> {
        self.rollbacks().roll_back_run(caller, run, totp).await
    }

    /// Returns one action that the caller may see.
    pub async fn action(&self, caller: &Caller, id: ActionId) -> Result<Answer, Problem> {
        self.queries().action(caller, id).await
    }

    /// Returns a page of the actions that the caller may see.
    pub async fn actions(&self, caller: &Caller, filter: Filter<'_>) -> Result<Page, Problem> {
        self.queries().actions(caller, filter).await
    }

    /// Returns the tools that the calling agent may use.
    pub async fn tools(&self, caller: &Caller) -> Result<Vec<Arc<Tool>>, Problem> {
        self.catalog().tools(caller).await
    }

    // The methods from here on are for the server and its doors. The library does not offer them.

    /// Tells the gate the address at which it is served. No notice is sent until then, since a notice holds a link.
    pub fn set_address(&self, url: Url) {
        self.state.address.get_or_init(|| url);
    }

    /// Lets the gate confine coding agents' commands, in sandboxes that use these places.
    pub fn enable_confinement(&self, places: ConfinementPlaces) {
        self.state.conversations.places.get_or_init(|| places);
    }

    /// Returns whether a confined agent is at work, so that stopping the gate would interrupt it.
    pub fn is_confining(&self) -> bool {
        self.state.conversations.all().iter().any(|conversation| conversation.is_at_work())
    }

    /// Returns the URL at which the gate's own sandboxes reach it, or `None` if it is not being served.
    pub(crate) fn own_url(&self) -> Option<Url> {
        let policy = self.policy();
        // A certificate is valid only for the public name.
        policy.tls().and(policy.public_url()).or(self.state.address.get()).cloned()
    }

    /// Tells the gate how many connections the server accepts. That number limits the requests in flight.
    pub fn set_max_connections(&self, connections: usize) {
        self.state.admission_pools.set_connections(connections);
    }

    /// Returns a handle to the same gate whose calls send their upstream's questions to this MCP client.
    #[must_use]
    pub fn with_client(&self, client: ClientChannel) -> Self {
        self.for_requester(Requester::Mcp(client))
    }

    pub(crate) fn for_requester(&self, requester: Requester) -> Self {
        Self { state: self.state.clone(), client: Some(requester.into()) }
    }

    pub(crate) fn state(&self) -> &Arc<GateState> {
        &self.state
    }

    /// Does the same as [`Self::reload`], and says whether the file was published. If `expected` is given, the file
    /// replaces the policy with that digest, and no other.
    pub async fn reload_expecting(
        &self,
        caller: Option<&Caller>,
        expected: Option<String>,
    ) -> Result<ReloadOutcome, Problem> {
        PolicySync::new(&self.state).reload(caller, expected).await
    }

    /// Says which policy is in force, and whether this node's file is that policy.
    pub fn policy_status(&self, caller: &Caller) -> Result<PolicyStatus, Problem> {
        PolicySync::new(&self.state).status(caller)
    }

    /// Returns whether this node's policy file differed from the policy in force when they were last compared, a few
    /// seconds ago at most. It reads neither the file nor the store.
    pub fn has_drifted(&self) -> bool {
        self.state.file_drift.has_drifted()
    }

    /// Activates any policy that another node has published to a shared store.
    pub async fn sync_policy(&self) -> Result<(), Problem> {
        PolicySync::new(&self.state).sync_policy().await
    }

    /// Returns the current request's share of the gate's capacity. Outside a request, it returns a new, empty share.
    pub fn admission(&self) -> Admission {
        self.state.admission()
    }

    /// Returns the URL with which links to the gate's pages start. It has no slash at its end.
    pub fn base_url(&self) -> String {
        self.state.base_url()
    }

    /// Returns a view of the policy's outgoing proxy, for what the server itself sends.
    pub fn proxy_lookup(&self) -> ProxyLookup {
        ProxyLookup::new(&self.state)
    }

    /// Returns the public keys that grants are signed with, as a JWK set.
    pub fn grant_keys(&self) -> Value {
        self.state.grants.jwks()
    }

    pub fn settings(&self) -> &Settings {
        &self.state.settings
    }

    /// Returns the policy that is in force now.
    pub fn policy(&self) -> Arc<Policy> {
        self.state.policy()
    }

    /// Returns the component that authenticates callers and limits their requests.
    pub fn callers(&self) -> Callers {
        Callers::new(&self.state)
    }

    /// Returns the component that manages people's sessions on the web pages.
    pub fn sign_in(&self) -> SignIn {
        SignIn::new(&self.state)
    }

    /// Returns the component that signs hosts' users in to upstreams.
    pub fn user_sign_ins(&self) -> UserSignIns {
        UserSignIns::new(&self.state)
    }

    /// Returns the component that enrols passkeys and signs people in with them.
    pub fn passkeys(&self) -> Passkeys {
        Passkeys::new(&self.state)
    }

    /// Returns the component that encrypts state for a client to keep between requests.
    pub fn sealer(&self) -> Sealer {
        Sealer::new(&self.state)
    }

    /// Returns the component that opens and closes runs.
    pub fn runs(&self) -> Runs {
        Runs::new(&self.state)
    }

    /// Returns the component that resumes stored actions.
    pub fn resumer(&self) -> Resumer {
        Resumer::new(&self.state, self.client.as_ref())
    }

    /// Returns the component that waits for an action's outcome.
    pub fn waiter(&self) -> Waiter {
        Waiter::new(&self.state, self.client.as_ref())
    }

    /// Returns the component that undoes actions.
    pub fn rollbacks(&self) -> Rollbacks {
        Rollbacks::new(&self.state)
    }

    /// Returns the component that says what a confined agent's steps changed.
    pub fn steps(&self) -> StepQueries {
        StepQueries::new(&self.state)
    }

    /// Returns the component that applies people's decisions to actions.
    pub fn review(&self) -> Review {
        Review::new(&self.state)
    }

    /// Returns the component that lists and ends remembered approvals.
    pub fn remembered(&self) -> RememberedApprovals {
        RememberedApprovals::new(&self.state)
    }

    /// Returns the component that loads what a reviewer is shown beside an action.
    pub fn review_queries(&self) -> ReviewQueries {
        ReviewQueries::new(&self.state)
    }

    /// Returns the component that finds, lists and counts actions.
    pub fn queries(&self) -> Queries {
        Queries::new(&self.state)
    }

    /// Returns the component that lists a run's tools, resources and prompts.
    pub fn catalog(&self) -> Catalog {
        Catalog::new(&self.state)
    }

    /// Returns the component that reads statistics and metrics.
    pub fn statistics(&self) -> StatsQueries {
        StatsQueries::new(&self.state)
    }

    /// Returns the component that shows and changes budgets, workflows and overrides.
    pub fn admin(&self) -> Admin {
        Admin::new(&self.state)
    }

    /// Returns the component that erases a user.
    pub fn erasures(&self) -> Erasures {
        Erasures::new(&self.state)
    }

    /// Returns the component that begins, lists and ends halts.
    pub fn halts(&self) -> Halts {
        Halts::new(&self.state)
    }

    /// Does the same as [`Self::open`], with what the operator has said about this start.
    pub async fn start(settings: Settings, options: StartOptions) -> Result<Self, SetupError> {
        let StartOptions { is_restored, expected } = options;
        if is_restored {
            // The store must already exist. If the backup was put in the wrong place, the gate must not start with an
            // empty store.
            ReadOnlyStore::open(&store_location(&settings), settings.key.as_ref())?;
        }
        let policy = Arc::new(load_policy(&settings.config)?);
        // The store is locked first, so that a second server starts no upstream and writes no pin.
        let location = store_location(&settings);
        let store = Arc::new(Store::open(&location, settings.key.as_ref(), StoreAccess::Server, policy.clone())?);
        let is_restored = is_restored || location.is_backup()?;
        let grants = Arc::new(GrantKey::from_store(&store)?);
        let reloads = store.get(&record_key::published_policy())?.map_or(0, |latest| latest.reloads);
        let starting = StartingGate {
            file: policy,
            expected: expected.as_deref(),
            settings: &settings,
            store: &store,
            grants: &grants,
        };
        let active = starting.publish_first_policy().await?;

        let state = Arc::new(GateState::new(settings, store, grants, active, reloads)?);
        state.check_file_drift();
        recover_open_actions(&state, is_restored).await?;
        PolicySync::new(&state).sync_policy().await?;
        state.tasks.spawn(Sweeper::new(&state).run());
        Ok(Self { state, client: None })
    }
}

//! Holds the state that all of the gate's components share, and the few operations on that state that they all need.

mod active_policy;
mod blocking;
mod epoch;
mod evidence_cache;
mod file_drift;
mod proxy_lookup;
mod rate_limit;
mod refs_reads;
mod unrecorded_reads;
mod voided;
mod waiting_clients;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trainstop_core::state::epoch::Epoch;
use trainstop_core::state::evidence_log::EvidenceLog;
use trainstop_core::state::record_key;
use trainstop_core::{
    Action, ActionId, ActionSeed, Answer, Command, Digest, Policy, Problem, ProblemKind, Reply, RunId, Status,
};
use trainstop_snapshot::SnapshotStores;
use trainstop_store::{Scan, Slot, Store, StoreError};
use url::Url;

use self::evidence_cache::EvidenceCache;
use self::file_drift::FileDrift;
use self::rate_limit::RateLimiter;
use self::unrecorded_reads::UnrecordedReads;
use self::waiting_clients::WaitingClients;
use crate::admission::{Admission, AdmissionPools};
use crate::config::Settings;
use crate::conversations::ConversationTable;
use crate::error::unavailable;
use crate::executor::GrantKey;
use crate::telemetry::{CallMeter, NodeMetrics, unusable_metrics};
use crate::view;

pub(crate) use self::active_policy::{ActivePolicy, UPSTREAM_START_TIMEOUT};
pub(crate) use self::blocking::run_blocking;
pub(crate) use self::epoch::apply_epoch;
pub use self::file_drift::DRIFT_ADVICE;
pub use self::proxy_lookup::ProxyLookup;
pub(crate) use self::unrecorded_reads::ActionIdClaim;
pub(crate) use self::voided::block_voided_actions;
pub(crate) use self::waiting_clients::WaitingClient;

/// The statuses of the actions that have not been dispatched yet. An action moves from the first to the second, so a pass
/// in this order misses none that is approved meanwhile.
pub(crate) const PENDING: [Status; 2] = [Status::WaitingApproval, Status::Approved];
/// The pauses before each retry of a failed commit of an outcome. Until it is committed, an outcome exists only in
/// memory.
const RECORD_RETRY_PAUSES_MS: [u64; 3] = [50, 500, 2000];
/// The pause between the further retries, which go on in the background.
const LATE_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Everything that one running gate holds. Each component keeps an `Arc` of this state.
pub(crate) struct GateState {
    pub settings: Settings,
    pub store: Arc<Store>,
    /// The address that the server listens on. It stays unset when the gate is used as a library.
    pub address: OnceLock<Url>,
    /// The key that signs grants.
    pub grants: Arc<GrantKey>,
    active_policy: RwLock<Arc<ActivePolicy>>,
    /// A lock that is held from the reading of a new policy until that policy is active.
    pub reloading: Mutex<()>,
    /// The store's count of reloads at the time when this node last read its secrets.
    pub reloads: AtomicU64,
    pub file_drift: FileDrift,
    /// A signal that another policy has become active.
    pub reloaded: Notify,
    /// The latest epoch that has been applied to every open action.
    applied_epoch: Mutex<Epoch>,
    /// The digest of the latest policy that has been applied to every waiting and approved action.
    applied_policy: Arc<Mutex<Digest>>,
    pub unrecorded_reads: UnrecordedReads,
    pub evidence: EvidenceCache,
    pub metrics: Arc<NodeMetrics>,
    pub rate_limiter: RateLimiter,
    pub waiting_clients: WaitingClients,
    pub conversations: ConversationTable,
    /// The snapshots of confined agents' projects.
    pub snapshots: Arc<SnapshotStores>,
    /// The limits on the number and the memory of requests in flight.
    pub admission_pools: Arc<AdmissionPools>,
    /// The tasks that must finish before the gate stops, even if their callers have disconnected.
    pub tasks: TaskTracker,
    /// A token that is cancelled when the gate begins to stop.
    pub stopping: CancellationToken,
    /// A signal that makes the sweeper run now, and not at the end of its interval.
    pub wake_sweeper: Notify,
}

impl GateState {
    pub fn new(
        settings: Settings,
        store: Arc<Store>,
        grants: Arc<GrantKey>,
        active: ActivePolicy,
        reloads: u64,
    ) -> Result<Self, Problem> {
        Ok(Self {
            snapshots: SnapshotStores::new(settings.state.join("snapshots")).into(),
            settings,
            store,
            address: OnceLock::new(),
            grants,
            active_policy: Arc::new(active).into(),
            reloading: Mutex::default(),
            reloads: reloads.into(),
            file_drift: FileDrift::default(),
            reloaded: Notify::new(),
            applied_epoch: Mutex::default(),
            applied_policy: Arc::default(),
            unrecorded_reads: UnrecordedReads::default(),
            evidence: EvidenceCache::default(),
            metrics: NodeMetrics::new().map_err(unusable_metrics)?.into(),
            rate_limiter: RateLimiter::default(),
            waiting_clients: WaitingClients::default(),
            conversations: ConversationTable::default(),
            admission_pools: Arc::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            wake_sweeper: Notify::new(),
        })
    }

    /// Returns whether the gate takes calls: it is not stopping, it can commit, and its policy is the store's.
    pub fn is_ready(&self) -> bool {
        let can_commit = !self.store.is_failing() && !self.store.is_stalled();
        !self.stopping.is_cancelled() && can_commit && !self.store.is_policy_outdated()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.active_policy().policy.clone()
    }

    pub fn active_policy(&self) -> Arc<ActivePolicy> {
        self.active_policy.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Makes `next` the active policy. Requests that are in flight keep the policy that they started with.
    pub fn activate(&self, next: ActivePolicy) {
        *self.active_policy.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(next);
        self.reloaded.notify_waiters();
        self.check_file_drift();
    }

    /// Compares this node's policy file with the active policy. Only a node that shares its store can drift.
    pub fn check_file_drift(&self) {
        if self.store.is_shared() {
            self.file_drift.check(&self.settings.config, &self.policy());
        }
    }

    /// Returns the URL with which links to the gate's pages start. It has no slash at its end, and is empty if the gate
    /// is not being served.
    pub fn base_url(&self) -> String {
        self.address.get().map(|address| view::base_url(&self.policy(), address)).unwrap_or_default()
    }

    /// Returns the current request's share of the gate's capacity. Outside a request, it returns a new, empty share.
    pub fn admission(&self) -> Admission {
        Admission::current().unwrap_or_else(|| Admission::new(&self.admission_pools, &self.policy()))
    }

    /// Loads the current epoch, whose counters rise when a token is revoked or the clock steps back.
    pub fn epoch(&self) -> Result<Epoch, Problem> {
        Ok(self.store.get(&record_key::epoch()).map_err(unavailable)?.unwrap_or_default())
    }

    /// Loads an action. It does not check who may see the action.
    pub fn stored_action(&self, id: ActionId) -> Result<Action, Problem> {
        self.store.action(id).map_err(unavailable)?.ok_or_else(Problem::no_such_action)
    }

    /// Loads the record that says which rows of evidence a run has.
    pub fn stored_evidence(&self, run: &RunId) -> Result<EvidenceLog, Problem> {
        Ok(self.store.get(&record_key::run_state(run)).map_err(unavailable)?.unwrap_or_default().evidence)
    }

    /// Waits until the reads that have been answered are in the store. A failure is ignored, because what is already
    /// stored can still be shown.
    pub async fn flush_reads(&self) {
        if self.unrecorded_reads.has_any() {
            drop(self.store.flush().await);
        }
    }

    /// Decides and commits a command that dispatches no call.
    pub async fn submit(&self, command: Command) -> Result<Reply, Problem> {
        let store = &self.store;
        store.submit(&store.slot().map_err(unavailable)?, command).await.map_err(unavailable)?.reply
    }

    /// Does the same as [`Self::submit`], for a command whose reply is an action.
    pub async fn submit_for_action(&self, command: Command) -> Result<Answer, Problem> {
        match self.submit(command).await? {
            Reply::Action(answer) => Ok(answer),
            Reply::Override(_)
            | Reply::Halt(_)
            | Reply::ErasedSignIns(_)
            | Reply::Checkpoint(_)
            | Reply::RunToken { .. }
            | Reply::Done
            | Reply::NeedsReads(_)
            | Reply::Stale => Err(policy_kept_changing()),
        }
    }

    /// Sweeps the actions that have one of these statuses and that `is_affected` picks, a page at a time. `on_reply` is
    /// shown each reply.
    pub async fn sweep_where(
        &self,
        statuses: &[Status],
        is_affected: impl Fn(&Action) -> bool,
        mut on_reply: impl FnMut(Reply),
    ) -> Result<(), Problem> {
        for status in statuses {
            for page in self.store.pages(Scan { status: Some(*status), ..Scan::default() }) {
                let affected =
                    Vec::from_iter(page.map_err(unavailable)?.iter().filter(|it| is_affected(it)).map(Action::id));
                let sweeps = affected.into_iter().map(|id| self.submit(Command::Sweep(id)));
                try_join_all(sweeps).await?.into_iter().for_each(&mut on_reply);
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    /// Records that an agent is being given this answer. Every answer to an agent goes through here, because an
    /// identical call is a new action only once the agent has had the outcome.
    pub async fn deliver(&self, answer: Answer) -> Answer {
        if answer.delivers_outcome() {
            // A failure to mark the outcome as delivered can be ignored. The next identical call is then told that its
            // answer is a replay, which is true.
            drop(Box::pin(self.submit(Command::MarkDelivered(answer.action.id()))).await);
        }
        answer
    }

    /// Commits something that has already happened, and retries if the commit fails. The command is queued before this
    /// function returns, and must be safe to repeat.
    pub fn record(
        self: &Arc<Self>,
        slot: &Slot,
        command: Command,
    ) -> impl Future<Output = Result<Reply, Problem>> + use<> {
        let (state, slot) = (self.clone(), slot.clone());
        let first = self.store.submit(&slot, command.clone());
        let command = Box::new(command);
        async move {
            let retrying = match first.await {
                Err(StoreError::Commit(_) | StoreError::Database(_)) => Box::pin(state.record_again(slot, *command)),
                committed => return committed.map_err(unavailable)?.reply,
            };
            retrying.await
        }
    }

    /// Retries a commit for [`Self::record`].
    async fn record_again(self: Arc<Self>, slot: Slot, command: Command) -> Result<Reply, Problem> {
        let mut committed = Err(StoreError::Failing);
        for pause in RECORD_RETRY_PAUSES_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            committed = self.store.submit(&slot, command.clone()).await;
            if !matches!(committed, Err(StoreError::Commit(_) | StoreError::Database(_))) {
                break;
            }
        }
        if matches!(committed, Err(StoreError::Commit(_))) {
            let retrying = self.clone().record_late(slot, command);
            self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(retrying));
        }
        committed.map_err(unavailable)?.reply
    }

    /// Starts `work` at once, and runs it to its end, even if the caller disconnects or the gate is told to stop meanwhile.
    pub fn run_to_completion<T: Send + 'static, F: Future<Output = Result<T, Problem>> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, Problem>> + use<T, F> {
        // The work is tracked before `stopping` is tested, so that `Gate::stop` cannot slip in between the two. It is
        // boxed because it is many kilobytes, which each wrapper would otherwise copy.
        let work = self.tasks.track_future(Box::pin(work));
        // The work still counts against the limits on requests and memory after its caller has disconnected.
        let task =
            (!self.stopping.is_cancelled()).then(|| tokio::spawn(self.admission().scope(CallMeter::inherit(work))));
        let unavailable = |why| ProblemKind::Unavailable.because(why);
        async move {
            let task =
                task.ok_or_else(|| unavailable("The gate is shutting down. Nothing was done; try again shortly."))?;
            task.await.map_err(|_| unavailable("The gate failed while handling the request."))?
        }
    }

    /// Keeps retrying a commit after the caller has been told that the store is down. An outcome that is committed late
    /// still settles its action.
    async fn record_late(self: Arc<Self>, slot: Slot, command: Command) {
        loop {
            tokio::time::sleep(LATE_RETRY_PAUSE).await;
            if !self.store.is_failing()
                && !matches!(self.store.submit(&slot, command.clone()).await, Err(StoreError::Commit(_)))
            {
                return;
            }
        }
    }
}

/// Returns the id and the random salt for a new action. The rules take both as input, since they use no randomness.
pub(crate) fn new_seed() -> ActionSeed {
    ActionSeed { id: ActionId::from_bytes(uuid::Uuid::now_v7().into_bytes()), salt: rand::random() }
}

/// Returns the problem for a request that the store's writer did not answer with a decision.
pub(crate) fn policy_kept_changing() -> Problem {
    ProblemKind::Unavailable
        .because("The policy kept changing while the request was checked. Nothing was done; try again.")
}

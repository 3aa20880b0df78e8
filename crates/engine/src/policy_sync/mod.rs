//! Keeps this node's active policy current. The policy changes when it is reloaded from its file, when a tool is
//! pinned late, and when another node publishes a policy.

mod reload;
mod stale_retry;
mod start;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::decide::PublishCause;
use trainstop_core::state::publication::PublishedPolicy;
use trainstop_core::state::record_key;
use trainstop_core::{Caller, Command, Digest, Policy, Problem, ProblemKind, Reply, Run, Timestamp};
use trainstop_store::{Store, StoreError};

use crate::config::Settings;
use crate::config::files::read_source;
use crate::error::{SetupError, unavailable};
use crate::executor::{Freshness, pins};
use crate::state::{ActivePolicy, GateState};

pub use self::reload::ReloadOutcome;
pub(crate) use self::stale_retry::StaleRetry;
pub(crate) use self::start::StartingGate;

/// How often a start or a reload compares its file with the store, if other nodes keep publishing in between.
const MAX_PUBLISH_ATTEMPTS: usize = 8;

/// Says which policy is in force, and whether this node's file is that policy.
pub struct PolicyStatus {
    /// The digest of the text of the policy in force.
    pub digest: Digest,
    /// The digest of the text of this node's policy file, or `None` if the file cannot be read.
    pub file_digest: Option<Digest>,
    pub published_at: Option<Timestamp>,
    pub has_drifted: bool,
}

/// Replaces the active policy, and keeps it the same as the policy in the store.
#[derive(Clone)]
pub(crate) struct PolicySync {
    state: Arc<GateState>,
}

impl PolicySync {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Compares the policy file, as it is now, with the policy in force. Any person may ask.
    pub fn status(&self, caller: &Caller) -> Result<PolicyStatus, Problem> {
        caller.as_person()?;
        let published = self.state.store.get(&record_key::published_policy()).map_err(unavailable)?;
        self.state.check_file_drift();
        Ok(PolicyStatus {
            digest: self.state.policy().source().text_digest(),
            file_digest: read_source(&self.state.settings.config).ok().map(|files| files.text_digest()),
            published_at: published.and_then(|published| published.published_at),
            has_drifted: self.state.file_drift.has_drifted(),
        })
    }

    /// Asks the tool's upstream what definition it has for the tool, and pins the tool if it has no pin yet. Returns
    /// the definition together with the policy to check it against.
    pub async fn upstream_definition(
        &self,
        tool: &str,
        run: &Run,
        freshness: Freshness,
    ) -> (Arc<ActivePolicy>, UpstreamDefinition) {
        loop {
            let active = self.state.active_policy();
            let Some(tool) = active.policy.tool(tool) else { return (active, UpstreamDefinition::NotAsked) };
            let definition = active.executor.upstream_definition(tool, run, freshness).await;
            if tool.pin.is_none() && matches!(definition, UpstreamDefinition::Listed(_)) {
                Box::pin(self.pin_late_tools()).await;
            }
            // The policy may have been reloaded while the upstream was asked. A plain read has no commit at which that
            // would be noticed, so the upstream is asked again under the new policy.
            if Arc::ptr_eq(&active, &self.state.active_policy()) {
                return (active, definition);
            }
        }
    }

    /// Pins the tools of upstreams that were down when the policy was loaded.
    pub async fn pin_late_tools(&self) {
        if !self.state.active_policy().has_tools_to_pin() {
            return;
        }
        let sync = self.clone();
        let pinning = self.state.run_to_completion(async move {
            let _reloading = sync.state.reloading.lock().await;
            let current = sync.state.active_policy();
            let offers = current.executor.cached_offered_tools();
            let pinned =
                pins::add_missing(&current.policy, &sync.state.settings.config, &offers).inspect_err(|error| {
                    current.has_given_up_pinning.store(true, Ordering::Relaxed);
                    tracing::error!(
                        "new tools could not be pinned, and are refused until a reload: {:?}",
                        error.to_string()
                    );
                })?;
            let Some(policy) = pinned else { return Ok(()) };
            let (identities, executor, senders) =
                (current.authenticators.clone(), current.executor.clone(), current.senders.clone());
            sync.publish(
                ActivePolicy {
                    policy: policy.into(),
                    authenticators: identities,
                    executor,
                    senders,
                    has_given_up_pinning: false.into(),
                    refs_reads: Default::default(),
                },
                PublishCause::ToolsPinned(current.policy.digest()),
            )
            .await
            .map(drop)
        });
        // A failure can be ignored here. Its cause has been logged, and calls to a tool that is still unpinned are
        // refused.
        drop(pinning.await);
    }

    /// Records a policy in the store and then activates it, unless the writer replies that the policy is out of date.
    /// Returns whether the policy was activated.
    async fn publish(&self, next: ActivePolicy, cause: PublishCause) -> Result<bool, Problem> {
        let reply = self.state.submit(Command::PublishPolicy { policy: next.policy.clone(), cause }).await?;
        let is_current = !matches!(reply, Reply::Stale);
        if is_current {
            self.state.activate(next);
        }
        Ok(is_current)
    }

    /// Catches up with what other processes have committed, and activates any policy that another node has published
    /// to a shared store. If this node cannot activate that policy, it refuses every request until it can.
    pub async fn sync_policy(&self) -> Result<(), Problem> {
        if !self.state.store.is_shared() {
            return self.state.store.catch_up().await.map_err(unavailable);
        }
        let following = async {
            self.state.store.catch_up().await?;
            if self.newer_publication()?.is_none() {
                return Ok(());
            }
            let _reloading = self.state.reloading.lock().await;
            if let Some(PublishedPolicy { reloads, .. }) = self.newer_publication()? {
                let current = self.state.active_policy();
                let latest = self.state.store.published_policy(&current.policy)?;
                self.state.activate(ActivePolicy::assemble(
                    latest,
                    &self.state.settings,
                    &self.state.store,
                    &self.state.grants,
                    Some(&current),
                )?);
                self.state.reloads.store(reloads, Ordering::SeqCst);
                tracing::info!("another node has published a policy, which is now in force here");
            }
            Ok::<_, SetupError>(())
        };
        let followed = following.await;
        let was_behind = self.state.store.set_policy_outdated(followed.is_err());
        followed.map_err(|error| {
            if !was_behind {
                tracing::error!(
                    "calls are refused until this node can activate the published policy: {:?}",
                    error.to_string()
                );
            }
            ProblemKind::Unavailable
                .because("The gate cannot use its store, or the policy there. Repeat the same request later.")
        })
    }

    /// Returns the store's record of the published policy, if it differs from the policy that this node has active.
    fn newer_publication(&self) -> Result<Option<PublishedPolicy>, StoreError> {
        let followed = (self.state.reloads.load(Ordering::SeqCst), self.state.policy().digest());
        Ok(self
            .state
            .store
            .look_up_known(|records| record_key::published_policy().load(records))?
            .filter(|latest| (latest.reloads, latest.digest) != followed))
    }
}

/// Returns the policy of a node's file, with each pin that it lacks taken from the policy in force on a shared store.
fn with_pins_in_force(file: &Arc<Policy>, settings: &Settings, store: &Store) -> Result<Arc<Policy>, SetupError> {
    if !store.is_shared() || settings.locked {
        return Ok(file.clone());
    }
    pins::inherit(file, store.published_policy(file)?.lock())
}

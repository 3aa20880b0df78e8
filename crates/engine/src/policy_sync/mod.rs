//! Keeps this node's active policy current. The policy changes when it is reloaded from its file, when a tool is
//! pinned late, and when another node publishes a policy.

mod stale_retry;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use trainstop_core::access::roles::require_admin;
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::decide::PublishCause;
use trainstop_core::state::publication::PublishedPolicy;
use trainstop_core::state::record_key;
use trainstop_core::{Caller, Command, Policy, Problem, ProblemKind, Reply, Run};
use trainstop_store::StoreError;

use crate::config::files::load_policy;
use crate::error::{SetupError, unavailable};
use crate::executor::{Freshness, pins};
use crate::state::{ActivePolicy, GateState};

pub(crate) use self::stale_retry::StaleRetry;

/// Replaces the active policy, and keeps it the same as the policy in the store.
#[derive(Clone)]
pub(crate) struct PolicySync {
    state: Arc<GateState>,
}

impl PolicySync {
    pub(crate) fn new(state: &Arc<GateState>) -> Self {
        Self { state: state.clone() }
    }

    /// Reads the policy file again. If that fails, the old policy stays in force. `caller` must be an admin, or `None`
    /// if the operator of the process asked for the reload.
    pub async fn reload(&self, caller: Option<&Caller>) -> Result<Arc<Policy>, Problem> {
        if let Some(caller) = caller {
            require_admin(&self.state.policy(), caller)?;
        }
        let (sync, by) = (self.clone(), caller.map(|caller| caller.name().to_owned()));
        self.state
            .run_to_completion(async move {
                let _reloading = sync.state.reloading.lock().await;
                let slot = sync.state.store.slot().map_err(unavailable)?;
                let mut policy = load_policy(&sync.state.settings.config)?;
                if sync.state.store.is_shared() && !sync.state.settings.locked {
                    let known = sync.state.policy();
                    policy = pins::inherit(policy, sync.state.store.published_policy(&known).unwrap_or(known).lock())?;
                }
                let next = ActivePolicy::prepare(
                    policy.into(),
                    &sync.state.settings,
                    &sync.state.store,
                    &sync.state.grants,
                    Some(&sync.state.active_policy()),
                )
                .await?;
                sync.publish(next, PublishCause::Reload { by }).await?;
                sync.state.reloads.fetch_add(1, Ordering::SeqCst);
                // The new tokens are recorded only after the new policy is active. A replaced token has stopped working
                // by then, so nothing can be started with it after its revocation.
                sync.state.record(&slot, sync.state.active_policy().authenticators.sync_tokens_command()).await?;
                sync.state.wake_sweeper.notify_one();
                tracing::info!("the policy was reloaded");
                Ok(sync.state.policy())
            })
            .await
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
                self.pin_late_tools().await;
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
        });
        // A failure can be ignored here. Its cause has been logged, and calls to a tool that is still unpinned are
        // refused.
        drop(pinning.await);
    }

    /// Records a policy in the store and then activates it, unless the writer replies that the policy is out of date.
    async fn publish(&self, next: ActivePolicy, cause: PublishCause) -> Result<(), Problem> {
        if !matches!(
            self.state.submit(Command::PublishPolicy { policy: next.policy.clone(), cause }).await?,
            Reply::Stale
        ) {
            self.state.activate(next);
        }
        Ok(())
    }

    /// Activates any policy that another node has published to a shared store. If this node cannot activate that
    /// policy, it refuses every request until it can.
    pub async fn sync_policy(&self) -> Result<(), Problem> {
        if !self.state.store.is_shared() {
            return Ok(());
        }
        let following = async {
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
            .get(&record_key::published_policy())?
            .filter(|latest| (latest.reloads, latest.digest) != followed))
    }
}

//! Reads the policy file again, and publishes it unless it is an old file that another node has replaced.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use trainstop_core::access::roles::require_admin;
use trainstop_core::decide::PublishCause;
use trainstop_core::state::rollout::FileComparison;
use trainstop_core::{Caller, Digest, Policy, Problem};

use super::{MAX_PUBLISH_ATTEMPTS, PolicySync, with_pins_in_force};
use crate::config::files::load_policy;
use crate::error::{SetupError, unavailable};
use crate::state::{ActivePolicy, GateState, policy_kept_changing};

/// The result of a reload that was not refused.
pub struct ReloadOutcome {
    /// The policy that is in force now.
    pub policy: Arc<Policy>,
    /// The digest of the text of the file that was read.
    pub file_digest: Digest,
    /// Whether the file was left unpublished, because another has replaced it. Only the secrets were then read again.
    pub has_drifted: bool,
}

impl PolicySync {
    /// Reads the policy file again. If that fails, the old policy stays in force. `caller` must be an admin, or `None`
    /// if the operator of the process asked for the reload. If `expected` is given, it must be the digest in force.
    pub async fn reload(&self, caller: Option<&Caller>, expected: Option<String>) -> Result<ReloadOutcome, Problem> {
        if let Some(caller) = caller {
            require_admin(&self.state.policy(), caller)?;
        }
        let (sync, by) = (self.clone(), caller.map(|caller| caller.name().to_owned()));
        self.state.run_to_completion(async move { sync.reload_authorized(by, expected.as_deref()).await }).await
    }

    async fn reload_authorized(&self, by: Option<String>, expected: Option<&str>) -> Result<ReloadOutcome, Problem> {
        let state = &self.state;
        let _reloading = state.reloading.lock().await;
        let slot = state.store.slot().map_err(unavailable)?;
        let file = Arc::new(load_policy(&state.settings.config)?);
        for _ in 0..MAX_PUBLISH_ATTEMPTS {
            let (next, cause) = self.choose_policy(&file, by.clone(), expected).await?;
            let has_drifted = cause == PublishCause::RereadSecrets;
            if !self.publish(next, cause).await? {
                continue;
            }
            state.reloads.fetch_add(1, Ordering::SeqCst);
            // The new tokens are recorded only after the new policy is active. A replaced token has stopped working by
            // then, so nothing can be started with it after its revocation.
            state.record(&slot, state.active_policy().authenticators.sync_tokens_command()).await?;
            state.wake_sweeper.notify_one();
            if has_drifted {
                tracing::warn!("the secrets were read again, but this node's policy file is old and was not published");
            } else {
                tracing::info!("the policy was reloaded");
            }
            return Ok(ReloadOutcome { policy: state.policy(), file_digest: file.source().text_digest(), has_drifted });
        }
        Err(policy_kept_changing())
    }

    async fn choose_policy(
        &self,
        file: &Arc<Policy>,
        by: Option<String>,
        expected: Option<&str>,
    ) -> Result<(ActivePolicy, PublishCause), SetupError> {
        let GateState { settings, store, grants, file_drift, .. } = &*self.state;
        let current = self.state.active_policy();
        let mut over = None;
        if store.is_shared() || expected.is_some() {
            let comparison = store.look_up(|records| FileComparison::load(file, records))?;
            if !comparison.publishes_at_reload(expected, file_drift.last_matched())? {
                let in_force = store.published_policy(&current.policy)?;
                let kept = ActivePolicy::assemble(in_force, settings, store, grants, Some(&current))?;
                return Ok((kept, PublishCause::RereadSecrets));
            }
            over = Some(comparison.generation);
        }
        let policy = with_pins_in_force(file, settings, store)?;
        let next = ActivePolicy::prepare(policy, settings, store, grants, Some(&current)).await?;
        Ok((next, PublishCause::Reload { by, over }))
    }
}

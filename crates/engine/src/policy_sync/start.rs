//! Chooses the policy with which a gate starts, and publishes the gate's policy file if that is the choice.

use std::sync::Arc;

use trainstop_core::decide::PublishCause;
use trainstop_core::state::rollout::{FileAge, FileComparison};
use trainstop_core::{Command, Policy, Reply};
use trainstop_store::Store;

use super::{MAX_PUBLISH_ATTEMPTS, with_pins_in_force};
use crate::config::Settings;
use crate::error::SetupError;
use crate::executor::GrantKey;
use crate::state::{ActivePolicy, policy_kept_changing};

/// What a starting gate has, before it has a policy in force.
pub(crate) struct StartingGate<'a> {
    pub file: Arc<Policy>,
    /// The digest that the operator says is in force, if they named one.
    pub expected: Option<&'a str>,
    pub settings: &'a Settings,
    pub store: &'a Arc<Store>,
    pub grants: &'a Arc<GrantKey>,
}

impl StartingGate<'_> {
    /// Prepares the policy that the gate starts with, and records it in the store together with its tokens. If another
    /// node publishes a policy meanwhile, the choice is made again.
    pub async fn publish_first_policy(&self) -> Result<ActivePolicy, SetupError> {
        let slot = self.store.slot()?;
        let mut overtaken = None;
        for _ in 0..MAX_PUBLISH_ATTEMPTS {
            let (active, cause) = self.choose_policy(overtaken.as_ref()).await?;
            let publish = Command::PublishPolicy { policy: active.policy.clone(), cause };
            if !matches!(self.store.submit(&slot, publish).await?.reply?, Reply::Stale) {
                self.store.submit(&slot, active.authenticators.sync_tokens_command()).await?.reply?;
                return Ok(active);
            }
            overtaken = Some(active);
        }
        Err(policy_kept_changing().into())
    }

    async fn choose_policy(&self, previous: Option<&ActivePolicy>) -> Result<(ActivePolicy, PublishCause), SetupError> {
        let Self { file, expected, settings, store, grants } = self;
        let compare = || store.look_up(|records| FileComparison::load(file, records));
        if !store.is_shared() {
            // The file of a gate that is alone is always published, unless the operator expects another policy.
            if expected.is_some() {
                compare()?.publishes_at_start(*expected)?;
            }
            let active = ActivePolicy::prepare(file.clone(), settings, store, grants, previous).await?;
            return Ok((active, PublishCause::Start));
        }

        let comparison = compare()?;
        let rollout = PublishCause::Rollout { over: comparison.generation };
        if comparison.publishes_at_start(*expected)? {
            let policy = with_pins_in_force(file, settings, store)?;
            return Ok((ActivePolicy::prepare(policy, settings, store, grants, previous).await?, rollout));
        }
        let in_force = store.published_policy(file)?;
        if comparison.age == FileAge::InForce {
            let active = ActivePolicy::prepare(in_force.clone(), settings, store, grants, previous).await?;
            let has_new_pins = active.policy.digest() != in_force.digest();
            return Ok((active, if has_new_pins { rollout } else { PublishCause::Join }));
        }
        let active = ActivePolicy::assemble(in_force, settings, store, grants, previous).inspect_err(|_| {
            tracing::error!(
                "the next error is about the policy in the database, which has replaced this node's file: give this node the secrets and files which that policy names"
            );
        })?;
        Ok((active, PublishCause::Join))
    }
}

//! Holds the policy that is in force, together with everything that the gate builds from that policy.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use trainstop_core::Policy;
use trainstop_core::policy::InvalidPolicy;
use trainstop_store::Store;

use super::refs_reads::RecentRefsReads;
use crate::authenticators::Authenticators;
use crate::config::Settings;
use crate::config::secrets::{self, SecretReader};
use crate::error::SetupError;
use crate::executor::{Executor, ExecutorBuilder, GrantKey, pins};
use crate::notify::{self, NoticeSender};

/// The time for which a start or a reload waits for upstreams. A slower upstream becomes usable when it is ready.
pub(crate) const UPSTREAM_START_TIMEOUT: Duration = Duration::from_secs(5);

/// A policy with its tokens, upstreams and notice senders. A reload replaces all of these together.
pub(crate) struct ActivePolicy {
    pub policy: Arc<Policy>,
    pub authenticators: Arc<Authenticators>,
    pub executor: Arc<Executor>,
    /// The sender for each notice channel, by the channel's id.
    pub senders: Arc<HashMap<String, NoticeSender>>,
    /// Whether the gate has stopped pinning new tools until the next reload. It is true under `--locked`, and after an
    /// attempt to add pins has failed.
    pub has_given_up_pinning: AtomicBool,
    /// The reads with which pushes have started. They end with the policy, since another might not have allowed them.
    pub refs_reads: RecentRefsReads,
}

impl ActivePolicy {
    /// Builds the active policy for a start or a reload. It also contacts the upstreams, pins their new tools, and logs
    /// warnings. `previous` is the policy being replaced, whose upstream connections may be reused.
    pub async fn prepare(
        policy: Arc<Policy>,
        settings: &Settings,
        store: &Arc<Store>,
        grants: &Arc<GrantKey>,
        previous: Option<&Self>,
    ) -> Result<Self, SetupError> {
        if settings.locked {
            require_pins(&policy)?;
        }

        let assembled = Self::assemble(policy.clone(), settings, store, grants, previous)?;
        if let Some(keys) = &assembled.authenticators.issuer_keys {
            drop(tokio::time::timeout(UPSTREAM_START_TIMEOUT, keys.refresh()).await);
        }
        // A missing secret is only a warning, because a credential is read when a call needs it, and the other
        // upstreams work without that credential.
        for (name, credential) in policy.credentials() {
            for why in
                credential.secrets().into_iter().filter_map(|secret| secrets::read(secret, policy.folder()).err())
            {
                tracing::warn!("calls that need the credential {name} will fail: {why}");
            }
        }
        let offers = assembled.executor.list_offered_tools(UPSTREAM_START_TIMEOUT).await;
        for (name, offer) in &offers {
            if let Err(what_to_do) = offer
                && assembled.executor.lacks_sign_in_for_listing(name)
            {
                tracing::warn!("{what_to_do}");
            }
        }
        let policy = pins::add_missing(&policy, &settings.config, &offers)?.map_or(policy, Arc::new);
        for change in pins::changes(&policy, &offers) {
            match change.offered {
                Some(_) if change.is_instructions => {
                    tracing::warn!("agents get the new {} once `trainstop pin` has accepted them", change.tool)
                }
                Some(_) => {
                    tracing::warn!("{} has changed, and is refused until `trainstop pin` accepts it", change.tool)
                }
                None => tracing::warn!(
                    "{} is refused: upstream {} has no tool {:?}",
                    change.tool,
                    change.upstream,
                    change.upstream_name
                ),
            }
        }
        for warning in policy.warnings() {
            tracing::warn!("{}:{}: {}", warning.file, warning.line, warning.message);
        }
        Ok(Self { policy, ..assembled })
    }

    /// Builds the active policy without contacting any upstream or adding any pin.
    pub fn assemble(
        policy: Arc<Policy>,
        settings: &Settings,
        store: &Arc<Store>,
        grants: &Arc<GrantKey>,
        previous: Option<&Self>,
    ) -> Result<Self, SetupError> {
        let authenticators = Authenticators::load(&SecretReader { policy: &policy })?.into();
        let senders = notify::senders(&SecretReader { policy: &policy })?.into();
        let setup =
            ExecutorBuilder { policy: &policy, state: &settings.state, grants: Some(grants), store: Some(store) };
        let executor = Arc::new(setup.build(previous.map(|previous| &*previous.executor))?);
        Ok(Self {
            policy,
            authenticators,
            executor,
            senders,
            has_given_up_pinning: settings.locked.into(),
            refs_reads: RecentRefsReads::default(),
        })
    }

    /// Returns whether an upstream has listed a tool that has no pin yet and that the gate may pin.
    pub fn has_tools_to_pin(&self) -> bool {
        !self.has_given_up_pinning.load(Ordering::Relaxed)
            && self.policy.unpinned_tools().any(|tool| self.executor.was_offered(tool))
    }
}

/// Returns an error for each tool that has no pin, as `--locked` requires.
fn require_pins(policy: &Policy) -> Result<(), InvalidPolicy> {
    let errors = policy.unpinned_tools().map(|tool| {
        policy.source().diagnose(
            &tool.key_path,
            format!("`{}` has no pin, and --locked adds none", tool.name),
            "run `trainstop pin`",
        )
    });
    let errors: Vec<_> = errors.collect();
    if errors.is_empty() { Ok(()) } else { Err(InvalidPolicy(errors)) }
}

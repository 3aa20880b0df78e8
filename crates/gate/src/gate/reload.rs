//! Putting a policy in force, with its secrets, its upstreams and its pins.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use trainstop_core::decide::Cause;
use trainstop_core::policy::Invalid;
use trainstop_core::{Caller, Command, Policy, Problem};

use super::{Gate, Settings};
use crate::executor::{Executor, GrantKey, Setup};
use crate::identity::Identities;
use crate::notify::{self, Sender};
use crate::secrets::{self, Secrets};
use crate::{SetupError, load_policy, pins};

/// How long a start or a reload waits for upstreams. One that is slower joins when it is ready.
pub(super) const UPSTREAM_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct InForce {
    pub policy: Arc<Policy>,
    pub identities: Arc<Identities>,
    pub executor: Arc<Executor>,
    /// By channel.
    pub senders: Arc<HashMap<String, Sender>>,
    /// Set when late pins did not fit the policy, which only a reload can mend.
    has_given_up_pinning: AtomicBool,
}

impl InForce {
    pub async fn prepare(
        policy: Arc<Policy>,
        settings: &Settings,
        grants: &Arc<GrantKey>,
        previous: Option<&Self>,
    ) -> Result<Self, SetupError> {
        if settings.locked {
            require_pins(&policy)?;
        }

        let identities = Arc::new(Identities::load(&Secrets { policy: &policy })?);
        if let Some(keys) = &identities.issuer_keys {
            drop(tokio::time::timeout(UPSTREAM_PATIENCE, keys.refresh()).await);
        }
        let senders = notify::senders(&Secrets { policy: &policy })?.into();
        let setup = Setup { policy: &policy, state: &settings.state, grants: Some(grants) };
        let executor = Arc::new(setup.executor(previous.map(|previous| &*previous.executor))?);
        // Only a warning: each is read when a call needs it, and the other upstreams work without it.
        for (name, credential) in policy.credentials() {
            for why in
                credential.secrets().into_iter().filter_map(|secret| secrets::read(secret, policy.folder()).err())
            {
                tracing::warn!("calls that need the credential {name} will fail: {why}");
            }
        }
        let offers = executor.survey(UPSTREAM_PATIENCE).await;
        let policy = pins::add_missing(&policy, &settings.config, &offers)?.map_or(policy, Arc::new);
        for change in pins::changes(&policy, &offers) {
            match change.offered {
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
        Ok(Self { policy, identities, executor, senders, has_given_up_pinning: AtomicBool::new(false) })
    }

    fn has_tools_to_pin(&self) -> bool {
        !self.has_given_up_pinning.load(Ordering::Relaxed)
            && self.policy.unpinned_tools().any(|tool| self.executor.was_offered(tool))
    }
}

impl Gate {
    /// Reads the policy file again. If that fails, the old policy stays in force. With no caller, the operator of
    /// the process asked for it.
    pub async fn reload(&self, caller: Option<&Caller>) -> Result<Arc<Policy>, Problem> {
        caller.iter().try_for_each(|caller| self.policy().require_admin(caller))?;
        let (gate, by) = (self.clone(), caller.map(|caller| caller.name().to_owned()));
        self.see_through(async move {
            let _reloading = gate.0.reloading.lock().await;
            let policy = Arc::new(load_policy(&gate.0.settings.config)?);
            let next = InForce::prepare(policy, &gate.0.settings, &gate.0.grants, Some(&gate.in_force())).await?;
            gate.publish(next, Cause::Reload { by }).await?;
            tracing::info!("the policy was reloaded");
            Ok(gate.policy())
        })
        .await
    }

    /// Pins the tools of upstreams that were down when the policy was loaded.
    pub(super) async fn pin_late_tools(&self) {
        if !self.in_force().has_tools_to_pin() {
            return;
        }
        let gate = self.clone();
        let pinning = self.see_through(async move {
            let _reloading = gate.0.reloading.lock().await;
            let current = gate.in_force();
            let offers = current.executor.last_offers();
            let pinned = pins::add_missing(&current.policy, &gate.0.settings.config, &offers).inspect_err(|error| {
                current.has_given_up_pinning.store(true, Ordering::Relaxed);
                tracing::error!(
                    "new tools could not be pinned, and are refused until a reload: {:?}",
                    error.to_string()
                );
            })?;
            let Some(policy) = pinned else { return Ok(()) };
            let (identities, executor, senders) =
                (current.identities.clone(), current.executor.clone(), current.senders.clone());
            gate.publish(
                InForce { policy: policy.into(), identities, executor, senders, has_given_up_pinning: false.into() },
                Cause::Pins,
            )
            .await
        });
        // A tool that is left unpinned is refused, and the cause is in the log.
        drop(pinning.await);
    }

    async fn publish(&self, next: InForce, cause: Cause) -> Result<(), Problem> {
        self.submit(Command::Publish { policy: next.policy.clone(), cause }).await?;
        *self.0.in_force.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(next);
        self.0.reloaded.notify_waiters();
        Ok(())
    }
}

fn require_pins(policy: &Policy) -> Result<(), Invalid> {
    let errors = policy.unpinned_tools().map(|tool| {
        policy.source().diagnose(
            &tool.place,
            format!("`{}` has no pin, and --locked adds none", tool.name),
            "run `trainstop pin`",
        )
    });
    Some(errors.collect::<Vec<_>>()).filter(|errors| !errors.is_empty()).map_or(Ok(()), |errors| Err(Invalid(errors)))
}

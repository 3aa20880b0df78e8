//! Makes and ends the gate's own sign-in. This works on the store directly, whether or not a gate is running.

use std::sync::Arc;

use trainstop_core::access::upstream_sign_ins::SignInTarget;
use trainstop_core::decide::SignInChange;
use trainstop_core::policy::SignInPer;
use trainstop_core::state::upstream_sign_in::PendingSignIn;
use trainstop_core::{Digest, Policy, ProblemKind};
use trainstop_store::{ReadOnlyStore, Store, StoreAccess};
use url::Url;

use super::{SignOutReport, failed, sign_out};
use crate::authenticators::new_secret;
use crate::config::{Settings, store_location};
use crate::error::SetupError;
use crate::executor::change_sign_in;
use crate::executor::oauth::{CallbackQuery, SignInFlow, TokenEndpoint};
pub use crate::executor::oauth::{LOGIN_PATH, LOGIN_PORT, asks_for_sign_in};

/// A sign-in for the gate that waits for the operator's browser.
pub struct GateLogin {
    /// The link that the operator opens.
    pub link: Url,
    pub per: SignInPer,
    policy: Arc<Policy>,
    store: Store,
    pending: PendingSignIn,
}

impl GateLogin {
    /// Begins a sign-in whose browser returns to `redirect_url`. `tenant` selects one credential of `by_tenant`.
    pub async fn begin(
        policy: &Arc<Policy>,
        settings: &Settings,
        upstream: &str,
        tenant: Option<&str>,
        redirect_url: Url,
    ) -> Result<Self, SetupError> {
        let flow = SignInFlow::new(policy, SignInTarget::find(policy, upstream, tenant)?);
        // The store is opened first, so that nobody signs in only to learn that the tokens cannot be kept.
        let store = open_store(policy, settings)?;
        let begun = flow.begin(flow.target.gate_slot(), redirect_url, &new_secret("")).await;
        let (link, pending) = begun.map_err(|why| failed(ProblemKind::Unavailable, upstream, why))?;
        Ok(Self { link, per: flow.target.rules.per, policy: policy.clone(), store, pending })
    }

    /// Returns whether the browser's request belongs to this sign-in.
    pub fn is_answered_by(&self, query: &CallbackQuery) -> bool {
        Digest::of(&query.state) == self.pending.step
    }

    /// Fetches the tokens and stores them.
    pub async fn finish(self, query: &CallbackQuery) -> Result<(), SetupError> {
        let grant = &self.pending.grant;
        let refused = |why: String| failed(ProblemKind::Forbidden, &grant.upstream, why);
        if !self.is_answered_by(query) {
            return Err(refused("the answer belongs to another sign-in".to_owned()).into());
        }
        let code = query.code_for(&self.pending).map_err(refused)?;
        let exchanged = TokenEndpoint { policy: &self.policy, grant }.exchange(&self.pending, &code).await;
        let sign_in = exchanged.map_err(|failure| refused(failure.to_string()))?;
        change_sign_in(&self.store, None, SignInChange::Finish { step: None, sign_in: sign_in.into() }).await?;
        Ok(())
    }
}

/// Ends the gate's own sign-in to the upstream. Without `tenant`, that of every credential of `by_tenant` is ended.
pub async fn log_out(
    policy: &Arc<Policy>,
    settings: &Settings,
    upstream: &str,
    tenant: Option<&str>,
) -> Result<SignOutReport, SetupError> {
    // The store must already exist. Otherwise a wrong `--state` would create an empty one, and the tokens would stay.
    ReadOnlyStore::open(&store_location(settings), settings.key.as_ref())?;
    let report = sign_out(&open_store(policy, settings)?, policy, upstream, None, tenant).await?;
    if !report.was_signed_in {
        SignInTarget::find(policy, upstream, tenant)?;
    }
    Ok(report)
}

fn open_store(policy: &Arc<Policy>, settings: &Settings) -> Result<Store, SetupError> {
    Ok(Store::open(&store_location(settings), settings.key.as_ref(), StoreAccess::Maintenance, policy.clone())?)
}

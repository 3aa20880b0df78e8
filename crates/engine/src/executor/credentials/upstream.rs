//! Connects each upstream with the providers of its credentials, and chooses the provider for a run.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio_util::task::TaskTracker;
use trainstop_core::access::upstream_sign_ins::SignInTarget;
use trainstop_core::policy::{self, CredentialChoice, Diagnostic, UpstreamConfig};
use trainstop_core::{Digest, Run};

use super::sign_in::{SignInTokenSource, StoredSignIns};
use super::{CredentialError, CredentialProvider};
use crate::executor::ExecutorBuilder;
use crate::executor::oauth::SignInFlow;

/// The credential of one upstream, or its credential for each tenant.
pub(in crate::executor) struct UpstreamCredentials {
    choice: CredentialChoice,
    providers: BTreeMap<String, Arc<CredentialProvider>>,
    /// The credentials that have `sign_in`, by name. They are not among `providers`.
    sign_ins: BTreeMap<String, SignInProviders>,
}

/// Makes a provider for each sign-in of one credential, so that no two sign-ins share a token or an MCP session.
struct SignInProviders {
    config: policy::Credential,
    stored: Arc<StoredSignIns>,
    /// The providers that a call or an MCP session is using, by their sign-in's serial.
    in_use: Mutex<HashMap<Digest, Weak<CredentialProvider>>>,
}

impl UpstreamCredentials {
    /// Returns the upstream's credentials, or `None` if it needs none. `shared` holds the providers that earlier
    /// upstreams use, by name, so that upstreams with the same credential share its cache.
    pub fn new(
        upstream_name: &str,
        upstream: &UpstreamConfig,
        shared: &mut BTreeMap<String, Arc<CredentialProvider>>,
        setup: &ExecutorBuilder<'_>,
    ) -> Result<Option<Self>, Diagnostic> {
        let (Some(choice), Some(server)) = (&upstream.credential, upstream.server.address()) else { return Ok(None) };
        let (mut providers, mut sign_ins) = (BTreeMap::new(), BTreeMap::new());
        for (name, config) in choice.names().into_iter().filter_map(|it| setup.policy.credentials().get_key_value(it)) {
            if let Some((target, store)) = SignInTarget::of(setup.policy, upstream_name, name).zip(setup.store) {
                let flow = SignInFlow::new(setup.policy, target).into();
                let stored = StoredSignIns { flow, store: store.clone(), refreshes: TaskTracker::new() }.into();
                sign_ins
                    .insert(name.clone(), SignInProviders { config: config.clone(), stored, in_use: Mutex::default() });
                continue;
            }
            let provider = match shared.get(name) {
                Some(provider) => provider.clone(),
                None => Arc::new(CredentialProvider::new(name, config, &server.url, setup)?),
            };
            if !provider.is_for_one_server() {
                shared.insert(name.clone(), provider.clone());
            }
            providers.insert(name.clone(), provider);
        }
        Ok(Some(Self { choice: choice.clone(), providers, sign_ins }))
    }

    /// Returns the credential for the run's tenant and user.
    pub fn for_run(&self, run: &Run) -> Result<Arc<CredentialProvider>, CredentialError> {
        let name = self.choice.name_for(run.tenant.as_deref()).ok_or("it has none for this run's tenant")?;
        self.named(name, Some(run))
    }

    /// Returns the credential with which the gate lists the upstream's tools: the first that it can use.
    pub fn for_listing(&self) -> Result<Arc<CredentialProvider>, CredentialError> {
        let each = self.choice.names().into_iter().map(|name| self.named(name, None));
        each.reduce(|first, next| first.or_else(|error| next.map_err(|_| error))).ok_or("it has no credential")?
    }

    /// Returns every credential that needs no sign-in, in the order of the tenants.
    pub fn without_sign_in(&self) -> impl Iterator<Item = &Arc<CredentialProvider>> {
        self.choice.names().into_iter().filter_map(|name| self.providers.get(name))
    }

    pub fn sign_in_flow(&self, credential: &str) -> Option<Arc<SignInFlow>> {
        Some(self.sign_ins.get(credential)?.stored.flow.clone())
    }

    /// Waits until the result of each refresh in flight is stored.
    pub async fn finish_refreshes(&self) {
        for SignInProviders { stored, .. } in self.sign_ins.values() {
            stored.refreshes.close();
            stored.refreshes.wait().await;
        }
    }

    fn named(&self, name: &str, run: Option<&Run>) -> Result<Arc<CredentialProvider>, CredentialError> {
        match self.sign_ins.get(name) {
            Some(sign_ins) => sign_ins.provider(run),
            None => Ok(self.providers.get(name).ok_or("it has no such credential")?.clone()),
        }
    }
}

impl SignInProviders {
    /// Returns the provider of the sign-in that the run uses. With no run, that is the gate's own sign-in.
    fn provider(&self, run: Option<&Run>) -> Result<Arc<CredentialProvider>, CredentialError> {
        let target = &self.stored.flow.target;
        let slot = run.map_or_else(|| Some(target.gate_slot()), |run| target.slot_for(run)).ok_or_else(|| {
            let upstream = &target.upstream;
            CredentialError::SignInRequired(format!("Each user signs in to {upstream}, and this run has no user."))
        })?;
        let serial = self.stored.load(&slot)?.version.serial;
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(provider) = in_use.get(&serial).and_then(Weak::upgrade) {
            return Ok(provider);
        }
        let source = SignInTokenSource::new(&self.stored, slot, serial);
        let provider = Arc::new(CredentialProvider::for_sign_in(&self.config, source));
        in_use.retain(|_, provider| provider.strong_count() > 0);
        in_use.insert(serial, Arc::downgrade(&provider));
        Ok(provider)
    }
}

//! Connects each upstream with the providers of its credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use trainstop_core::policy::{CredentialChoice, Diagnostic, UpstreamConfig};

use super::CredentialProvider;
use crate::executor::ExecutorBuilder;

/// The credential of one upstream, or its credential for each tenant.
pub(in crate::executor) struct UpstreamCredentials {
    choice: CredentialChoice,
    providers: BTreeMap<String, Arc<CredentialProvider>>,
}

impl UpstreamCredentials {
    /// Returns the upstream's credentials, or `None` if it needs none. `shared` holds the providers that earlier
    /// upstreams use, by name, so that upstreams with the same credential share its cache.
    pub fn new(
        upstream: &UpstreamConfig,
        shared: &mut BTreeMap<String, Arc<CredentialProvider>>,
        setup: &ExecutorBuilder<'_>,
    ) -> Result<Option<Self>, Diagnostic> {
        let (Some(choice), Some(server)) = (&upstream.credential, upstream.server.address()) else { return Ok(None) };
        let mut providers = BTreeMap::new();
        for (name, config) in choice.names().into_iter().filter_map(|it| setup.policy.credentials().get_key_value(it)) {
            let provider = match shared.get(name) {
                Some(provider) => provider.clone(),
                None => Arc::new(CredentialProvider::new(name, config, &server.url, setup)?),
            };
            if !provider.is_for_one_server() {
                shared.insert(name.clone(), provider.clone());
            }
            providers.insert(name.clone(), provider);
        }
        Ok(Some(Self { choice: choice.clone(), providers }))
    }

    /// Returns the credential for a run with this tenant, or `None` if the tenant has none.
    pub fn for_tenant(&self, tenant: Option<&str>) -> Option<&Arc<CredentialProvider>> {
        self.providers.get(self.choice.name_for(tenant)?)
    }

    /// Returns every credential, in the order of the tenants.
    pub fn all(&self) -> impl Iterator<Item = &Arc<CredentialProvider>> {
        self.choice.names().into_iter().filter_map(|name| self.providers.get(name))
    }
}

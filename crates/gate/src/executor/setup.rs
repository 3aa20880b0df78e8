//! Makes an [`Executor`] from a policy.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Semaphore;
use trainstop_core::Policy;
use trainstop_core::policy::{Address, Diagnostic, Invalid, Route, Server, UpstreamConfig};
use trainstop_mcp::transfer;

use super::credentials::{Credential, GrantKey};
use super::launcher::Launcher;
use super::{Backend, Executor, Kind, http, mcp};
use crate::files;

/// Half of what the store has room for.
const MAX_CALLS_IN_FLIGHT: usize = 2048;
/// For each command tool.
const MAX_PROCESSES: usize = 64;

pub(crate) struct Setup<'a> {
    pub policy: &'a Policy,
    /// The state folder, which no sandbox shows.
    pub state: &'a Path,
    pub grants: Option<&'a Arc<GrantKey>>,
}

impl Setup<'_> {
    /// Nothing is connected to until it is wanted.
    pub fn executor(&self, previous: Option<&Executor>) -> Result<Executor, Invalid> {
        let (mut credentials, mut upstreams, mut commands) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (name, config) in self.policy.credentials() {
            credentials.insert(name.clone(), Arc::new(Credential::new(name, config, self)?));
        }
        for (name, config) in self.policy.upstreams() {
            let previous = previous.and_then(|previous| previous.upstreams.get(name));
            upstreams.insert(name.clone(), self.upstream(name, config, previous)?);
        }
        for tool in self.policy.tools() {
            if let Route::Command(program, _) = &tool.route {
                let (kind, calls) =
                    (Kind::Command(Launcher::new(program, self)?.into()), Semaphore::new(MAX_PROCESSES).into());
                commands.insert(tool.name.clone(), Backend { kind, credential: None, calls });
            }
        }
        Ok(Executor { upstreams, commands, credentials, max_bytes: self.policy.limits().result_bytes })
    }

    pub(super) fn http_client(&self, address: &Address) -> Result<reqwest::Client, Diagnostic> {
        self.client_with_roots(address).map(|(client, _)| client)
    }

    fn upstream(&self, name: &str, config: &UpstreamConfig, previous: Option<&Backend>) -> Result<Backend, Diagnostic> {
        let mcp = |way| {
            let previous = previous.filter(|_| config.credential.is_none()).and_then(Backend::mcp);
            Kind::Mcp(mcp::Server::new(name, way, self.policy.limits().result_bytes, previous))
        };
        let kind = match &config.server {
            Server::Http(address) => {
                Kind::Http(http::Api { base_url: address.url.clone(), client: self.http_client(address)? })
            }
            Server::McpUrl(address) => {
                let (client, roots) = self.client_with_roots(address)?;
                mcp(mcp::Way::Url { url: address.url.clone(), roots, client })
            }
            Server::McpCommand(program, args) => {
                mcp(mcp::Way::Command(Launcher::new(program, self)?.into(), args.clone()))
            }
        };
        let calls =
            previous.map_or_else(|| Semaphore::new(MAX_CALLS_IN_FLIGHT).into(), |previous| previous.calls.clone());
        Ok(Backend { kind, credential: config.credential.clone(), calls })
    }

    /// Gives the text of the authorities that it trusts too, if the policy names some.
    fn client_with_roots(
        &self,
        Address { url, ca, place }: &Address,
    ) -> Result<(reqwest::Client, Option<String>), Diagnostic> {
        let fault = |place, message, hint| self.policy.source().diagnose(place, message, hint);
        let Some(file) = ca else {
            let unusable = |error| {
                fault(
                    place,
                    format!("TLS cannot be set up: {}", transfer::cause(error)),
                    "install the system's certificates, or name a `ca`",
                )
            };
            return Ok((transfer::client_builder(url).build().map_err(unusable)?, None));
        };
        let place = &place.at("ca");
        let unusable = |why: String| {
            fault(
                place,
                format!("{file} cannot be used: {why}"),
                "name a PEM file of certificates, relative to the policy",
            )
        };
        let text = files::read_text(&self.policy.folder().join(file)).map_err(|cause| unusable(cause.to_string()))?;
        let roots =
            reqwest::Certificate::from_pem_bundle(text.as_bytes()).map_err(|error| unusable(transfer::cause(error)))?;
        if roots.is_empty() {
            return Err(unusable("it holds no certificate".to_owned()));
        }
        let client = transfer::client_builder(url).tls_certs_only(roots).build();
        Ok((client.map_err(|error| unusable(transfer::cause(error)))?, Some(text)))
    }
}

//! Looks up the names of hosts that are not upstreams, and refuses a name that leads to a private address. The client
//! connects to the very addresses that were checked, so a name cannot change its answer in between.

use std::error::Error;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use trainstop_core::Outcome;
use trainstop_core::values::ip_address::is_private_address;

pub(super) struct PublicResolver {
    /// The host of the outgoing proxy, which may well have a private address.
    pub proxy_host: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("The host's name leads to a private address, so nothing was sent. Only `sandbox.hosts` can allow that.")]
struct PrivateAddress;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let is_proxy = self.proxy_host.as_deref() == Some(name.as_str());
        Box::pin(async move {
            let addresses = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            if !is_proxy && addresses.iter().any(|address| is_private_address(address.ip())) {
                return Err(PrivateAddress.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Refuses a URL unless its host is known to have only public addresses. An outgoing proxy looks the name up again, so a
/// name could change its answer in between, and only the proxy can rule that out.
pub(super) async fn require_public(url: &url::Url) -> Result<(), Outcome> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let mut addresses = tokio::net::lookup_host((host, 0)).await.map_err(|_| Outcome::unreachable())?;
    if addresses.any(|address| is_private_address(address.ip())) {
        return Err(Outcome::Refused(PrivateAddress.to_string()));
    }
    Ok(())
}

/// Returns the outcome of a request that failed because its host has a private address.
pub(super) fn refusal_in(error: &reqwest::Error) -> Option<Outcome> {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.any(|cause| cause.is::<PrivateAddress>()).then(|| Outcome::Refused(PrivateAddress.to_string()))
}

//! Looks up the names of hosts that are not upstreams, and refuses a name that leads to a private address. The client
//! connects to the very addresses that were checked, so a name cannot change its answer in between.

use std::error::Error;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use trainstop_core::Outcome;
use trainstop_core::values::ip_address::is_private_address;

pub(super) struct PublicResolver;

#[derive(Debug, thiserror::Error)]
#[error("The host's name leads to a private address, so nothing was sent. Only `sandbox.hosts` can allow that.")]
struct PrivateAddress;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?);
            if addresses.iter().any(|address| is_private_address(address.ip())) {
                return Err(PrivateAddress.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Returns the outcome of a request that failed because its host has a private address.
pub(super) fn refusal_in(error: &reqwest::Error) -> Option<Outcome> {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.any(|cause| cause.is::<PrivateAddress>()).then(|| Outcome::Refused(PrivateAddress.to_string()))
}

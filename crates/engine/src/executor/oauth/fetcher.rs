//! Sends the requests of a sign-in. Their URLs come from a server's documents, so each is checked first: it must use
//! HTTPS, and a public server may not lead the gate to a private address.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, StatusCode};
use tokio::time::timeout;
use trainstop_core::Policy;
use trainstop_core::policy::{KeyPath, ServerAddress, is_loopback};
use trainstop_core::state::upstream_sign_in::AddressReach;
use trainstop_core::values::ip_address::is_private_address;
use trainstop_mcp::transfer;
use url::{Host, Url};

use crate::config::outbound;

/// The limits on a lookup and a request are together shorter than the lease of a refresh.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 256 << 10;

/// Sends requests for a sign-in to one upstream.
#[derive(Clone, Copy)]
pub(super) struct OAuthFetcher<'a> {
    pub policy: &'a Policy,
    pub upstream: &'a str,
    pub reach: AddressReach,
}

impl OAuthFetcher<'_> {
    /// Checks that a document may lead to `url`, and returns the addresses that were checked.
    pub async fn check(self, url: &Url) -> Result<Vec<SocketAddr>, String> {
        let is_local = url.scheme() == "http" && is_loopback(url) && self.reach == AddressReach::Loopback;
        if url.scheme() != "https" && !is_local && !self.is_at_upstream(url) {
            return Err(format!("the server's documents lead to {url}, which is not an https URL"));
        }
        let addresses = addresses_of(url).await;
        if self.reach == AddressReach::Public && addresses.iter().any(|address| is_private_address(address.ip())) {
            return Err(format!(
                "the documents of a public server lead to {url}, which is a private address; if that is right, name it as the credential's `issuer`"
            ));
        }
        Ok(addresses)
    }

    /// Sends the request that `build` makes for `url`, and returns the response without reading its body.
    pub async fn open(self, url: &Url, build: impl FnOnce(&Client) -> RequestBuilder) -> Result<Response, String> {
        // The client connects to the very addresses that were checked, so a name cannot change its answer in between.
        let addresses = self.check(url).await?;
        let builder = transfer::client_builder(url).timeout(REQUEST_TIMEOUT);
        let builder = builder.resolve_to_addrs(url.domain().unwrap_or_default(), &addresses);
        let same_host = self.upstream_address().filter(|own| own.url.host() == url.host() && url.scheme() == "https");
        let address = ServerAddress {
            url: url.clone(),
            ca: same_host.and_then(|own| own.ca.clone()),
            key_path: KeyPath::section("upstreams").at(self.upstream),
        };
        let (client, _) = outbound::client_from(builder, self.policy, &address).map_err(|fault| fault.message)?;
        let sent = build(&client).send().await;
        sent.map_err(|error| format!("{} cannot be reached: {}", origin_of(url), transfer::cause(error)))
    }

    /// Works like [`Self::open`], and returns the status and the body.
    pub async fn send(
        self,
        url: &Url,
        build: impl FnOnce(&Client) -> RequestBuilder,
    ) -> Result<(StatusCode, Vec<u8>), String> {
        let response = self.open(url, build).await?;
        let status = response.status();
        let body = transfer::body(response, MAX_RESPONSE_BYTES).await;
        Ok((status, body.map_err(|_| format!("the answer of {} is too large, or was cut short", origin_of(url)))?))
    }

    /// Returns whether the URL is at the upstream itself, which gets the tokens over whatever scheme the policy gives.
    fn is_at_upstream(self, url: &Url) -> bool {
        self.upstream_address().is_some_and(|own| own.url.origin() == url.origin())
    }

    fn upstream_address(&self) -> Option<&ServerAddress> {
        self.policy.upstreams().get(self.upstream)?.server.address()
    }
}

/// Returns how far the documents of a server that the policy names may lead: to addresses as private as its own.
pub(super) async fn reach_of(url: &Url) -> AddressReach {
    if is_loopback(url) {
        return AddressReach::Loopback;
    }
    let addresses = addresses_of(url).await;
    let is_private = !addresses.is_empty() && addresses.iter().all(|address| is_private_address(address.ip()));
    if is_private { AddressReach::Private } else { AddressReach::Public }
}

/// Returns the addresses of the URL's host. A name may have none here and still be known to an outgoing proxy.
async fn addresses_of(url: &Url) -> Vec<SocketAddr> {
    match url.host() {
        Some(Host::Ipv4(address)) => vec![(address, 0).into()],
        Some(Host::Ipv6(address)) => vec![(address, 0).into()],
        Some(Host::Domain(name)) => match timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await {
            Ok(Ok(addresses)) => addresses.collect(),
            Ok(Err(_)) | Err(_) => Vec::new(),
        },
        None => Vec::new(),
    }
}

fn origin_of(url: &Url) -> String {
    url.origin().ascii_serialization()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use trainstop_core::policy::PolicySource;
    use trainstop_core::values::destination::EmptyMachine;

    use super::*;

    #[tokio::test]
    async fn a_server_leads_only_to_addresses_as_private_as_its_own() {
        let policy = Policy::compile(PolicySource::new("test", "version: 1"), Arc::new(EmptyMachine)).unwrap();
        let reaches = [AddressReach::Public, AddressReach::Private, AddressReach::Loopback];
        for (url, expected) in [
            ("https://127.0.0.1/token", [false, true, true]),
            ("https://localhost/token", [false, true, true]),
            ("https://[::ffff:127.0.0.1]/token", [false, true, true]),
            ("http://127.0.0.1/token", [false, false, true]),
        ] {
            for (reach, is_allowed) in reaches.into_iter().zip(expected) {
                let checked =
                    OAuthFetcher { policy: &policy, upstream: "it", reach }.check(&url.parse().unwrap()).await;
                assert_eq!(checked.is_ok(), is_allowed, "{url} from {reach:?}");
            }
        }
    }
}

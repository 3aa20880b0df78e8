//! Works out the addresses on which the proxy listens inside a sandbox.
//!
//! Besides its own port, the proxy listens wherever a program may look for an upstream without using the proxy
//! variables. An upstream on loopback keeps its address. An upstream with a name gets a loopback address of its own,
//! which the sandbox's `/etc/hosts` gives for that name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use trainstop_core::policy::is_loopback;
use url::{Host, Url};

use crate::plan::SandboxPlan;

/// The addresses of named upstreams count up from this one.
const FIRST_NAMED_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 74, 0, 1);
/// No program in a sandbox can listen on a port below this one.
pub(crate) const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// An address inside the sandbox on which the proxy listens.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entrance {
    pub address: SocketAddr,
    /// The base URL of the upstream that this address stands for, or `None` for the proxy's own port.
    pub upstream: Option<Url>,
}

pub(crate) struct SandboxNetwork {
    /// The first entrance is the proxy's own port.
    pub entrances: Vec<Entrance>,
    /// The lines that the sandbox's `/etc/hosts` needs.
    pub host_lines: String,
}

impl SandboxNetwork {
    pub fn new(proxy_port: u16, upstreams: &[&Url]) -> Self {
        let own = Entrance { address: (Ipv4Addr::LOCALHOST, proxy_port).into(), upstream: None };
        let mut network = Self { entrances: vec![own], host_lines: String::new() };
        let mut upstreams = upstreams.to_vec();
        // An upstream that is given by its address has the first claim to that address.
        upstreams.sort_by_key(|url| url.domain().is_some());
        let mut names = Vec::new();
        for url in upstreams {
            match url.host() {
                Some(Host::Ipv4(address)) if address.is_loopback() => network.listen(address.into(), url),
                Some(Host::Ipv6(address)) if address.is_loopback() => network.listen(address.into(), url),
                Some(Host::Domain(_)) if is_loopback(url) => {
                    network.listen(Ipv4Addr::LOCALHOST.into(), url);
                    network.listen(Ipv6Addr::LOCALHOST.into(), url);
                }
                // A higher port is left alone. Listening on it, at any address, would stop a server in the sandbox from
                // listening on that port at all addresses.
                Some(Host::Domain(name)) if port_of(url) < FIRST_UNPRIVILEGED_PORT => {
                    let index = names.iter().position(|known| *known == name).unwrap_or(names.len());
                    let address = Ipv4Addr::from_bits(FIRST_NAMED_ADDRESS.to_bits() + index as u32);
                    if index == names.len() {
                        names.push(name);
                        network.host_lines += &format!("{address} {name}\n");
                    }
                    network.listen(address.into(), url);
                }
                _ => {}
            }
        }
        network
    }

    pub fn of(plan: &SandboxPlan) -> Self {
        Self::new(plan.port(), &Vec::from_iter(plan.upstreams.iter().map(|upstream| &upstream.base_url)))
    }

    fn listen(&mut self, address: IpAddr, upstream: &Url) {
        let address = SocketAddr::new(address, port_of(upstream));
        if self.entrances.iter().all(|entrance| entrance.address != address) {
            self.entrances.push(Entrance { address, upstream: Some(upstream.clone()) });
        }
    }
}

/// Returns whether two URLs name the same host and port, however they spell the host.
pub(crate) fn is_same_server(one: &Url, other: &Url) -> bool {
    let is_localhost = |name: &Url, address: &Url| bare_host(name) == "localhost" && is_loopback(address);
    port_of(one) == port_of(other)
        && (bare_host(one) == bare_host(other) || is_localhost(one, other) || is_localhost(other, one))
}

/// Returns a URL's host as a certificate names it, with no brackets and no final dot.
pub(crate) fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_start_matches('[').trim_end_matches([']', '.'])
}

pub(crate) fn host_and_port(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), port_of(url))
}

fn port_of(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_upstream_gets_an_address_unless_that_would_take_a_port_from_the_sandbox() {
        let urls = "http://localhost:3000 http://127.0.0.1:3000/api https://a.example/api https://a.example \
            http://a.example https://b.example https://c.example:8443 https://192.0.2.1 http://127.0.0.1:7411";
        let urls = Vec::from_iter(urls.split(' ').map(|url| Url::parse(url).unwrap()));
        let network = SandboxNetwork::new(7411, &Vec::from_iter(&urls));
        let describe = |entrance: &Entrance| {
            format!("{} {}", entrance.address, entrance.upstream.as_ref().map_or("proxy", bare_host))
        };
        let expected = [
            "127.0.0.1:7411 proxy",
            "127.0.0.1:3000 127.0.0.1",
            "[::1]:3000 localhost",
            "127.74.0.1:443 a.example",
            "127.74.0.1:80 a.example",
            "127.74.0.2:443 b.example",
        ];
        assert_eq!(Vec::from_iter(network.entrances.iter().map(describe)), expected);
        assert_eq!(network.host_lines, "127.74.0.1 a.example\n127.74.0.2 b.example\n");
    }
}

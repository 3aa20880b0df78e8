//! Reaches the hosts that the policy lists under `sandbox.hosts`. Their traffic is not inspected.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use trainstop_core::policy::is_loopback;
use trainstop_mcp::transfer;
use url::{Host, Url};

use super::gate_link::GateLink;
use super::refusal::ProxyRefusal;
use super::relay;
use crate::http1::{ProgramResponse, RequestHead};
use crate::network::host_and_port;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens the far end of a tunnel to a listed host.
pub(super) async fn connect(origin: &Url, gate: Option<&GateLink>) -> Result<TcpStream, ProxyRefusal> {
    let addresses = record_and_resolve(origin, gate).await?;
    let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(addresses.as_slice())).await;
    let server = connected.map_err(ProxyRefusal::unreachable)?.map_err(ProxyRefusal::unreachable)?;
    server.set_nodelay(true).map_err(ProxyRefusal::unreachable)?;
    Ok(server)
}

/// Sends one plain HTTP request to a listed host.
pub(super) async fn send(
    origin: &Url,
    head: &RequestHead,
    body: Option<reqwest::Body>,
    gate: Option<&GateLink>,
) -> Result<ProgramResponse, ProxyRefusal> {
    let addresses = record_and_resolve(origin, gate).await?;
    let client = relay::client_builder(origin).resolve_to_addrs(origin.host_str().unwrap_or_default(), &addresses);
    let client = client.build().map_err(|error| ProxyRefusal::unreachable(transfer::cause(error)))?;
    relay::send(&client, origin, head, body).await
}

pub(super) fn refuse_unlisted(origin: &Url) -> ProxyRefusal {
    ProxyRefusal::logged(StatusCode::FORBIDDEN, origin, "the policy does not list it under `sandbox.hosts`")
}

/// Returns the addresses to connect to. The gate is asked first, because even looking up a name sends it out. The name
/// is resolved only once, so the proxy connects to the same addresses that it checked.
async fn record_and_resolve(origin: &Url, gate: Option<&GateLink>) -> Result<Vec<SocketAddr>, ProxyRefusal> {
    if let Some(gate) = gate {
        gate.record_tunnel(origin).await?;
    }
    let found = timeout(CONNECT_TIMEOUT, lookup_host(host_and_port(origin))).await;
    let addresses = Vec::from_iter(found.map_err(ProxyRefusal::unreachable)?.map_err(ProxyRefusal::unreachable)?);
    let is_a_name = matches!(origin.host(), Some(Host::Domain(_))) && !is_loopback(origin);
    if is_a_name && addresses.iter().any(|address| is_local_address(address.ip())) {
        let why = "the name leads to a loopback or link-local address, and those must be listed as such";
        return Err(ProxyRefusal::logged(StatusCode::FORBIDDEN, origin, why));
    }
    Ok(addresses)
}

/// Returns whether the address is a loopback, link-local or unspecified address.
fn is_local_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_link_local() || address.is_unspecified(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified(),
    }
}

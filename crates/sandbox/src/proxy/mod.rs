//! Implements the HTTP proxy that is a sandbox's only access to the network. It runs outside the sandbox, and decides
//! only which way a request goes:
//!
//! | Destination | Way |
//! |---|---|
//! | The gate | It is relayed unchanged, or refused if the sandbox runs a coding agent's commands. |
//! | An upstream that has `proxy` | It is inspected: TLS ends here, and the gate gets each request as a call. |
//! | A host in `sandbox.hosts` | The gate records it, and then the proxy connects to that host. |
//! | Any other host | It is inspected, so that the gate can record it, and refuse or hold it. |
//!
//! A child of the gate cannot reach the gate. It reaches the hosts in its `sandbox.hosts`, and nothing else.

mod gate_link;
mod inspect;
mod listed;
mod refusal;
mod relay;

use std::io;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use futures_util::future::join_all;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use trainstop_core::policy::{AllowedHostNames, is_loopback};
use url::Url;

pub(crate) use self::gate_link::GateLink;
pub(crate) use self::inspect::Inspector;
use self::inspect::TunnelKind;
use self::refusal::ProxyRefusal;
pub(crate) use self::refusal::RefusalLog;
use crate::http1::{ConnectionEnd, ProgramConnection, ProgramResponse, RequestHead};
use crate::network::{Entrance, is_same_server};
use crate::plan::SandboxPlan;

/// The most connections that are served at once. Further ones wait.
const MAX_CONNECTIONS: usize = 512;

pub(crate) struct Proxy {
    hosts: AllowedHostNames,
    /// The base URLs of the upstreams that have `proxy`.
    upstreams: Vec<Url>,
    /// The proxy's own address inside the sandbox. Requests that are addressed to it are relayed to the gate.
    own: Url,
    /// This is `None` if the program may not reach the gate.
    inspector: Option<Inspector>,
    /// The loopback ports to which nothing is relayed, because a gate's API and pages are there.
    closed_ports: Vec<u16>,
}

/// The way that a request or a tunnel takes.
enum ProxyWay<'a> {
    Gate(&'a GateLink),
    Inspected(&'a Inspector),
    Listed,
    Refused,
    Closed,
}

/// What a connection to the proxy's port becomes after a `CONNECT`.
enum OpenedTunnel<'a> {
    Inspected(&'a Inspector, Url),
    Listed(TcpStream),
}

impl Proxy {
    pub fn new(plan: &SandboxPlan, inspector: Option<Inspector>) -> io::Result<Self> {
        let upstreams = plan.upstreams.iter().map(|upstream| upstream.base_url.clone()).collect();
        let own = plan.proxy_url().parse().map_err(io::Error::other)?;
        Ok(Self { hosts: plan.hosts.clone(), upstreams, own, inspector, closed_ports: Vec::new() })
    }

    /// Refuses whatever is addressed to these loopback ports, even if the policy lists them.
    pub fn closed_to(self, gate_ports: &[u16]) -> Self {
        Self { closed_ports: gate_ports.to_vec(), ..self }
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(self, listeners: Vec<(TcpListener, Entrance)>) {
        let (proxy, slots) = (&Arc::new(self), &Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let accept = |(mut listener, entrance): (TcpListener, Entrance)| async move {
            loop {
                let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
                let Ok(slot) = slots.clone().acquire_owned().await else { return };
                let (proxy, upstream) = (proxy.clone(), entrance.upstream.clone());
                tokio::spawn(async move {
                    proxy.serve_connection(stream, upstream).await;
                    drop(slot);
                });
            }
        };
        join_all(listeners.into_iter().map(accept)).await;
    }

    /// Serves a connection to the address of `upstream`, or to the proxy's port if that is `None`.
    async fn serve_connection(&self, mut stream: TcpStream, upstream: Option<Url>) {
        // A failure to set this option only adds latency, so the error is ignored.
        drop(stream.set_nodelay(true));
        let (reader, writer) = stream.split();
        let connection = ProgramConnection::new(reader, writer);
        let served = match upstream.zip(self.inspector.as_ref()) {
            Some((upstream, inspector)) => inspector.serve(connection, upstream, TunnelKind::Direct).await,
            None => self.serve_proxy_port(connection).await,
        };
        if served.is_err() {
            // With this option, closing the connection resets it.
            drop(stream.set_zero_linger());
        }
    }

    async fn serve_proxy_port(&self, mut connection: ProgramConnection<'_>) -> io::Result<()> {
        match self.serve_until_tunnel(&mut connection).await {
            Ok(OpenedTunnel::Inspected(inspector, origin)) => {
                inspector.serve(connection, origin, TunnelKind::Connect).await
            }
            Ok(OpenedTunnel::Listed(mut server)) => {
                copy_bidirectional(&mut connection.into_stream(), &mut server).await.map(drop)
            }
            Err(end) => {
                let line = if let ConnectionEnd::Fault(fault) = &end { fault.line.as_ref() } else { None };
                let origin = line.and_then(|line| line.origin.as_ref()).unwrap_or(&self.own).clone();
                inspect::end_connection(connection, end, &origin, self.gate()).await
            }
        }
    }

    async fn serve_until_tunnel(
        &self,
        connection: &mut ProgramConnection<'_>,
    ) -> Result<OpenedTunnel<'_>, ConnectionEnd> {
        loop {
            let head = connection.next_head().await?;
            let origin = head.line.origin.as_ref().unwrap_or(&self.own);
            if head.line.method != Method::CONNECT {
                connection.exchange(&head, |body| self.respond(origin, &head, body)).await?;
                continue;
            }
            let opened = match self.way_to(origin) {
                // Some clients use CONNECT even for plain HTTP, so this loop serves the requests in the tunnel too.
                ProxyWay::Gate(_) => Ok(None),
                ProxyWay::Inspected(inspector) => Ok(Some(OpenedTunnel::Inspected(inspector, origin.clone()))),
                ProxyWay::Listed => connection
                    .while_open(listed::connect(origin, self.gate()))
                    .await?
                    .map(OpenedTunnel::Listed)
                    .map(Some),
                ProxyWay::Refused => Err(listed::refuse_unlisted(origin)),
                ProxyWay::Closed => Err(refuse_closed(origin)),
            };
            match opened {
                Ok(tunnel) => {
                    connection.accept_tunnel().await?;
                    if let Some(tunnel) = tunnel {
                        return Ok(tunnel);
                    }
                }
                Err(refusal) => {
                    connection.send_last(refusal.as_text()).await?;
                    return Err(ConnectionEnd::Finished);
                }
            }
        }
    }

    async fn respond(&self, origin: &Url, head: &RequestHead, body: Option<reqwest::Body>) -> ProgramResponse {
        let relayed = match self.way_to(origin) {
            ProxyWay::Gate(gate) => gate.relay(head, body).await,
            ProxyWay::Inspected(inspector) => return inspector.gate.forward(origin, head, body).await,
            ProxyWay::Listed => listed::send(origin, head, body, self.gate()).await,
            ProxyWay::Refused => Err(listed::refuse_unlisted(origin)),
            ProxyWay::Closed => Err(refuse_closed(origin)),
        };
        relayed.unwrap_or_else(|refusal| refusal.as_text())
    }

    fn way_to(&self, origin: &Url) -> ProxyWay<'_> {
        let is_upstream = self.upstreams.iter().any(|upstream| is_same_server(upstream, origin));
        let is_closed = origin.port_or_known_default().is_some_and(|port| self.closed_ports.contains(&port));
        match &self.inspector {
            _ if is_closed && is_loopback(origin) => ProxyWay::Closed,
            Some(inspector) if is_loopback(origin) && origin.port() == self.own.port() => {
                ProxyWay::Gate(&inspector.gate)
            }
            Some(inspector) if is_upstream => ProxyWay::Inspected(inspector),
            _ if self.hosts.contains(origin) => ProxyWay::Listed,
            Some(inspector) => ProxyWay::Inspected(inspector),
            None => ProxyWay::Refused,
        }
    }

    fn gate(&self) -> Option<&GateLink> {
        self.inspector.as_ref().map(|inspector| &inspector.gate)
    }
}

fn refuse_closed(origin: &Url) -> ProxyRefusal {
    ProxyRefusal::logged(StatusCode::FORBIDDEN, origin, "a confined command cannot reach the gate's API or pages")
}

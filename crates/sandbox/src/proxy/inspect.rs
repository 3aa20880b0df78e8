//! Serves a connection whose requests all go to the gate as calls. The connection may carry plain HTTP or TLS.

use std::io;
use std::time::{Duration, SystemTime};

use axum::http::{Method, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::server::Acceptor;
use url::Url;

use super::gate_link::GateLink;
use super::refusal::{ProxyRefusal, printable};
use crate::authority::{CertificateAuthority, TLS_PROTOCOLS};
use crate::http1::{ConnectionEnd, ProgramConnection, RequestFault};
use crate::network::{bare_host, host_and_port};

/// How long a program may take to start speaking in a tunnel, and then to finish a TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// The first byte of a TLS handshake. No HTTP request starts with it.
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

pub(crate) struct Inspector {
    pub gate: GateLink,
    pub authority: CertificateAuthority,
}

/// Says how a program reached an inspected connection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TunnelKind {
    /// It sent `CONNECT` to the proxy's port.
    Connect,
    /// It connected to the upstream's own address inside the sandbox.
    Direct,
}

/// The reason why a TLS handshake did not finish.
enum HandshakeFailure {
    /// The program does not speak HTTP/1.1 over TLS. This holds the clause of the fault.
    Unusable(&'static str),
    /// The program gave up, usually because it does not trust the sandbox's authority.
    Abandoned(io::Error),
}

impl Inspector {
    /// Serves a connection to the host and port of `target`. Fails if the connection must be reset.
    pub(super) async fn serve(
        &self,
        mut connection: ProgramConnection<'_>,
        target: Url,
        kind: TunnelKind,
    ) -> io::Result<()> {
        // Silence in a tunnel means a protocol in which the server speaks first. On a direct connection, it means only
        // that a connection pool has opened a spare one.
        let first_byte = match kind {
            TunnelKind::Connect => timeout(HANDSHAKE_TIMEOUT, connection.peek()).await,
            TunnelKind::Direct => Ok(connection.peek().await),
        };
        match first_byte {
            Ok(None) => Ok(()),
            Ok(Some(TLS_HANDSHAKE_BYTE)) => self.serve_tls(connection, &with_scheme("https", &target)?).await,
            Ok(Some(_)) => self.serve_requests(connection, &with_scheme("http", &target)?, None).await,
            Err(_) => {
                let fault = RequestFault::without_line("it sent neither HTTP nor TLS");
                end_connection(connection, ConnectionEnd::Fault(fault), &target, Some(&self.gate)).await
            }
        }
    }

    async fn serve_tls(&self, connection: ProgramConnection<'_>, origin: &Url) -> io::Result<()> {
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.shake_hands(connection.into_stream(), origin)).await;
        match handshake.unwrap_or(Err(HandshakeFailure::Unusable("it did not finish its TLS handshake"))) {
            Ok((connection, fault)) => return self.serve_requests(connection, origin, fault).await,
            Err(HandshakeFailure::Unusable(clause)) => {
                self.gate.record_fault(origin, &RequestFault::without_line(clause)).await;
            }
            Err(HandshakeFailure::Abandoned(cause)) => tracing::warn!(
                "a program gave up its TLS handshake with {}: {}. It must trust the certificates in $SSL_CERT_FILE",
                host_and_port(origin),
                printable(&cause.to_string())
            ),
        }
        Ok(())
    }

    /// Returns the connection inside TLS, and the clause of a fault if the handshake named another host than `origin`.
    /// Such a handshake is completed, because only then can the program be told why it is refused.
    async fn shake_hands<'a>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'a,
        origin: &Url,
    ) -> Result<(ProgramConnection<'a>, Option<&'static str>), HandshakeFailure> {
        let started = LazyConfigAcceptor::new(Acceptor::default(), stream).await;
        let started = started.map_err(|_| HandshakeFailure::Unusable("its TLS handshake is malformed"))?;
        let (hello, host) = (started.client_hello(), bare_host(origin));
        if hello.alpn().is_some_and(|mut offered| !offered.any(|protocol| TLS_PROTOCOLS.contains(&protocol))) {
            return Err(HandshakeFailure::Unusable("its TLS handshake does not offer HTTP/1.1"));
        }
        let named = hello.server_name().map_or(host, |name| name.trim_end_matches('.'));
        let fault =
            (!named.eq_ignore_ascii_case(host)).then_some("its TLS handshake names another host than its connection");
        let config = self.authority.config_for(named, SystemTime::now()).map_err(HandshakeFailure::Abandoned)?;
        let (reader, writer) =
            tokio::io::split(started.into_stream(config).await.map_err(HandshakeFailure::Abandoned)?);
        Ok((ProgramConnection::new(reader, writer), fault))
    }

    /// Forwards each request to the gate. If the connection has a `fault`, its first request is refused for that.
    async fn serve_requests(
        &self,
        mut connection: ProgramConnection<'_>,
        origin: &Url,
        fault: Option<&'static str>,
    ) -> io::Result<()> {
        loop {
            if let Err(end) = self.serve_request(&mut connection, origin, fault).await {
                return end_connection(connection, end, origin, Some(&self.gate)).await;
            }
        }
    }

    async fn serve_request(
        &self,
        connection: &mut ProgramConnection<'_>,
        origin: &Url,
        fault: Option<&'static str>,
    ) -> Result<(), ConnectionEnd> {
        let head = connection.next_head().await?;
        let is_nested = head.line.method == Method::CONNECT;
        let is_for_another = head.line.origin.as_ref().is_some_and(|named| named != origin);
        let fault = fault
            .or(is_nested.then_some("it is a CONNECT inside a tunnel"))
            .or(is_for_another.then_some("its URL names another origin than its connection"));
        if let Some(clause) = fault {
            return Err(ConnectionEnd::Fault(RequestFault::of(&head.line, clause)));
        }
        connection.exchange(&head, |body| self.gate.forward(origin, &head, body)).await
    }
}

/// Ends a connection to `origin`. A fault is first recorded, if there is a gate, and refused in words. Fails if the
/// connection must be reset.
pub(super) async fn end_connection(
    mut connection: ProgramConnection<'_>,
    end: ConnectionEnd,
    origin: &Url,
    gate: Option<&GateLink>,
) -> io::Result<()> {
    match end {
        ConnectionEnd::Finished => {}
        ConnectionEnd::Broken => return Err(io::ErrorKind::ConnectionAborted.into()),
        ConnectionEnd::Fault(fault) => {
            let response = match gate {
                Some(gate) => gate.record_fault(origin, &fault).await,
                None => ProxyRefusal::logged(StatusCode::BAD_REQUEST, origin, fault.clause).as_text(),
            };
            connection.send_last(response).await?;
        }
    }
    connection.close().await;
    Ok(())
}

/// Returns the origin that has this scheme, and the host and port of `target`.
fn with_scheme(scheme: &str, target: &Url) -> io::Result<Url> {
    format!("{scheme}://{}", host_and_port(target)).parse().map_err(io::Error::other)
}

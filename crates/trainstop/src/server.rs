//! The HTTP server accepts connections, routes their requests to the API, MCP, proxy and web doors, and shuts down together
//! with the gate.

mod connections;
mod descriptors;
mod local_sockets;
mod request_limits;

use std::time::Duration;

use axum::middleware::{from_fn_with_state, map_request};
use axum::routing::post;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::either::Either;
use trainstop_engine::{ConfinementPlaces, Gate};

use self::connections::OpenConnections;
use self::local_sockets::LocalSockets;
use crate::door::Door;
use crate::tls::ServerTls;
use crate::{api, mcp, proxy, web};

/// How long a connection may stay open without sending the complete headers of a request. Clients' connection pools
/// drop an idle connection sooner, so they do not reuse one that the server is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long clients are given to read their last responses after the gate has stopped.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// The maximum size of a connection's buffer. A request's first line and headers must fit in the buffer.
const MAX_HEADER_BYTES: usize = 32 << 10;

/// Serves requests until the future `stop` completes, and then lets the calls in flight finish. `places` is `None` for a
/// gate that never confines an agent.
pub async fn serve(
    gate: Gate,
    mut listener: TcpListener,
    places: Option<ConfinementPlaces>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let opened = ServerTls::from_policy(gate.policy()).and_then(|tls| Ok((tls, LocalSockets::new(&gate, places)?)));
    let (mut tls, mut local_sockets) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            gate.stop().await;
            return Err(error);
        }
    };
    gate.set_address(format!("http://{}", listener.local_addr()?).parse()?);
    let door = Door { gate: gate.clone(), address: listener.local_addr()?, has_tls: tls.is_some() };
    let challenges = from_fn_with_state(door.clone(), api::discovery::complete_challenge);
    let routes = api::routes().route("/v1/sandbox/requests", post(proxy::request));
    let mcp = mcp::handlers(door.clone());
    let routes = routes.route("/mcp", mcp.clone()).route("/mcp/", mcp).layer(challenges).merge(
        web::routes()
            .route_layer(map_request(request_limits::mark_page))
            .route_layer(from_fn_with_state(door.clone(), web::sync_policy)),
    );
    let service = TowerToHyperService::new(routes.with_state(door));
    let max_connections = descriptors::raise_limit();
    gate.set_max_connections(max_connections);
    let (connections, shutdown) = (OpenConnections::new(max_connections), GracefulShutdown::new());
    let accepting = async {
        loop {
            let (stream, tls) = tokio::select! {
                (stream, _) = Listener::accept(&mut listener) => {
                    // A failure to set this option only adds latency, so the error is ignored.
                    drop(stream.set_nodelay(true));
                    (Either::Left(stream), tls.as_mut().map(|tls| tls.acceptor(gate.policy())))
                }
                stream = local_sockets.accept() => (Either::Right(stream), None),
            };
            let connection = connections.add().await;
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
            // Without vectored writes, a response may be copied into a buffer that stays at that size for as long as
            // the connection lasts.
            http.writev(true);
            let watcher = shutdown.watcher();
            let (routes, gate, own) = (service.clone(), gate.clone(), connection.clone());
            let service = service_fn(move |request| {
                request_limits::handle_request(&routes, request, gate.admission(), own.clone())
            });
            let serving = async move {
                let stream = match tls {
                    Some(tls) => Either::Left(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?),
                    None => Either::Right(stream),
                };
                watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.ok()
            };
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = serving => {}
                    () = connection.evicted() => {}
                }
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = stop => {}
    }
    drop((listener, local_sockets));
    gate.stop().await;
    drop(timeout(SHUTDOWN_GRACE, shutdown.shutdown()).await);
    Ok(())
}

//! The HTTP server: it accepts connections for the doors, and winds them down with the gate.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use axum::routing::post;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::either::Either;
use trainstop_gate::Gate;

use crate::tls::Tls;
use crate::{api, mcp, web};

/// How long a connection may go without a whole request's headers. Clients' pools give up on one sooner.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long callers get to take their last answers, once the gate has stopped.
const FAREWELL: Duration = Duration::from_secs(3);

/// Any more wait in the listener's queue.
const MAX_CONNECTIONS: usize = 16_384;

/// What every handler is given.
#[derive(Clone)]
pub struct Door {
    pub gate: Gate,
    pub address: SocketAddr,
    pub mcp: Arc<mcp::InProgress>,
}

/// Serves until `stop` ends, then lets the calls in flight finish.
pub async fn serve(gate: Gate, mut listener: TcpListener, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut tls = match Tls::of(gate.policy()) {
        Ok(tls) => tls,
        Err(error) => {
            gate.stop().await;
            return Err(error);
        }
    };
    gate.listens_at(format!("http://{}", listener.local_addr()?).parse()?);
    let door = Door { gate: gate.clone(), address: listener.local_addr()?, mcp: Arc::default() };
    let challenges = from_fn_with_state(door.clone(), api::discovery::complete_challenge);
    let routes = api::routes()
        .route("/mcp", post(mcp::post).get(mcp::get))
        .layer(challenges)
        .merge(web::routes().route_layer(from_fn_with_state(door.clone(), web::keep_up)));
    let service = TowerToHyperService::new(routes.with_state(door));
    let connections = GracefulShutdown::new();
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accepting = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            let (stream, _) = Listener::accept(&mut listener).await;
            // It only costs latency if this fails.
            drop(stream.set_nodelay(true));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            let (watcher, service, tls) =
                (connections.watcher(), service.clone(), tls.as_mut().map(|tls| tls.acceptor(gate.policy())));
            tokio::spawn(async move {
                let _place = place;
                let stream = match tls {
                    Some(tls) => Either::Left(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?),
                    None => Either::Right(stream),
                };
                watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.ok()
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = stop => {}
    }
    drop(listener);
    gate.stop().await;
    drop(timeout(FAREWELL, connections.shutdown()).await);
    Ok(())
}

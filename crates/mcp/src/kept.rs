//! Keeps connections to an upstream open between calls, without risking a call on one that the server is closing.
//!
//! If a server closes an idle connection just as a request arrives, nothing shows whether it acted, and the call's outcome
//! is unknown. So a connection that has been idle first carries a *probe*, a request that does nothing. The answer shows
//! that the connection is open, and restarts the server's idle timer. That costs one round trip, where a new connection
//! with TLS costs two or three. The call itself is still sent only once.
//!
//! The HTTP library does not let a caller choose a pooled connection. Each kept connection therefore has a client of its
//! own, called a *lane*. A request holds its lane until the head of its response arrives.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use http::Version;
use http::header::CONNECTION;
use reqwest::{Client, ClientBuilder, Request, Response};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;
use tower::BoxError;
use tower::util::MapFutureLayer;

use crate::transfer::{self, SAFE_IDLE_TIME};

/// The number of connections that are kept. When all are busy, a request uses a connection that is not kept.
const LANES: usize = 4;
/// How long a connection is kept. Address translation in a network tends to forget a connection after a few minutes.
const KEEP_FOR: Duration = Duration::from_secs(120);
/// How long a probe may take. Its connection is then given up.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_PROBE_ANSWER_BYTES: usize = 64 << 10;
/// The number of probes in a row that may cost their connection. The gate then stops keeping connections to the server.
const MAX_FUTILE_PROBES: u32 = 3;
/// How long that lasts.
const GIVE_UP_FOR: Duration = Duration::from_secs(600);

/// The HTTP clients for one upstream.
pub struct KeptConnections {
    lanes: Vec<Lane>,
    /// The client that reuses a connection only within [`SAFE_IDLE_TIME`].
    unkept: Client,
    history: SharedHistory,
}

/// The right to send one request, on a connection that the server has just used or on a new one.
pub struct ReadyConnection {
    client: Client,
    /// The hold on the lane, unless the client is the one that keeps no connections.
    last_taken_at: Option<OwnedMutexGuard<Option<Instant>>>,
    /// The server's history, if the connection has just answered a probe.
    probed: Option<SharedHistory>,
}

type SharedHistory = Arc<std::sync::Mutex<ProbeHistory>>;

/// What the server has done with probes so far.
#[derive(Default)]
struct ProbeHistory {
    /// Whether a connection has been seen to outlast a probe. Some servers close it after their answer, without saying so.
    is_trusted: bool,
    futile_probes: u32,
    given_up_at: Option<Instant>,
}

/// What became of a probe.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProbeResult {
    Answered,
    /// The connection had been closed. That is the server's right, and costs next to nothing.
    FoundClosed,
    /// The probe cost its connection, by timing out or by making the server close it.
    Futile,
}

/// A client whose pool holds at most one connection.
struct Lane {
    client: Client,
    /// When the last request took its connection from the pool. Whatever is in the pool has been idle for no longer.
    last_taken_at: Arc<Mutex<Option<Instant>>>,
    /// While this is set, the client opens no connection. A probe on a new connection would only add a round trip.
    is_probing: Arc<AtomicBool>,
}

impl KeptConnections {
    /// Builds the clients. `build` is given a function that makes a lane's changes to a builder from
    /// [`transfer::client_builder`].
    pub fn new<E>(
        mut build: impl FnMut(&dyn Fn(ClientBuilder) -> ClientBuilder) -> Result<Client, E>,
    ) -> Result<Self, E> {
        let lane = |_| {
            let is_probing = Arc::<AtomicBool>::default();
            let client = build(&|builder| for_lane(builder, is_probing.clone()))?;
            Ok(Lane { client, last_taken_at: Arc::default(), is_probing })
        };
        let lanes = (0..LANES).map(lane).collect::<Result<_, E>>()?;
        Ok(Self { lanes, unkept: build(&|builder| builder)?, history: Default::default() })
    }

    /// Returns the client with which to build requests, and to send those that are too rare to keep a connection for.
    pub fn client(&self) -> &Client {
        &self.unkept
    }

    /// Gets a connection ready for one request. This can take a second, so check a permit and start a timeout only
    /// afterwards. `probe` must give a request to the same server that has no effect, or `None` if there is none.
    pub async fn get_ready(&self, probe: impl Fn() -> Option<Request>) -> ReadyConnection {
        let unkept = || ReadyConnection { client: self.unkept.clone(), last_taken_at: None, probed: None };
        let is_worthwhile =
            with_history(&self.history, |it| it.given_up_at.is_none_or(|at| at.elapsed() > GIVE_UP_FOR));
        let mut lanes = self.lanes.iter().filter(|_| is_worthwhile);
        let free = lanes.find_map(|lane| Some((lane, lane.last_taken_at.clone().try_lock_owned().ok()?)));
        let Some((lane, last_taken_at)) = free else { return unkept() };
        let mut probed = None;
        if last_taken_at.is_some_and(|at| at.elapsed() > SAFE_IDLE_TIME) {
            let Some(probes) = probe().zip(probe()) else { return unkept() };
            lane.is_probing.store(true, Ordering::SeqCst);
            let result = Box::pin(self.test_connection(&lane.client, probes)).await;
            probed = (result == ProbeResult::Answered).then(|| self.history.clone());
        }
        // The pool is now empty, or holds a connection that the server has just used.
        lane.is_probing.store(false, Ordering::SeqCst);
        ReadyConnection { client: lane.client.clone(), last_taken_at: Some(last_taken_at), probed }
    }

    /// Probes the client's connection, twice if the server is not trusted yet.
    async fn test_connection(&self, client: &Client, (first, second): (Request, Request)) -> ProbeResult {
        let is_trusted = with_history(&self.history, |history| history.is_trusted);
        let mut result = send_probe(client, first).await;
        if result == ProbeResult::Answered && !is_trusted && send_probe(client, second).await != ProbeResult::Answered {
            result = ProbeResult::Futile;
        }
        with_history(&self.history, |history| match result {
            ProbeResult::Answered => *history = ProbeHistory { is_trusted: true, ..ProbeHistory::default() },
            ProbeResult::FoundClosed => {}
            ProbeResult::Futile => {
                let futile_probes = history.futile_probes + 1;
                let given_up_at = (futile_probes >= MAX_FUTILE_PROBES).then(Instant::now);
                *history = ProbeHistory { is_trusted: false, futile_probes, given_up_at };
            }
        });
        result
    }
}

impl ReadyConnection {
    /// Sends the request once.
    pub async fn execute(mut self, request: Request) -> reqwest::Result<Response> {
        if let Some(last_taken_at) = &mut self.last_taken_at {
            **last_taken_at = Some(Instant::now());
        }
        let response = self.client.execute(request).await;
        if let Some(history) = self.probed.filter(|_| response.as_ref().is_err_and(|error| !error.is_connect())) {
            with_history(&history, |history| history.is_trusted = false);
        }
        response
    }
}

fn with_history<T>(history: &SharedHistory, use_it: impl FnOnce(&mut ProbeHistory) -> T) -> T {
    use_it(&mut history.lock().unwrap_or_else(PoisonError::into_inner))
}

async fn send_probe(client: &Client, probe: Request) -> ProbeResult {
    let probing = async {
        let Ok(response) = client.execute(probe).await else { return ProbeResult::FoundClosed };
        let is_closing = |value: &http::HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"close");
        let stays_open =
            response.version() >= Version::HTTP_11 && !response.headers().get(CONNECTION).is_some_and(is_closing);
        let is_read = transfer::body(response, MAX_PROBE_ANSWER_BYTES).await.is_ok();
        if is_read && stays_open { ProbeResult::Answered } else { ProbeResult::Futile }
    };
    let result = timeout(PROBE_TIMEOUT, probing).await.unwrap_or(ProbeResult::Futile);
    // The connection's own task puts it back in the pool.
    tokio::task::yield_now().await;
    result
}

fn for_lane(builder: ClientBuilder, is_probing: Arc<AtomicBool>) -> ClientBuilder {
    let unless_probing =
        MapFutureLayer::new(move |connecting| refuse_if(is_probing.load(Ordering::SeqCst), connecting));
    builder.pool_idle_timeout(KEEP_FOR).pool_max_idle_per_host(1).connector_layer(unless_probing)
}

async fn refuse_if<T>(is_refused: bool, connecting: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    if is_refused { Err("there is no open connection to probe".into()) } else { connecting.await }
}

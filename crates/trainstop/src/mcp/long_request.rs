//! This module runs a request that may take a long time. While the work runs, progress notifications and the upstream's
//! questions (such as elicitations) are forwarded to the client.
//!
//! A legacy client receives questions on the request's event stream. A modern client receives an `input_required`
//! result instead, and the work is parked until the client repeats the request with its answers. Parked work is not
//! polled, so it cannot dispatch a call.

use axum::response::Response;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use trainstop_core::base::json::digest_by_value;
use trainstop_core::{ActionId, Digest, Problem};
use trainstop_engine::Gate;
use trainstop_engine::client_channel::{ClientChannel, ClientEvent, Questions};
use trainstop_mcp::server::McpRequest;
use trainstop_mcp::wire;

use super::answer::{RpcAnswer, RpcResponse};
use super::peer::McpPeer;
use super::progress::ProgressCounter;
use super::run_scoped_map::{Expires, new_key};
use super::stream::{self, KEEP_ALIVE_INTERVAL, ResponseSender};
use super::{RpcResult, invalid_params, rpc_error};

/// The inputs to the function that does a request's work.
pub(super) struct RequestContext {
    pub peer: McpPeer,
    /// A handle to the gate whose calls reach this client over `channel`.
    pub gate: Gate,
    pub channel: ClientChannel,
    pub method: String,
    pub params: Map<String, Value>,
    /// The action to resume, if the client was sent a link to that action's page and is now repeating its request.
    pub linked: Option<ActionId>,
}

/// Work that is suspended until a modern client answers these questions.
pub(super) struct ParkedWork {
    exchange: RunningWork,
    questions: Questions,
}

/// A request's unfinished work, and the events that the work sends for the client.
struct RunningWork {
    work: BoxFuture<'static, RpcResult<RpcAnswer>>,
    events: mpsc::Receiver<ClientEvent>,
}

/// The contents of a `requestState`, which a modern client sends back to continue a request. The state is encrypted,
/// expires, and is valid only for the same run and the same request.
#[derive(Serialize, Deserialize)]
pub(super) enum RequestState {
    /// The key of the parked work. Resuming removes the work from the map, so the key can be used only once.
    Parked(String),
    Linked(ActionId),
}

/// Runs `work` for a request, and responds with its result. The work is dropped if the client cancels.
pub(super) async fn begin<F, T>(peer: McpPeer, mut request: McpRequest, work: fn(RequestContext) -> F) -> Response
where
    F: Future<Output = RpcResult<T>> + Send + 'static,
    T: Into<RpcAnswer> + 'static,
{
    stream::respond(|out| Box::pin(async move {
        let cancellation = peer.in_progress.cancellations.register(&peer.run.id, &peer.headers, &request.id);
        let result = tokio::select! {
            biased;
            () = cancellation.cancelled() => Err(wire::error_object(wire::INTERNAL_ERROR, "The client cancelled the request.")),
            result = run(&peer, &mut request, work, &out) => result,
        };
        Some(RpcResponse::new(&request, result))
    }))
    .await
}

/// Returns the text that binds a `requestState` to this run, method and arguments. The text is empty for a client that
/// is never sent a `requestState`, which saves hashing the arguments.
pub(super) fn state_binding(peer: &McpPeer, method: &str, params: &Map<String, Value>) -> String {
    if !peer.is_modern || peer.capabilities.as_object().is_none_or(Map::is_empty) {
        return String::new();
    }
    let asked = ["name", "uri", "arguments"].map(|key| params.get(key).map_or(Digest::default(), digest_by_value));
    format!("mcp {}", json!([peer.run.id, method, asked]))
}

/// Builds an `input_required` result, which asks a modern client to answer `questions` and repeat its request.
pub(super) fn input_required(
    gate: &Gate,
    purpose: &str,
    questions: Value,
    then: &RequestState,
) -> Result<Value, Problem> {
    Ok(
        json!({ "resultType": "input_required", "inputRequests": questions, "requestState": gate.sealer().seal_state(purpose, then)? }),
    )
}

/// Starts or resumes the work, and forwards its events to the client until the work finishes or is parked.
async fn run<F, T>(
    peer: &McpPeer,
    request: &mut McpRequest,
    work: fn(RequestContext) -> F,
    out: &ResponseSender,
) -> RpcResult<RpcAnswer>
where
    F: Future<Output = RpcResult<T>> + Send + 'static,
    T: Into<RpcAnswer> + 'static,
{
    let (door, purpose) = (&peer.door, state_binding(peer, &request.method, &request.params));
    let lapsed =
        || invalid_params("That `requestState` is not for this request, or has run out. Repeat the call without it.");
    let mut given = match request.params.remove("inputResponses") {
        Some(Value::Object(given)) if given.values().all(Value::is_object) => given,
        Some(_) => return Err(invalid_params("`inputResponses` must be an object of results.")),
        None => Map::new(),
    };
    let state = request.params.remove("requestState");
    let state = state.map(|state| {
        door.gate.sealer().unseal_state(&purpose, state.as_str().unwrap_or_default()).map_err(|_| lapsed())
    });
    let mut progress = ProgressCounter::new(request.meta("progressToken").filter(|_| peer.accepts_streams).cloned());
    let mut start = |linked| {
        let (channel, events) = ClientChannel::new(peer.capabilities.clone());
        let channel = ClientChannel {
            wants_progress: request.meta("progressToken").is_some(),
            log_level: peer.log_level,
            ..channel
        };
        let (gate, method, params) =
            (door.gate.with_client(channel.clone()), request.method.clone(), std::mem::take(&mut request.params));
        RunningWork {
            work: work(RequestContext { peer: peer.clone(), gate, channel, method, params, linked })
                .map_ok(T::into)
                .boxed(),
            events,
        }
    };
    let (mut exchange, mut next) = match state.transpose()? {
        None => (start(None), None),
        Some(RequestState::Linked(id)) => (start(Some(id)), None),
        Some(RequestState::Parked(key)) => {
            let ParkedWork { exchange, questions } =
                peer.in_progress.parked.take(&peer.run.id, &key).ok_or_else(lapsed)?;
            (exchange, (!questions.is_abandoned()).then_some(ClientEvent::Questions(questions)))
        }
    };
    let mut asking = FuturesUnordered::new();
    loop {
        match next.take() {
            Some(ClientEvent::Questions(questions)) if peer.is_modern => {
                if let Some(questions) = questions.answer(&mut given) {
                    let (key, open) = (new_key(), questions.open.clone().into());
                    peer.in_progress.parked.put(&peer.run.id, key.clone(), ParkedWork { exchange, questions });
                    return input_required(&door.gate, &purpose, open, &RequestState::Parked(key))
                        .map(RpcAnswer::from)
                        .map_err(rpc_error);
                }
            }
            Some(ClientEvent::Questions(questions)) => asking.push(ask_legacy_client(peer, questions, out).await),
            Some(event) => notify_client(peer, event, &mut progress, out).await,
            None => {}
        }
        tokio::select! {
            biased;
            Some(event) = exchange.events.recv() => next = Some(event),
            Some(()) = asking.next() => {}
            result = &mut exchange.work => {
                while let Ok(event) = exchange.events.try_recv() {
                    if matches!(event, ClientEvent::Notification(..)) {
                        notify_client(peer, event, &mut progress, out).await;
                    }
                }
                return result;
            }
            () = sleep(KEEP_ALIVE_INTERVAL) => next = Some(ClientEvent::Waiting),
        }
    }
}

/// Sends a notification or a keep-alive message to the client, if the client can receive it.
async fn notify_client(peer: &McpPeer, event: ClientEvent, progress: &mut ProgressCounter, out: &ResponseSender) {
    let message = match event {
        ClientEvent::Waiting if peer.accepts_streams => match progress.keep_alive() {
            None => return out.open().await,
            sign => sign,
        },
        ClientEvent::Notification("notifications/progress", params) => progress.forward_upstream(params),
        ClientEvent::Notification(method, params) if peer.accepts_streams => Some(wire::notification(method, params)),
        ClientEvent::Waiting | ClientEvent::Notification(..) | ClientEvent::Questions(_) => None,
    };
    if let Some(message) = message {
        out.send(message).await;
    }
}

/// Sends each question to a legacy client as a JSON-RPC request. The client responds to each in a separate POST. The
/// returned future waits for all the responses and passes them to the work.
async fn ask_legacy_client(
    peer: &McpPeer,
    questions: Questions,
    out: &ResponseSender,
) -> impl Future<Output = ()> + use<> {
    let mut answers = Vec::new();
    for (key, mut question) in questions.open.clone() {
        let (id, (asker, answer)) = (new_key(), oneshot::channel());
        peer.in_progress.questions.put(&peer.run.id, id.clone(), asker);
        let needs_id = |params: &&mut Value| params.get("url").is_some() && params.get("elicitationId").is_none();
        if let Some(params) = question.get_mut("params").filter(needs_id) {
            wire::insert(params, "elicitationId", id.as_str().into());
        }
        wire::insert(&mut question, "jsonrpc", "2.0".into());
        wire::insert(&mut question, "id", id.into());
        out.send(question).await;
        answers.push(answer.map(|answer| answer.map(|answer| (key, answer))));
    }
    async {
        if let Ok(answers) = try_join_all(answers).await {
            questions.answer(&mut Map::from_iter(answers));
        }
    }
}

impl Expires for ParkedWork {
    fn has_expired(&self) -> bool {
        self.questions.is_abandoned()
    }
}

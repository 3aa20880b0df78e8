//! Matches responses to requests on a connection where all requests share one stream of messages, as they do over stdio
//! and over the old HTTP+SSE transport.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::watchdog::{Watchdog, WatchedRequest};
use super::{ConnectionSignals, McpFailure, NotificationSink, PreparedRequest, not_received, timed_out};
use crate::error::TransferError;
use crate::memory::ResponseMemory;
use crate::message::ServerMessage;
use crate::timer::ResponseTimer;
use crate::wire;

/// How long a call that was abandoned and never answered is assumed to be still running in the server.
const ABANDONED_CALL_LIFETIME: Duration = Duration::from_secs(60 * 60);

pub(super) struct PendingRequests {
    /// The requests that are waiting for a response, by id. It becomes `None` when the server's stream ends.
    waiting: Mutex<Option<HashMap<u64, PendingRequest>>>,
    /// The calls whose callers stopped waiting. Each request id maps to the call's owner and the time when it was
    /// abandoned.
    abandoned: Mutex<HashMap<u64, (String, Instant)>>,
    pub signals: Arc<ConnectionSignals>,
    /// The memory that is reserved for an incoming message, until parsing shows which request the message answers.
    pub memory: ResponseMemory,
    pub watchdog: Watchdog,
}

struct PendingRequest {
    answer: oneshot::Sender<Result<ServerMessage, TransferError>>,
    memory: ResponseMemory,
    owner: String,
    /// The channel for the server's messages about this request. Only a call has one; the connection's own requests do
    /// not.
    sink: Option<NotificationSink>,
}

/// A guard that removes a request from the pending requests when its caller stops waiting, for any reason.
struct PendingRequestGuard<'a> {
    pending: &'a PendingRequests,
    id: u64,
    request: WatchedRequest,
}

impl PendingRequests {
    pub fn new(signals: Arc<ConnectionSignals>, memory: ResponseMemory) -> Self {
        let waiting = Some(HashMap::new()).into();
        Self { waiting, abandoned: Mutex::default(), signals, memory, watchdog: Watchdog::default() }
    }

    /// Has `send` send a request, and returns the JSON-RPC response to it.
    pub async fn exchange<F: Future<Output = Result<(), McpFailure>>>(
        &self,
        prepared: PreparedRequest,
        send: impl FnOnce(PreparedRequest) -> F,
    ) -> Result<ServerMessage, McpFailure> {
        let (id, deadline, (answer, answered)) = (prepared.id, prepared.deadline, oneshot::channel());
        let request = WatchedRequest { sent_at: Instant::now(), deadline, is_call: prepared.sink.is_some() };
        let (memory, owner, sink) = (prepared.memory.clone(), prepared.owner.clone(), prepared.sink.clone());
        self.waiting().as_mut().ok_or_else(not_running)?.insert(id, PendingRequest { answer, memory, owner, sink });
        self.watchdog.note_sent(request);
        let _registration = PendingRequestGuard { pending: self, id, request };
        let exchange = async {
            send(prepared).await?;
            let exited = |_| McpFailure::Doubtful("the server exited before it answered".to_owned());
            answered.await.map_err(exited)?.map_err(|error| not_received(error, Some(id)))
        };
        ResponseTimer::new(deadline, &self.memory).run(exchange).await.unwrap_or_else(|| Err(timed_out()))
    }

    /// Delivers one of the server's messages, and returns the response to send to the server, if one is due now.
    pub fn deliver(&self, message: ServerMessage) -> Option<Value> {
        let envelope = &message.envelope;
        if wire::method(envelope).is_some() {
            return self.signals.handle_message(envelope, self.sink_for(envelope).as_ref(), &self.memory);
        }
        self.settle(envelope.get("id").and_then(wire::request_number).unwrap_or_default(), Ok(message));
        None
    }

    /// Fails the request that an unparsable response belongs to. The raw text usually still contains the request's id,
    /// so that call can fail immediately instead of timing out.
    pub fn fail_matching_request(&self, unreadable: &[u8], error: TransferError) {
        if let TransferError::UnreadableResult { id, .. } = error {
            return self.settle(id, Err(error));
        }
        let numbers = unreadable.split(|byte| !byte.is_ascii_digit());
        let mut ids = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
        if let Some(id) = ids.find(|id| self.waiting().as_ref().is_some_and(|waiting| waiting.contains_key(id))) {
            self.settle(id, Err(error));
        }
    }

    /// Closes the connection, and fails every request that is still waiting.
    pub fn end(&self) {
        self.memory.release();
        self.signals.close();
        self.waiting().take();
    }

    fn settle(&self, id: u64, answer: Result<ServerMessage, TransferError>) {
        let waiter = self.waiting().as_mut().and_then(|waiting| waiting.remove(&id));
        let Some(waiter) = waiter else {
            let was_call = self.abandoned().remove(&id).is_some();
            return self.watchdog.note_answer(was_call);
        };
        self.watchdog.note_answer(waiter.sink.is_some());
        self.memory.transfer_to(&waiter.memory);
        drop(waiter.answer.send(answer));
    }

    /// Returns the sink of the call that a server's message concerns, if that call can be identified.
    ///
    /// A progress notification names its call. A request from the server does not, so it is passed on only if exactly
    /// one call is in flight and no abandoned call of another owner may still be running. Log messages are never passed
    /// on, because they could concern any call.
    fn sink_for(&self, message: &Value) -> Option<NotificationSink> {
        let waiting = self.waiting();
        let waiting = waiting.as_ref()?;
        if message.get("id").is_none() {
            return waiting.get(&wire::request_number(message.pointer("/params/progressToken")?)?)?.sink.clone();
        }
        let mut calls = waiting.values().filter_map(|waiter| Some((&waiter.owner, waiter.sink.as_ref()?)));
        let (owner, sink) = calls.next().filter(|_| calls.next().is_none())?;
        self.abandoned().values().all(|(other, _)| other == owner).then(|| sink.clone())
    }

    fn abandoned(&self) -> MutexGuard<'_, HashMap<u64, (String, Instant)>> {
        let mut abandoned = self.abandoned.lock().unwrap_or_else(PoisonError::into_inner);
        abandoned.retain(|_, (_, since)| since.elapsed() < ABANDONED_CALL_LIFETIME);
        abandoned
    }

    fn waiting(&self) -> MutexGuard<'_, Option<HashMap<u64, PendingRequest>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for PendingRequestGuard<'_> {
    fn drop(&mut self) {
        let mut waiting = self.pending.waiting();
        let unanswered = waiting.as_mut().and_then(|waiting| waiting.remove(&self.id));
        self.pending.watchdog.note_ended(self.request, unanswered.is_none());
        if let Some(PendingRequest { owner, sink: Some(_), .. }) = unanswered {
            self.pending.abandoned().insert(self.id, (owner, Instant::now()));
        }
    }
}

pub(super) fn not_running() -> McpFailure {
    McpFailure::NotSent("the server is not running".to_owned())
}

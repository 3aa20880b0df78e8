//! This module chooses the form of an MCP response. It sends plain JSON if the result is ready before any other
//! message, and otherwise sends a stream of server-sent events.

use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;

use super::answer::RpcResponse;

/// The longest that a response stays silent before a keep-alive is sent. Clients give up on a silent connection.
pub(super) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// The handle through which a request's work sends messages to the client ahead of the result.
pub(super) struct ResponseSender(mpsc::Sender<Event>);

impl ResponseSender {
    /// Starts the event stream without sending a message.
    pub async fn open(&self) {
        drop(self.0.send(Event::default().comment("waiting")).await);
    }

    pub async fn send(&self, message: Value) {
        drop(self.0.send(Event::default().data(message.to_string())).await);
    }
}

/// Runs `work` and returns its messages and result as an HTTP response. The response owns the work, so the work is
/// dropped when the client disconnects. If the work returns `None`, the stream ends without a result.
pub(super) async fn respond(work: impl FnOnce(ResponseSender) -> BoxFuture<'static, Option<RpcResponse>>) -> Response {
    let (sender, mut receiver) = mpsc::channel(1);
    let mut work = work(ResponseSender(sender.clone()));
    let (first, work) = tokio::select! {
        biased;
        first = receiver.recv() => (first, work),
        response = &mut work => match (response, receiver.is_empty()) {
            // Nearly every call ends here, having neither waited nor streamed.
            (Some(response), true) => return response.into_http(),
            (response, _) => (None, std::future::ready(response).boxed()),
        },
    };
    let working = async move {
        if let Some(text) = work.await.and_then(|response| serde_json::to_string(&response).ok()) {
            drop(sender.send(Event::default().data(text)).await);
        }
    };
    let silent = working.boxed().into_stream().filter_map(async |()| None);
    let later = stream::select(stream::poll_fn(move |context| receiver.poll_recv(context)), silent);
    let events = stream::iter(first).chain(later).map(Ok::<_, std::convert::Infallible>);
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL)))
        .into_response()
}

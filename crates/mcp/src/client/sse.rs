//! The client side of MCP's old HTTP+SSE transport. One event stream carries all of the server's messages, and its first
//! event names the URL to which the client posts its own.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::http::{HttpEndpoint, HttpTransport};
use super::pending::PendingRequests;
use super::{ConnectionSignals, McpFailure, PreparedRequest, timed_out};
use crate::error::TransferError;
use crate::memory::ResponseMemory;
use crate::message::ServerMessage;
use crate::transfer;

pub(super) struct SseTransport {
    /// The means to post a message. Its responses carry nothing but a status.
    pub posts: Arc<HttpTransport>,
    pending: Arc<PendingRequests>,
}

impl SseTransport {
    pub async fn open(
        remote: &HttpEndpoint,
        max_bytes: usize,
        (signals, memory): (Arc<ConnectionSignals>, ResponseMemory),
        deadline: Instant,
    ) -> Result<Self, McpFailure> {
        let opening = async {
            let stream = HttpTransport::new(remote.clone(), max_bytes, signals.clone()).open_stream(None).await?;
            let (tell, mut told) = oneshot::channel();
            let mut tell = Some(tell);
            let mut messages = transfer::observed_messages(stream, max_bytes, memory.clone(), move |event| {
                if let Some(tell) = tell.take_if(|_| event.event.as_deref() == Some("endpoint")) {
                    drop(tell.send(event.data.clone().unwrap_or_default()));
                }
            });
            let named = tokio::select! {
                named = &mut told => named.ok(),
                _ = messages.next() => told.try_recv().ok(),
            };
            let refusal = |why: &str| McpFailure::NotSent(format!("the server {why}"));
            let named =
                named.ok_or_else(|| refusal("named no URL for messages, so it may not use `transport: sse`"))?;
            // The credential goes with each message, so it must not be sent to another server.
            let url = remote.url.join(named.trim()).ok().filter(|url| url.origin() == remote.url.origin());
            Ok((url.ok_or_else(|| refusal("wants its messages sent to another server"))?, messages))
        };
        let (url, messages) = timeout_at(deadline, opening).await.map_err(|_| timed_out())??;
        let posts = Arc::new(HttpTransport::new(HttpEndpoint { url, ..remote.clone() }, max_bytes, signals.clone()));
        let pending = Arc::new(PendingRequests::new(signals, memory));
        tokio::spawn(read(messages, posts.clone(), pending.clone()));
        Ok(Self { posts, pending })
    }

    /// Sends a request once, and returns the JSON-RPC response to it.
    pub async fn exchange(&self, request: PreparedRequest) -> Result<ServerMessage, McpFailure> {
        self.pending.exchange(request, async |request| self.posts.post_request(request).await.map(drop)).await
    }
}

/// Delivers the server's messages until its stream ends or the connection is closed.
async fn read(
    mut messages: BoxStream<'static, Result<ServerMessage, TransferError>>,
    posts: Arc<HttpTransport>,
    pending: Arc<PendingRequests>,
) {
    loop {
        let message = tokio::select! {
            message = messages.next() => message,
            () = pending.signals.closed() => None,
        };
        match message {
            Some(Ok(message)) => {
                if let Some(answer) = pending.deliver(message) {
                    posts.send_best_effort(&answer).await;
                }
            }
            Some(Err(error @ TransferError::UnreadableResult { .. })) => pending.fail_matching_request(&[], error),
            Some(Err(_)) | None => return pending.end(),
        }
        pending.memory.release();
    }
}

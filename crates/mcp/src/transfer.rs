//! The client's side of Streamable HTTP: posting a message, and reading what comes back as JSON or as events.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("it is larger than {0} bytes (limits.result_bytes)")]
    TooLarge(usize),
    #[error("it is not JSON that can be read")]
    NotJson,
    #[error("the connection was lost")]
    Lost,
}

/// A client that sends each request once, to the address given: no proxy, no redirect, no retry.
pub fn client_builder(url: &Url) -> ClientBuilder {
    // Loading the system's roots takes longer than most calls, and fails on a machine that has none.
    let builder = if url.scheme() == "https" { Client::builder() } else { Client::builder().tls_certs_only([]) };
    builder
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(5))
        // A request that crossed with a server's closing of an idle connection would be in doubt, and no server
        // says when that will be. So a connection is used again only under a steady stream of calls.
        .pool_idle_timeout(Duration::from_millis(50))
        .user_agent(concat!("trainstop/", env!("CARGO_PKG_VERSION")))
}

/// Whether a server that answers so has not acted. 408 and 409 may come while it is still acting.
pub fn is_refusal(status: StatusCode) -> bool {
    status.is_client_error() && ![StatusCode::REQUEST_TIMEOUT, StatusCode::CONFLICT].contains(&status)
}

/// The whole body, if it is of at most `max_bytes`.
pub async fn body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, TransferError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|_| TransferError::Lost)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(TransferError::TooLarge(max_bytes));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub fn with_message(post: RequestBuilder, message: impl Into<reqwest::Body>) -> RequestBuilder {
    post.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json, text/event-stream").body(message)
}

pub fn is_event_stream(response: &Response) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"))
}

/// The messages of a response, each of at most `max_bytes`.
pub fn messages(response: Response, max_bytes: usize) -> BoxStream<'static, Result<Value, TransferError>> {
    if !is_event_stream(&response) {
        return stream::once(body(response, max_bytes)).try_filter_map(async |body| parse(&body)).boxed();
    }
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counter = unparsed.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|_| TransferError::Lost)?;
        if counter.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > max_bytes {
            return Err(TransferError::TooLarge(max_bytes));
        }
        Ok(chunk)
    });
    let events = sse_stream::SseByteStream::new(chunks).map(move |event| match event {
        Ok(event) => {
            unparsed.store(0, Ordering::Relaxed);
            parse(
                event
                    .data
                    .filter(|_| event.event.as_deref().is_none_or(|name| name == "message"))
                    .unwrap_or_default()
                    .as_bytes(),
            )
        }
        Err(_) if unparsed.load(Ordering::Relaxed) > max_bytes => Err(TransferError::TooLarge(max_bytes)),
        Err(_) => Err(TransferError::Lost),
    });
    events.filter_map(async |event| event.transpose()).boxed()
}

/// The innermost cause of a failed request. It leaves out the URL, which may hold a key.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map_or(String::new(), ToString::to_string)
}

fn parse(bytes: &[u8]) -> Result<Option<Value>, TransferError> {
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    serde_json::from_slice(bytes).map(Some).map_err(|_| TransferError::NotJson)
}

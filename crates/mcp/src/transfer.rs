//! HTTP client helpers: building a client that never retries, classifying statuses, and reading bodies of bounded size,
//! either whole or as a stream of MCP messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue};
use hyper::body::Bytes;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use sse_stream::Sse;
use url::Url;

pub use crate::error::TransferError;
use crate::memory::ResponseMemory;
use crate::message::{self, ServerMessage};

/// The content codings in IANA's registry that transform a body. Servers also send values that do not, such as `none`
/// and `UTF-8`, and those are ignored.
const CONTENT_CODINGS: [&str; 10] =
    ["aes128gcm", "br", "compress", "dcb", "dcz", "deflate", "exi", "gzip", "pack200-gzip", "zstd"];

/// How long a connection can be idle without any risk that the server is closing it.
pub(crate) const SAFE_IDLE_TIME: Duration = Duration::from_millis(50);

/// Returns a builder for an HTTP client that sends each request once, to the given address. The client takes no proxy
/// from the environment, follows no redirect and never retries.
pub fn client_builder(url: &Url) -> ClientBuilder {
    // The system's root certificates are loaded only for HTTPS. Loading them takes longer than most calls, and fails on
    // a machine that has none.
    if url.scheme() == "https" { tls_client_builder() } else { tls_client_builder().tls_certs_only([]) }
}

/// Works like [`client_builder`], for a client that trusts the system's root certificates and may be sent anywhere.
pub fn tls_client_builder() -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        // Servers are asked not to compress, because the HTTP library reads only the first member of a gzip stream. It
        // still decompresses the responses of servers that compress anyway.
        .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]))
        .connect_timeout(Duration::from_secs(5))
        // Idle connections are dropped quickly, so they are reused only under a steady stream of calls. If a server
        // closed an idle connection just as a request was sent, that request's outcome would be unknown.
        // `kept` holds connections for longer.
        .pool_idle_timeout(SAFE_IDLE_TIME)
        .user_agent(concat!("trainstop/", env!("CARGO_PKG_VERSION")))
}

/// The way in which a server refused a request without acting on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamRefusal {
    /// The server rejected the request, and is expected to reject it again.
    Final,
    /// The server answered HTTP 401, so it did not accept the request's credential.
    Unauthorized,
    /// The server answered HTTP 409. If the request was a resend, this may mean that the first attempt is still being
    /// processed.
    Conflict,
    /// The server answered HTTP 429, so the request may succeed later.
    Throttled,
}

/// Classifies an HTTP status as a refusal, or returns `None` if the server may have acted on the request. A 408 is not
/// a refusal, because it can arrive while the server is still acting.
pub fn refusal(status: StatusCode) -> Option<UpstreamRefusal> {
    match status {
        StatusCode::UNAUTHORIZED => Some(UpstreamRefusal::Unauthorized),
        StatusCode::CONFLICT => Some(UpstreamRefusal::Conflict),
        StatusCode::TOO_MANY_REQUESTS => Some(UpstreamRefusal::Throttled),
        StatusCode::REQUEST_TIMEOUT => None,
        _ => status.is_client_error().then_some(UpstreamRefusal::Final),
    }
}

/// Describes a response's status, and when to retry if the server says so: `HTTP 429 (try again after 30 seconds)`. The
/// description contains no text that the server chose.
pub fn describe_status(response: &Response) -> String {
    let status = response.status().as_u16();
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()).unwrap_or_default();
    // A retry is suggested only after a refusal. After any other status, it could repeat a side effect.
    let is_refusal = refusal(response.status()).is_some();
    match (retry_after.parse::<u64>(), httpdate::parse_http_date(retry_after)) {
        (Ok(seconds), _) if is_refusal => format!("HTTP {status} (try again after {seconds} seconds)"),
        (_, Ok(time)) if is_refusal => format!("HTTP {status} (try again after {})", httpdate::fmt_http_date(time)),
        _ => format!("HTTP {status}"),
    }
}

/// Reads the whole body, and fails if it is larger than `max_bytes` after decompression.
pub async fn body(response: Response, max_bytes: usize) -> Result<Vec<u8>, TransferError> {
    body_reserving_memory(response, max_bytes, None).await
}

/// Works like [`body`], but also waits to reserve memory in `memory` as the body grows.
pub async fn body_reserving_memory(
    mut response: Response,
    max_bytes: usize,
    memory: Option<&ResponseMemory>,
) -> Result<Vec<u8>, TransferError> {
    // Room that is reserved and never written to takes no memory.
    let mut body = Vec::with_capacity(response.content_length().map_or(0, |length| max_bytes.min(length as usize)));
    while let Some(chunk) = response.chunk().await.map_err(failed_read)? {
        require_known_encoding(response.headers())?;
        if body.len() + chunk.len() > max_bytes {
            return Err(TransferError::TooLarge(max_bytes));
        }
        if let Some(memory) = memory {
            memory.reserve_to_receive(body.len() + chunk.len()).await;
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Decodes a body with the charset in `content_type`, or as UTF-8 if none is given. Returns the original bytes as the
/// error if they are not valid in that charset. The HTTP library reports that case only by inserting a replacement
/// character.
pub async fn text(bytes: Vec<u8>, content_type: &str) -> Result<String, Vec<u8>> {
    let bytes = Bytes::from(bytes);
    let Ok(response) = http::Response::builder().header(CONTENT_TYPE, content_type).body(bytes.clone()) else {
        return Err(bytes.into());
    };
    match Response::from(response).text().await {
        Ok(text) if !text.contains(char::REPLACEMENT_CHARACTER) || bytes.ends_with(text.as_bytes()) => Ok(text),
        Ok(_) | Err(_) => Err(bytes.into()),
    }
}

/// Returns the response's `Content-Type` in lower case, or an empty string if it has none.
pub fn content_type(response: &Response) -> String {
    let header = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    header.unwrap_or_default().to_ascii_lowercase()
}

/// Sets a JSON-RPC message as the body of a POST, with the headers that the Streamable HTTP transport requires.
pub fn with_message(post: RequestBuilder, message: impl Into<reqwest::Body>) -> RequestBuilder {
    post.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json, text/event-stream").body(message)
}

pub fn is_event_stream(response: &Response) -> bool {
    content_type(response).starts_with("text/event-stream")
}

/// Returns the JSON-RPC messages in a response, which may be one JSON body or an event stream. Each message is limited
/// to `max_bytes`, and `memory` reserves the memory for the latest message.
pub fn messages(
    response: Response,
    max_bytes: usize,
    memory: ResponseMemory,
) -> BoxStream<'static, Result<Value, TransferError>> {
    observed_messages(response, max_bytes, memory, |_| {}).map(|message| message?.into_value()).boxed()
}

/// Works like [`messages`], but leaves results unparsed, and shows each server-sent event to `observe`, whatever its kind.
pub(crate) fn observed_messages(
    response: Response,
    max_bytes: usize,
    memory: ResponseMemory,
    observe: impl FnMut(&Sse) + Send + 'static,
) -> BoxStream<'static, Result<ServerMessage, TransferError>> {
    let texts = if is_event_stream(&response) {
        events(response, max_bytes, memory.clone(), observe)
    } else {
        stream::once(json_body(response, max_bytes, memory.clone())).boxed()
    };
    let parse = move |text: Vec<u8>| {
        let memory = memory.clone();
        async move {
            if text.trim_ascii().is_empty() {
                memory.release_received();
                return Ok(None);
            }
            message::parse(&text, &memory).await.map(Some)
        }
    };
    texts.try_filter_map(parse).boxed()
}

/// Returns the innermost cause of a failed request. The URL is left out, because it may contain a secret.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map_or(String::new(), ToString::to_string)
}

async fn json_body(response: Response, max_bytes: usize, memory: ResponseMemory) -> Result<Vec<u8>, TransferError> {
    let content_type = content_type(&response);
    let bytes = body_reserving_memory(response, max_bytes, Some(&memory)).await?;
    Ok(text(bytes, &content_type).await.map_or_else(|bytes| bytes, String::into_bytes))
}

/// Returns the data of each server-sent event. An event stream is always UTF-8, regardless of its `Content-Type`.
fn events(
    response: Response,
    max_bytes: usize,
    memory: ResponseMemory,
    mut observe: impl FnMut(&Sse) + Send + 'static,
) -> BoxStream<'static, Result<Vec<u8>, TransferError>> {
    if let Err(error) = require_known_encoding(response.headers()) {
        return stream::iter([Err(error)]).boxed();
    }
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counter = unparsed.clone();
    let chunks = response.bytes_stream().map_err(failed_read).and_then(move |chunk| {
        let (total, memory) = (counter.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len(), memory.clone());
        async move {
            if total > max_bytes {
                return Err(TransferError::TooLarge(max_bytes));
            }
            memory.reserve_to_receive(total).await;
            Ok(chunk)
        }
    });
    let events = sse_stream::SseByteStream::new(chunks).map(move |event| match event {
        Ok(event) => {
            unparsed.store(0, Ordering::Relaxed);
            observe(&event);
            let is_message = event.event.as_deref().is_none_or(|name| name == "message");
            Ok(event.data.filter(|_| is_message).unwrap_or_default().into_bytes())
        }
        Err(sse_stream::Error::Body(error)) => Err(error.downcast().map_or(TransferError::Lost, |error| *error)),
        Err(_) => Err(TransferError::Unreadable("it is not an event stream in UTF-8".to_owned())),
    });
    events.boxed()
}

/// Fails if the body is still encoded. The HTTP library removes the `Content-Encoding` header when it decodes a body,
/// so a coding that remains in the header is unsupported.
fn require_known_encoding(headers: &HeaderMap) -> Result<(), TransferError> {
    let values = headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let mut names = values.flat_map(|value| value.split(',')).map(|name| name.trim().to_ascii_lowercase());
    if names.any(|name| CONTENT_CODINGS.contains(&name.trim_start_matches("x-"))) {
        return Err(TransferError::Unreadable("its Content-Encoding is neither gzip nor deflate".to_owned()));
    }
    Ok(())
}

/// Classifies an error in reading a body. An error that does not come from the connection must come from decompression.
fn failed_read(error: reqwest::Error) -> TransferError {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    if error.is_timeout() || causes.any(|cause| cause.is::<hyper::Error>()) {
        return TransferError::Lost;
    }
    TransferError::Unreadable("it cannot be decompressed".to_owned())
}

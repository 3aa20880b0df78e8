//! Passes a plain HTTP request on to a server, and its response back, without looking into either.

use axum::http::{HeaderMap, header};
use trainstop_mcp::transfer;
use url::Url;

use super::refusal::ProxyRefusal;
use crate::http1::{ProgramResponse, RequestHead};

/// The headers that apply to a single connection and not to the message, and which a proxy therefore does not forward.
const HOP_HEADERS: [&str; 8] = [
    "connection",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Returns a client builder with decompression turned off, so that bodies pass through unchanged.
pub(super) fn client_builder(url: &Url) -> reqwest::ClientBuilder {
    transfer::client_builder(url).no_gzip().no_deflate()
}

/// Sends the request to the same path under `base`.
pub(super) async fn send(
    client: &reqwest::Client,
    base: &Url,
    head: &RequestHead,
    body: Option<reqwest::Body>,
) -> Result<ProgramResponse, ProxyRefusal> {
    let url = format!("{}{}", base.as_str().trim_end_matches('/'), head.line.path);
    let mut request = client.request(head.line.method.clone(), url).headers(without_hop_headers(head.headers.clone()));
    if let Some(body) = body {
        request = request.body(body);
    }
    let response = request.send().await.map_err(|error| ProxyRefusal::unreachable(transfer::cause(error)))?;
    Ok(ProgramResponse::streaming(response.status(), without_hop_headers(response.headers().clone()), response))
}

fn without_hop_headers(mut headers: HeaderMap) -> HeaderMap {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in HOP_HEADERS {
        drop(headers.remove(name));
    }
    headers
}

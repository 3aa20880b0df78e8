//! The HTTP client with which commands call the API of a running gate, and helpers that read its JSON responses.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{ClientBuilder, Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use trainstop_mcp::transfer;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(120);

/// An HTTP client that sends one bearer token to one running gate.
pub struct GateClient {
    http: reqwest::Client,
    url: Url,
    authorization: HeaderValue,
}

/// The error for a request that the gate answered with a failure status. It holds the JSON body of the response, which
/// has a `reason` and a `detail`.
#[derive(Debug)]
pub struct GateRefusal(pub Value);

/// The error for a request that never reached the gate, and so can safely be sent again.
#[derive(Debug)]
pub struct GateUnreachable(String);

impl GateClient {
    pub fn new(url: Url, token: &SecretString) -> Result<Self> {
        Self::build(transfer::client_builder(&url), url, token)
    }

    /// Returns a client that reaches the gate whose address is `url` through the gate's Unix socket.
    pub fn on_socket(socket: &Path, url: Url, token: &SecretString) -> Result<Self> {
        Self::build(transfer::client_builder(&url).unix_socket(socket), url, token)
    }

    fn build(http: ClientBuilder, url: Url, token: &SecretString) -> Result<Self> {
        let mut authorization = HeaderValue::from_str(&format!("Bearer {}", token.expose_secret()))
            .context("the token is not one line of text")?;
        authorization.set_sensitive(true);
        Ok(Self { http: http.build()?, url, authorization })
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send_for_json(self.request(Method::GET, path).timeout(TIMEOUT)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send_for_json(self.post_request(path, body).timeout(TIMEOUT)).await
    }

    /// Sends a POST request with no timeout. Use this for a request that runs tools, since it takes as long as they do.
    pub async fn post_and_wait(&self, path: &str, body: &Value) -> Result<Value> {
        self.send_for_json(self.post_request(path, body)).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.url.as_str().trim_end_matches('/')))
            .header(AUTHORIZATION, &self.authorization)
    }

    /// Sends `request`. The error distinguishes a gate that was never reached from a request whose outcome is unknown.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            if error.is_connect() || error.is_builder() {
                let (url, cause) = (&self.url, transfer::cause(error));
                return GateUnreachable(format!(
                    "cannot reach the gate at {url}: {cause}. Is `trainstop serve` running?"
                ))
                .into();
            }
            anyhow!(
                "the gate did not answer: {}. Repeat the same request to learn its outcome.",
                transfer::cause(error)
            )
        })
    }

    fn post_request(&self, path: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    /// Sends `request` and returns the JSON body of a successful response. A failure status becomes a `GateRefusal`.
    pub async fn send_for_json(&self, request: RequestBuilder) -> Result<Value> {
        let response = self.send(request).await?;
        let status = response.status();
        let not_a_gate = || format!("{} answered HTTP {status}, and not as a gate would", self.url);
        let body: Value = serde_json::from_slice(&response.bytes().await?).with_context(not_a_gate)?;
        if status.is_success() { Ok(body) } else { Err(GateRefusal(body).into()) }
    }
}

impl std::fmt::Display for GateRefusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", text_at(&self.0, "/detail"), text_at(&self.0, "/reason"))
    }
}

impl std::error::Error for GateRefusal {}

impl std::fmt::Display for GateUnreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for GateUnreachable {}

/// Returns the string at a JSON pointer, or an empty string if there is no string there.
pub fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Returns the array at a JSON pointer, or an empty slice if there is no array there.
pub fn items_at<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

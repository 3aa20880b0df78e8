//! Implements the proxy's side of its protocol with the gate.
//!
//! One request to the gate carries one request of a program. The method and URL travel in `trainstop-` headers, and each
//! of the program's headers gets the prefix `proxied-`, so that nothing a program sends can speak to the gate itself.
//! The response comes back in the same way. The gate limits how long it holds a request and waits for a server, so the
//! proxy waits for as long as the program does.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode;
use reqwest::{RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use trainstop_core::model::proxy_link::{
    FAULT_HEADER, METHOD_HEADER, PROXIED_PREFIX, REFUSAL_HEADER, STATUS_HEADER, URL_HEADER,
};
use trainstop_mcp::transfer;
use url::Url;

use super::refusal::{ProxyRefusal, RefusalLog, printable};
use super::relay;
use crate::http1::{BodyFraming, ProgramResponse, RequestFault, RequestHead};
use crate::network::host_and_port;

/// The headers that a program addresses to the proxy, and not to the server.
const PROXY_HEADERS: [&str; 2] = ["proxy-authorization", "proxy-connection"];
/// How long an idle connection to the gate is kept. The gate keeps it for longer, so it is never closed while in use.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 64;
const FAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The largest action or problem that is read from the gate.
const MAX_JSON_BYTES: usize = 1 << 20;

pub(crate) struct GateLink {
    url: Url,
    requests_url: Url,
    tunnels_url: Url,
    client: reqwest::Client,
    authorization: HeaderValue,
    refusals: Arc<RefusalLog>,
}

impl GateLink {
    pub fn new(url: &Url, token: &SecretString) -> io::Result<Self> {
        let route = |name| format!("{}/v1/sandbox/{name}", url.as_str().trim_end_matches('/')).parse::<Url>();
        let client = relay::client_builder(url)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", token.expose_secret())).map_err(io::Error::other)?;
        authorization.set_sensitive(true);
        Ok(Self {
            url: url.clone(),
            requests_url: route("requests").map_err(io::Error::other)?,
            tunnels_url: route("tunnels").map_err(io::Error::other)?,
            client: client.build().map_err(io::Error::other)?,
            authorization,
            refusals: Arc::default(),
        })
    }

    pub fn refusals(&self) -> Arc<RefusalLog> {
        self.refusals.clone()
    }

    /// Passes on a request that the program addressed to the gate itself. The proxy's own token is not added.
    pub(super) async fn relay(
        &self,
        head: &RequestHead,
        body: Option<reqwest::Body>,
    ) -> Result<ProgramResponse, ProxyRefusal> {
        relay::send(&self.client, &self.url, head, body).await
    }

    /// Gives the gate a request that the program sent to `origin`, and returns the response for the program.
    pub(super) async fn forward(
        &self,
        origin: &Url,
        head: &RequestHead,
        body: Option<reqwest::Body>,
    ) -> ProgramResponse {
        let mut request = self.carry(head.line.method.as_str(), origin, &head.line.path);
        for (name, value) in head.headers.iter().filter(|(name, _)| !PROXY_HEADERS.contains(&name.as_str())) {
            request = request.header(format!("{PROXIED_PREFIX}{name}"), value);
        }
        if let BodyFraming::Length(length) = head.framing {
            request = request.header(CONTENT_LENGTH, length);
        }
        if let Some(body) = body {
            request = request.body(body);
        }
        self.ask(request, origin).await.unwrap_or_else(|failure| logged(failure, origin).as_answer_to(head))
    }

    /// Has the gate record an unusable request, and returns the refusal for the program.
    pub(super) async fn record_fault(&self, origin: &Url, fault: &RequestFault) -> ProgramResponse {
        let (method, path) = fault.line.as_ref().map_or(("CONNECT", "/"), |line| (line.method.as_str(), &line.path));
        let request = self.carry(method, origin, path).header(FAULT_HEADER, fault.clause).timeout(FAULT_TIMEOUT);
        let unrecorded = |_| ProxyRefusal::logged(StatusCode::BAD_REQUEST, origin, fault.clause).as_text();
        self.ask(request, origin).await.unwrap_or_else(unrecorded)
    }

    /// Has the gate record a connection to a listed host, and fails unless the gate allows it.
    pub(super) async fn record_tunnel(&self, origin: &Url) -> Result<(), ProxyRefusal> {
        let body = json!({ "url": url_with_port(origin, "") }).to_string();
        let request = self.post(&self.tunnels_url).header(CONTENT_TYPE, "application/json").body(body);
        let refuse = |failure: ProxyRefusal| ProxyRefusal::logged(failure.status, origin, &failure.message);
        let action = read_json(send(request).await.map_err(refuse)?).await;
        if text_of(&action, "status") == Some("completed") {
            return Ok(());
        }
        let why = text_of(&action, "message").unwrap_or("the gate did not allow it");
        self.refusals.remember(origin, why);
        Err(ProxyRefusal::logged(StatusCode::FORBIDDEN, origin, why))
    }

    fn carry(&self, method: &str, origin: &Url, path: &str) -> RequestBuilder {
        let request = self.post(&self.requests_url);
        request.header(METHOD_HEADER, method).header(URL_HEADER, url_with_port(origin, path))
    }

    fn post(&self, url: &Url) -> RequestBuilder {
        self.client.post(url.clone()).header(AUTHORIZATION, &self.authorization)
    }

    /// Sends a request that [`Self::carry`] began, and takes the program's response out of the gate's.
    async fn ask(&self, request: RequestBuilder, origin: &Url) -> Result<ProgramResponse, ProxyRefusal> {
        let answer = send(request).await?;
        let (status, headers) = unwrap_head(answer.headers()).ok_or_else(|| ProxyRefusal {
            status: StatusCode::BAD_GATEWAY,
            message: "trainstop's gate gave an answer that the sandbox cannot read.".to_owned(),
        })?;
        let refusal = answer.headers().get(REFUSAL_HEADER);
        let refusal = refusal.map(|words| percent_decode(words.as_bytes()).decode_utf8_lossy().into_owned());
        let response = ProgramResponse::streaming(status, headers, answer);
        let Some(message) = refusal else { return Ok(response) };
        self.refusals.log(origin, &message);
        // Git reads the refusal of a push from the body of a 200.
        Ok(if status.is_success() {
            response
        } else {
            response.with_reason(&format!("Refused by trainstop. {message}"))
        })
    }
}

/// Sends a request to the gate, and fails in words unless the gate answers it with success.
async fn send(request: RequestBuilder) -> Result<Response, ProxyRefusal> {
    let answer = request.send().await.map_err(|error| {
        let message = if error.is_connect() {
            format!("trainstop's gate cannot be reached ({}), so nothing was sent.", transfer::cause(error))
        } else {
            let cause = transfer::cause(error);
            format!("trainstop's gate did not answer ({cause}), so the request may or may not have been sent.")
        };
        ProxyRefusal { status: StatusCode::BAD_GATEWAY, message }
    })?;
    let gate_status = answer.status();
    let status = match gate_status {
        _ if gate_status.is_success() => return Ok(answer),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => gate_status,
        // A 401 would make the program look for a password for the server, which is not what is missing.
        _ if gate_status.is_client_error() => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_GATEWAY,
    };
    let problem = read_json(answer).await;
    let detail = text_of(&problem, "detail").unwrap_or("It gave no reason.");
    Err(ProxyRefusal { status, message: format!("trainstop's gate answered {gate_status}. {detail}") })
}

fn logged(failure: ProxyRefusal, origin: &Url) -> ProxyRefusal {
    tracing::warn!("a request to {} failed: {}", host_and_port(origin), printable(&failure.message));
    failure
}

/// Returns the status and headers that the gate's answer carries for the program.
fn unwrap_head(outer: &HeaderMap) -> Option<(StatusCode, HeaderMap)> {
    let status = StatusCode::from_bytes(outer.get(STATUS_HEADER)?.as_bytes()).ok()?;
    let mut headers = HeaderMap::with_capacity(outer.len());
    for (name, value) in outer {
        if let Some(name) = name.as_str().strip_prefix(PROXIED_PREFIX) {
            headers.append(name.parse::<HeaderName>().ok()?, value.clone());
        }
    }
    (!status.is_informational()).then_some((status, headers))
}

fn url_with_port(origin: &Url, path: &str) -> String {
    format!("{}://{}{path}", origin.scheme(), host_and_port(origin))
}

/// Returns the JSON in the body, or null if there is none.
async fn read_json(answer: Response) -> Value {
    let body = transfer::body(answer, MAX_JSON_BYTES).await.unwrap_or_default();
    serde_json::from_slice(&body).unwrap_or_default()
}

fn text_of<'a>(json: &'a Value, field: &str) -> Option<&'a str> {
    json.get(field)?.as_str()
}

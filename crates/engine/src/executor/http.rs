//! Calls a tool that is an HTTP request. The request is sent once, and its response or failure is mapped to an outcome.

use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode};
use trainstop_core::Outcome;
use trainstop_core::model::tool_result::ToolResult;
use trainstop_core::policy::Bindings;
use trainstop_core::policy::request::RequestTemplate;
use trainstop_mcp::client::ConnectionCredential;
use trainstop_mcp::kept::KeptConnections;
use trainstop_mcp::timer::ResponseTimer;
use trainstop_mcp::transfer;
use url::{Position, Url};

use super::credentials::{CredentialProvider, CredentialRequest};
use super::proxy::{ProxyClients, share_with_program};
use super::scrub::Scrubber;
use super::{OutboundCall, SendResult, body, paging, parsed, timed_out};

/// The path to which the probes of a kept connection go.
const PROBE_PATH: &str = "/.well-known/trainstop-probe";

/// An upstream that is an HTTP API.
pub(super) struct HttpUpstream {
    pub base_url: Url,
    pub connections: KeptConnections,
    /// The clients for the requests of sandboxed programs, if the upstream has `proxy`.
    pub proxy: Option<ProxyClients>,
}

impl HttpUpstream {
    pub async fn send(
        &self,
        outbound: &OutboundCall<'_>,
        template: &RequestTemplate,
        credential: Option<&CredentialProvider>,
    ) -> SendResult<ToolResult> {
        let (call, arguments) = (outbound.call, outbound.arguments()?);
        let request = template.render(Bindings::new(&arguments, &call.run, &call.environment));
        let request = request.map_err(|unsendable| Outcome::NotSent(format!("{}.", unsendable.message)))?;
        let (method, url) = (request.method.as_str(), request.url(&self.base_url));

        let body = Some(request.body.as_deref().unwrap_or_default().as_bytes());
        let credential_request = CredentialRequest {
            target: Some((method, &url[Position::BeforePath..])),
            body,
            ..outbound.credential_request()
        };
        let mut scrubber = Scrubber::default();
        let authorization =
            HeaderMap::from_iter(outbound.authorize(credential, &credential_request, &mut scrubber).await?);

        let method = Method::from_bytes(method.as_bytes()).map_err(|_| Outcome::unreachable())?;
        let key = outbound.is_an_action.then(|| ("idempotency-key".to_owned(), call.id.to_string()));
        let headers = request
            .headers
            .into_iter()
            .chain(key)
            .chain(outbound.traceparent.map(|trace| ("traceparent".to_owned(), trace.to_owned())));
        let client = self.connections.client();
        let mut outgoing =
            headers.fold(client.request(method, url), |outgoing, (name, value)| outgoing.header(name, value));
        outgoing = request
            .body
            .into_iter()
            .fold(outgoing.headers(authorization.clone()), |outgoing, body| outgoing.body(body));

        // HTTP defines OPTIONS as a request that has no effect, but a hook may act on any request. So only a server that
        // wants a credential is probed, and the probe has none.
        let probe_url = || self.base_url.join(PROBE_PATH).ok().filter(|_| !authorization.is_empty());
        let connection =
            self.connections.get_ready(|| client.request(Method::OPTIONS, probe_url()?).build().ok()).await;

        let mut timer = ResponseTimer::new(outbound.deadline()?, outbound.memory);
        let sending = async { connection.execute(outgoing.build()?).await };
        let response = timer.run(sending).await.ok_or_else(timed_out)?;
        let mut response = response.map_err(|error| no_response_outcome(outbound, error))?;
        if let Some(exchange) = outbound.exchange() {
            response = timer
                .run(share_with_program(response, exchange, outbound, &scrubber))
                .await
                .ok_or_else(timed_out)??;
        }
        if response.status().is_success() {
            // A check reads only the data, and a sandboxed program gets the response's own headers.
            let is_for_agent = outbound.is_an_action && outbound.exchange().is_none();
            let pages = paging::describe(response.headers(), outbound.tool, &scrubber).filter(|_| is_for_agent);
            let result = timer.run(body::result(response, outbound, &scrubber)).await.ok_or_else(timed_out)??;
            let Some(pages) = pages else { return Ok(result) };
            let mut result = parsed(result)?;
            paging::append(&mut result, &pages);
            return Ok(result.into());
        }

        let (status, described) = (response.status(), transfer::describe_status(&response));
        if let (Some(credential), StatusCode::UNAUTHORIZED) = (credential, status) {
            credential.note_unauthorized(&authorization);
        }
        // The status already decides the outcome, so it does not matter if the body stalls or cannot be read.
        let said = timer.run(body::error_text(response, outbound, &scrubber)).await.flatten();
        let clause =
            format!("the server answered {described}{}", said.map_or(String::new(), |said| format!(": {said}")));
        Err(match transfer::refusal(status) {
            Some(refusal) => outbound.refusal_outcome(refusal, &clause),
            None => Outcome::Unknown(outbound.error_sentence(&clause)),
        })
    }

    /// Checks that a server responds at the base URL, with a valid certificate if the URL uses TLS. No credential is
    /// sent.
    pub async fn probe(&self) -> Result<(), String> {
        self.connections
            .client()
            .head(self.base_url.clone())
            .timeout(super::PROBE_TIMEOUT)
            .send()
            .await
            .map(drop)
            .map_err(transfer::cause)
    }
}

/// Returns the outcome of a request that got no response. The outcome is unknown unless the request was never sent.
pub(super) fn no_response_outcome(outbound: &OutboundCall<'_>, error: reqwest::Error) -> Outcome {
    if !error.is_connect() && !error.is_builder() {
        return Outcome::Unknown("The connection was lost before the server answered.".to_owned());
    }
    let cause = transfer::cause(error);
    tracing::warn!("the server of {} cannot be reached: {cause}", outbound.tool.name);
    if cause.contains("invalid peer certificate") {
        return Outcome::NotSent("The server's certificate is not valid, so nothing was sent to it.".to_owned());
    }
    Outcome::unreachable()
}

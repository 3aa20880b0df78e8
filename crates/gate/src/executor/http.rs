//! A tool that is an HTTP request: sends it once, and says which of the ways it ended in.

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::timeout_at;
use trainstop_core::Outcome;
use trainstop_core::outcome::result_with;
use trainstop_core::policy::Bindings;
use trainstop_core::request::RequestTemplate;
use trainstop_mcp::transfer;
use url::{Position, Url};

use super::credentials::{Credential, Purpose};
use super::scrub::Scrubber;
use super::{Errand, Sent, timed_out};

const MAX_ERROR_BYTES: usize = 64 << 10;

pub(super) struct Api {
    pub base_url: Url,
    pub client: reqwest::Client,
}

impl Api {
    pub async fn send(&self, errand: &Errand<'_>, template: &RequestTemplate, credential: Option<&Credential>) -> Sent {
        let (call, arguments) = (errand.call, errand.arguments()?);
        let request = template.render(Bindings::new(&arguments, &call.run, &call.environment));
        let request = request.map_err(|unsendable| Outcome::NotSent(format!("{}.", unsendable.fault)))?;
        let (method, url) = (request.method.as_str(), request.url(&self.base_url));

        let body = Some(request.body.as_deref().unwrap_or_default().as_bytes());
        let purpose = Purpose { target: Some((method, &url[Position::BeforePath..])), body, ..errand.purpose() };
        let mut scrubber = Scrubber::default();
        let authorization = errand.authorize(credential, &purpose, &mut scrubber).await?;

        let method = Method::from_bytes(method.as_bytes()).map_err(|_| Outcome::unreachable())?;
        let key = errand.is_an_action.then(|| ("idempotency-key".to_owned(), call.id.to_string()));
        let headers = request
            .headers
            .into_iter()
            .chain(key)
            .chain(call.traceparent.clone().map(|trace| ("traceparent".to_owned(), trace)));
        let mut outgoing =
            headers.fold(self.client.request(method, url), |outgoing, (name, value)| outgoing.header(name, value));
        outgoing = request
            .body
            .into_iter()
            .fold(outgoing.headers(authorization.into_iter().collect()), |outgoing, body| outgoing.body(body));

        let deadline = errand.deadline()?;
        let response = timeout_at(deadline, outgoing.send()).await.map_err(|_| timed_out())?.map_err(|error| {
            if !error.is_connect() && !error.is_builder() {
                return Outcome::Doubtful("The connection was lost before the server answered.".to_owned());
            }
            tracing::warn!("upstream {} cannot be reached: {}", errand.tool.upstream, transfer::cause(error));
            Outcome::unreachable()
        })?;
        let status = response.status();
        if status.is_success() {
            let data = timeout_at(deadline, data(response, errand.max_bytes)).await.map_err(|_| timed_out())??;
            return Ok(result_with(scrubber.value(data), false));
        }
        credential.iter().filter(|_| status == StatusCode::UNAUTHORIZED).for_each(|credential| credential.forget());
        let said =
            timeout_at(deadline, data(response, MAX_ERROR_BYTES)).await.ok().and_then(Result::ok).unwrap_or_default();
        let said = match scrubber.value(said) {
            Value::Null => String::new(),
            Value::String(text) => format!(": {}", text.trim()),
            other => format!(": {other}"),
        };
        let why = errand.quote(&format!("the server answered HTTP {}{said}", status.as_u16()));
        Err(if transfer::is_refusal(status) { Outcome::Refused(why) } else { Outcome::Doubtful(why) })
    }

    /// Whether a server answers there at all, over TLS that holds. It sends no credential.
    pub async fn probe(&self) -> Result<(), String> {
        self.client
            .head(self.base_url.clone())
            .timeout(super::PROBE_TIMEOUT)
            .send()
            .await
            .map(drop)
            .map_err(transfer::cause)
    }
}

/// The body as JSON, or else as text.
async fn data(response: Response, max_bytes: usize) -> Result<Value, Outcome> {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    let claims_json = content_type.is_some_and(|kind| ["/json", "+json"].iter().any(|end| kind.trim().ends_with(end)));
    let unreadable =
        |why: &dyn std::fmt::Display| Outcome::Doubtful(format!("The server's answer was not received: {why}."));
    let bytes = transfer::body(response, max_bytes).await.map_err(|error| unreadable(&error))?;
    let text = String::from_utf8_lossy(&bytes);
    match text.trim_start_matches('\u{feff}') {
        text if text.trim().is_empty() => Ok(Value::Null),
        text => serde_json::from_str(text).or_else(|_| {
            if claims_json { Err(unreadable(&transfer::TransferError::NotJson)) } else { Ok(text.into()) }
        }),
    }
}

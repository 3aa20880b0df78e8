//! The Streamable HTTP transport.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::{Failure, Outgoing, Signals, quote_error, timed_out};
use crate::transfer::{self, TransferError};
use crate::{headers, wire};

/// For messages whose answer nobody waits for.
const COURTESY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_BYTES: usize = 64 << 10;

pub(super) struct Http {
    client: reqwest::Client,
    url: Url,
    max_bytes: usize,
    signals: Arc<Signals>,
    /// These two are set by a legacy handshake.
    session: OnceLock<HeaderValue>,
    version: OnceLock<&'static str>,
}

impl Http {
    pub fn new(url: Url, max_bytes: usize, signals: Arc<Signals>) -> Result<Self, Failure> {
        let client = transfer::http_client(&url).map_err(|error| Failure::NotSent(transfer::cause(error)))?;
        Ok(Self { client, url, max_bytes, signals, session: OnceLock::new(), version: OnceLock::new() })
    }

    /// Sends a request once, and gives the JSON-RPC response to it.
    pub async fn exchange(&self, Outgoing { id, body, mirror, deadline }: Outgoing) -> Result<Value, Failure> {
        let mut headers = self.session_headers();
        mirror.iter().for_each(|mirror| mirror.write(&mut headers));
        let exchange = async {
            let response =
                self.send(transfer::with_message(self.client.post(self.url.clone()), body).headers(headers)).await?;
            if let Some(session) = response.headers().get(headers::SESSION).filter(|_| mirror.is_none()) {
                self.session.get_or_init(|| session.clone());
            }
            self.read(response, Some(&id)).await
        };
        timeout_at(deadline, exchange).await.unwrap_or_else(|_| Err(timed_out()))
    }

    pub async fn begin_session(
        &self,
        version: &'static str,
        initialized: &Value,
        deadline: Instant,
    ) -> Result<(), Failure> {
        self.version.get_or_init(|| version);
        timeout_at(deadline, self.send(self.post(initialized))).await.map_err(|_| timed_out())?.map(drop)
    }

    pub async fn end_session(&self) {
        if self.session.get().is_some() {
            drop(
                self.client
                    .delete(self.url.clone())
                    .headers(self.session_headers())
                    .timeout(COURTESY_TIMEOUT)
                    .send()
                    .await,
            );
        }
    }

    /// Reads a legacy server's standalone stream to its end. Gives false if the server offers none.
    pub async fn listen(&self) -> bool {
        let request =
            self.client.get(self.url.clone()).headers(self.session_headers()).header(ACCEPT, "text/event-stream");
        match request.send().await {
            Ok(response) if response.status().is_success() && transfer::is_event_stream(&response) => {
                self.signals.doubt_tools();
                drop(self.read(response, None).await);
            }
            Ok(_) => return false,
            Err(_) => {}
        }
        true
    }

    pub fn send_in_background(&self, message: &Value) {
        tokio::spawn(self.post(message).timeout(COURTESY_TIMEOUT).send());
    }

    fn post(&self, message: &Value) -> RequestBuilder {
        transfer::with_message(self.client.post(self.url.clone()), message.to_string()).headers(self.session_headers())
    }

    fn session_headers(&self) -> HeaderMap {
        let session = self.session.get().map(|session| (headers::SESSION, session.clone()));
        session
            .into_iter()
            .chain(self.version.get().map(|version| (headers::VERSION, HeaderValue::from_static(version))))
            .collect()
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(|error| {
            self.signals.close();
            if error.is_connect() || error.is_builder() {
                return Failure::NotSent(transfer::cause(error));
            }
            Failure::Doubtful(TransferError::Lost.to_string())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // The specification says 404 for a session that the server has forgotten; many servers say 400.
        if self.session.get().is_some() && [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST].contains(&status) {
            self.signals.close();
        }
        let body = transfer::messages(response, MAX_ERROR_BYTES).next().await.and_then(Result::ok);
        let said =
            format!("the server answered HTTP {}{}", status.as_u16(), body.as_ref().map_or(String::new(), quote_error));
        let is_refusal =
            status.is_client_error() && ![StatusCode::REQUEST_TIMEOUT, StatusCode::CONFLICT].contains(&status);
        Err(if is_refusal { Failure::Refused(said) } else { Failure::Doubtful(said) })
    }

    /// Reads until the response to `id`, and deals with whatever else the server says on the way.
    async fn read(&self, response: Response, id: Option<&str>) -> Result<Value, Failure> {
        let is_stream = transfer::is_event_stream(&response);
        let mut messages = transfer::messages(response, self.max_bytes);
        while let Some(message) = messages.next().await {
            let message = message.map_err(|error| {
                if matches!(error, TransferError::Lost) && id.is_some() {
                    self.signals.close();
                }
                Failure::Doubtful(format!("the server's answer was not received: {error}"))
            })?;
            // An error with no id, in the answer to one request, can only be about that request.
            let answers = |id| {
                message.get("id").filter(|id| !id.is_null()).map_or(message.get("error").is_some(), |own| own == id)
            };
            if wire::method(&message).is_none() && id.is_some_and(answers) {
                if is_stream {
                    // Reading it to its end lets the connection be used again.
                    let rest = messages.take_while(|message| std::future::ready(message.is_ok())).count();
                    tokio::spawn(tokio::time::timeout(COURTESY_TIMEOUT, rest));
                }
                return Ok(message);
            }
            if let Some(answer) = self.signals.hear(&message) {
                drop(self.post(&answer).timeout(COURTESY_TIMEOUT).send().await);
            }
        }
        Err(Failure::Doubtful("the server ended its answer without a result".to_owned()))
    }
}

//! Passes a server's response on to a sandboxed program, with the credential removed, and works out the call's outcome.
//!
//! The response to a read is streamed, and only its status is stored. The response to a write is stored whole, so that
//! a program which has lost it can be given it again without the write being repeated.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trainstop_core::model::tool_result::{data_of, result_from_data};
use trainstop_core::values::graphql::has_wholly_failed;
use trainstop_core::{Action, Outcome};
use trainstop_mcp::timer::ResponseTimer;
use trainstop_mcp::transfer::{self, TransferError};

use super::exchange::{ProxyExchange, ProxyResponse};
use crate::executor::body::{is_textual, media_type};
use crate::executor::scrub::{Scrubber, StreamScrubber};
use crate::executor::{OutboundCall, SendResult};

/// How long a streamed response may go without sending a byte.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
/// The headers that belong to the connection between the gate and the server.
const CONNECTION_HEADERS: [&str; 7] =
    ["alt-svc", "connection", "keep-alive", "proxy-authenticate", "trailer", "transfer-encoding", "upgrade"];
/// The number of bytes at the start of a body that are examined to tell text from other data.
const SNIFFED_BYTES: usize = 512;
/// The endings of the media types of git's packs and of archives, which are never changed.
const ARCHIVE_ENDINGS: [&str; 5] = ["x-git-upload-pack-result", "zip", "tar", "zstd", "x-xz"];
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff"];

/// The response to a write, as it is stored in the action's result.
#[derive(Serialize, Deserialize)]
struct StoredResponse {
    status: u16,
    headers: BTreeMap<String, String>,
    /// The body as text, or in base64 if it is not text.
    body: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_base64: bool,
}

/// A body on its way to the program.
struct StreamedBody {
    response: Response,
    /// The scrubber, until the first chunk shows whether the body needs it.
    undecided: Option<Scrubber>,
    scrubber: Option<StreamScrubber>,
}

/// Hands the response to a read to the program as a stream. `scrubber` is `None` if no credential was sent.
pub(super) fn stream_read(response: Response, outbound: &OutboundCall<'_>, scrubber: Option<Scrubber>) -> SendResult {
    let is_encoded = response.headers().get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity");
    if is_encoded && scrubber.is_some() {
        return Err(Outcome::unreadable(false, "it is compressed in a way that could hide the credential"));
    }
    let (status, described) = (response.status(), transfer::describe_status(&response));
    let headers = headers_for_program(response.headers(), scrubber.as_ref());
    let body = StreamedBody { response, undecided: scrubber, scrubber: None }.into_stream();
    if let Some(exchange) = outbound.exchange() {
        exchange.set_response(ProxyResponse { status, headers, body });
    }
    if status.is_client_error() || status.is_server_error() {
        return Err(failure(status, &described, outbound));
    }
    Ok(result_from_data(json!({ "status": status.as_u16() }), false))
}

/// Reads the whole response to a write, hands it to the program, and returns it as the call's result.
pub(super) async fn store_write(
    response: Response,
    outbound: &OutboundCall<'_>,
    scrubber: Option<Scrubber>,
    is_graphql: bool,
    timer: &mut ResponseTimer<'_>,
) -> SendResult {
    let (status, described) = (response.status(), transfer::describe_status(&response));
    let (headers, content_type) =
        (headers_for_program(response.headers(), scrubber.as_ref()), transfer::content_type(&response));
    let body = timer.run(transfer::body_reserving_memory(response, outbound.max_bytes, Some(outbound.memory))).await;
    let body = body.map_or(Err("it did not arrive in time".to_owned()), |body| body.map_err(|error| error.to_string()));
    let body = body.map(|body| scrubbed(body, &content_type, scrubber.as_ref()));
    match (outbound.exchange(), &body) {
        (Some(exchange), Ok(body)) => {
            exchange.set_response(ProxyResponse::whole(status, headers.clone(), body.clone()))
        }
        (Some(exchange), Err(_)) => exchange.set_status(status),
        (None, _) => {}
    }
    // "See Other" is how a server points to the result of a write that it has carried out.
    if !status.is_success() && status != StatusCode::SEE_OTHER {
        return Err(failure(status, &described, outbound));
    }
    let body = body.map_err(|why| match is_graphql {
        true => Outcome::Unknown(format!("The server's answer was not received: {why}.")),
        false => Outcome::unreadable(false, &why),
    })?;

    let has_failed = is_graphql && has_wholly_failed(&body);
    let text =
        str::from_utf8(&body).ok().filter(|text| !text.contains(|it: char| it.is_control() && !it.is_whitespace()));
    outbound.memory.reserve_to_parse(3 * body.len(), 0).await;
    let stored = StoredResponse {
        status: status.as_u16(),
        headers: (headers.iter())
            .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
            .collect(),
        is_base64: text.is_none(),
        body: text.map_or_else(|| STANDARD.encode(&body), str::to_owned),
    };
    Ok(result_from_data(json!(stored), has_failed))
}

/// Gives a program the response to a registered tool's request, and returns the response for the gate's own use. If
/// the tool has a result guard, the program is given the guarded result instead, so only the status is passed on here.
pub(in crate::executor) async fn share_with_program(
    response: Response,
    exchange: &ProxyExchange,
    outbound: &OutboundCall<'_>,
    scrubber: &Scrubber,
) -> Result<Response, Outcome> {
    let status = response.status();
    exchange.set_status(status);
    if outbound.tool.guard.hides_upstream_messages() || outbound.tool.guard.changes_structure() {
        return Ok(response);
    }
    let (headers, content_type) = (response.headers().clone(), transfer::content_type(&response));
    let body = match transfer::body_reserving_memory(response, outbound.max_bytes, Some(outbound.memory)).await {
        Ok(body) => {
            let shared = scrubbed(body.clone(), &content_type, Some(scrubber));
            exchange.set_response(ProxyResponse::whole(status, headers_for_program(&headers, Some(scrubber)), shared));
            body
        }
        Err(TransferError::Unreadable(why)) if status.is_success() => return Err(Outcome::unreadable(false, &why)),
        Err(why) if status.is_success() => {
            return Err(Outcome::Unknown(format!("The server's answer was not received: {why}.")));
        }
        // The status of a failure decides the outcome without the body.
        Err(_) => Vec::new(),
    };
    let mut copy = http::Response::new(body);
    *copy.status_mut() = status;
    *copy.headers_mut() = headers;
    Ok(copy.into())
}

/// Rebuilds the response for a program from an action's stored result. `status` is the server's own, if it is known.
/// Returns `None` if the action has no result that a program could use.
pub(crate) fn stored_response(action: &Action, status: Option<StatusCode>) -> Option<ProxyResponse> {
    let data = data_of(&action.output.as_ref()?.parse::<Value>().ok()?);
    if action.call.is_proxied() {
        let stored = StoredResponse::deserialize(data).ok()?;
        let body = if stored.is_base64 { STANDARD.decode(stored.body).ok()? } else { stored.body.into_bytes() };
        let header = |(name, value): (String, String)| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?));
        let headers = stored.headers.into_iter().filter_map(header).collect();
        return Some(ProxyResponse::whole(StatusCode::from_u16(stored.status).ok()?, headers, body));
    }
    let (content_type, body) = match data {
        Value::Null => ("text/plain; charset=utf-8", String::new()),
        Value::String(text) => ("text/plain; charset=utf-8", text),
        data => ("application/json", data.to_string()),
    };
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    Some(ProxyResponse::whole(status.unwrap_or(StatusCode::OK), headers, body))
}

impl StreamedBody {
    fn into_stream(self) -> BoxStream<'static, io::Result<Bytes>> {
        stream::try_unfold(Some(self), async |body| match body {
            Some(body) => body.next_chunk().await.map(Some),
            None => Ok(None),
        })
        .boxed()
    }

    /// Returns the next bytes for the program, with the rest of the body if there is more.
    async fn next_chunk(mut self) -> io::Result<(Bytes, Option<Self>)> {
        let chunk = tokio::time::timeout(STALL_TIMEOUT, self.response.chunk()).await?;
        let Some(chunk) = chunk.map_err(|error| io::Error::other(transfer::cause(error)))? else {
            return Ok((self.scrubber.map(StreamScrubber::finish).unwrap_or_default(), None));
        };
        if let Some(scrubber) = self.undecided.take()
            && could_be_text(&transfer::content_type(&self.response), &chunk)
        {
            self.scrubber = Some(scrubber.into_stream());
        }
        let chunk = match &mut self.scrubber {
            Some(scrubber) => scrubber.push(chunk),
            None => chunk,
        };
        Ok((chunk, Some(self)))
    }
}

/// Returns the outcome of a request that the server answered with something other than a success.
fn failure(status: StatusCode, described: &str, outbound: &OutboundCall<'_>) -> Outcome {
    let clause = format!("the server answered {described}");
    match transfer::refusal(status) {
        Some(refusal) => outbound.refusal_outcome(refusal, &clause),
        // These two redirects ask for the same request to be sent elsewhere, so the server has not acted on it.
        None if [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&status) => {
            Outcome::Refused(outbound.error_sentence(&clause))
        }
        None => Outcome::Unknown(outbound.error_sentence(&clause)),
    }
}

fn headers_for_program(headers: &HeaderMap, scrubber: Option<&Scrubber>) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| !CONNECTION_HEADERS.contains(&name.as_str()));
    let Some(scrubber) = scrubber else { return kept.map(|(name, value)| (name.clone(), value.clone())).collect() };
    // A cookie from a server that has seen the credential can be a session, which is as good as the credential.
    let kept = kept.filter(|(name, _)| !name.as_str().starts_with("set-cookie"));
    kept.filter_map(|(name, value)| {
        let name = HeaderName::try_from(scrubber.text(name.to_string())).ok()?;
        Some((name, HeaderValue::from_bytes(&scrubber.bytes(value.as_bytes().to_vec())).ok()?))
    })
    .collect()
}

fn scrubbed(body: Vec<u8>, content_type: &str, scrubber: Option<&Scrubber>) -> Bytes {
    match scrubber.filter(|_| could_be_text(content_type, &body)) {
        Some(scrubber) => scrubber.bytes(body).into(),
        None => body.into(),
    }
}

/// Returns whether a body that starts with `start` is searched for the credential. Changing a pack, an archive or other
/// binary data would break it. Servers often give text a vague type, so the bytes decide where the type does not.
fn could_be_text(content_type: &str, start: &[u8]) -> bool {
    let media_type = media_type(content_type);
    if is_textual(media_type) || ["utf-16", "utf-32"].iter().any(|charset| content_type.contains(charset)) {
        return true;
    }
    if ARCHIVE_ENDINGS.iter().any(|ending| media_type.ends_with(ending)) {
        return false;
    }
    // Text in UTF-16 or UTF-32 has a byte order mark, or else zeros between its letters, but never a long run of them.
    let start = start.get(..SNIFFED_BYTES).unwrap_or(start);
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace() && !b"\0\x1b".contains(byte);
    BYTE_ORDER_MARKS.iter().any(|mark| start.starts_with(mark))
        || !start.iter().any(is_binary) && !start.windows(4).any(|run| run == [0; 4])
}

//! Converts the body of an HTTP response into a tool result, which holds JSON, text, or binary data as a `data:` URL.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Response;
use serde::de::IgnoredAny;
use serde_json::Value;
use trainstop_core::base::json::{
    MAX_PARSED_BYTES, estimate_parsed_bytes, estimate_parsed_bytes_with_strings, parse_lenient,
};
use trainstop_core::model::tool_result::{NOT_JSON, ToolResult, large_json_in, result_from_data};
use trainstop_core::{Json, Outcome};
use trainstop_mcp::transfer::{self, TransferError};

use super::scrub::Scrubber;
use super::{OutboundCall, SendResult};

pub(super) const BINARY_MEDIA_TYPE: &str = "application/octet-stream";
const MAX_ERROR_BYTES: usize = 64 << 10;
/// The suffixes of the media types that are text although they do not start with `text/`.
const TEXT_ENDINGS: [&str; 6] = ["json", "/xml", "+xml", "yaml", "javascript", "x-www-form-urlencoded"];
/// The number of bytes that one control character can take in a result. JSON writes it as a six-byte escape, and
/// embedding that JSON in other JSON adds a backslash.
const ESCAPED_CONTROL_BYTES: usize = 7;

/// Reads the body of a successful response, and returns it as a tool result with secrets removed.
pub(super) async fn result(
    response: Response,
    outbound: &OutboundCall<'_>,
    scrubber: &Scrubber,
) -> SendResult<ToolResult> {
    let not_received = |why: &str| Outcome::Unknown(format!("The server's answer was not received: {why}."));
    let content_type = transfer::content_type(&response);
    let bytes = match transfer::body_reserving_memory(response, outbound.max_bytes, Some(outbound.memory)).await {
        Ok(bytes) => bytes,
        Err(TransferError::Unreadable(why)) => return Err(Outcome::unreadable(false, &why)),
        Err(error) => return Err(not_received(&error.to_string())),
    };
    let text = match decode(bytes, &content_type).await {
        Ok(text) => text,
        Err(bytes) => {
            return data_url(bytes, media_type(&content_type), outbound, scrubber).await.map(ToolResult::from);
        }
    };
    reserve_for_text(&[text.as_bytes()], outbound, false).await?;
    // Structured content must be small enough to be parsed when something has to look inside it.
    let can_stay_unparsed = |data: &Json| {
        estimate_parsed_bytes(data.as_str().as_bytes()) <= MAX_PARSED_BYTES && !scrubber.finds_any_in(data)
    };
    if let Some(data) = Some(&text)
        .filter(|_| !outbound.tool.looks_inside_results())
        .and_then(|text| large_json_in(text))
        .filter(can_stay_unparsed)
    {
        drop(text);
        return ToolResult::from_data(&data).ok_or_else(|| not_received(NOT_JSON));
    }
    let claims_json = ["/json", "+json"].iter().any(|end| media_type(&content_type).ends_with(end));
    let data = match parse_lenient(&text) {
        Some(data) => data,
        None if text.trim().is_empty() => Value::Null,
        None if claims_json && serde_json::from_str::<IgnoredAny>(&text).is_err() => {
            return Err(not_received(NOT_JSON));
        }
        // JSON that has too many values to parse is kept as its text.
        None => text.into(),
    };
    Ok(result_from_data(scrubber.value(data), false).into())
}

/// Returns the body of an error response with secrets removed, or `None` if the body is empty, too large or not text.
pub(super) async fn error_text(response: Response, outbound: &OutboundCall<'_>, scrubber: &Scrubber) -> Option<String> {
    let content_type = transfer::content_type(&response);
    let bytes = transfer::body_reserving_memory(response, MAX_ERROR_BYTES, Some(outbound.memory)).await.ok()?;
    let text = decode(bytes, &content_type).await.ok()?;
    let said = match scrubber.value(parse_lenient(&text).unwrap_or_else(|| text.into())) {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    };
    Some(said).filter(|said| !said.is_empty())
}

/// Waits until enough memory is reserved to build a result from `texts`. Fails if escaping would make the texts too
/// long.
pub(super) async fn reserve_for_text(
    texts: &[&[u8]],
    outbound: &OutboundCall<'_>,
    is_error: bool,
) -> Result<(), Outcome> {
    let is_escaped = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let chunks = texts.iter().flat_map(|text| text.utf8_chunks());
    let lengths = chunks.map(|chunk| {
        let escapes = chunk.valid().as_bytes().iter().filter(is_escaped).count() + chunk.invalid().len();
        chunk.valid().len() + escapes * (ESCAPED_CONTROL_BYTES - 1)
    });
    let length: usize = lengths.sum();
    // Twice the limit allows for a charset that is more compact than UTF-8, and for a terminal's colour codes.
    if length > 2 * outbound.max_bytes {
        return Err(Outcome::unreadable(is_error, "with its escapes it is more than twice limits.result_bytes"));
    }
    outbound
        .memory
        .reserve_to_parse(length, texts.iter().map(|text| estimate_parsed_bytes_with_strings(text)).sum())
        .await;
    Ok(())
}

/// Decodes a body as text, or returns the bytes as the error if they are not text. A declared charset is used only with
/// a textual media type, because some servers declare a charset on every response.
async fn decode(bytes: Vec<u8>, content_type: &str) -> Result<String, Vec<u8>> {
    if is_textual(media_type(content_type)) {
        return transfer::text(bytes, content_type).await;
    }
    if bytes.contains(&0) || str::from_utf8(&bytes).is_err() {
        return Err(bytes);
    }
    transfer::text(bytes, BINARY_MEDIA_TYPE).await
}

/// Returns a binary body as a `data:` URL. The URL is a plain string, so a result guard cannot mistake it for
/// structured data that the guard has checked.
async fn data_url(bytes: Vec<u8>, media_type: &str, outbound: &OutboundCall<'_>, scrubber: &Scrubber) -> SendResult {
    if !outbound.is_an_action {
        return Err(Outcome::unreadable(false, "a check cannot use a binary response"));
    }
    outbound.memory.reserve_to_parse(bytes.len() * 4 / 3, 0).await;
    if scrubber.bytes(bytes.clone()) != bytes {
        return Err(Outcome::unreadable(false, "it is not text, and it repeats a credential"));
    }
    let media_type = if media_type.is_empty() { BINARY_MEDIA_TYPE } else { media_type };
    Ok(result_from_data(scrubber.text(format!("data:{media_type};base64,{}", STANDARD.encode(bytes))).into(), false))
}

pub(super) fn media_type(content_type: &str) -> &str {
    content_type.split(';').next().unwrap_or_default().trim()
}

pub(super) fn is_textual(media_type: &str) -> bool {
    media_type.starts_with("text/") || TEXT_ENDINGS.iter().any(|ending| media_type.ends_with(ending))
}

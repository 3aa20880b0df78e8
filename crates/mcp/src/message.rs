//! Parses one JSON-RPC message from a server. If parsing fails, it recovers what it can about the request's outcome.

use serde::Deserialize;
use serde_json::{Map, Value};
use trainstop_core::base::json::{
    Json, MAX_PARSED_BYTES, estimate_parsed_bytes, estimate_parsed_bytes_with_strings, fields_of,
    without_lone_surrogates,
};
use trainstop_core::model::tool_result::NOT_JSON;

use crate::error::TransferError;
use crate::memory::ResponseMemory;
use crate::wire;

/// One JSON-RPC message from a server.
pub struct ServerMessage {
    /// The message, without its `result` if that is an object.
    pub envelope: Value,
    /// The result, which is left as text because it can be large, and is often passed on unread.
    pub result: Option<Json>,
}

/// The few fields of a response that show how its request ended. Parsing them allocates nothing for the other fields.
#[derive(Deserialize)]
struct ResponseOutline {
    id: Value,
    result: ResultOutline,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultOutline {
    is_error: Option<bool>,
    result_type: Option<String>,
}

impl ServerMessage {
    /// Returns the whole message, with its result parsed.
    pub fn into_value(self) -> Result<Value, TransferError> {
        let Self { mut envelope, result } = self;
        if let Some(result) = result {
            wire::insert(&mut envelope, "result", parse_result(&result)?);
        }
        Ok(envelope)
    }

    fn from_text(text: &str) -> Option<Self> {
        let Some(fields) = fields_of(text) else {
            return Some(Self { envelope: serde_json::from_str(text).ok()?, result: None });
        };
        let (mut envelope, mut result) = (Map::new(), None);
        for (name, value) in fields {
            if name == "result" && value.get().starts_with('{') {
                result = Some(Json::compacted(value)?);
            } else {
                envelope.insert(name, serde_json::from_str(value.get()).ok()?);
            }
        }
        Some(Self { envelope: envelope.into(), result })
    }
}

pub(crate) fn parse_result(result: &Json) -> Result<Value, TransferError> {
    result.parse().map_err(|_| TransferError::Unreadable(NOT_JSON.to_owned()))
}

/// Parses a message, after waiting to reserve the memory for it in `memory`.
pub async fn parse(bytes: &[u8], memory: &ResponseMemory) -> Result<ServerMessage, TransferError> {
    memory.reserve_to_parse(bytes.len(), estimate_parsed_bytes_with_strings(bytes)).await;
    let why = if estimate_parsed_bytes(bytes) > MAX_PARSED_BYTES {
        too_many_values()
    } else {
        match str::from_utf8(&without_lone_surrogates(bytes)).map(ServerMessage::from_text) {
            Ok(Some(message)) => return Ok(message),
            Ok(None) => NOT_JSON.to_owned(),
            Err(_) => "it is not UTF-8".to_owned(),
        }
    };
    Err(match serde_json::from_slice(bytes) {
        Ok(ResponseOutline { id, result }) if result.result_type.as_ref().is_none_or(|kind| kind == "complete") => {
            let id = wire::request_number(&id).unwrap_or_default();
            TransferError::UnreadableResult { id, is_error: result.is_error.unwrap_or(false), why }
        }
        Ok(_) | Err(_) => TransferError::Unreadable(why),
    })
}

pub(crate) fn too_many_values() -> String {
    format!("it has so many values that it would pass the limit of {} MiB once parsed", MAX_PARSED_BYTES >> 20)
}

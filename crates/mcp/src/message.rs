//! Parses one JSON-RPC message from a server. If parsing fails, it recovers what it can about the request's outcome.

use serde::Deserialize;
use serde_json::Value;
use trainstop_core::base::json::{
    MAX_PARSED_BYTES, estimate_parsed_bytes, estimate_parsed_bytes_with_strings, without_lone_surrogates,
};

use crate::error::TransferError;
use crate::memory::ResponseMemory;
use crate::wire;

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

/// Parses a message, after waiting to reserve the memory for it in `memory`.
pub async fn parse(bytes: &[u8], memory: &ResponseMemory) -> Result<Value, TransferError> {
    memory.reserve_to_parse(bytes.len(), estimate_parsed_bytes_with_strings(bytes)).await;
    let why = if estimate_parsed_bytes(bytes) > MAX_PARSED_BYTES {
        too_many_values()
    } else {
        match serde_json::from_slice(&without_lone_surrogates(bytes)) {
            Ok(message) => return Ok(message),
            Err(_) if str::from_utf8(bytes).is_err() => "it is not UTF-8".to_owned(),
            Err(_) => "it is not JSON that can be read".to_owned(),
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

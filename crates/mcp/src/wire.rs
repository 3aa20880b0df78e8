//! Builds and inspects JSON-RPC messages, and defines the versions, `_meta` keys and error codes of MCP.

use serde_json::{Value, json};

/// The modern protocol revision, which has no handshake. Every request carries its version instead.
pub const MODERN: &str = "2026-07-28";
/// The supported legacy protocol revisions, which start with an `initialize` handshake. The newest comes first.
pub const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const META_CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const META_CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const META_SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";

pub const META_LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const META_RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

/// MCP's log levels, from the least severe to the most severe.
pub const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
/// The legacy error code for a resource that does not exist. The modern revision uses `INVALID_PARAMS` instead.
pub const RESOURCE_NOT_FOUND: i64 = -32002;
/// The error code in revision 2025-11-25 for a request that was not processed because the user must first visit a link.
pub const URL_REQUIRED: i64 = -32042;
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// The family of protocol revisions that a peer speaks: one of the [`LEGACY`] revisions, or the [`MODERN`] revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolGeneration {
    Legacy,
    Modern,
}

/// Returns the name and version with which trainstop introduces itself, as `clientInfo` or `serverInfo`.
pub fn implementation() -> Value {
    json!({ "name": "trainstop", "version": env!("CARGO_PKG_VERSION") })
}

/// Returns the `_meta` fields that every modern request must have.
pub(crate) fn modern_meta() -> Value {
    json!({ META_VERSION: MODERN, META_CLIENT_INFO: implementation(), META_CLIENT_CAPABILITIES: {} })
}

/// Builds a successful response to the request with this id.
pub fn result(id: &Value, result: Value) -> Value {
    let mut message = json!({ "jsonrpc": "2.0", "id": id });
    insert(&mut message, "result", result);
    message
}

/// Builds an error response to the request with this id.
pub fn error(id: &Value, code: i64, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": error_object(code, message) })
}

/// Builds the object that goes in the `error` field of a response.
pub fn error_object(code: i64, message: &str) -> Value {
    json!({ "code": code, "message": message })
}

/// Builds the error object that tells a client which capabilities it must declare.
pub fn missing_capability(required: Value) -> Value {
    let message = "The client has not declared a capability that this needs.";
    json!({ "code": MISSING_CAPABILITY, "message": message, "data": { "requiredCapabilities": required } })
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

pub fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

pub fn method(message: &Value) -> Option<&str> {
    message.get("method")?.as_str()
}

/// Reads the id of one of the gate's own requests from a server's message. Some servers return a number as text.
pub(crate) fn request_number(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

pub fn error_code(message: &Value) -> Option<i64> {
    message.pointer("/error/code")?.as_i64()
}

/// Returns the protocol version that a request declares in its `_meta`. Only a modern request declares one.
pub fn declared_version(message: &Value) -> Option<&Value> {
    message.get("params")?.get("_meta")?.get(META_VERSION)
}

/// Sets a field of a JSON object. Does nothing if the value is not an object.
pub fn insert(object: &mut Value, key: &str, value: Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.insert(key.to_owned(), value);
    }
}

/// Sets one field of a result's `_meta` object, and keeps its other fields.
pub fn insert_meta(result: &mut Value, key: &str, value: Value) {
    match result.get_mut("_meta").filter(|meta| meta.is_object()) {
        Some(meta) => insert(meta, key, value),
        None => insert(result, "_meta", json!({ key: value })),
    }
}

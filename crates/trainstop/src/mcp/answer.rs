//! This module writes a JSON-RPC response. The bulk of a tool's result is copied from the stored text without being
//! parsed.

use axum::http::StatusCode;
use axum::response::Response;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use trainstop_core::Json;
use trainstop_core::base::json::fields_of;
use trainstop_mcp::server::McpRequest;

use crate::door::response;

/// The fields of a tool's result that can be large.
const BULK_FIELDS: [&str; 2] = ["content", "structuredContent"];

/// The result of a request.
pub(super) struct RpcAnswer {
    /// The result, without what `bulk` supplies.
    pub fields: Value,
    /// A tool's stored result, whose [`BULK_FIELDS`] belong to this result unchanged.
    bulk: Option<Json>,
}

/// A whole JSON-RPC response, with the HTTP status to send it with.
pub(super) struct RpcResponse {
    status: StatusCode,
    message: Value,
    bulk: Option<Json>,
}

/// The `result` of a response, as it is serialized.
struct JoinedResult<'a> {
    fields: &'a Value,
    bulk: &'a Json,
}

impl RpcAnswer {
    /// Returns a tool's stored result with only its small fields parsed. Returns `None` if the result's structured
    /// content is not an object, because a legacy client must then be sent another form of it.
    pub fn passing_on(output: &Json) -> Option<Self> {
        let mut fields = fields_of(output.as_str())?;
        if fields.get("structuredContent").is_some_and(|data| !data.get().starts_with('{')) {
            return None;
        }
        fields.retain(|name, _| !BULK_FIELDS.contains(&name.as_str()));
        let parsed =
            fields.into_iter().map(|(name, value)| Some((name, serde_json::from_str::<Value>(value.get()).ok()?)));
        Some(Self { fields: parsed.collect::<Option<_>>()?, bulk: Some(output.clone()) })
    }
}

impl From<Value> for RpcAnswer {
    fn from(fields: Value) -> Self {
        Self { fields, bulk: None }
    }
}

impl RpcResponse {
    pub fn new(request: &McpRequest, outcome: Result<impl Into<RpcAnswer>, Value>) -> Self {
        let (outcome, bulk) = match outcome.map(Into::into) {
            Ok(RpcAnswer { fields, bulk }) => (Ok(fields), bulk),
            Err(error) => (Err(error), None),
        };
        let (status, message) = request.respond(outcome);
        Self { status, message, bulk }
    }

    pub fn into_http(self) -> Response {
        let expected_bytes = self.bulk.as_ref().map_or(0, |bulk| bulk.as_str().len());
        response::large_json(self.status, &self, expected_bytes)
    }
}

impl Serialize for RpcResponse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut message = serializer.serialize_map(None)?;
        for (name, fields) in self.message.as_object().into_iter().flatten() {
            match self.bulk.as_ref().filter(|_| name == "result") {
                Some(bulk) => message.serialize_entry(name, &JoinedResult { fields, bulk })?,
                None => message.serialize_entry(name, fields)?,
            }
        }
        message.end()
    }
}

impl Serialize for JoinedResult<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut result = serializer.serialize_map(None)?;
        let stored = fields_of(self.bulk.as_str()).into_iter().flatten();
        for (name, value) in stored.filter(|(name, _)| BULK_FIELDS.contains(&name.as_str())) {
            result.serialize_entry(&name, value)?;
        }
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            result.serialize_entry(name, value)?;
        }
        result.end()
    }
}

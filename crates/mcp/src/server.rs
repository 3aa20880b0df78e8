//! The server's side: tells a request's generation, holds it to that generation's rules, and shapes the answers.

use http::{HeaderMap, StatusCode};
use serde_json::{Map, Value, json};

use crate::headers::{self, Mirror};
use crate::wire::{self, Generation};

#[derive(Debug)]
pub enum Incoming {
    Request(Request),
    /// The client no longer wants the answer to the request with this id.
    Cancelled(Value),
    /// To a request of the server's. An error has no result.
    Response {
        id: Value,
        result: Option<Value>,
    },
    /// Any other notification.
    Other,
}

#[derive(Debug)]
pub struct Request {
    pub id: Value,
    pub method: String,
    pub params: Map<String, Value>,
    pub generation: Generation,
}

/// A JSON-RPC error, with the HTTP status that it goes out under.
#[derive(Debug)]
pub struct Rejection {
    pub status: StatusCode,
    pub message: Value,
}

impl Incoming {
    pub fn parse(message: Value) -> Result<Self, Rejection> {
        let id = message.get("id").filter(|id| id.is_string() || id.is_number()).cloned();
        let invalid = |why| Rejection::new(id.as_ref().unwrap_or(&Value::Null), wire::INVALID_REQUEST, why);
        let generation =
            if wire::declared_version(&message).is_some() { Generation::Modern } else { Generation::Legacy };
        let Value::Object(mut fields) = message else { return Err(invalid("Send one JSON-RPC message at a time.")) };
        if fields.get("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err(invalid("`jsonrpc` must be \"2.0\"."));
        }
        let mut params = match fields.remove("params") {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(params)) => params,
            Some(_) => return Err(invalid("`params` must be an object.")),
        };
        match (fields.remove("method"), &id) {
            (Some(Value::String(method)), Some(id)) => {
                Ok(Self::Request(Request { id: id.clone(), method, params, generation }))
            }
            (Some(Value::String(_)), None) if fields.contains_key("id") => {
                Err(invalid("`id` must be a string or a number."))
            }
            (Some(method), None) if method == "notifications/cancelled" => {
                Ok(params.remove("requestId").map_or(Self::Other, Self::Cancelled))
            }
            (Some(Value::String(_)), None) => Ok(Self::Other),
            (None, _) if fields.contains_key("result") || fields.contains_key("error") => {
                Ok(Self::Response { id: id.unwrap_or_default(), result: fields.remove("result") })
            }
            _ => Err(invalid("`method` must be a string.")),
        }
    }
}

impl Request {
    /// Holds the request's version and HTTP headers against its body. `tool` is the definition of the tool it calls.
    pub fn validate(&self, headers: &HeaderMap, tool: Option<&Value>) -> Result<(), Rejection> {
        let header_version = headers.get(headers::VERSION).map(|version| version.to_str().unwrap_or_default());
        let Some(declared) = self.meta(wire::META_VERSION) else {
            return match header_version {
                Some(wire::MODERN) if self.method != "initialize" => Err(self.missing(wire::META_VERSION)),
                Some(version) if self.method != "initialize" && !wire::LEGACY.contains(&version) => {
                    Err(self.unsupported(version))
                }
                _ => Ok(()),
            };
        };
        let version = declared.as_str().unwrap_or_default();
        let name = headers::naming_key(&self.method).and_then(|key| self.params.get(key));
        let mirror =
            Mirror::new(version, &self.method).with_name(name).with_arguments(tool, self.params.get("arguments"));
        if let Some(header) = mirror.mismatch(headers) {
            let why = format!("The {header} header is missing, or does not match the body.");
            return Err(Rejection::new(&self.id, wire::HEADER_MISMATCH, &why));
        }
        if version != wire::MODERN {
            return Err(self.unsupported(version));
        }
        match self.meta(wire::META_CLIENT_CAPABILITIES) {
            Some(Value::Object(_)) => Ok(()),
            _ => Err(self.missing(wire::META_CLIENT_CAPABILITIES)),
        }
    }

    pub fn meta(&self, key: &str) -> Option<&Value> {
        self.params.get("_meta")?.get(key)
    }

    /// The revision that an `initialize` settles on.
    pub fn negotiated(&self) -> &'static str {
        let asked = self.params.get("protocolVersion").and_then(Value::as_str);
        wire::LEGACY.into_iter().find(|version| Some(*version) == asked).unwrap_or(wire::LEGACY[0])
    }

    /// Answers the requests that any server answers alike, and refuses the rest as unknown.
    pub fn answer_basic(&self, capabilities: impl FnOnce() -> Value, instructions: &str) -> Result<Value, Value> {
        match (self.method.as_str(), self.generation) {
            ("initialize", Generation::Legacy) => {
                let (version, info) = (self.negotiated(), wire::implementation());
                Ok(
                    json!({ "protocolVersion": version, "capabilities": capabilities(), "serverInfo": info, "instructions": instructions }),
                )
            }
            ("ping", Generation::Legacy) => Ok(json!({})),
            ("server/discover", Generation::Modern) => Ok(
                json!({ "supportedVersions": supported(), "capabilities": capabilities(), "instructions": instructions }),
            ),
            _ => Err(wire::fault(wire::METHOD_NOT_FOUND, "Method not found")),
        }
    }

    /// The response with this result or this error, and the HTTP status that it goes out under.
    pub fn respond(&self, outcome: Result<Value, Value>) -> (StatusCode, Value) {
        let is_modern = self.generation == Generation::Modern;
        match outcome {
            Ok(result) => (
                StatusCode::OK,
                wire::result(&self.id, if is_modern { self.modernised(result) } else { for_legacy(result) }),
            ),
            Err(error) => {
                let status = match error.get("code").and_then(Value::as_i64).filter(|_| is_modern) {
                    Some(wire::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
                    Some(wire::MISSING_CAPABILITY) => StatusCode::BAD_REQUEST,
                    _ => StatusCode::OK,
                };
                (status, json!({ "jsonrpc": "2.0", "id": self.id, "error": error }))
            }
        }
    }

    fn modernised(&self, mut result: Value) -> Value {
        if result.get("resultType").is_none_or(|kind| kind == "complete") {
            wire::insert(&mut result, "resultType", "complete".into());
            // A client could cache these. They vary by token and by reload, so none should.
            if ["/list", "/read", "/discover"].iter().any(|end| self.method.ends_with(end)) {
                wire::insert(&mut result, "ttlMs", 0.into());
                wire::insert(&mut result, "cacheScope", "private".into());
            }
        }
        wire::insert_meta(&mut result, wire::META_SERVER_INFO, wire::implementation());
        result
    }

    fn missing(&self, key: &str) -> Rejection {
        Rejection::new(&self.id, wire::INVALID_PARAMS, &format!("`_meta` must hold {key}."))
    }

    fn unsupported(&self, requested: &str) -> Rejection {
        let mut rejection = Rejection::new(&self.id, wire::UNSUPPORTED_VERSION, "Unsupported protocol version");
        if let Some(error) = rejection.message.get_mut("error") {
            wire::insert(error, "data", json!({ "supported": supported(), "requested": requested }));
        }
        rejection
    }
}

impl Rejection {
    pub fn new(id: &Value, code: i64, why: &str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message: wire::error(id, code, why) }
    }
}

/// Structured output must be an object there, and clients throw on anything else, for a whole list of tools too.
fn for_legacy(mut result: Value) -> Value {
    let tools =
        result.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut);
    tools.for_each(|tool| {
        tool.retain(|key, schema| key != "outputSchema" || schema.get("type").is_some_and(|it| it == "object"))
    });
    if result.get("structuredContent").is_some_and(|data| !data.is_object())
        && let Some(data) = result.as_object_mut().and_then(|fields| fields.shift_remove("structuredContent"))
        && result.pointer("/content/0").is_none()
    {
        wire::insert(&mut result, "content", json!([wire::text_block(&data.to_string())]));
    }
    result
}

fn supported() -> Vec<&'static str> {
    [wire::MODERN].into_iter().chain(wire::LEGACY).collect()
}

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
    /// Any other notification, or a response.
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
            (None, _) if fields.contains_key("result") || fields.contains_key("error") => Ok(Self::Other),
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
        let name = self.params.get("name").filter(|_| self.method == "tools/call");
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

    /// Answers the requests that any server of tools answers alike, and refuses the rest as unknown.
    pub fn answer_basic(&self, instructions: &str) -> Result<Value, Rejection> {
        let capabilities = json!({ "tools": {} });
        match (self.method.as_str(), self.generation) {
            ("initialize", Generation::Legacy) => {
                let asked = self.params.get("protocolVersion").and_then(Value::as_str);
                let version = asked.filter(|asked| wire::LEGACY.contains(asked)).unwrap_or(wire::LEGACY[0]);
                let info = wire::implementation();
                Ok(self.answer(json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": info, "instructions": instructions })))
            }
            ("ping", Generation::Legacy) => Ok(self.answer(json!({}))),
            ("server/discover", Generation::Modern) => Ok(self.answer_list(
                json!({ "supportedVersions": supported(), "capabilities": capabilities, "instructions": instructions }),
            )),
            (_, Generation::Legacy) => Ok(wire::error(&self.id, wire::METHOD_NOT_FOUND, "Method not found")),
            (_, Generation::Modern) => Err(Rejection {
                status: StatusCode::NOT_FOUND,
                ..Rejection::new(&self.id, wire::METHOD_NOT_FOUND, "Method not found")
            }),
        }
    }

    pub fn answer(&self, mut result: Value) -> Value {
        if self.generation == Generation::Modern {
            wire::insert(&mut result, "resultType", "complete".into());
            wire::insert_meta(&mut result, wire::META_SERVER_INFO, wire::implementation());
        }
        wire::result(&self.id, result)
    }

    /// For a result that a modern client could cache. It varies by token and by reload, so none should.
    pub fn answer_list(&self, mut result: Value) -> Value {
        if self.generation == Generation::Modern {
            wire::insert(&mut result, "ttlMs", 0.into());
            wire::insert(&mut result, "cacheScope", "private".into());
        }
        self.answer(result)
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

fn supported() -> Vec<&'static str> {
    [wire::MODERN].into_iter().chain(wire::LEGACY).collect()
}

//! An MCP client of the gate's `/mcp`.

use super::http::{Headers, Pending};
use super::{Caller, Response, Value, json, text};

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Legacy,
    Modern,
}

pub struct McpClient<'a> {
    caller: Caller<'a>,
    generation: Generation,
    session: Option<String>,
}

impl Generation {
    pub fn request(self, id: u64, method: &str, mut params: Value) -> Value {
        if self == Self::Modern {
            params["_meta"][VERSION_KEY] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
    }

    /// A client's first request.
    pub fn greeting(self) -> Value {
        let hello =
            json!({ "protocolVersion": LEGACY, "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        match self {
            Self::Legacy => self.request(0, "initialize", hello),
            Self::Modern => self.request(0, "server/discover", json!({})),
        }
    }

    /// A call that asks for progress under its own id.
    pub fn call(self, id: u64, tool: &str, arguments: Value) -> Value {
        self.request(
            id,
            "tools/call",
            json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": id } }),
        )
    }
}

impl<'a> McpClient<'a> {
    pub fn connect(caller: Caller<'a>, generation: Generation) -> Self {
        let client = Self { caller, generation, session: None };
        let Response { body, mut headers, .. } = client.send(&generation.greeting(), &[]).response();
        assert!(body["result"]["capabilities"]["tools"].is_object(), "{body}");
        Self { session: headers.remove("mcp-session-id"), ..client }
    }

    pub fn tools(&self) -> Value {
        self.send(&self.generation.request(1, "tools/list", json!({})), &[]).response()["result"]["tools"].clone()
    }

    /// Gives the JSON-RPC response. A modern client declares `capabilities`.
    pub fn ask(&self, method: &str, params: Value, capabilities: &Value) -> Value {
        let mut request = self.generation.request(1, method, params);
        if self.generation == Generation::Modern {
            request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities.clone();
        }
        self.send(&request, &[]).response().body
    }

    /// Gives the JSON-RPC response.
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.send(&self.generation.call(1, tool, arguments), &[]).response().body
    }

    /// Sends the headers that the generation asks for. `changes` replace them, and an empty one removes its header.
    pub fn send(&self, message: &Value, changes: &[(&str, &str)]) -> Pending {
        let mut headers = vec![("accept", "application/json, text/event-stream"), ("mcp-protocol-version", LEGACY)];
        headers.extend(self.session.as_deref().map(|session| ("mcp-session-id", session)));
        if self.generation == Generation::Modern {
            headers.extend([("mcp-protocol-version", MODERN), ("mcp-method", text(&message["method"]))]);
            let name = ["name", "uri", "taskId"].iter().find_map(|key| message["params"][key].as_str());
            headers.extend(name.map(|name| ("mcp-name", name)));
        }
        let mut headers: Headers =
            headers.iter().chain(changes).map(|&(name, value)| (name.into(), value.into())).collect();
        headers.retain(|_, value| !value.is_empty());
        self.caller.send("POST", "/mcp", headers, message.to_string().as_bytes())
    }
}

/// The status and the reason in the response to a `tools/call`.
#[track_caller]
pub fn verdict(response: &Value) -> (&str, &str) {
    let action = &response["result"]["_meta"]["trainstop/action"];
    action["status"].as_str().zip(action["reason"].as_str()).unwrap_or_else(|| panic!("no verdict in {response}"))
}

//! The mock's side of the protocol, with a thread for each request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::{Answer, Call, Flavour, State};
use crate::rig::http::{Headers, read_head};
use crate::rig::mcp::{LEGACY, MODERN, VERSION_KEY};
use crate::rig::{Value, json, text};

/// Small, so that every list has to be paged.
const TOOLS_PER_PAGE: usize = 3;

/// The writing half of a connection.
#[derive(Clone)]
pub struct Outlet {
    socket: Arc<Mutex<TcpStream>>,
    is_stdio: bool,
}

#[derive(Clone)]
struct Connection {
    flavour: Flavour,
    state: Arc<Mutex<State>>,
    outlet: Outlet,
}

pub fn accept(listener: &TcpListener, flavour: Flavour, state: &Arc<Mutex<State>>) {
    for socket in listener.incoming().flatten().filter(|_| !state.lock().unwrap().is_down) {
        drop(socket.set_nodelay(true));
        let reader = BufReader::new(socket.try_clone().unwrap());
        let outlet = Outlet { socket: Arc::new(socket.into()), is_stdio: flavour.is_stdio() };
        let connection = Connection { flavour, state: state.clone(), outlet };
        thread::spawn(
            move || if flavour.is_stdio() { connection.serve_stdio(reader) } else { connection.serve_http(reader) },
        );
    }
}

impl Outlet {
    pub fn send(&self, message: &Value) {
        self.write(&if self.is_stdio {
            format!("{message}\n")
        } else {
            format!("event: message\ndata: {message}\n\n")
        });
    }

    /// The gate may have gone, which is its right.
    fn write(&self, text: &str) {
        drop(self.socket.lock().unwrap().write_all(text.as_bytes()));
    }
}

impl Connection {
    fn serve_stdio(&self, reader: BufReader<TcpStream>) {
        let mut messages = reader.lines().map_while(|line| line.ok()?.parse::<Value>().ok());
        let environment = messages.next();
        self.state.lock().unwrap().children.extend(environment);
        let count = |message: &Value| {
            self.state.lock().unwrap().cancellations += usize::from(message["method"] == "notifications/cancelled")
        };
        for request in
            messages.inspect(count).filter(|message| !message["id"].is_null() && message["method"].is_string())
        {
            if request["method"] == if self.flavour.is_modern() { "subscriptions/listen" } else { "initialize" } {
                self.subscribe();
            }
            if request["method"] != "subscriptions/listen" {
                let connection = self.clone();
                thread::spawn(move || connection.reply(&request, connection.answer(&request, Headers::new())));
            }
        }
    }

    fn serve_http(&self, mut reader: BufReader<TcpStream>) {
        let Some((line, headers)) = read_head(&mut reader) else { return };
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        let Ok(()) = reader.read_exact(&mut body) else { return };
        let request: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_listening = line.starts_with("GET") || request["method"] == "subscriptions/listen";
        if let Some(status) = self.objection(&request, &headers) {
            self.reply(&request, Answer::Http(status, ""));
        } else if is_listening {
            self.begin_response(200, "text/event-stream", "");
            self.subscribe();
        } else if request["id"].is_null() {
            self.reply(&request, Answer::Http(202, ""));
        } else {
            self.reply(&request, self.answer(&request, headers));
        }
    }

    /// The status for a request whose headers are not in order.
    fn objection(&self, request: &Value, headers: &Headers) -> Option<u16> {
        let header = |name| headers.get(name).map(String::as_str);
        if self.flavour.is_modern() {
            let is_mirrored = header("mcp-protocol-version") == Some(MODERN)
                && header("mcp-method") == request["method"].as_str()
                && header("mcp-name") == request["params"]["name"].as_str().or(request["params"]["uri"].as_str());
            return (!is_mirrored).then_some(400);
        }
        if request["method"] == "initialize" {
            return None;
        }
        if header("mcp-protocol-version") != Some(LEGACY) {
            return Some(400);
        }
        (self.flavour == Flavour::SessionHttp && header("mcp-session-id") != Some(&self.session())).then_some(404)
    }

    fn answer(&self, request: &Value, headers: Headers) -> Answer {
        let (params, is_modern) = (&request["params"], self.flavour.is_modern());
        let capabilities = json!({ "tools": { "listChanged": self.flavour != Flavour::LegacyHttp } });
        if is_modern != (params["_meta"][VERSION_KEY] == MODERN) {
            return Answer::Error(-32600);
        }
        match text(&request["method"]) {
            "server/discover" if is_modern => {
                Answer::Result(json!({ "supportedVersions": [MODERN], "capabilities": capabilities }))
            }
            "initialize" if !is_modern => Answer::Result(
                json!({ "protocolVersion": LEGACY, "capabilities": capabilities, "serverInfo": { "name": "mock", "version": "1" } }),
            ),
            "tools/list" => self.list(params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap())),
            method if ["tools/call", "resources/", "prompts/"].iter().any(|start| method.starts_with(start)) => {
                let (tool, arguments) = if method == "tools/call" {
                    (text(&params["name"]), &params["arguments"])
                } else {
                    (method, params)
                };
                let mut state = self.state.lock().unwrap();
                state.calls.push(Call {
                    tool: tool.to_owned(),
                    arguments: arguments.clone(),
                    params: params.clone(),
                    headers,
                });
                let handler = state.handlers.get(tool).cloned();
                drop(state);
                handler.map_or_else(|| Answer::echo(arguments), |handler| handler(arguments))
            }
            _ => Answer::Error(-32601),
        }
    }

    fn list(&self, start: usize) -> Answer {
        let (definitions, end) = (&self.state.lock().unwrap().definitions, start + TOOLS_PER_PAGE);
        let mut page = json!({ "tools": Vec::from_iter(definitions.values().take(end).skip(start)) });
        if end < definitions.len() {
            page["nextCursor"] = end.to_string().into();
        }
        Answer::Result(page)
    }

    fn reply(&self, request: &Value, answer: Answer) {
        let mut response = json!({ "jsonrpc": "2.0", "id": request["id"] });
        match answer {
            Answer::Result(mut result) => {
                if self.flavour.is_modern() && result["resultType"].is_null() {
                    result["resultType"] = "complete".into();
                }
                response["result"] = result;
            }
            Answer::Error(code) => response["error"] = json!({ "code": code, "message": "The mock says no." }),
            Answer::Fault(error) => response["error"] = error,
            Answer::Http(status, body) => {
                self.begin_response(status, "application/json", "");
                return self.outlet.write(body);
            }
            Answer::HangUp => return drop(self.outlet.socket.lock().unwrap().shutdown(Shutdown::Both)),
        }
        match self.flavour {
            Flavour::LegacyStdio | Flavour::ModernStdio => self.outlet.send(&response),
            Flavour::SessionHttp => {
                self.begin_response(200, "text/event-stream", &format!("mcp-session-id: {}\r\n", self.session()));
                let chatter = json!({ "level": "info", "data": "working" });
                self.outlet.send(&json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": chatter }));
                self.outlet.send(&response);
            }
            Flavour::LegacyHttp | Flavour::ModernHttp => {
                self.begin_response(200, "application/json", "");
                self.outlet.write(&response.to_string());
            }
        }
    }

    /// The body ends with the connection. `location` matters only to a redirect, which leads back here.
    fn begin_response(&self, status: u16, content_type: &str, more_headers: &str) {
        self.outlet.write(&format!(
            "HTTP/1.1 {status} Mock\r\nconnection: close\r\nlocation: /mcp\r\ncontent-type: {content_type}\r\n{more_headers}\r\n"
        ));
    }

    fn subscribe(&self) {
        self.state.lock().unwrap().listeners.push(self.outlet.clone());
    }

    fn session(&self) -> String {
        format!("session-{}", self.state.lock().unwrap().session)
    }
}

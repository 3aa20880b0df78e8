//! A minimal HTTP client that lets a test hold a connection open or close it early.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use super::{Value, WAIT_TIMEOUT, text};

/// HTTP headers, keyed by their lowercase names.
pub type Headers = HashMap<String, String>;

/// A request that has been sent, and whose response has not been read yet.
pub struct Pending(BufReader<TcpStream>);

/// An HTTP response. `response["field"]` is short for `response.body["field"]`.
#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    /// The parsed body. For an event stream, this is the last message.
    pub body: Value,
}

/// Sends a request with HTTP/1.0, so that the response is never chunked and ends when the connection closes.
pub fn send(address: SocketAddr, method: &str, path: &str, headers: &Headers, body: &[u8]) -> Pending {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let headers = String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let head =
        format!("{method} {path} HTTP/1.0\r\nhost: {address}\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    Pending(BufReader::new(stream))
}

/// Reads the first line and the headers of a request or a response.
pub fn read_head(reader: &mut impl BufRead) -> Option<(String, Headers)> {
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let header = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
    Some((lines.next()?, lines.filter_map(header).collect()))
}

impl Pending {
    pub fn response(mut self) -> Response {
        let (line, headers) = read_head(&mut self.0).expect("the gate did not answer");
        let body = match headers.get("content-type").map_or("", String::as_str) {
            "text/event-stream" => self.last_event(),
            kind if kind.starts_with("text/plain") => std::io::read_to_string(self.0).unwrap().into(),
            _ => serde_json::from_reader(self.0).unwrap_or_default(),
        };
        Response { status: line.split(' ').nth(1).unwrap().parse().unwrap(), headers, body }
    }

    /// Returns the response's headers and its unparsed body. The body is `None` if the connection was broken off.
    pub fn headers_and_bytes(mut self) -> (Headers, Option<Vec<u8>>) {
        let (_, headers) = read_head(&mut self.0).expect("the gate did not answer");
        let mut body = Vec::new();
        (headers, self.0.read_to_end(&mut body).ok().map(|_| body))
    }

    pub fn next_event(&mut self) -> Option<Value> {
        let mut lines = self.0.by_ref().lines().map(Result::unwrap);
        lines.find_map(|line| Some(serde_json::from_str(line.strip_prefix("data:")?).unwrap()))
    }

    pub fn last_event(mut self) -> Value {
        std::iter::from_fn(|| self.next_event()).last().expect("the stream ended with no message")
    }

    /// Disconnects, and waits until the gate has noticed and closed its end of the connection.
    pub fn hang_up(mut self) {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
        self.0.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[allow(clippy::wrong_self_convention, reason = "these read as assertions, and hand the response on")]
impl Response {
    /// Asserts that the response describes an action with the given `status` and `reason`.
    #[track_caller]
    pub fn is(self, status: &str, reason: &str) -> Self {
        assert!(
            self.status == 200 && self["status"] == status && self["reason"] == reason,
            "not {status} / {reason}: {}",
            self.body
        );
        self
    }

    #[track_caller]
    pub fn is_waiting(self) -> Self {
        self.is("waiting_approval", "approval_required")
    }

    /// Asserts that the action is waiting for approval because a check held it for this reason.
    #[track_caller]
    pub fn is_held_for(self, reason: &str) -> Self {
        let holds = |check: &Value| check["outcome"] == "hold" && check["reason"] == reason;
        assert!(
            self["checks"].as_array().is_some_and(|checks| checks.iter().any(holds)),
            "not {reason}: {}",
            self.body
        );
        self.is_waiting()
    }

    #[track_caller]
    pub fn is_problem(self, status: u16, reason: &str) -> Self {
        assert!(self.status == status && self["reason"] == reason, "not {status} {reason}: {}", self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self
    }

    #[track_caller]
    pub fn id(&self) -> &str {
        text(&self["id"])
    }
}

impl std::ops::Index<&str> for Response {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.body[field]
    }
}

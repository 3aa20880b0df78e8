//! A mock HTTP upstream. It logs its requests, keeps connections alive, and can respond with arbitrary bytes.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use super::http::{Headers, read_head};
use super::{Value, base_policy, json};

const FLOOD_BYTES: usize = 64 << 20;

/// A mock HTTP server on a free loopback port.
pub struct HttpMock {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// A request that the mock received.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the target, such as `GET /orders/1?full=true`.
    pub line: String,
    pub headers: Headers,
    pub body: String,
}

/// A response for the mock to send.
#[derive(Clone, Debug)]
pub enum Reply {
    /// Sends these bytes, and keeps the connection open.
    Raw(String),
    /// Sends these bytes, and then closes the connection.
    RawThenClose(String),
    /// Sends bytes that need not be text, and then closes the connection.
    Bytes(Vec<u8>),
    /// Sends a 200 response with no `content-length` and a body far larger than any limit.
    Flood,
}

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    /// The request handlers, keyed by the first segment of the path.
    handlers: HashMap<String, Handler>,
    requests: Vec<Request>,
    /// The number of `OPTIONS` requests, with which the gate tests a kept connection. They are not in `requests`.
    probes: usize,
    sockets: Vec<TcpStream>,
    /// The number of connections, counted from the first, that are closed when their next request arrives.
    expired: usize,
}

impl HttpMock {
    pub fn new() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let api = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for (number, socket) in listener.incoming().flatten().enumerate() {
                state.lock().unwrap().sockets.push(socket.try_clone().unwrap());
                let state = state.clone();
                thread::spawn(move || (serve(&socket, number, &state), socket.shutdown(Shutdown::Both)));
            }
        });
        api
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the base policy followed by `sections`, with this server's URL in place of `$API`. The read timeout is
    /// long, so that the gate's own reads do not time out on a busy machine.
    pub fn policy(&self, sections: &str) -> String {
        base_policy(&sections.replace("$API", &self.url()))
            + "limits: { read_timeout_seconds: 60, result_bytes: 65536 }\n"
    }

    /// Sets the handler for paths that start with `segment`. A request is logged before its handler runs. A path with
    /// no handler gets `{"ok": true}`. The handler for `OPTIONS` answers the gate's probes.
    pub fn on(&self, segment: &str, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.state().handlers.insert(segment.to_owned(), Arc::new(handler));
    }

    /// Responds to paths that start with `segment` with each of `replies` in turn, and then repeats the last reply.
    pub fn replies(&self, segment: &str, replies: &[Reply]) {
        let (last, rest) = (replies.last().unwrap().clone(), Mutex::new(Vec::from(replies).into_iter()));
        self.on(segment, move |_| rest.lock().unwrap().next().unwrap_or(last.clone()));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }

    /// Returns this header's value in each logged request, or an empty string where the request lacked the header.
    pub fn header(&self, name: &str) -> Vec<String> {
        self.requests().into_iter().map(|mut request| request.headers.remove(name).unwrap_or_default()).collect()
    }

    /// Returns the number of connections that the server has accepted, including closed ones.
    pub fn connections(&self) -> usize {
        self.state().sockets.len()
    }

    pub fn probes(&self) -> usize {
        self.state().probes
    }

    /// Makes each existing connection close when its next request arrives. This imitates a server whose idle timeout
    /// fires just as the client sends a request.
    pub fn expire_connections(&self) {
        let mut state = self.state();
        state.expired = state.sockets.len();
    }

    pub fn close_connections(&self) {
        self.state().sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for HttpMock {
    fn drop(&mut self) {
        self.close_connections();
        self.state().sockets.clear();
    }
}

impl Reply {
    pub const HANG: Self = Self::Raw(String::new());
    pub const HANG_UP: Self = Self::RawThenClose(String::new());

    /// Builds a response. Every response has a `location` header that points to this server, so any status can be a
    /// redirect.
    pub fn new(status: u16, content_type: &str, body: &str) -> Self {
        let headers = format!("location: /elsewhere\r\ncontent-type: {content_type}\r\ncontent-length: {}", body.len());
        Self::Raw(format!("HTTP/1.1 {status} Mock\r\n{headers}\r\n\r\n{body}"))
    }

    pub fn bytes(status: u16, headers: &[&str], body: &[u8]) -> Self {
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        let head =
            format!("HTTP/1.1 {status} Mock\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n", body.len());
        Self::Bytes([head.as_bytes(), body].concat())
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", &body.to_string())
    }

    pub fn status(status: u16) -> Self {
        Self::new(status, "text/plain", "")
    }
}

fn serve(mut socket: &TcpStream, number: usize, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(socket);
    loop {
        let (line, headers) = read_head(&mut reader).filter(|_| number >= state.lock().unwrap().expired)?;
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let request = Request { line: line.rsplit_once(' ')?.0.into(), headers, body: String::from_utf8(body).ok()? };
        if request.line.starts_with("OPTIONS ") {
            assert_eq!(request.line, "OPTIONS /.well-known/trainstop-probe");
            assert!(!request.headers.contains_key("authorization") && request.body.is_empty());
            state.lock().unwrap().probes += 1;
            let handler = state.lock().unwrap().handlers.get("OPTIONS").cloned();
            match handler.map_or_else(|| Reply::status(405), |handler| handler(&request)) {
                Reply::Bytes(bytes) => return socket.write_all(&bytes).ok(),
                Reply::Raw(bytes) => socket.write_all(bytes.as_bytes()).ok()?,
                // The server takes its time to close, and ignores whatever arrives meanwhile.
                Reply::RawThenClose(bytes) => {
                    socket.write_all(bytes.as_bytes()).ok()?;
                    return read_head(&mut reader).map(drop);
                }
                Reply::Flood => return None,
            }
            continue;
        }
        state.lock().unwrap().requests.push(request.clone());
        let handler = state.lock().unwrap().handlers.get(request.line.split(['/', '?']).nth(1)?).cloned();
        match handler.map_or_else(|| Reply::json(200, json!({ "ok": true })), |handler| handler(&request)) {
            Reply::Raw(bytes) => socket.write_all(bytes.as_bytes()).ok()?,
            Reply::RawThenClose(bytes) => return socket.write_all(bytes.as_bytes()).ok(),
            Reply::Bytes(bytes) => return socket.write_all(&bytes).ok(),
            Reply::Flood => {
                socket.write_all(b"HTTP/1.1 200 Mock\r\n\r\n").ok()?;
                return std::io::copy(&mut std::io::repeat(b'x').take(FLOOD_BYTES as u64), &mut socket).ok().map(drop);
            }
        }
    }
}

//! A git server for tests: `git http-backend` behind a small HTTP server that logs requests and can misbehave.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

/// Serves each bare repository in a folder.
pub struct GitBackend {
    pub url: String,
    pub state: Arc<Mutex<BackendState>>,
}

#[derive(Default)]
pub struct BackendState {
    /// The method and the target of each request, with its `Authorization` header.
    pub log: Vec<(String, Option<String>)>,
    /// The `Authorization` header without which the answer is 401.
    pub required_authorization: Option<String>,
    /// A status line, perhaps with headers, that answers each request whose method and target contain the first text.
    pub canned: Option<(&'static str, String)>,
    /// Whether to carry out a push and then close the connection without an answer.
    pub drops_push_answers: bool,
}

impl GitBackend {
    pub fn start(root: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let (root, state) = (root.to_owned(), Arc::clone(&backend.state));
        std::thread::spawn(move || {
            for connection in listener.incoming() {
                let (root, state) = (root.clone(), Arc::clone(&state));
                let mut connection = BufReader::new(connection.unwrap());
                std::thread::spawn(move || while answer(&mut connection, &root, &state).is_some() {});
            }
        });
        backend
    }

    /// Counts the requests whose method and target contain `text`.
    pub fn count(&self, text: &str) -> usize {
        self.state.lock().unwrap().log.iter().filter(|(request, _)| request.contains(text)).count()
    }
}

/// Prepares to run a shell script in which git has an identity and none of the user's configuration.
pub fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Ada").env(format!("GIT_{role}_EMAIL"), "ada@example.com");
    }
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TERMINAL_PROMPT", "0");
    command
}

/// Runs a script that must succeed, and returns its output.
pub fn run_script(folder: &Path, script: &str) -> String {
    let output = shell(folder, script).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Answers one request. Returns `None` if the connection is to be closed.
fn answer(connection: &mut BufReader<TcpStream>, root: &Path, state: &Mutex<BackendState>) -> Option<()> {
    let request = read_line(connection)?.strip_suffix(" HTTP/1.1")?.to_owned();
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = read_line(connection)?.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let header = |name: &str| headers.get(name).cloned();
    let body = read_body(connection, header("content-length"), header("transfer-encoding").is_some())?;

    let mut state = state.lock().unwrap();
    state.log.push((request.clone(), header("authorization")));
    let is_dropped = state.drops_push_answers && request.starts_with("POST") && request.ends_with("receive-pack");
    let mut canned = state.canned.clone().filter(|(text, _)| request.contains(text)).map(|(_, head)| head);
    if state.required_authorization.is_some() && state.required_authorization != header("authorization") {
        canned = Some("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"".to_owned());
    }
    drop(state);

    let (head, body) = canned.map_or_else(|| run_backend(root, &request, &headers, body), |head| (head, Vec::new()));
    if is_dropped {
        return None;
    }
    // Unless the answer says that the connection will close, curl may send its next request on it.
    let is_last = header("connection").as_deref() == Some("close");
    let closing = if is_last { "Connection: close\r\n" } else { "" };
    let head = format!("HTTP/1.1 {head}\r\n{closing}Content-Length: {}\r\n\r\n", body.len());
    connection.get_mut().write_all(&[head.into_bytes(), body].concat()).ok()?;
    (!is_last).then_some(())
}

fn run_backend(root: &Path, request: &str, headers: &BTreeMap<String, String>, body: Vec<u8>) -> (String, Vec<u8>) {
    let (method, target) = request.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut command = shell(root, "git http-backend");
    command.env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1").env("REMOTE_USER", "robot");
    command.env("REQUEST_METHOD", method).env("PATH_INFO", path).env("QUERY_STRING", query);
    let variables = [
        ("CONTENT_TYPE", "content-type"),
        ("HTTP_CONTENT_ENCODING", "content-encoding"),
        ("GIT_PROTOCOL", "git-protocol"),
    ];
    command.envs(variables.into_iter().filter_map(|(variable, name)| Some((variable, headers.get(name)?))));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(&body));
    let output = child.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]);
    let head = head.strip_prefix("Status: ").map_or_else(|| format!("200 OK\r\n{head}"), str::to_owned);
    (head, output[end + 4..].to_vec())
}

fn read_line(connection: &mut impl BufRead) -> Option<String> {
    connection.lines().next()?.ok()
}

fn read_body(connection: &mut impl BufRead, length: Option<String>, is_chunked: bool) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    connection.take(length.map_or(0, |length| length.parse().unwrap())).read_to_end(&mut body).ok()?;
    let mut has_more = is_chunked;
    while has_more {
        let size = u64::from_str_radix(&read_line(connection)?, 16).ok()?;
        has_more = connection.take(size).read_to_end(&mut body).ok()? > 0;
        read_line(connection)?;
    }
    Some(body)
}

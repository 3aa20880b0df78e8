//! A mock MCP server that wants an OAuth sign-in, together with its authorization server. It is strict: it checks PKCE
//! and `resource`, rotates refresh tokens, and ends a sign-in whose refresh token is used twice.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use trainstop_core::Digest;
use url::Url;

use super::{Gate, Headers, HttpMock, Output, Reply, Request, Response, Value, eventually, json, send, text};

pub struct OAuthMock {
    pub http: HttpMock,
    state: Arc<Mutex<OAuthState>>,
}

#[derive(Default)]
pub struct OAuthState {
    url: String,
    /// The documents that the mock publishes, which a test may change.
    pub server_metadata: Value,
    pub resource_metadata: Value,
    /// The `expires_in` of the next tokens.
    pub lifetime: Value,
    /// Whether a refresh keeps its refresh token, and leaves it out of the answer.
    pub keeps_refresh_token: bool,
    pub is_token_endpoint_down: bool,
    /// The account of each valid token.
    pub access_tokens: HashMap<String, String>,
    pub refresh_tokens: HashMap<String, String>,
    refreshes: usize,
    /// Each tool call that was carried out, as `TOOL by ACCOUNT`.
    effects: Vec<String>,
    used_refresh_tokens: HashMap<String, String>,
    /// The account and the authorization request of each unused code.
    codes: HashMap<String, (String, HashMap<String, String>)>,
    /// The account that opened each session.
    sessions: Vec<String>,
    issued: usize,
}

impl OAuthMock {
    pub fn new() -> Self {
        let http = HttpMock::new();
        let url = http.url();
        let server_metadata = json!({
            "issuer": url,
            "authorization_endpoint": format!("{url}/authorize"),
            "token_endpoint": format!("{url}/token"),
            "registration_endpoint": format!("{url}/register"),
            "revocation_endpoint": format!("{url}/revoke"),
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": true,
        });
        let resource_metadata =
            json!({ "resource": url, "authorization_servers": [url], "scopes_supported": ["notes"] });
        let state = OAuthState { url, server_metadata, resource_metadata, lifetime: 3600.into(), ..Default::default() };
        let mock = Self { http, state: Arc::new(state.into()) };
        for segment in [".well-known", "register", "token", "revoke", "mcp", "other", "api"] {
            let state = mock.state.clone();
            mock.http.on(segment, move |request| state.lock().unwrap().answer(request));
        }
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, OAuthState> {
        self.state.lock().unwrap()
    }

    /// Returns the policy sections for this server, as the upstream `notes` with these keys under `sign_in`.
    pub fn policy(&self, sign_in: &str) -> String {
        self.http.policy(&format!(
            r#"
credentials:
  account: {{ sign_in: {{ {sign_in} }} }}
upstreams:
  notes: {{ mcp: {{ url: "$API/mcp" }}, credential: account }}
tools:
  whoami: {{ risk: read }}
  add: {{ risk: external, approval: {{ required: false }}, execution: {{ repeat_seconds: 0 }} }}
  share: {{ risk: external }}"#
        ))
    }

    /// Acts as a person who opens the link and consents. Returns the URL to which their browser is sent back.
    pub fn consent(&self, link: &str, account: &str) -> Url {
        let (request, mut state) = (parameters(Url::parse(link).unwrap().query().unwrap()), self.state());
        assert_eq!((&*request["code_challenge_method"], &request["resource"]), ("S256", &state.url));
        let code = state.new_secret("code");
        let answer = [("code", &code), ("state", &request["state"]), ("iss", &state.url)];
        let back = Url::parse_with_params(&request["redirect_uri"], answer).unwrap();
        state.codes.insert(code, (account.to_owned(), request));
        back
    }

    /// Signs the gate in as `account`, with `trainstop login notes`.
    pub fn log_in(&self, gate: &Gate, account: &str) {
        let output = run_login(gate, &["notes"], |link| assert_eq!(visit(&self.consent(link, account)).status, 200));
        assert_eq!(output.code, Some(0), "{output:?}");
    }

    /// Takes a link of the host `app` through the browser, and returns the code that arrives at the host's page.
    pub fn code_for(&self, gate: &Gate, link: &Response, account: &str) -> String {
        let back = self.consent(text(&link["url"]), account);
        let redirect = gate.with_token("").get(&back[url::Position::BeforePath..]);
        parameters(Url::parse(&redirect.headers["location"]).unwrap().query().unwrap())["code"].clone()
    }

    /// Makes the token endpoint wait until the returned value is dropped.
    #[must_use]
    pub fn block_tokens(&self) -> mpsc::Sender<()> {
        let ((latch, released), state) = (mpsc::channel(), self.state.clone());
        let released = Mutex::new(released);
        self.http.on("token", move |request| {
            while released.lock().unwrap().recv().is_ok() {}
            state.lock().unwrap().answer(request)
        });
        latch
    }

    pub fn refreshes(&self) -> usize {
        self.state().refreshes
    }

    pub fn effects(&self) -> Vec<String> {
        self.state().effects.clone()
    }
}

/// Runs `trainstop login`, and gives the link that it prints to `browse`.
pub fn run_login(gate: &Gate, words: &[&str], browse: impl FnOnce(&str)) -> Output {
    run_with_browser(gate, &[&["login", "--port", "0"], words].concat(), browse)
}

/// Runs a command that prints a sign-in link, and gives that link to `browse`.
pub fn run_with_browser(gate: &Gate, words: &[&str], browse: impl FnOnce(&str)) -> Output {
    gate.write("login.log", "");
    let login = gate.cli(words).under_shell(r#"exec "$0" "$@" 2> login.log"#);
    let link = || Some(gate.read("login.log").split_once("\n\n  ")?.1.split_once('\n')?.0.to_owned());
    let output = login.run_while(|_| {
        eventually("a link is printed", || {
            assert!(!gate.read("login.log").contains("error"), "{}", gate.read("login.log"));
            link().is_some()
        });
        browse(&link().unwrap());
    });
    Output { stderr: gate.read("login.log"), ..output }
}

/// Requests a URL on 127.0.0.1, as a browser would.
pub fn visit(url: &Url) -> Response {
    let address = ([127, 0, 0, 1], url.port().unwrap()).into();
    send(address, "GET", &url[url::Position::BeforePath..], &Headers::new(), b"").response()
}

pub fn parameters(query: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

impl OAuthState {
    fn answer(&mut self, request: &Request) -> Reply {
        let form = parameters(&request.body);
        match request.line.split_once(' ').unwrap().1 {
            "/.well-known/oauth-protected-resource" => Reply::json(200, self.resource_metadata.clone()),
            "/.well-known/oauth-authorization-server" => Reply::json(200, self.server_metadata.clone()),
            "/register" => Reply::json(201, json!({ "client_id": self.new_secret("client") })),
            "/token" if self.is_token_endpoint_down => Reply::status(503),
            "/token" => self.issue(&form).unwrap_or_else(|| Reply::json(400, json!({ "error": "invalid_grant" }))),
            "/revoke" => {
                self.access_tokens.remove(&form["token"]);
                self.refresh_tokens.remove(&form["token"]);
                Reply::status(200)
            }
            "/mcp" | "/other" | "/api" => self.serve(request),
            _ => Reply::status(404),
        }
    }

    fn issue(&mut self, form: &HashMap<String, String>) -> Option<Reply> {
        form.get("resource").filter(|resource| **resource == self.url)?;
        let account = if let Some(code) = form.get("code") {
            let (account, request) = self.codes.remove(code)?;
            let challenge = URL_SAFE_NO_PAD.encode(Digest::of(&form["code_verifier"]));
            (challenge == request["code_challenge"] && form["redirect_uri"] == request["redirect_uri"])
                .then_some(account)?
        } else {
            self.refreshes += 1;
            self.use_refresh_token(&form["refresh_token"])?
        };
        let access = self.new_secret("access");
        let mut answer = json!({ "access_token": access, "token_type": "Bearer", "expires_in": self.lifetime });
        self.access_tokens.insert(access, account.clone());
        if form.contains_key("code") || !self.keeps_refresh_token {
            let refresh = self.new_secret("refresh");
            answer["refresh_token"] = refresh.as_str().into();
            self.refresh_tokens.insert(refresh, account);
        }
        Some(Reply::json(200, answer))
    }

    fn use_refresh_token(&mut self, token: &str) -> Option<String> {
        if let Some(account) = self.used_refresh_tokens.get(token) {
            self.access_tokens.retain(|_, own| own != account);
            self.refresh_tokens.retain(|_, own| own != account);
        }
        let account = self.refresh_tokens.get(token)?.clone();
        if !self.keeps_refresh_token {
            self.used_refresh_tokens.extend(self.refresh_tokens.remove_entry(token));
        }
        Some(account)
    }

    fn serve(&mut self, request: &Request) -> Reply {
        let token = request.headers.get("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let Some(account) = token.and_then(|token| self.access_tokens.get(token)).cloned() else {
            let challenge = format!(r#"Bearer resource_metadata="{}/.well-known/oauth-protected-resource""#, self.url);
            return Reply::bytes(401, &[&format!("www-authenticate: {challenge}")], b"");
        };
        if request.line.ends_with("/api") {
            return Reply::json(200, json!({ "account": account }));
        }
        let session = request.headers.get("mcp-session-id").map(|id| id.parse::<usize>().unwrap());
        if session.is_some_and(|session| self.sessions[session] != account) {
            self.effects.push(format!("{account} used the session of another account"));
        }
        let Ok(message) = request.body.parse::<Value>() else { return Reply::status(405) };
        let result = match message["method"].as_str().unwrap() {
            "initialize" => {
                self.sessions.push(account);
                let info = json!({ "name": "notes", "version": "1" });
                json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "serverInfo": info })
            }
            "notifications/initialized" => return Reply::status(202),
            "tools/list" => {
                let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
                json!({ "tools": (["whoami", "add", "share"].map(tool)) })
            }
            "tools/call" => {
                self.effects.push(format!("{} by {account}", text(&message["params"]["name"])));
                let seen = json!({ "account": account, "token": token });
                json!({ "content": [{ "type": "text", "text": seen.to_string() }], "structuredContent": seen })
            }
            _ => return Reply::status(400),
        };
        let session = format!("mcp-session-id: {}", session.unwrap_or(self.sessions.len() - 1));
        let body = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }).to_string();
        Reply::bytes(200, &["content-type: application/json", &session], body.as_bytes())
    }

    fn new_secret(&mut self, kind: &str) -> String {
        self.issued += 1;
        format!("mock-{kind}-{:08}", self.issued)
    }
}

//! Tests what the gate does with the requests of sandboxed programs. The tests speak to the proxy door as
//! `trainstop sandbox` does, and judge each effect by the mock server's log.

use crate::rig::*;

const KEY: &str = "the-forge-key-3f9a1c7e";
const POLICY: &str = r#"
credentials:
  key: { static: { file: api.key } }
upstreams:
  forge: { http: { base_url: "$API" }, credential: key, proxy: { env: [FORGE_TOKEN] } }
"#;
const UNASKED_WRITES: &str =
    "tools:\n  forge_write: { approval: { required: false }, execution: { repeat_seconds: 0 } }\n";

struct Forge {
    api: HttpMock,
    gate: Gate,
}

/// The response that a sandboxed program would get.
struct Received {
    status: u16,
    headers: Headers,
    body: Vec<u8>,
}

impl Forge {
    fn new(more: &str) -> Self {
        Self::with(more, |policy| policy)
    }

    fn with(more: &str, change: impl FnOnce(String) -> String) -> Self {
        let (api, gate) = (HttpMock::new(), Gate::without_policy());
        gate.write("api.key", KEY);
        let policy = api.policy(&format!("{POLICY}{more}")).replace("hold_seconds: 120", "hold_seconds: 0");
        gate.write_policy(&change(policy));
        gate.serve();
        Self { api, gate }
    }

    /// Starts a request. `line` is a method and either a path on the mock or a whole URL.
    fn begin(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Pending {
        let (method, target) = line.split_once(' ').unwrap();
        let url = if target.starts_with('/') { self.api.url() + target } else { target.to_owned() };
        let own = headers.iter().map(|(name, value)| (format!("proxied-{name}"), (*value).to_owned()));
        let headers = own.chain([("trainstop-method".into(), method.into()), ("trainstop-url".into(), url)]).collect();
        self.gate.by("bot").send("POST", "/v1/sandbox/requests", headers, body)
    }

    fn send(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Received {
        Received::of(self.begin(line, headers, body))
    }

    fn get(&self, path: &str) -> Received {
        self.send(&format!("GET {path}"), &[], b"")
    }

    /// Returns the action that a refusal names.
    fn action_of(&self, refusal: &Received) -> Response {
        self.gate.by("root").get(&format!("/v1/actions/{}", text(&refusal.json()["id"])))
    }

    /// Sends a request, and returns the action, which must be waiting for approval.
    #[track_caller]
    fn held(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        let refusal = self.send(line, headers, body);
        assert_eq!(refusal.status, 403, "{}", refusal.text());
        self.action_of(&refusal).is_waiting()
    }

    fn newest_action(&self) -> Value {
        self.gate.by("root").get("/v1/actions")["items"][0].clone()
    }
}

impl Received {
    fn of(pending: Pending) -> Self {
        let (wrapped, body) = pending.headers_and_bytes();
        let status = wrapped["trainstop-status"].parse().unwrap();
        let headers =
            wrapped.into_iter().filter_map(|(name, value)| Some((name.strip_prefix("proxied-")?.into(), value)));
        Self { status, headers: headers.collect(), body: body.unwrap() }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    fn assert_denied(&self, reason: &str, words: &str) {
        let refusal = self.json();
        assert_eq!((self.status, &refusal["status"], &refusal["reason"]), (403, &json!("denied"), &json!(reason)));
        assert_contains(text(&refusal["message"]), words);
    }
}

#[test]
fn a_read_carries_the_gates_credential_and_only_its_status_is_stored() {
    let forge = Forge::new("");
    forge.api.on("user", |_| Reply::json(200, json!({ "login": "robot" })));
    let headers = [
        ("authorization", "Bearer trainstop-placeholder"),
        ("private-token", "trainstop-placeholder"),
        ("x-api-version", "3"),
        ("x-forwarded-host", "elsewhere.example"),
        ("x-host", "elsewhere.example"),
        ("range", "bytes=0-9"),
    ];
    assert_eq!(forge.send("GET //us%65r/./a%2fb?x=1", &headers, b"").json(), json!({ "login": "robot" }));

    let sent = &forge.api.requests()[0];
    assert_eq!(sent.line, "GET /user/a%2Fb?x=1");
    assert_eq!([&sent.headers["authorization"], &sent.headers["x-api-version"]], [&format!("Bearer {KEY}"), "3"]);
    assert!(
        ["private-token", "x-forwarded-host", "x-host", "range"].iter().all(|name| !sent.headers.contains_key(*name))
    );
    let action = forge.gate.by("root").get(&format!("/v1/actions/{}", text(&forge.newest_action()["id"])));
    assert_eq!([&action["tool"], &action["arguments"]["path"]], ["forge_read", "/user/a%2Fb"]);
    assert!(!action.is("completed", "auto_allowed").body.to_string().contains("robot"));
}

#[test]
fn the_credential_is_removed_from_text_and_headers_but_an_archive_is_unchanged() {
    let forge = Forge::new(UNASKED_WRITES);
    let echo = format!("before {KEY} after");
    let archive = [b"PK\x03\x04", echo.as_bytes()].concat();
    let headers = [format!("x-echo: {KEY}"), "set-cookie: session=abc".to_owned()];
    for (path, media_type, body) in [
        ("text", "text/plain", echo.as_bytes()),
        ("vague", "application/octet-stream", echo.as_bytes()),
        ("archive", "application/zip", &archive),
    ] {
        let reply = Reply::bytes(200, &[&format!("content-type: {media_type}"), &headers[0], &headers[1]], body);
        forge.api.replies(path, &[reply]);
        for method in ["GET", "POST"] {
            let received = forge.send(&format!("{method} /{path}"), &[], b"");
            assert_eq!(received.headers["content-length"], received.body.len().to_string());
            assert_eq!((received.headers["x-echo"].as_str(), received.headers.get("set-cookie")), ("[secret]", None));
            match path {
                "archive" => assert_eq!(received.body, archive),
                _ => assert!(received.text().starts_with("before [secret]") && !received.text().contains(KEY)),
            }
        }
    }

    forge.api.replies("packed", &[Reply::bytes(200, &["content-encoding: br"], b"anything")]);
    let refusal = forge.get("/packed");
    assert_eq!(refusal.status, 502);
    assert_contains(&refusal.text(), "could hide the credential");
}

#[test]
fn the_credential_is_removed_from_text_in_utf_16() {
    let forge = Forge::new(UNASKED_WRITES);
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let hidden = format!("{:*<1$}", "[secret]", KEY.len());
    for (media_type, start) in [("text/plain; charset=utf-16", "€ "), ("a/b", "\u{feff}ā "), ("a/b", "key: ")] {
        let reply = Reply::bytes(200, &[&format!("content-type: {media_type}")], &wide(&format!("{start}{KEY}.")));
        forge.api.replies("wide", &[reply]);
        for line in ["GET /wide", "POST /wide"] {
            assert_eq!(forge.send(line, &[], b"").body, wide(&format!("{start}{hidden}.")), "{line} {start}");
        }
    }
}

#[test]
fn a_write_whose_answer_cannot_be_passed_on_keeps_the_servers_status() {
    let forge = Forge::new(UNASKED_WRITES);
    let large = "x".repeat(70_000);
    for (reply, status, outcome) in [
        (Reply::bytes(201, &[], large.as_bytes()), 201, "completed"),
        (Reply::bytes(201, &["content-encoding: br"], b"anything"), 201, "completed"),
        (Reply::bytes(422, &[], large.as_bytes()), 422, "failed"),
    ] {
        forge.api.replies("issues", &[reply]);
        let told = forge.send("POST /issues", &[], b"one");
        assert_eq!((told.status, text(&told.json()["status"])), (status, outcome));
    }
}

#[test]
fn a_mutation_that_partly_succeeded_is_not_repeated_unasked_but_a_failed_batch_is() {
    let forge = Forge::new("tools:\n  forge_write: { approval: { required: false } }\n");
    let mutation = br#"[{"query":"mutation { pay note }"}]"#;
    forge.api.replies("graphql", &[Reply::json(200, json!([{ "errors": [{}] }]))]);
    assert_eq!(forge.send("POST /graphql", &[], mutation).status, 200);
    forge.api.replies("graphql", &[Reply::json(200, json!([{ "data": { "pay": 1, "note": null }, "errors": [{}] }]))]);
    assert_eq!(forge.send("POST /graphql", &[], mutation).status, 200);
    forge.held("POST /graphql", &[], mutation).is_held_for("repeated_call");
    assert_eq!(forge.api.requests().len(), 2);
}

#[test]
fn git_lfs_gets_the_credential_as_basic_if_its_server_takes_nothing_else() {
    let forge = Forge::new(UNASKED_WRITES);
    forge.api.replies("app.git", &[Reply::status(401), Reply::json(200, json!({}))]);
    for body in [br#"{"operation":"download"}"#.as_slice(), br#"{"operation":"upload"}"#] {
        let lfs = ("content-type", "application/vnd.git-lfs+json");
        assert_eq!(forge.send("POST /app.git/info/lfs/objects/batch", &[lfs], body).status, 200);
    }
    let schemes = forge.api.requests().into_iter().map(|request| request.headers["authorization"][..6].to_owned());
    assert_eq!(Vec::from_iter(schemes), ["Bearer", "Basic ", "Basic "]);
}

#[test]
fn a_servers_own_error_or_redirect_reaches_the_program_and_is_not_followed() {
    let forge = Forge::new("");
    forge.api.replies("gone", &[Reply::json(404, json!({ "message": "Not Found" }))]);
    forge.api.replies("moved", &[Reply::status(302)]);
    let (gone, moved) = (forge.get("/gone"), forge.get("/moved"));
    assert_eq!((gone.status, gone.json()), (404, json!({ "message": "Not Found" })));
    assert_eq!((moved.status, moved.headers["location"].as_str()), (302, "/elsewhere"));
    assert_eq!(forge.api.lines(), ["GET /gone", "GET /moved"]);
}

#[test]
fn a_write_is_sent_byte_for_byte_once_and_only_as_it_was_approved() {
    let forge = Forge::new("");
    forge.api.replies("issues", &[Reply::json(201, json!({ "number": 7 }))]);
    let (body, json) = (b"{ \"z\": 1.50,\n \"a\": \"One\" }", ("content-type", "application/json"));
    let action = forge.held("POST /issues", &[json, ("x-request-id", "1")], body);
    forge.gate.by("ana").approve(&action);

    forge.held("POST /issues", &[json], b"{\"a\":\"Two\"}");
    forge.held("POST /issues?sudo=root", &[json], body);
    forge.held("POST /issues", &[json, ("sudo", "root")], body);
    forge.held("PUT /issues", &[json], body);
    assert!(forge.api.requests().is_empty());

    let created = forge.send("POST /issues", &[json, ("x-request-id", "2")], body);
    assert_eq!((created.status, created.json()), (201, json!({ "number": 7 })));
    assert_ne!(forge.held("POST /issues", &[json], body).id(), action.id());
    assert_eq!(Vec::from_iter(forge.api.requests().iter().map(|request| request.body.as_bytes())), [body]);
}

#[test]
fn a_write_that_is_approved_while_it_waits_is_sent_at_once() {
    let forge = Forge::with("", |policy| policy.replace("hold_seconds: 0", "hold_seconds: 80"));
    forge.api.replies("issues", &[Reply::json(201, json!({ "number": 7 }))]);
    let first = forge.begin("POST /issues", &[], b"one");
    let action = forge.gate.by("ana").await_action("waiting_approval");
    forge.gate.by("ana").approve(&action);
    assert_eq!(Received::of(first).status, 201);
    assert_eq!(forge.api.lines(), ["POST /issues"]);
}

#[test]
fn a_write_that_ran_on_approval_is_replayed_to_the_program_that_sends_it_again() {
    let forge = Forge::new("tools:\n  forge_write: { approval: { execute: on_approval } }\n");
    forge.api.replies("issues", &[Reply::json(201, json!({ "number": 7 }))]);
    let action = forge.held("POST /issues", &[], b"one");
    forge.gate.by("ana").approve(&action);
    forge.gate.by("ana").await_action("completed");
    let replayed = forge.send("POST /issues", &[], b"one");
    assert_eq!((replayed.status, replayed.json()), (201, json!({ "number": 7 })));
    assert_eq!(forge.api.lines(), ["POST /issues"]);
}

#[test]
fn a_write_with_no_clear_answer_is_unknown_and_is_not_sent_again() {
    for (reply, status) in [(Reply::HANG_UP, 502), (Reply::status(500), 500)] {
        let forge = Forge::new(UNASKED_WRITES);
        forge.api.replies("issues", &[reply]);
        assert_eq!(forge.send("POST /issues", &[], b"one").status, status);
        let again = forge.send("POST /issues", &[], b"one");
        assert_eq!(again.json()["status"], "unknown");
        let other_program = [("user-agent", "other/1"), ("accept", "*/*"), ("accept-language", "en")];
        assert_eq!(forge.send("POST /issues", &other_program, b"one").json()["id"], again.json()["id"]);
        forge.held("POST /issues", &[("accept", "text/plain")], b"one").is_held_for("outcome_unknown");
        assert_eq!(forge.api.lines(), ["POST /issues"]);
    }
}

#[test]
fn an_upload_is_shown_by_its_size_and_bound_by_its_digest() {
    let forge = Forge::new("");
    let (body, other) = ("x".repeat(5 << 20), "x".repeat((5 << 20) - 1) + "y");
    let csv = [("content-type", "text/csv")];
    let action = forge.held("PUT /files/a", &csv, body.as_bytes());
    assert_eq!(
        [&action["arguments"]["body"]["type"], &action["arguments"]["body"]["bytes"]],
        [&json!("text/csv"), &json!(5 << 20)]
    );
    forge.gate.by("ana").approve(&action);

    forge.held("PUT /files/a", &csv, other.as_bytes());
    forge.gate.by("bot").resume(&action).is("approved", "approved");
    assert!(forge.api.requests().is_empty());
    assert_eq!(forge.send("PUT /files/a", &csv, body.as_bytes()).status, 200);
    assert!(forge.api.requests().iter().map(|request| &request.body).eq([&body]));
}

#[test]
fn a_form_that_is_sent_again_with_a_new_boundary_joins_its_approval() {
    // The second size puts a boundary across two of the blocks in which the gate reads a body.
    for size in [10, (256 << 10) - 100, 5 << 20] {
        let forge = Forge::new("");
        let form = |boundary: &str| {
            let part = format!("content-disposition: form-data; name=f\r\n\r\n{}", "x".repeat(size));
            (
                format!("multipart/form-data; boundary={boundary}"),
                format!("--{boundary}\r\n{part}\r\n--{boundary}--\r\n"),
            )
        };
        let (header, body) = form("------------------------5c1d8a40b7e2f396");
        forge.gate.by("ana").approve(&forge.held("POST /files", &[("content-type", &header)], body.as_bytes()));
        let (header, body) = form("------------------------9e04b7a1c65d3f28");
        assert_eq!(forge.send("POST /files", &[("content-type", &header)], body.as_bytes()).status, 200);

        let sent = &forge.api.requests()[0];
        let expected = form(sent.headers["content-type"].split_once('=').unwrap().1);
        assert!((sent.headers["content-type"].clone(), sent.body.clone()) == expected);
    }
}

#[test]
fn a_well_known_secret_holds_a_write_however_it_is_packed() {
    let forge = Forge::new(UNASKED_WRITES);
    let token = format!("ghp_{}", "a1".repeat(18));
    let escaped = format!(r#"{{"text":"\u0067{}"}}"#, &token[1..]);
    let buried = format!("{} {token} {}", "x".repeat((256 << 10) - 20), "x".repeat(5 << 20));
    for body in [&token, &escaped, &buried] {
        forge.held("POST /issues", &[], body.as_bytes()).is_held_for("secret_in_argument");
    }
    forge.held(&format!("GET /search?q={token}"), &[], b"").is_held_for("secret_in_argument");
    assert!(forge.api.requests().is_empty());
    assert_eq!(forge.send("POST /issues", &[], "x".repeat(5 << 20).as_bytes()).status, 200);
}

#[test]
fn rules_and_budgets_apply_to_writes_and_a_large_body_does_not_escape_a_rule() {
    let forge = Forge::new(
        r#"
budgets:
  writes: { limit: 2, per: run }
tools:
  forge_write:
    approval: { required: false }
    cost: { writes: 1 }
    rules: [{ name: public, when: "has(args.json) && has(args.json.public)", then: deny }]
"#,
    );
    forge.send("POST /gists", &[], br#"{"publi\u0063":true}"#).assert_denied("rule_matched", "public");
    let padded = format!(r#"{{"public":true,"pad":"{}"}}"#, "x".repeat(300 << 10));
    for body in [padded.as_bytes(), br#"{"public":true,"public":true}"#] {
        let held = forge.held("POST /gists", &[], body).is_held_for("unchecked_body");
        forge.gate.by("bot").act(&held, "cancel", json!({}));
    }
    assert_eq!([b"1", b"2"].map(|body| forge.send("POST /gists", &[], body).status), [200, 200]);
    forge.send("POST /gists", &[], b"3").assert_denied("budget_exceeded", "writes");
    assert_eq!(forge.api.requests().len(), 2);
}

#[test]
fn a_request_that_could_reach_something_other_than_what_is_checked_is_refused_and_recorded() {
    let forge =
        Forge::with(UNASKED_WRITES, |policy| policy.replace("result_bytes:", "upload_bytes: 1000, result_bytes:"));
    let form = ("content-type", "application/x-www-form-urlencoded");
    let long = "x".repeat(1001);
    for (line, headers, body, words) in [
        ("GET /a", &[("host", "other.example")][..], "", "`Host` header"),
        ("GET /a", &[("upgrade", "websocket")], "", "another protocol"),
        ("GET /a", &[("x-http-method-override", "DELETE")], "", "another method"),
        ("GET /a", &[("x_original_url", "/admin")], "", "another method or path"),
        ("GET /a", &[("x-original-uri", "/admin")], "", "another method or path"),
        ("GET /a?%5Fmethod=DELETE", &[], "", "`_method`"),
        ("GET /a?b=1;.method=DELETE", &[], "", "`_method`"),
        ("POST /a", &[form], "_method=DELETE", "`_method`"),
        ("GET /a/..%2Fadmin", &[], "", "`..`"),
        ("GET /a/%252e%252e/admin", &[], "", "`..`"),
        ("GET /a/..;/admin", &[], "", "`..`"),
        ("CONNECT /a", &[], "", "its method"),
        ("GET ftp://example.com/", &[], "", "http or https"),
        ("POST /a", &[], &long, "limits.upload_bytes"),
        ("POST /a", &[("content-length", "1001")], "", "limits.upload_bytes"),
    ] {
        let refusal = forge.send(line, headers, body.as_bytes());
        refusal.assert_denied("malformed_request", words);
        forge.action_of(&refusal).is("denied", "malformed_request");
    }
    assert!(forge.api.requests().is_empty());
}

#[test]
fn a_method_override_is_found_in_a_body_that_is_kept_on_disk() {
    let forge = Forge::new(UNASKED_WRITES);
    let part =
        |name: &str, value: &str| format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n");
    let body = part("file", &"x".repeat(5 << 20)) + &part("_method", "DELETE") + "--b--";
    let multipart = ("content-type", "multipart/form-data; boundary=b");
    forge.send("POST /a", &[multipart], body.as_bytes()).assert_denied("malformed_request", "`_method`");
    assert!(forge.api.requests().is_empty());
}

#[test]
fn an_upload_for_which_the_gate_has_no_room_is_recorded() {
    let forge = Forge::with("", |policy| {
        policy
            .replace("hold_seconds: 0", "hold_seconds: 80")
            .replace("result_bytes:", "request_bytes: 2000, result_bytes:")
    });
    let upload = |number: usize| forge.begin(&format!("PUT /files/{number}"), &[], &[0; 2001]);
    let _waiting = Vec::from_iter((0..16).map(upload));
    let count = || forge.gate.by("root").get("/v1/actions?status=waiting_approval")["items"].as_array().unwrap().len();
    eventually("all the uploads are waiting", || count() == 16);
    upload(16).response().is_problem(429, "too_many_requests");
    let recorded = forge.newest_action();
    assert_eq!([&recorded["status"], &recorded["reason"]], ["denied", "resource_busy"]);
}

#[test]
fn a_get_with_a_body_is_a_write() {
    let forge = Forge::new("");
    assert_eq!(forge.held("GET /a", &[], b"x")["tool"], "forge_write");
}

#[test]
fn the_policy_can_deny_or_hold_reads_deny_writes_and_keep_the_tools_from_an_agent() {
    let with_proxy = |keys: &str| Forge::with("", |policy| policy.replace("env: [FORGE_TOKEN]", keys));
    let closed = with_proxy("reads: deny, writes: deny");
    closed.get("/a").assert_denied("out_of_scope", "read from");
    closed.send("POST /a", &[], b"").assert_denied("out_of_scope", "change anything");

    let held = with_proxy("reads: hold");
    let action = held.held("GET /a", &[], b"");
    held.gate.by("ana").approve(&action);
    held.gate.by("bot").resume(&action).is("approved", "approved");
    assert_eq!(held.get("/a").status, 200);
    held.held("GET /a", &[], b"");

    let limited = Forge::with("", |policy| policy.replace(r#"tools: ["*"]"#, "tools: [forge_read]"));
    limited.send("POST /a", &[], b"").assert_denied("out_of_scope", "`forge_write`");
    assert_eq!([closed, held, limited].map(|forge| forge.api.requests().len()), [0, 1, 0]);
}

#[test]
fn only_the_proxy_can_call_its_tools_and_no_reviewer_can_edit_a_request() {
    let forge = Forge::new("");
    let agent = forge.gate.by("bot");
    let disguised = json!({ "method": "DELETE", "path": "/repo", "query": "", "headers": {}, "body": "" });
    agent.call("forge_read", disguised.clone()).is("denied", "unknown_tool");
    assert_eq!(agent.get("/v1/tools")["items"], json!([]));
    let action = forge.held("POST /a", &[], b"");
    let edit = json!({ "decision": "revise", "arguments": disguised });
    forge.gate.by("ana").vote(&action, edit).is_problem(400, "invalid_request");
    forge.gate.by("ana").post("/v1/sandbox/requests", json!({})).is_problem(403, "forbidden");
    assert!(forge.api.requests().is_empty());
}

#[test]
fn the_credential_goes_only_to_paths_under_the_base_url() {
    let forge = Forge::with("", |policy| policy.replace("\" }, credential", "/api\" }, credential"));
    for path in ["/apiary", "/api/../admin", "/"] {
        forge.get(path).assert_denied("destination_not_allowed", "sandbox.hosts");
    }
    assert_eq!(forge.get("/api/user").status, 200);
    assert_eq!(forge.api.lines(), ["GET /api/user"]);
}

#[test]
fn another_host_is_denied_or_else_held_and_only_its_reads_can_be_remembered() {
    Forge::new("").get("https://docs.example/a").assert_denied("destination_not_allowed", "docs.example:443");

    let forge = Forge::with("", |policy| policy.replace("  bot: {", "  bot: { sandbox: { other_hosts: hold },"));
    let read = forge.held("GET https://docs.example/a", &[("authorization", "Bearer mine")], b"");
    assert_eq!([&read["tool"], &read["arguments"]["headers"]], [&json!("other_host_read"), &json!({})]);
    assert_eq!(read["approval"]["remember"]["covers"][0]["host"], "docs.example");
    assert_eq!(forge.held("POST https://docs.example/a", &[], b"")["approval"]["remember"], Value::Null);

    // These requests are denied on their URLs alone, so the gate connects to none of them.
    let other = HttpMock::new();
    for host in ["127.0.0.1", "localhost", "[::1]", "[::ffff:127.0.0.1]", "2130706433"] {
        let url = format!("http://{host}:{}/", other.address.port());
        forge.get(&url).assert_denied("destination_not_allowed", "private address");
    }
    assert_eq!(other.connections(), 0);
}

#[test]
fn a_tunnel_is_recorded_and_is_allowed_only_to_a_listed_host_that_is_not_an_upstream() {
    let hosts = "  bot: { sandbox: { hosts: [model.example, $HOST] },";
    let forge = Forge::with("", |policy| {
        let address = policy.split("base_url: \"http://").nth(1).unwrap().split('"').next().unwrap().to_owned();
        policy.replace("  bot: {", &hosts.replace("$HOST", &format!("\"{address}\"")))
    });
    let tunnel = |url: &str| forge.gate.by("bot").post("/v1/sandbox/tunnels", json!({ "url": url }));
    tunnel("https://model.example:443").is("completed", "auto_allowed");
    tunnel("https://model.example:8443").is("denied", "destination_not_allowed");
    tunnel(&forge.api.url()).is("denied", "malformed_request");
    assert_contains(&json!(forge.gate.events()).to_string(), "https://model.example");
}

#[test]
fn a_policy_cannot_change_what_the_proxys_tools_send_or_have_the_gate_call_them() {
    let (api, gate) = (HttpMock::new(), Gate::without_policy());
    for (tools, complaint) in [
        ("forge_write: { risk: read }", "cannot have this risk"),
        ("forge_read: { request: { method: GET, path: /a } }", "cannot be given this `request`"),
        ("forge_push: { approval: { execute: on_approval } }", "`execute` has no effect"),
        ("forge_push: { rules: [{ name: a, when: \"args.branch == 'a'\", then: deny }] }", "branch"),
        ("own: { request: { method: GET, path: /a } }", "`risk` is missing"),
        (
            "own: { risk: read, request: { method: GET, path: /a }, verify: [{ name: a, read: { tool: forge_read }, expect: \"true\" }] }",
            "only a program in a sandbox",
        ),
    ] {
        gate.write_policy(&api.policy(&format!("{POLICY}tools:\n  {tools}\n")));
        gate.cli(&["check"]).fails(2, complaint);
    }
}

#[test]
fn a_halt_stops_a_sandboxed_programs_reads() {
    let forge = Forge::new("");
    assert_eq!(forge.gate.by("ana").post("/v1/halts", json!({ "agent": "bot", "reason": "A drill" })).status, 201);
    assert_eq!((forge.get("/issues").status, forge.api.requests().len()), (403, 0));
}

//! Tests that a credential is redacted when an upstream echoes it, for each kind of upstream and each supported
//! encoding.

use crate::rig::*;

const MARKER: &str = r#"Zq7marker/"+Zq7marker"#;
const BASE64: &str = "WnE3bWFya2VyLyIrWnE3bWFya2Vy";

const POLICY: &str = r#"
credentials:
  key: { static: { env: KEY } }
upstreams:
  api: { http: { base_url: "$API" }, credential: key }
  desk: { mcp: $DESK, credential: key }
tools:
  get: { risk: read, upstream: api, request: { method: GET, path: "/echo/{args.n}" } }
  post: { risk: external, upstream: api, request: { method: POST, path: "/echo/{args.n}" }, approval: { required: false }, execution: { repeat_seconds: 0 } }
  get_ticket: { risk: read, upstream: desk }
  print: { risk: read, command: [printenv, KEY], env: { KEY: { env: KEY } } }
"#;

/// Returns responses that echo the credential in different encodings, each as a content type and a body.
fn echoes() -> Vec<(&'static str, String)> {
    let escaped = String::from_iter(MARKER.bytes().map(|byte| format!("\\u{byte:04x}")));
    let encoded = String::from_iter(MARKER.bytes().map(|byte| format!("%{byte:02X}")));
    let (plain, escaped) = (json!({ "key": MARKER }).to_string(), format!(r#"{{"key":"{escaped}"}}"#));
    let in_json = [
        json!({ "inner": plain }).to_string(),
        json!({ "inner": json!({ "inner": escaped }).to_string() }).to_string(),
        json!({ MARKER: [BASE64, encoded] }).to_string(),
        plain.replace('/', "\\/"),
        escaped.clone(),
    ];
    let in_text = [format!("Bearer {MARKER} is wrong"), format!("Not JSON: {escaped}")];
    in_json.map(|body| ("application/json", body)).into_iter().chain(in_text.map(|body| ("text/plain", body))).collect()
}

#[test]
fn a_credential_that_its_upstream_repeats_is_in_no_answer_log_export_or_file() {
    let (api, desk) = (HttpMock::new(), McpMock::new(Flavour::ModernHttp));
    let mut described = definition("get_ticket");
    described["description"] = format!("Signed in with {MARKER}").into();
    described["inputSchema"]["properties"]["text"]["default"] = MARKER.into();
    desk.offer(described);
    let gate = Gate::stopped(&api.policy(&POLICY.replace("$DESK", &desk.entry().to_string())));
    let cli = |args: &[&str]| gate.cli(args).env("KEY", MARKER).env("RUST_LOG", "trace").by("auditor");
    gate.serve_with(cli(&["serve"]));
    let (agent, client) = (gate.by("bot"), McpClient::connect(gate.by("bot"), Generation::Modern));

    // Each value collected here contained the credential, and must show a placeholder where it was redacted.
    let mut scrubbed = vec![agent.get("/v1/tools").body, client.tools(), gate.read("trainstop.lock").into()];
    let mut call = |tool: &str, arguments: Value, status: &str| {
        let action = agent.call(tool, arguments.clone());
        assert_eq!(action["status"], status, "{}", action.body);
        let shown = cli(&["show", action.id(), "--json"]).succeeds().json();
        scrubbed.extend([agent.resume(&action).body, action.body, shown, client.call(tool, arguments)]);
    };
    call("print", json!({}), "completed");
    let statuses = [(200, "completed", "completed"), (403, "failed", "failed"), (500, "failed", "unknown")];
    for (number, (content_type, body)) in echoes().into_iter().enumerate() {
        for (code, of_read, of_write) in statuses {
            api.replies("echo", &[Reply::new(code, content_type, &body)]);
            call("get", json!({ "n": format!("{number}-{code}") }), of_read);
            call("post", json!({ "n": format!("{number}-{code}") }), of_write);
        }
        for (is_error, status) in [(false, "completed"), (true, "failed")] {
            let result = json!({ "content": [{ "type": "text", "text": body }], "isError": is_error });
            desk.on("get_ticket", move |_| Answer::Result(result.clone()));
            call("get_ticket", ticket("T-1"), status);
        }
    }
    let error = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32600, "message": MARKER } });
    let error: &str = error.to_string().leak();
    let mut places = Vec::new();
    for code in [400, 500] {
        desk.on("get_ticket", move |_| Answer::Http(code, error));
        places.push(("an MCP error".to_owned(), agent.call("get_ticket", ticket("T-1")).body.to_string()));
    }
    let bearer = format!("Bearer {MARKER}");
    assert!(api.header("authorization").iter().all(|sent| *sent == bearer));
    assert!(desk.calls().iter().all(|call| call.headers["authorization"] == bearer));

    for answer in scrubbed {
        assert_contains(&answer.to_string(), "[secret]");
        places.push(("an answer".to_owned(), answer.to_string()));
    }
    places.push(("the list".to_owned(), gate.by("auditor").get("/v1/actions").body.to_string()));
    for args in [&["audit", "export"][..], &["doctor"], &["inbox"], &["check"]] {
        places.push((args.join(" "), format!("{:?}", cli(args).succeeds())));
    }
    // Killing the gate leaves SQLite's write-ahead log on disk, so the search below covers that file too.
    gate.kill();
    places.push(("the log".to_owned(), gate.log()));
    places.extend(gate.state_files());
    assert!(places.iter().any(|(place, content)| place.contains("trainstop.db") && content.contains("get_ticket")));
    for (place, content) in places {
        for trace in ["Zq7marker", BASE64, "u005a", "%5A%71"] {
            assert!(!content.contains(trace), "{trace} is in {place}: {content:.2000}");
        }
    }
}

#[test]
fn a_tool_that_opens_any_file_does_not_hand_over_the_gates_key_or_a_reviewers_token() {
    require_sqlite();
    let gate = Gate::stopped(&base_policy("tools:\n  cat: { risk: read, command: [cat, '--', '{args.path}'] }"));
    gate.write(".env", &format!("REVIEWER={}\nCODES={TOTP_SECRET}\n", token("ana")));
    gate.serve();
    let read = |path: &str| gate.by("bot").call("cat", json!({ "path": path }))["result"]["stdout"].clone();
    assert_eq!(text(&read("state/key")).trim(), "[secret]");
    assert_eq!(read(".env"), "REVIEWER=[secret]\nCODES=[secret]\n");
}

#[test]
fn a_root_key_that_came_from_the_environment_is_not_handed_over_either() {
    let gate = Gate::stopped(&base_policy("tools:\n  cat: { risk: read, command: [cat, '--', '{args.path}'] }"));
    let key = format!("{}Zm8=", "Zm9v".repeat(10));
    gate.write("gate.env", &format!("TRAINSTOP_KEY={key}\n"));
    gate.serve_with(gate.cli(&["serve"]).env("TRAINSTOP_KEY", &key));
    let read = gate.by("bot").call("cat", json!({ "path": "gate.env" }));
    assert_eq!(read["result"]["stdout"], "TRAINSTOP_KEY=[secret]\n");
}

#[test]
fn a_reviewers_new_token_is_removed_from_the_output_of_a_server_that_a_reload_left_running() {
    let (mock, secret) = (McpMock::desk(Flavour::ModernStdio), token("newcomer"));
    let gate = Gate::start(&desk_policy(&mock));
    gate.write("cy.token", &secret);
    gate.set_mode("cy.token", 0o600);
    let newcomer = "people:\n  cy: { token: { file: cy.token }, roles: [reviewer] }\n";
    gate.reload(&desk_policy(&mock).replace("people:\n", newcomer));
    let result = json!({ "content": [{ "type": "text", "text": secret }] });
    mock.on("get_ticket", move |_| Answer::Result(result.clone()));
    let read = gate.by("bot").call("get_ticket", ticket("T-1")).body.to_string();
    assert!(read.contains("[secret]") && !read.contains(&secret), "{read}");
    assert_eq!(mock.child_environments().len(), 1);
}

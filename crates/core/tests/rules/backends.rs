//! Tests loading the parts of a policy that say how a tool runs: its upstream, credential, sandbox and rollback.

use serde_json::json;
use trainstop_core::checks::ReadResult;
use trainstop_core::model::approval::Choice;

use crate::rig::*;

/// A policy that loads with no warning. Each test case changes one line of it.
const BACKENDS: &str = r#"
version: 1
agents:
  bot: { tools: ["*"], sandbox: { hosts: [model.example], env: { A: b } } }
hosts:
  app: { agents: [bot] }
people:
  ann: { roles: [reviewer] }
  bob: { roles: [reviewer] }
credentials:
  key: { static: { env: KEY } }
  id: { oauth2: { token_url: "https://id.example/t", client_id: c, client_secret: { env: S } } }
  safe: { vault: { url: "https://vault.example", token: { env: V }, path: "kv/{scope}", field: f } }
upstreams:
  api: { http: { base_url: "https://api.example" }, credential: key }
  desk: { mcp: { command: [desk] } }
defaults: { upstream: api }
tools:
  get: { risk: read, request: { method: GET, path: "/t/{args.id}" } }
  find: { risk: read, request: { method: GET, path: /found } }
  look: { risk: read, upstream: desk }
  list: { risk: read, command: [ls, "--", "{args.path}"] }
  put: { risk: external, resource: "t:{args.id}", request: { method: PUT, path: "/t/{args.id}", body: "{args.to}" } }
  set:
    risk: reversible
    resource: "t:{args.id}"
    request: { method: POST, path: "/t/{args.id}" }
    approval: { required: true }
    execution: { deduplicates_for_seconds: 60, reconcile: { read: { tool: find }, expect: "result.done" } }
    rollback: { tool: put, arguments: { id: "{args.id}", to: "{before.to}" }, before: { tool: get, arguments: { id: "{args.id}" } } }
"#;

/// Returns the policy with `from` replaced by `to`, and the line that was changed.
fn changed(from: &str, to: &str) -> (String, String) {
    let line = BACKENDS.lines().find(|line| line.contains(from)).unwrap_or_else(|| panic!("{from}"));
    (BACKENDS.replacen(from, to, 1), line.replacen(from, to, 1))
}

#[track_caller]
fn assert_errors(cases: &[(&str, &str, &str)]) {
    for (from, to, expected) in cases {
        let (text, line) = changed(from, to);
        assert_error(&text, &line, expected);
    }
}

#[test]
fn a_mistake_in_a_request_or_a_command_is_an_error_on_its_own_line() {
    assert_errors(&[
        ("method: GET", "method: FETCH", "unknown value `FETCH`"),
        ("/found", "found", "not a plain path"),
        ("/found", "/a/../b", "not a plain path"),
        ("/found", r#""/a?b=c""#, "not a plain path"),
        ("/found", r#""/{before.id}""#, "unknown placeholder"),
        ("/found", "/found, body: {}", "`body` has no effect on a GET"),
        ("/found", "/found, headers: { Authorization: x }", "cannot be set here"),
        ("/found", "/found, headers: { Host: x }", "cannot be set here"),
        ("/found", "/found, headers: { Idempotency-Key: x }", "cannot be set here"),
        ("/found", r#"/found, headers: { "a b": x }"#, "cannot be set here"),
        (", request: { method: GET, path: /found }", "", "needs `request`"),
        ("find: {", "find: { upstream: desk,", "no effect on an MCP upstream"),
        ("find: {", "find: { sandbox: {},", "not a command"),
        ("find: {", "find: { name: other,", "not an MCP server's"),
        ("find: {", "find: { execution: { deduplicates_for_seconds: 9 },", "no effect on a read"),
        ("look: {", "look: { execution: { deduplicates_for_seconds: 9 },", "not an HTTP request"),
        ("look: {", "look: { description: x,", "on an MCP server's tool"),
        ("list: {", "list: { upstream: api,", "no effect on a command"),
        ("list: {", r#"list: { env: { "A=B": c },"#, "cannot be a variable's name"),
        ("[ls,", r#"["{args.path}","#, "a program that no call can choose"),
    ]);
}

#[test]
fn a_mistake_in_an_upstream_a_credential_or_a_sandbox_is_an_error_on_its_own_line() {
    assert_errors(&[
        ("https://api.example", "https://api.example?a=b", "no `?` or `#`"),
        ("https://api.example", "ftp://api.example", "not an http or https URL"),
        (r#""https://api.example""#, r#""http://api.example", ca: ca.pem"#, "no effect without TLS"),
        ("credential: key", "credential: keys", "did you mean `key`?"),
        ("credential: key", "credential: { by_tenant: { acme: keys } }", "did you mean `key`?"),
        ("credential: key", "credential: { by_tenant: {} }", "names no tenant"),
        ("[desk] }", "[desk] }, credential: key", "no header to carry"),
        ("{ env: KEY }", "{ env: KEY }, grant: { audience: a }", "exactly one source"),
        ("{ env: KEY }", "{ env: KEY }, header: Host", "cannot carry a credential"),
        ("{ env: KEY }", "{ env: KEY }, scheme: two words", "one word"),
        ("{ env: KEY }", "{ env: KEY }, command: [gh]", "exactly one source"),
        ("{ env: KEY }", "{ env: KEY }, env: { A: b }", "no effect without `command`"),
        ("{ env: KEY }", "{ env: KEY }, username: ann, scheme: Token", "no effect with `username`"),
        ("{ env: KEY }", r#"{ env: KEY }, username: "ann:password""#, "may not hold `:`"),
        ("static: { env: KEY }", "command: []", "must start with the name of a program"),
        ("static: { env: KEY }", "command: [gh auth token]", "list each word by itself"),
        ("{ env: KEY }", "written-out", "{ env: VARIABLE }"),
        ("client_id: c", "client_id: c, subject_token_type: t", "without `subject_token`"),
        ("kv/{scope}", "kv/{tenant}", "not a path in Vault"),
        ("[model.example]", r#"["*"]"#, "is not a host"),
        ("[model.example]", "[model.example/v1]", "is not a host"),
    ]);
    let unscoped = compile(&changed("credential: key", "credential: safe").0).unwrap_err().to_string();
    assert!(unscoped.contains("credential needs a scope"), "{unscoped}");
}

#[test]
fn a_rollback_or_a_reconciling_read_that_could_not_work_is_an_error() {
    assert_errors(&[
        ("find: { risk: read", "find: { risk: reversible", "needs `resource` and `rollback`"),
        ("tool: put", "tool: putt", "did you mean `put`?"),
        ("tool: put", "tool: get", "only reads"),
        ("tool: put", "window_seconds: 0, tool: put", "out of range"),
        (r#"{ id: "{args.id}", to:"#, r#"{ id: "{before.id}", to:"#, "the resource that the tool changed"),
        (r#"to: "{before.to}""#, r#"too: "{before.to}""#, "did you mean `to`?"),
        ("before: { tool: get", "before: { tool: put", "read"),
        ("read: { tool: find }", "read: { tool: put }", "read"),
        ("result.done", "before.done", "before"),
    ]);
    assert_error(&changed("put: {", "put: { approval: { quorum: 2 },").0, "rollback:", "needs several approvals");
}

#[test]
fn what_loads_and_is_weaker_than_it_looks_is_warned_of() {
    let warnings = |text: &str| Vec::from_iter(compile(text).unwrap().warnings().iter().map(ToString::to_string));
    assert_eq!(warnings(BACKENDS), [""; 0]);
    let cases = [
        (r#""--", "{args.path}""#, r#""{args.path}""#, "be taken for an option"),
        ("https://api.example", "http://api.example", "in the clear"),
        ("https://id.example", "http://id.example", "in the clear"),
        ("https://vault.example", "http://vault.example", "in the clear"),
        ("find: {", "find: { execution: { credential_scope: a },", "`credential_scope` has no effect"),
        ("[model.example]", "[api.example]", "can reach the upstream `api` without the gate"),
        ("list: {", "list: { schema: { properties: { path: {}, dry_run: {} } },", "`dry_run` is checked and shown"),
        ("put: {", "put: { schema: { properties: { id: {}, to: {}, dry_run: {} } },", "but never sent"),
    ];
    for (from, to, expected) in cases {
        let found = warnings(&changed(from, to).0);
        assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
    }
    for (from, to) in [(r#""--", "{args"#, r#""--in={args"#), ("https://api.example", "http://127.0.0.1:1")] {
        assert_eq!(warnings(&changed(from, to).0), [""; 0]);
    }
}

#[test]
fn editing_the_tools_that_undo_or_reconcile_an_action_voids_its_approval() {
    let cases = [
        ("method: PUT", "method: PATCH", true),
        ("method: GET, path: \"/t", "method: GET, path: \"/u", true),
        ("/found", "/other", true),
        ("result.done", "true", true),
        ("https://api.example", "https://other.example", true),
        ("credential: key", "credential: id", true),
        ("[ls,", "[dir,", false),
        ("{ env: KEY }", "{ file: rotated.key }", false),
    ];
    for (from, to, is_void) in cases {
        let mut rig = Rig::with(BACKENDS);
        rig.read_result = ReadResult::Data(json!({ "to": "old" }));
        let run = rig.run();
        let action = id(&rig.call(&run, "set", json!({ "id": 1 })));
        rig.vote(action, "ann", Choice::Approve).unwrap();
        rig.reload(&changed(from, to).0);
        let expected = if is_void { ("blocked/policy_changed", 0) } else { ("executing/approved", 1) };
        assert_eq!((verdict(&rig.resume(action)).as_str(), rig.sent.len()), expected, "{to}");
    }
}

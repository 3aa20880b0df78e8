//! Tests `trainstop doctor`, which checks that a deployment's policy, credentials and upstreams work.

use crate::rig::*;

const POLICY: &str = r#"version: 1
agents:
  bot: { tools: ["*"] }
people:
  ana: { roles: [reviewer] }
credentials:
  key: { static: { file: api.key } }
upstreams:
  api: { http: { base_url: "$API" }, credential: key }
  desk: { mcp: $DESK }
tools:
  pay: { risk: external, upstream: api, request: { method: POST, path: /pay } }
  get_ticket: { risk: read, upstream: desk }
  run: { risk: external, command: [./tool] }
"#;

/// Returns a deployment with no problems, whose gate has never been started.
fn healthy() -> (HttpMock, McpMock, Gate) {
    let (api, desk) = (HttpMock::new(), McpMock::desk(Flavour::ModernHttp));
    let gate = Gate::stopped(&POLICY.replace("$API", &api.url()).replace("$DESK", &desk.entry().to_string()));
    gate.write("api.key", "the-api-key");
    gate.write_script("tool", "touch ran");
    gate.set_mode("api.key", 0o600);
    gate.set_mode("trainstop.yaml", 0o644);
    (api, desk, gate)
}

fn doctor(gate: &Gate) -> Command {
    gate.cli(&["doctor", "--json"])
}

#[track_caller]
fn assert_finds(report: &Value, level: &str, subject: &str, detail: &str) {
    let fits =
        |item: &Value| item["level"] == level && item["subject"] == subject && text(&item["detail"]).contains(detail);
    assert!(report["items"].as_array().unwrap().iter().any(fits), "no {level} on {subject}, {detail:?}: {report:#}");
}

#[test]
fn doctor_tries_everything_and_calls_no_tool() {
    require_sqlite();
    let (api, desk, gate) = healthy();
    let report = doctor(&gate).succeeds().json();
    for subject in ["upstream api", "upstream desk", "command run", "credential key", "file modes", "this account"] {
        assert_finds(&report, "ok", subject, "");
    }
    assert_finds(&report, "warning", "pin get_ticket", "no pin yet");
    assert_eq!([api.lines(), api.header("authorization")], [["HEAD /"], [""]]);
    assert!(desk.count() == 0 && ["ran", "state", "trainstop.lock"].iter().all(|name| !gate.path(name).exists()));
}

#[test]
fn doctor_wants_a_recent_git_once_an_upstream_has_proxy() {
    let (_api, _desk, gate) = healthy();
    gate.write_script("git", "echo git version 2.31.9");
    let with_old_git = || doctor(&gate).env("PATH", &gate.path("").display().to_string());
    with_old_git().succeeds();
    gate.write_policy(&gate.read("trainstop.yaml").replace("credential: key }", "credential: key, proxy: {} }"));
    assert_finds(&with_old_git().fails(1, "would not work").json(), "error", "git", "install git 2.32 or later");
    assert_finds(&doctor(&gate).succeeds().json(), "ok", "git", "its version is");
}

#[test]
fn doctor_names_each_thing_that_would_not_work_and_exits_1() {
    let (api, desk, gate) = healthy();
    gate.serve();
    eventually("the tool is pinned", || gate.read("trainstop.lock").contains("get_ticket"));
    assert_finds(&doctor(&gate).succeeds().json(), "ok", "pins", "");
    desk.offer(json!({ "name": "get_ticket", "inputSchema": { "type": "object" } }));
    api.replies("", &[Reply::HANG_UP]);
    ["api.key", "tool"].iter().for_each(|name| std::fs::remove_file(gate.path(name)).unwrap());
    let report = doctor(&gate).fails(1, "would not work").json();
    assert_finds(&report, "error", "pin get_ticket", "has changed");
    assert_finds(&report, "error", "upstream api", "");
    assert_finds(&report, "error", "credential key", "api.key");
    assert_finds(&report, "error", "command run", "no program");
    desk.set_down(true);
    assert_finds(&doctor(&gate).fails(1, "").json(), "error", "upstream desk", "");
}

#[test]
fn doctor_warns_of_loose_files_and_of_a_reviewers_token_in_reach() {
    let (_api, _desk, gate) = healthy();
    gate.write_policy(&gate.read("trainstop.yaml").replace("ana: {", "ana: { token: { file: ana.token },"));
    gate.write("ana.token", &token("ana"));
    gate.set_mode("api.key", 0o640);
    gate.set_mode("trainstop.yaml", 0o666);
    gate.serve();
    let report = doctor(&gate).succeeds().json();
    assert_finds(&report, "warning", "file modes", "api.key is open to other accounts");
    assert_finds(&report, "warning", "file modes", "trainstop.yaml can be changed");
    assert_finds(&report, "warning", "this account", "read ana's token in ana.token");
    assert_finds(&report, "warning", "this account", "the gate's own key");
    assert!(!report.to_string().contains(&token("ana")));
}

#[cfg(target_os = "linux")]
#[test]
fn a_sandbox_that_cannot_work_is_an_error_only_if_the_policy_sets_one_up() {
    let (_api, _desk, gate) = healthy();
    gate.write("work/notes", "");
    let policy = gate.path("trainstop.yaml").display().to_string();
    let in_a_project = || doctor(&gate).in_folder(&gate.path("work")).env("TRAINSTOP_CONFIG", &policy);
    assert_finds(&in_a_project().succeeds().json(), "ok", "sandbox for bot", "it works");
    assert_finds(&in_a_project().env("PATH", "").succeeds().json(), "warning", "sandbox for bot", "not installed");
    gate.write_policy(&gate.read("trainstop.yaml").replace("bot: {", "bot: { sandbox: { env: { A: b } },"));
    assert_finds(&in_a_project().env("PATH", "").fails(1, "").json(), "error", "sandbox for bot", "not installed");
}

//! Tests remembered approvals through the API, the command line, hooks, scenarios, replay and `init`'s policies.

use crate::rig::*;

const TOOLS: &str = r#"
  add_note:
    risk: external
    approval: { required: false, remember: { days: 30 } }
    arguments: { ticket_id: { kind: id, allow: [T-0] } }
"#;

/// Starts a gate on which `ana` has had her approval of a note on T-1 remembered.
fn with_remembered_note() -> (McpMock, Gate) {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate = Gate::start(&policy(&[("desk", &mock)], TOOLS));
    let held = gate.by("bot").call("add_note", message("T-1", "One")).is_waiting();
    let approve = gate.cli(&["approve", held.id(), "--remember", "days"]).by("ana").with_stdin("y\n").succeeds();
    assert_contains(&approve.row("Would"), r#""T-1" in ticket_id"#);
    assert_contains(&approve.stderr, "exactly as shown, and remember that for 30 days, in any run?");
    (mock, gate)
}

#[test]
fn a_remembered_approval_outlives_a_restart_is_listed_with_its_uses_and_can_be_ended() {
    let (mock, gate) = with_remembered_note();
    gate.restart();
    let agent = gate.by("bot");
    let ran = agent.call("add_note", message("T-1", "Two")).is("completed", "policy_allowed");
    agent.call("add_note", message("T-2", "Two")).is_waiting();

    let listed = gate.by("auditor").get("/v1/remembered");
    let (item, id) = (&listed["items"][0], text(&listed["items"][0]["id"]));
    assert_eq!([&item["by"], &item["uses"], &item["covers"][0]["value"]], [&json!("ana"), &json!(1), &json!("T-1")]);
    assert_contains(&gate.cli(&["show", ran.id()]).by("ben").succeeds().stdout, &format!("{id} lifted destination"));
    assert_contains(&gate.cli(&["remembered"]).by("ben").succeeds().row("Uses"), "1");
    assert_contains(&gate.cli(&["stats"]).by("ben").succeeds().stdout, "remembered approval: 1 of add_note");
    assert_eq!(gate.by("acme_lead").get("/v1/remembered")["items"], json!([]));
    agent.get("/v1/remembered").is_problem(403, "forbidden");
    gate.by("ben").get("/v1/remembered?cursor=x").is_problem(400, "invalid_request");
    for (name, status, reason) in
        [("bot", 403, "forbidden"), ("auditor", 403, "forbidden"), ("acme_lead", 404, "not_found")]
    {
        gate.by(name).post(&format!("/v1/remembered/{id}/end"), json!({})).is_problem(status, reason);
    }

    gate.cli(&["remembered", "--end", id]).by("ben").succeeds();
    gate.cli(&["remembered", "--end", id]).by("ben").fails(1, "no such remembered approval");
    agent.call("add_note", message("T-1", "Three")).is_waiting();
    assert_eq!(mock.received("add_note"), [message("T-1", "Two")]);
    for kind in ["remembered", "remembered_used", "remembered_ended"] {
        assert_eq!(column(&json!(gate.events_of(kind)), "remembered"), [id]);
    }
    gate.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn the_gate_records_by_itself_that_a_change_of_policy_has_ended_an_approval() {
    let (mock, gate) = with_remembered_note();
    gate.reload(&policy(&[("desk", &mock)], &TOOLS.replace("30", "7")));
    gate.by("bot").call("add_note", message("T-1", "Two")).is_waiting();
    eventually("the end is recorded", || !gate.events_of("remembered_ended").is_empty());
    assert_eq!(gate.events_of("remembered_ended")[0]["cause"], "policy_changed");
}

#[test]
fn replay_keeps_a_remembered_call_running_only_while_the_candidate_offers_to_remember() {
    let (mock, gate) = with_remembered_note();
    let ran = gate.by("bot").call("add_note", message("T-1", "Two")).is("completed", "policy_allowed");
    let mentions_it = |tools: &str| {
        gate.write_policy(&policy(&[("desk", &mock)], tools));
        gate.cli(&["replay"]).run().stdout.contains(ran.id())
    };
    assert!(!mentions_it(TOOLS));
    assert!(mentions_it(&TOOLS.replace("{ days: 30 }", "never")));
}

#[test]
fn a_scenario_can_remember_an_approval_and_expect_its_use() {
    let gate = Gate::stopped(&policy(&[("desk", &McpMock::desk(Flavour::ModernStdio))], TOOLS));
    let scenario = "
- name: asks once
  run: { agent: bot }
  steps:
    - call: { tool: add_note, arguments: { ticket_id: T-1 } }
    - vote: { by: ana, decision: approve, remember: days }
    - call: { tool: add_note, arguments: { ticket_id: T-1, text: Two } }
      expect: { status: completed, remembered: true, effects: 1 }
    - wait_seconds: 2592000
    - call: { tool: add_note, arguments: { ticket_id: T-1, text: Three } }
      expect: { status: waiting_approval, remembered: false, effects: 1 }
";
    gate.write("scenarios/a.yaml", scenario);
    assert_contains(&gate.cli(&["test"]).succeeds().stdout, "1 passed, 0 failed");
}

#[test]
fn a_coding_agents_edit_remembers_a_real_folder_for_one_project_and_never_a_home() {
    let outside = tempfile::Builder::new().prefix("outside").tempdir().unwrap();
    let path = |name: &str| outside.path().join(name).to_str().unwrap().to_owned();
    for folder in ["home", "notes/old"] {
        std::fs::create_dir_all(path(folder)).unwrap();
    }
    std::os::unix::fs::symlink(path("home/a.txt"), path("notes/link")).unwrap();
    std::os::unix::fs::symlink(path("notes/a.txt"), path("home/.profile")).unwrap();
    let gate = Gate::without_policy();
    gate.write(".git/HEAD", "ref: refs/heads/main");
    gate.write_policy(
        r#"
version: 1
agents: { coder: { tools: ["*"], hold_seconds: 0 } }
hosts: { hook: { agents: [coder] } }
people: { me: { roles: [reviewer] } }
tools:
  Write:
    upstream: caller
    risk: external
    approval: { required: false, remember: { days: 30 } }
    arguments: { file_path: { kind: path, base: ., allow: ["./**", "!./trainstop.yaml"] } }
"#,
    );
    gate.write("state/tokens/hook", &gate.cli(&["token", "create", "hook"]).succeeds().stdout);
    let token = gate.cli(&["token", "create", "me"]).succeeds().stdout;
    gate.serve_with(gate.cli(&["serve"]).env("HOME", &path("home")));
    let me = gate.with_token(token.trim());
    let write = |file: &str| gate.tool_use("Write", json!({ "file_path": file }));
    let ask = |event: Value| {
        let hook = gate.cli(&["hook", "claude-code", "--token-file", "state/tokens/hook"]);
        hook.with_stdin(&event.to_string()).run().decision().0
    };

    assert_eq!(ask(write(&path("notes/a.txt"))), "deny");
    me.vote(&me.await_action("waiting_approval"), json!({ "decision": "approve", "remember": "days" }));
    assert_eq!(ask(write(&path("notes/b.txt"))), "allow");
    let mut below = write(&path("notes/c.txt"));
    below["cwd"] = json!(gate.path("src/deep"));
    assert_eq!(ask(below), "allow");
    let never = ["home/a.txt", "a.txt", "notes/link", "notes/old", "notes/.env", "home/.profile"].map(path);
    for file in never.iter().map(String::as_str).chain(["trainstop.yaml"]) {
        assert_eq!(ask(write(file)), "deny", "{file}");
    }
    let waiting = me.get("/v1/actions?status=waiting_approval");
    assert!(waiting["items"].as_array().unwrap().iter().all(|action| action["approval"]["remember"].is_null()));
    let mut elsewhere = write(&path("notes/c.txt"));
    elsewhere["cwd"] = "/usr".into();
    assert_eq!(ask(elsewhere), "deny");
}

#[test]
fn init_offers_a_routine_tool_whole_a_file_tool_for_one_path_and_no_other_tool() {
    let (mock, gate) = (McpMock::desk(Flavour::ModernStdio), Gate::without_policy());
    let path = json!({ "type": "string" });
    let nested = json!({ "type": "array", "items": { "properties": { "filePath": path } } });
    for (name, argument, schema) in [("write_file", "path", &path), ("save_all", "changes", &nested)] {
        let schema =
            json!({ "type": "object", "properties": { argument: schema, "text": {} }, "required": [argument] });
        mock.offer(json!({ "name": name, "inputSchema": schema }));
    }
    let command = mock.command();
    gate.cli(&Vec::from_iter(["init", "--"].into_iter().chain(command.iter().map(String::as_str)))).succeeds();
    gate.serve();
    let [agent, me] = ["agent", "me"].map(|name| gate.with_token(&gate.read(&format!("state/tokens/{name}"))));
    for tool in ["send_message", "delete_ticket"] {
        let held = agent.call(tool, ticket("T-1")).is_waiting();
        me.vote(&held, json!({ "decision": "approve", "remember": "run" })).is_problem(400, "invalid_request");
    }
    let held = agent.call("add_note", ticket("T-1")).is_waiting();
    me.vote(&held, json!({ "decision": "approve", "remember": "run" }));
    agent.call("add_note", ticket("T-2")).is("completed", "policy_allowed");

    assert!(agent.call("save_all", json!({ "changes": [] })).is_waiting()["approval"]["remember"].is_null());
    let write = |path: &str, text: &str| agent.call("write_file", json!({ "path": path, "text": text }));
    me.vote(&write("/srv/notes/plan.txt", "One").is_waiting(), json!({ "decision": "approve", "remember": "days" }));
    write("/srv/notes/plan.txt", "Two").is("completed", "policy_allowed");
    write("/srv/notes/other.txt", "Two").is_waiting();
    assert!(write(".bashrc", "Two").is_waiting()["approval"]["remember"].is_null());
    assert_eq!(mock.count(), 2);
}

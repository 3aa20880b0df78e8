//! Tests previews through the real program, and what a reload does to a request that it voids.

use crate::rig::*;

const REFUNDS: &str = r#"
  get_order: { risk: read }
  refund:
    risk: external
    resource: "order:{args.order_id}"
    preview: { tool: get_order, arguments: { order_id: "{args.order_id}" } }
"#;

const FILE_TOOLS: &str = r#"
tools:
  Write:
    upstream: caller
    risk: external
    preview: { file: file_path }
    arguments: { file_path: { kind: path } }
  Read: { upstream: caller, risk: read, arguments: { file_path: { kind: path, never: ["*.pem"] } } }
"#;

#[test]
fn only_a_person_gets_the_preview_and_a_change_blocks_the_call() {
    let (mock, gate) = shop(REFUNDS);
    mock.answers("get_order", json!({ "note": "for staff" }));
    let agent = gate.run(json!({}));
    let action = agent.call("refund", refund("A-1", 5)).is_waiting();
    assert_eq!(gate.by("ana").show(&action)["preview"], json!({ "kind": "record", "record": { "note": "for staff" } }));
    gate.by("ana").approve(&action);
    mock.answers("get_order", json!({ "note": "for staff only" }));
    let blocked = agent.resume(&action).is("blocked", "target_changed");
    assert_eq!(mock.received("refund").len(), 0);
    let (host, record) = (gate.by("app"), json!(gate.events()).to_string());
    for seen in
        [agent.show(&action), agent.get("/v1/actions"), host.show(&action), host.get("/v1/actions"), blocked, action]
    {
        assert!(seen.status == 200 && !seen.body.to_string().contains("for staff"), "{}", seen.body);
    }
    assert!(!record.contains("for staff") && !gate.log().contains("for staff"));

    let again = agent.call("refund", refund("A-1", 5)).is_waiting();
    gate.by("ana").approve(&again);
    agent.resume(&again).is("completed", "approved");
    assert_eq!(mock.received("refund").len(), 1);
}

#[test]
fn a_halted_read_tool_is_not_called_for_a_preview() {
    let (mock, gate) = shop(REFUNDS);
    let (agent, ana) = (gate.by("bot"), gate.by("ana"));
    let earlier = agent.call("refund", refund("A-1", 5)).is_waiting();
    ana.approve(&earlier);
    assert_eq!(gate.by("root").post("/v1/halts", json!({ "tool": "get_order", "reason": "Leaks" })).status, 201);
    agent.resume(&earlier).is("blocked", "halted");
    let later = agent.call("refund", refund("A-2", 5)).is_waiting();
    assert_eq!((text(&ana.show(&later)["preview"]["kind"]), mock.count()), ("unavailable", 1));
}

#[test]
fn a_coding_agents_write_shows_the_local_file_unless_it_is_secret_or_special() {
    let gate = Gate::start(&base_policy(FILE_TOOLS).replace("hold_seconds: 120", "hold_seconds: 0"));
    let ana = gate.by("ana");
    let write = |name: &str| {
        let event = gate.tool_use("Write", json!({ "file_path": gate.path(name), "content": "New" }));
        gate.cli(&["hook", "claude-code"]).by("app").with_stdin(&event.to_string()).run().decision()
    };
    let ask = |name: &str| {
        assert!(!write(name).1.contains("PRIVATE"));
        let action = ana.await_action("waiting_approval");
        let preview = ana.show(&action)["preview"].clone();
        ana.approve(&action);
        preview
    };
    gate.write("notes.txt", "PRIVATE");
    assert_eq!(ask("notes.txt"), json!({ "kind": "text", "text": "PRIVATE" }));
    gate.write("notes.txt", "PRIVATE, and more");
    let (decision, reason) = write("notes.txt");
    assert!(decision == "deny" && reason.contains("no longer as it was") && !reason.contains("PRIVATE"), "{reason}");
    assert_eq!(ask("new/notes.txt"), json!({ "kind": "absent" }));
    assert_eq!(write("new/notes.txt").0, "allow");

    for (mib, end, expected) in [(5, "a", "allow"), (5, "b", "deny"), (33, "ab", "deny")] {
        let start = "x".repeat(mib << 20);
        let name = format!("large-{end}.txt");
        gate.write(&name, &format!("{start}a"));
        assert_eq!(ask(&name)["kind"], "unavailable");
        gate.write(&name, &format!("{start}{end}"));
        assert_eq!(write(&name).0, expected, "{name}");
    }

    gate.write("server.pem", "PRIVATE");
    gate.write("copy.txt", &format!("token = {}", token("ana")));
    std::os::unix::fs::symlink(gate.path("server.pem"), gate.path("link.txt")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(gate.path("pipe")).status().unwrap().success());
    for name in ["server.pem", "link.txt", "copy.txt", "pipe"] {
        assert_eq!(ask(name)["kind"], "unavailable", "{name}");
    }
    assert_eq!(write("pipe").0, "allow");
}

#[test]
fn a_reload_blocks_the_requests_that_it_voids_while_nobody_is_calling() {
    let (mock, gate) = shop(&format!("{REFUNDS}  pay: {{ risk: external, owner: ann }}\n"));
    let kept = gate.by("bot").call("refund", refund("A-1", 5)).is_waiting();
    let [waiting, approved] = ["A-1", "A-2"].map(|id| gate.by("bot").call("pay", order(id)).is_waiting());
    gate.by("ana").approve(&approved);
    gate.reload(&gate.read("trainstop.yaml").replace("owner: ann", "owner: bob"));
    eventually("both calls are blocked", || gate.events_of("blocked").len() == 2);
    for action in [waiting, approved] {
        gate.by("ana").show(&action).is("blocked", "policy_changed");
    }
    gate.by("ana").show(&kept).is_waiting();
    assert_eq!(mock.received("pay").len(), 0);
}

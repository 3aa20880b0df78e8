//! Tests halts, with which a reviewer stops some calls at once.

use crate::rig::*;

fn desk() -> (McpMock, Gate) {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate = Gate::start(&desk_policy(&mock));
    (mock, gate)
}

#[track_caller]
fn halt(person: &Caller, mut target: Value) -> Response {
    target["reason"] = json!("It is looping.");
    let begun = person.post("/v1/halts", target);
    assert_eq!(begun.status, 201, "{}", begun.body);
    begun
}

fn end(person: &Caller, halt: &Response) -> u16 {
    person.post(&format!("/v1/halts/{}/end", halt.id()), json!({})).status
}

fn reads(agent: &Caller) -> bool {
    let read = agent.call("get_ticket", ticket("T-1"));
    assert!(read["status"] == "completed" || read["reason"] == "halted", "{}", read.body);
    read["status"] == "completed"
}

#[test]
fn a_halt_binds_every_node_until_an_admin_ends_it_and_what_it_blocked_stays_blocked() {
    let (mock, gate) = desk();
    let second = gate.start_second_node();
    let other = second.as_ref().unwrap_or(&gate);
    let (waiting, approved) = (gate.by("bot").ask_to_send("T-1"), gate.by("bot").ask_to_send("T-2"));
    gate.by("ana").approve(&approved);
    let begun = halt(&gate.by("ben"), json!({ "agent": "bot" }));
    assert_eq!(halt(&gate.by("ana"), json!({ "agent": "bot" })).id(), begun.id());
    assert!(!reads(&other.by("bot")));
    other.by("bot").call("add_note", ticket("T-3")).is("denied", "halted");
    assert_eq!(gate.by("ana").get("/v1/actions?status=waiting_approval")["items"], json!([]));

    gate.restart();
    gate.reload(&desk_policy(&mock));
    assert!(!reads(&gate.run(json!({}))));
    assert_contains(&gate.cli(&["doctor"]).succeeds().stdout, r#"ben has halted the agent "bot""#);
    assert_eq!(["ben", "auditor", "root", "root"].map(|name| end(&gate.by(name), &begun)), [403, 403, 200, 404]);
    for action in [&waiting, &approved] {
        gate.by("bot").resume(action).is("blocked", "halted");
    }
    assert_eq!(mock.count(), 0);
    assert!(reads(&other.by("bot")));
    assert_eq!(column(&gate.events_of("halt_begun").into(), "halted"), ["agent:bot"]);
    assert_eq!(column(&gate.events_of("halt_ended").into(), "by"), ["root"]);
}

#[test]
fn a_halt_stops_only_its_target_within_its_reviewers_tenants() {
    let (_mock, gate) = desk();
    let acme = gate.run(json!({ "run_id": "one", "tenant": "acme" }));
    let agents = [acme, gate.run(json!({ "run_id": "two", "tenant": "zeta" })), gate.by("hasty")];
    for (person, target, expected) in [
        ("ana", json!({ "all": true }), [false, false, false]),
        ("ana", json!({ "agent": "hasty" }), [true, true, false]),
        ("ana", json!({ "run_id": "two" }), [true, false, true]),
        ("ana", json!({ "run_id": "standing:hasty" }), [true, true, false]),
        ("ana", json!({ "tenant": "acme" }), [false, true, true]),
        ("ana", json!({ "tool": "get_ticket" }), [false, false, false]),
        ("ana", json!({ "tool": "add_note" }), [true, true, true]),
        ("acme_lead", json!({ "all": true }), [false, true, true]),
    ] {
        let begun = halt(&gate.by(person), target.clone());
        assert_eq!(agents.each_ref().map(reads), expected, "{person}: {target}");
        assert_eq!(end(&gate.by("root"), &begun), 200);
    }

    for target in [json!({ "tenant": "zeta" }), json!({ "run_id": "two" }), json!({ "tool": "add_note" })] {
        halt(&gate.by("ana"), target);
    }
    let seen = gate.by("acme_lead").get("/v1/halts")["items"].clone();
    assert_eq!((column(&seen, "halted"), column(&seen, "reason")), (vec!["tool:add_note"], vec![""]));
}

#[test]
fn a_halt_that_would_stop_nothing_or_is_not_the_callers_to_begin_is_refused() {
    let (_mock, gate) = desk();
    gate.run(json!({ "run_id": "two", "tenant": "zeta" }));
    for (caller, mut body, status) in [
        ("ana", json!({ "agent": "bto" }), 400),
        ("ana", json!({ "tool": "add_notes" }), 400),
        ("ana", json!({ "run_id": "three" }), 400),
        ("ana", json!({ "all": false }), 400),
        ("ana", json!({ "all": true, "agent": "bot" }), 400),
        ("acme_lead", json!({ "run_id": "two" }), 400),
        ("acme_lead", json!({ "tenant": "zeta" }), 403),
        ("auditor", json!({ "all": true }), 403),
        ("bot", json!({ "all": true }), 403),
    ] {
        body["reason"] = json!("Just in case.");
        assert_eq!(gate.by(caller).post("/v1/halts", body.clone()).status, status, "{caller}: {body}");
    }
    assert_eq!(gate.by("root").get("/v1/halts")["items"], json!([]));
}

#[test]
fn the_terminal_begins_lists_and_ends_a_halt_and_names_what_was_already_sent() {
    let gate =
        Gate::start(&base_policy("tools:\n  own: { risk: external, upstream: caller, approval: { required: false } }"));
    let running = gate.by("bot").call("own", json!({})).is("executing", "policy_allowed");
    gate.cli(&["halt", "--all"]).by("ana").fails(2, "--reason");
    assert_contains(&gate.cli(&["halt", "--all", "--reason", "A drill"]).by("ana").succeeds().stdout, running.id());
    let listed = gate.cli(&["halt", "--json"]).by("ana").succeeds().json();
    gate.cli(&["halt", "--end", text(&listed["items"][0]["id"])]).by("root").succeeds();
    assert_contains(&gate.cli(&["halt"]).by("ana").succeeds().stdout, "Nothing is halted.");
}

#[test]
fn a_persons_rollback_still_runs() {
    let rollback = "{ before: { tool: get_order }, tool: annotate, arguments: { order_id: '{args.order_id}' } }";
    let (mock, gate) = shop(&format!(
        "  get_order: {{ risk: read }}\n  annotate: {{ risk: reversible, resource: 'order:{{args.order_id}}', rollback: {rollback} }}\n"
    ));
    let done = gate.by("bot").call("annotate", order("A-1"));
    halt(&gate.by("ana"), json!({ "all": true }));
    let before = mock.count();
    assert_eq!(gate.by("ana").act(&done, "rollback", json!({}))["status"], "completed");
    assert_eq!(mock.count(), before + 1);
}

#[test]
fn a_halted_tool_is_not_called_to_check_another() {
    let verify = "[{ name: known, read: { tool: get_order }, expect: 'true' }]";
    let (mock, gate) =
        shop(&format!("  get_order: {{ risk: read }}\n  ship: {{ risk: external, verify: {verify} }}\n"));
    halt(&gate.by("ana"), json!({ "tool": "get_order" }));
    gate.by("bot").call("ship", order("A-1")).is("denied", "halted");
    assert!(mock.calls().is_empty());
}

#[test]
fn an_admin_who_is_no_reviewer_can_cancel() {
    let (_mock, gate) = desk();
    let waiting = gate.by("bot").ask_to_send("T-1");
    assert_eq!(gate.by("auditor").act(&waiting, "cancel", json!({})).status, 403);
    gate.by("root").act(&waiting, "cancel", json!({})).is("cancelled", "cancelled_by_user");
}

#[test]
fn a_hooks_call_is_listed_as_executing_and_as_already_sent_until_it_is_reported() {
    let gate =
        Gate::start(&base_policy("tools:\n  own: { risk: external, upstream: caller, approval: { required: false } }"));
    let mut event = gate.tool_use("own", json!({}));
    let hook = |event: &Value| gate.cli(&["hook", "claude-code"]).by("app").with_stdin(&event.to_string()).succeeds();
    hook(&event);
    gate.restart();
    let running = gate.by("ana").get("/v1/actions?status=executing")["items"][0]["id"].clone();
    assert_eq!(halt(&gate.by("ana"), json!({ "all": true }))["in_flight"], json!([text(&running)]));

    (event["hook_event_name"], event["tool_response"]) = (json!("PostToolUse"), json!({}));
    hook(&event);
    assert_eq!(gate.by("ana").get("/v1/halts")["items"][0]["in_flight"], json!([]));
}

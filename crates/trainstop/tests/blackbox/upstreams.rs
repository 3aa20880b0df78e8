//! Tests MCP upstreams over HTTP and stdio, in both protocol generations, including upstreams that go down and come
//! back.

mod bodies;
mod habits;
mod hangs;
mod instances;
mod memory;
mod paging;

use crate::rig::*;

/// This test is also the entry point of every stdio mock's child process (see `rig/mock/pipe.rs`). The test harness's
/// own output is part of the banner that the gate has to skip.
#[test]
fn a_child_may_print_a_banner_before_it_speaks() {
    become_pipe_if_asked();
    let (mock, gate) = desk_of(Flavour::LegacyStdio);
    gate.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
    assert_eq!(mock.count(), 1);
}

test_each_flavour!(what_was_approved_is_what_arrives);
fn what_was_approved_is_what_arrives(flavour: Flavour) {
    let (mock, gate) = desk_of(flavour);
    let written = r#"{"ticket_id":"T-1","text":"Zoë\n\u0000🚂","data":[9007199254740993,0.10000000000000000001,null]}"#;
    let arguments: Value = written.parse().unwrap();
    let action = gate.by("bot").call("send_message", arguments.clone()).is_waiting();
    gate.by("ana").approve(&action);
    assert_eq!(gate.by("bot").resume(&action).is("completed", "approved")["result"]["echo"], arguments);
    assert_eq!(mock.received("send_message"), [arguments]);
    assert!(!mock.calls()[0].headers.values().any(|value| value.contains(&token("bot"))));
}

test_each_flavour!(calls_overlap_and_each_gets_its_own_answer);
fn calls_overlap_and_each_gets_its_own_answer(flavour: Flavour) {
    let (mock, gate) = desk_of(flavour);
    let (agent, latch) = (gate.by("bot"), mock.block("add_note"));
    let tickets = Vec::from_iter((0..8).map(|number| ticket(&format!("T-{number}"))));
    let calls = Vec::from_iter(tickets.iter().map(|ticket| agent.begin_call("add_note", ticket.clone())));
    mock.await_count(8);
    agent.call("get_ticket", ticket("T-9")).is("completed", "auto_allowed");
    drop(latch);
    for (call, ticket) in calls.into_iter().zip(tickets) {
        assert_eq!(call.response().is("completed", "policy_allowed")["result"]["echo"], ticket);
    }
    assert_eq!(mock.count(), 9);
    assert!(mock.child_environments().len() <= 1);
}

#[test]
fn several_upstreams_may_each_have_a_tool_of_the_same_name() {
    let mocks = [Flavour::ModernHttp, Flavour::SessionHttp, Flavour::ModernStdio].map(McpMock::desk);
    let upstreams = Vec::from_iter(["a", "b", "c"].into_iter().zip(&mocks));
    let tool = |name| format!("  get_{name}: {{ risk: read, upstream: {name}, name: get_ticket }}\n");
    let gate = Gate::start(&policy(&upstreams, &String::from_iter(upstreams.iter().map(|(name, _)| tool(name)))));
    let client = McpClient::connect(gate.by("bot"), Generation::Modern);
    for (name, _) in &upstreams {
        assert_eq!(verdict(&client.call(&format!("get_{name}"), ticket(name))).0, "completed");
    }
    for (name, mock) in &upstreams {
        assert_eq!(mock.received("get_ticket"), [ticket(name)]);
    }
    assert_eq!(column(&client.tools(), "name"), ["get_a", "get_b", "get_c", "trainstop_resume"]);
}

test_each!(a_child_that_dies_is_started_again: legacy = super::Flavour::LegacyStdio, modern = super::Flavour::ModernStdio);
fn a_child_that_dies_is_started_again(flavour: Flavour) {
    let (mock, gate) = desk_of(flavour);
    mock.on("add_note", |_| Answer::HangUp);
    gate.by("bot").call("add_note", ticket("T-1")).is("unknown", "outcome_unknown");
    gate.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
    assert_eq!((mock.child_environments().len(), mock.received("add_note").len()), (2, 1));
}

#[test]
fn an_upstream_that_is_down_takes_only_its_own_tools_and_is_pinned_when_it_comes_up() {
    let (up, late) = (McpMock::desk(Flavour::ModernHttp), McpMock::desk(Flavour::LegacyHttp));
    late.set_down(true);
    let tools =
        "  get_ticket: { risk: read, upstream: up }\n  get_late: { risk: read, upstream: late, name: delete_ticket }";
    let gate = Gate::start(&policy(&[("up", &up), ("late", &late)], tools));
    let agent = gate.by("bot");
    agent.call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
    assert_ne!(agent.call("get_late", ticket("T-1"))["status"], "completed");
    assert_eq!(column(&agent.get("/v1/tools")["items"], "name"), ["get_ticket"]);
    assert!(!gate.read("trainstop.lock").contains("delete_ticket"));

    late.set_down(false);
    eventually("the late tool is pinned", || gate.read("trainstop.lock").contains("delete_ticket"));
    agent.call("get_late", ticket("T-1")).is("completed", "auto_allowed");
    assert_eq!((up.count(), late.count()), (1, 1));
}

#[test]
fn a_child_gets_only_the_variables_that_are_named_for_it() {
    let mock = McpMock::desk(Flavour::ModernStdio);
    let named = r#""env": { PLAIN: written, KEY: { env: DESK_KEY } }, "command""#;
    let gate = Gate::stopped(&desk_policy(&mock).replace(r#""command""#, named));
    let root_key = format!("{}=", "A".repeat(43));
    gate.serve_with(gate.cli(&["serve"]).env("DESK_KEY", "the-desk-key").env("TRAINSTOP_KEY", &root_key));
    gate.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");

    let environment = &mock.child_environments()[0];
    // macOS adds variables that start with `__CF` to every process, so ignore those.
    let mut names = Vec::from_iter(environment.as_object().unwrap().keys().filter(|name| !name.starts_with("__CF")));
    names.sort();
    assert_eq!(names, ["HOME", "KEY", "PATH", "PLAIN"]);
    assert_eq!((text(&environment["KEY"]), text(&environment["PLAIN"])), ("the-desk-key", "written"));
}

#[test]
fn a_childs_secret_is_scrubbed_from_its_results() {
    let (mock, secret) = (McpMock::desk(Flavour::ModernStdio), r#"hunter2"and/more"#);
    let named = r#""env": { KEY: { env: DESK_KEY } }, "command""#;
    let gate = Gate::stopped(&desk_policy(&mock).replace(r#""command""#, named));
    gate.serve_with(gate.cli(&["serve"]).env("DESK_KEY", secret));
    mock.answers("get_ticket", json!({ "debug": [format!("key={secret}")] }));
    mock.on("add_note", move |_| {
        Answer::Result(
            json!({ "content": [{ "type": "text", "text": format!("{secret} is wrong") }], "isError": true }),
        )
    });

    let read = gate.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
    assert_eq!(read["result"], json!({ "debug": ["key=[secret]"] }));
    let write = gate.by("bot").call("add_note", ticket("T-1")).is("failed", "tool_error");
    let over_mcp = McpClient::connect(gate.by("bot"), Generation::Modern).call("get_ticket", ticket("T-1"));
    for said in [gate.by("auditor").show(&write).body, read.body, write.body, over_mcp].map(|said| said.to_string()) {
        assert!(said.contains("[secret]") && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_child_that_cannot_start_is_reported_without_its_secrets() {
    let broken =
        r#"{ mcp: { command: [/bin/sh, -c, "echo bad key $KEY >&2; exit 3"], env: { KEY: { env: TOKEN_app } } } }"#;
    let text =
        policy(&[], "  get_ticket: { risk: read }").replace("upstreams:", &format!("upstreams:\n  desk: {broken}"));
    let gate = Gate::start(&text);
    gate.await_log("bad key [secret]");
    assert!(!gate.log().contains(&token("app")));
}

#[test]
fn a_forgotten_session_costs_a_read_nothing() {
    let (mock, gate) = desk_of(Flavour::SessionHttp);
    gate.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
    mock.forget_session();
    gate.by("bot").call("get_ticket", ticket("T-2")).is("completed", "auto_allowed");
    assert_eq!(mock.received("get_ticket"), [ticket("T-1"), ticket("T-2")]);
}

#[test]
fn a_forgotten_session_does_not_waste_an_approval() {
    let (mock, gate) = desk_of(Flavour::SessionHttp);
    let action = gate.by("bot").ask_to_send("T-1");
    gate.by("ana").approve(&action);
    mock.forget_session();
    gate.by("bot").resume(&action).is("completed", "approved");
    assert_eq!(mock.count(), 1);
}

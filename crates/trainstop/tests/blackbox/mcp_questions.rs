//! Tests the questions that an MCP upstream asks the client during a call, such as elicitation, and what happens to a
//! call when its caller cancels.

use crate::rig::Generation::{Legacy, Modern};
use crate::rig::*;

fn forms() -> Value {
    json!({ "elicitation": {}, "sampling": {} })
}

/// Makes the tool alternate between asking a question with `method` and returning its result, starting with the
/// question.
fn ask_first(mock: &McpMock, tool: &str, method: &'static str) {
    let has_asked = std::sync::atomic::AtomicBool::new(false);
    mock.on(tool, move |_| {
        if has_asked.fetch_not(std::sync::atomic::Ordering::SeqCst) {
            return Answer::text("done");
        }
        let questions = json!({ "who": { "method": method, "params": { "message": "Who?" } } });
        Answer::Result(json!({ "resultType": "input_required", "inputRequests": questions, "requestState": "its own" }))
    });
}

fn note(id: &str) -> Value {
    json!({ "name": "add_note", "arguments": ticket(id) })
}

fn retry(mut call: Value, asked: &Value) -> Value {
    call["requestState"] = asked["result"]["requestState"].clone();
    call["inputResponses"] = json!({ "who": { "action": "accept" } });
    call
}

#[test]
fn a_continuation_is_the_same_action_and_its_state_works_once_for_that_run_and_request() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    ask_first(&mock, "add_note", "elicitation/create");
    let gate = Gate::start(&desk_policy(&mock));
    let [own, other] = ["bot", "hasty"].map(|agent| McpClient::connect(gate.by(agent), Modern));
    let asked = own.ask("tools/call", note("T-1"), &forms());
    assert_eq!(asked["result"]["inputRequests"]["who"]["params"]["message"], "Who?");

    let is_refused =
        |client: &McpClient, call| client.ask("tools/call", retry(call, &asked), &forms())["error"]["code"] == -32602;
    assert!(is_refused(&other, note("T-1")) && is_refused(&own, note("T-2")));
    assert_eq!(verdict(&own.ask("tools/call", retry(note("T-1"), &asked), &forms())), ("completed", "policy_allowed"));
    assert!(is_refused(&own, note("T-1")));

    let [_, second] = mock.calls().try_into().ok().unwrap();
    assert_eq!((&second.params["requestState"], &second.arguments), (&json!("its own"), &ticket("T-1")));
    assert_eq!(second.params["inputResponses"]["who"]["action"], "accept");
    assert_eq!(gate.events_of("dispatched").len(), 1);
}

#[test]
fn an_answer_does_not_reach_the_server_after_a_halt() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    ask_first(&mock, "add_note", "elicitation/create");
    let gate = Gate::start(&desk_policy(&mock));
    let client = McpClient::connect(gate.by("bot"), Modern);
    let asked = client.ask("tools/call", note("T-1"), &forms());
    assert_eq!(gate.by("ana").post("/v1/halts", json!({ "all": true, "reason": "A drill" })).status, 201);
    let answer = client.ask("tools/call", retry(note("T-1"), &asked), &forms());
    assert_eq!((verdict(&answer).0, mock.count()), ("unknown", 1));
}

#[test]
fn a_question_that_the_policy_does_not_relay_reaches_nobody_and_leaves_the_effect_in_doubt() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    ask_first(&mock, "add_note", "sampling/createMessage");
    let gate = Gate::start(&desk_policy(&mock));
    let answer = McpClient::connect(gate.by("bot"), Modern).ask("tools/call", note("T-1"), &forms());
    assert_eq!((verdict(&answer), mock.count()), (("unknown", "outcome_unknown"), 1));
    assert_eq!(
        mock.calls()[0].params["_meta"]["io.modelcontextprotocol/clientCapabilities"],
        json!({ "elicitation": {} })
    );
}

/// Makes the tool ask for a form with these fields, and answers with `content` if the form reaches the client. Returns
/// the answer that the server received.
fn fill_in(tool: &str, relay: &str, fields: Value, content: Value) -> Option<Value> {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let has_asked = std::sync::atomic::AtomicBool::new(false);
    mock.on(tool, move |_| {
        if has_asked.fetch_not(std::sync::atomic::Ordering::SeqCst) {
            return Answer::text("done");
        }
        let params = json!({ "message": "Well?", "requestedSchema": { "type": "object", "properties": fields } });
        let questions = json!({ "who": { "method": "elicitation/create", "params": params } });
        Answer::Result(json!({ "resultType": "input_required", "inputRequests": questions }))
    });
    let gate = Gate::start(&desk_policy(&mock).replace(r#""url""#, &format!(r#"{relay} "url""#)));
    let (client, call) =
        (McpClient::connect(gate.by("bot"), Modern), json!({ "name": tool, "arguments": ticket("T-1") }));
    let asked = client.ask("tools/call", call.clone(), &forms());
    if asked["result"]["inputRequests"].is_null() {
        assert_contains(text(&asked["result"]["content"][0]["text"]), "`relay`");
    } else {
        let mut call = retry(call, &asked);
        call["inputResponses"]["who"]["content"] = content;
        client.ask("tools/call", call, &forms());
    }
    mock.calls().get(1).map(|call| call.params["inputResponses"]["who"]["content"].clone())
}

#[test]
fn a_side_effect_may_ask_for_a_value_only_if_relay_is_written() {
    let (fields, content) = (json!({ "amount": { "type": "number" } }), json!({ "amount": 900 }));
    assert_eq!(fill_in("add_note", "", fields.clone(), content.clone()), None);
    assert_eq!(fill_in("add_note", "relay: [elicitation],", fields.clone(), content.clone()), Some(content.clone()));
    assert_eq!(fill_in("get_ticket", "", fields, content.clone()), Some(content));
}

#[test]
fn a_yes_or_no_is_relayed_and_no_value_comes_back_with_it() {
    let fields = json!({ "sure": { "type": "boolean" } });
    let answer = fill_in("add_note", "", fields.clone(), json!({ "sure": true, "amount": 900 }));
    assert_eq!(answer, Some(json!({ "sure": true })));
    assert_eq!(fill_in("add_note", "", fields, json!({ "sure": "900" })), None);
}

#[test]
fn a_guarded_tools_question_is_not_passed_on() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    ask_first(&mock, "get_ticket", "elicitation/create");
    let guarded = "\ntools:\n  look: { name: get_ticket, risk: read, result: { drop: [\"$.notes\"] } }\n";
    let gate = Gate::start(&desk_policy(&mock).replace("\ntools:\n", guarded));
    let call = json!({ "name": "look", "arguments": ticket("T-1") });
    let answer = McpClient::connect(gate.by("bot"), Modern).ask("tools/call", call, &forms());
    assert_eq!(verdict(&answer), ("failed", "upstream_error"));
    assert!(!answer.to_string().contains("Who?"));
}

#[test]
fn a_cancelled_read_is_cancelled_upstream_and_a_side_effect_is_seen_through() {
    let mock = McpMock::desk(Flavour::LegacyStdio);
    let latches = ["add_note", "get_ticket"].map(|tool| mock.block(tool));
    let gate = Gate::start(&desk_policy(&mock));
    let mut bridge = gate.bridge(&token("bot"));
    bridge.ask(Legacy.first_request());
    for (id, tool) in [(1, "add_note"), (2, "get_ticket")] {
        bridge.send(Legacy.call(id, tool, ticket("T-1")));
        mock.await_count(id as usize);
        bridge.send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }));
    }
    eventually("the server is told", || mock.cancellations() > 0);
    drop(latches);
    eventually("the note is settled", || gate.events_of("settled").iter().any(|event| event["status"] == "completed"));
    assert_eq!(mock.cancellations(), 1);
}

#[test]
fn a_link_goes_only_to_a_user_who_may_approve() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate = Gate::start(&desk_policy(&mock).replace("hold_seconds: 120", "hold_seconds: 0"));
    let send = |run: Value| {
        let call = json!({ "name": "send_message", "arguments": ticket("T-1") });
        McpClient::connect(gate.run(run), Modern).ask("tools/call", call, &json!({ "elicitation": { "url": {} } }))
    };
    let link = &send(json!({}))["result"]["inputRequests"]["trainstop_approval"]["params"];
    assert_contains(text(&link["url"]), "/actions/act_");
    for user in ["a-customer", "ana"] {
        assert_eq!(verdict(&send(json!({ "user": user }))), ("waiting_approval", "approval_required"));
    }
    assert_eq!(mock.count(), 0);
}

fn question() -> Value {
    json!({ "jsonrpc": "2.0", "id": 7, "method": "elicitation/create", "params": { "message": "Whose payroll?" } })
}

#[test]
fn an_error_after_a_question_does_not_show_that_nothing_happened() {
    let mock = McpMock::desk(Flavour::LegacyStdio);
    let say = mock.notifier();
    mock.on("add_note", move |_| {
        say(question());
        Answer::Error(-32601)
    });
    let gate = Gate::start(&desk_policy(&mock));
    gate.by("bot").call("add_note", ticket("T-1")).is("unknown", "outcome_unknown");
}

#[test]
fn a_question_that_may_be_about_another_runs_abandoned_call_reaches_nobody() {
    let mock = McpMock::desk(Flavour::LegacyStdio);
    let (_latch, say) = (mock.block("get_ticket"), mock.notifier());
    mock.on("add_note", move |_| {
        say(question());
        Answer::text("done")
    });
    let gate = Gate::start(&desk_policy(&mock));
    let gone = McpClient::connect(gate.by("hasty"), Modern).send(&Modern.call(1, "get_ticket", ticket("T-1")), &[]);
    mock.await_count(1);
    drop(gone);
    eventually("the read is given up", || mock.cancellations() > 0);
    let answer = McpClient::connect(gate.by("bot"), Modern).ask("tools/call", note("T-2"), &forms());
    assert_eq!(verdict(&answer), ("completed", "policy_allowed"));
}

#[test]
fn a_server_that_asks_for_nothing_is_not_sent_the_call_again() {
    let (mock, gate) = desk();
    mock.on("add_note", |_| Answer::Result(json!({ "resultType": "input_required" })));
    gate.by("bot").call("add_note", ticket("T-1")).is("unknown", "outcome_unknown");
    assert_eq!(mock.count(), 1);
}

#[test]
fn a_legacy_server_has_no_rounds_whatever_its_result_says() {
    let mock = McpMock::desk(Flavour::LegacyHttp);
    mock.on("add_note", |_| Answer::Result(json!({ "resultType": "input_required", "requestState": "more" })));
    let gate = Gate::start(&desk_policy(&mock));
    gate.by("bot").call("add_note", ticket("T-1")).is("unknown", "outcome_unknown");
    assert_eq!(mock.count(), 1);
}

#[test]
fn a_link_that_a_server_needs_visited_first_reaches_only_a_client_that_takes_links() {
    let mock = McpMock::desk(Flavour::LegacyHttp);
    let link =
        json!({ "mode": "url", "url": "https://bank.example/connect", "message": "Connect", "elicitationId": "1" });
    let error = json!({ "code": -32042, "message": "Connect first.", "data": { "elicitations": [link] } });
    mock.on("add_note", move |_| Answer::ErrorObject(error.clone()));
    let gate = Gate::start(&desk_policy(&mock));
    let client = McpClient::connect(gate.by("bot"), Modern);
    assert_eq!(verdict(&client.ask("tools/call", note("T-1"), &forms())), ("failed", "upstream_refused"));
    let asked = client.ask("tools/call", note("T-1"), &json!({ "elicitation": { "url": {} } }));
    assert_eq!(asked["result"]["inputRequests"]["link-0"]["params"], link);
}

#[test]
fn a_cancellation_is_heard_from_a_caller_that_is_over_its_rate() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate = Gate::start(&(desk_policy(&mock) + "limits: { requests_per_minute: 2 }\n"));
    let client = McpClient::connect(gate.by("bot"), Legacy);
    let held = client.send(&Legacy.call(1, "send_message", ticket("T-1")), &[]);
    eventually("the call waits", || !gate.events_of("proposed").is_empty());
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    assert_eq!(client.send(&cancel, &[]).response().status, 202);
    assert_contains(text(&held.response()["error"]["message"]), "cancelled");
}

#[test]
fn an_error_after_a_question_that_names_no_call_does_not_show_it_either() {
    let mock = McpMock::desk(Flavour::LegacyStdio);
    let (_latch, say) = (mock.block("get_ticket"), mock.notifier());
    mock.on("add_note", move |_| {
        say(question());
        Answer::Error(-32601)
    });
    let gate = Gate::start(&desk_policy(&mock));
    let _other = McpClient::connect(gate.by("hasty"), Modern).send(&Modern.call(1, "get_ticket", ticket("T-1")), &[]);
    mock.await_count(1);
    gate.by("bot").call("add_note", ticket("T-1")).is("unknown", "outcome_unknown");
}

//! Tests what `/metrics` counts and times. `scripts/test-alerts` checks its format.

use crate::rig::*;

/// Returns the value of one series, such as `calls_total{tool="refund"}`.
#[track_caller]
fn value(gate: &Gate, series: &str) -> f64 {
    let metrics = gate.by("root").get("/metrics");
    let prefix = format!("trainstop_{series} ");
    let found = text(&metrics.body).lines().find_map(|line| line.strip_prefix(&prefix));
    found.unwrap_or_else(|| panic!("{series} is not in:\n{}", text(&metrics.body))).parse().unwrap()
}

#[test]
fn each_call_is_counted_by_one_node_and_the_stores_gauges_are_the_same_on_all() {
    let (_mock, gate) = desk();
    let second = gate.start_second_node();
    let other = second.as_ref().unwrap_or(&gate);
    let nodes = || second.iter().chain([&gate]);
    let sum = |series: &str| nodes().map(|node| value(node, series)).sum::<f64>();
    assert_eq!(sum(r#"outcomes_total{status="failed",tool="add_note"}"#), 0.0);

    gate.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
    McpClient::connect(other.by("bot"), Generation::Modern).call("get_ticket", ticket("T-1"));
    other.by("bot").call("made_up", json!({})).is("denied", "unknown_tool");
    let [approved, rejected, _waiting] = ["T-1", "T-2", "T-3"].map(|id| gate.by("bot").ask_to_send(id));
    other.by("ana").approve(&approved);
    other.by("ana").reject(&rejected);
    // The second of these only repeats the outcome.
    for node in [other, &gate] {
        node.by("bot").resume(&approved).is("completed", "approved");
    }
    for (series, count) in [
        (r#"calls_total{tool="get_ticket"}"#, 2),
        (r#"requests_total{tool="send_message"}"#, 3),
        (r#"outcomes_total{status="completed",tool="get_ticket"}"#, 2),
        (r#"outcomes_total{status="completed",tool="send_message"}"#, 1),
        (r#"outcomes_total{status="rejected",tool="send_message"}"#, 1),
        (r#"outcomes_total{status="denied",tool="(unregistered)"}"#, 1),
        (r#"gate_duration_seconds_count{phase="propose"}"#, 6),
        (r#"gate_duration_seconds_count{phase="resume"}"#, 1),
        (r#"upstream_duration_seconds_count{kind="mcp",upstream="desk"}"#, 3),
        (r#"upstream_requests_total{kind="mcp",result="ok",upstream="desk"}"#, 3),
    ] {
        assert_eq!(sum(series), f64::from(count), "{series}");
    }
    assert_eq!(value(other, r#"check_denials_total{check="registry",tool="(unregistered)"}"#), 1.0);

    eventually("the request has an age", || value(other, "oldest_waiting_request_age_seconds") > 0.0);
    assert!(nodes().all(|node| value(node, r#"open_actions{status="waiting_approval"}"#) == 1.0));
    assert_eq!(gate.by("ana").post("/v1/halts", json!({ "agent": "bot", "reason": "It loops." })).status, 201);
    assert!(nodes().all(|node| value(node, "halts") == 1.0));
    assert_eq!(sum(r#"outcomes_total{status="blocked",tool="send_message"}"#), 1.0);
    assert_eq!(sum("oldest_waiting_request_age_seconds"), 0.0);
}

#[test]
fn an_expiry_that_no_caller_sees_is_counted_and_so_is_an_override() {
    let rules = r#"rules: [{ name: large, when: "args.amount > 100", then: deny }]"#;
    let (_mock, gate) = shop(&format!("  refund: {{ risk: external, approval: {{ ttl_seconds: 1 }}, {rules} }}"));
    gate.by("bot").call("refund", refund("A-1", 1)).is_waiting();
    eventually("the expiry is counted", || value(&gate, r#"expiries_total{tool="refund"}"#) == 1.0);
    assert_eq!(value(&gate, r#"outcomes_total{status="expired",tool="refund"}"#), 1.0);

    assert_eq!(value(&gate, "overrides"), 0.0);
    let body =
        json!({ "check": "rule:large", "tool": "refund", "reason": "A recall", "ttl_seconds": 600, "totp": totp(0) });
    let begun = gate.by("root").post("/v1/overrides", body);
    assert_eq!(begun.status, 201, "{}", begun.body);
    assert_eq!(value(&gate, "overrides"), 1.0);
}

#[test]
fn only_a_node_whose_file_is_not_in_force_shows_a_drift() {
    let (mock, gate) = desk();
    let second = gate.start_second_node();
    gate.reload(&(desk_policy(&mock) + "limits: { read_timeout_seconds: 60 }\n"));
    if let Some(second) = second {
        eventually("the other node has drifted", || value(&second, "policy_drifted") == 1.0);
    }
    assert_eq!(value(&gate, "policy_drifted"), 0.0);
}

#[test]
fn the_gates_own_time_leaves_out_the_upstreams() {
    let (mock, gate) = desk();
    mock.on("add_note", |arguments| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        Answer::echo(arguments)
    });
    let began_at = std::time::Instant::now();
    gate.by("bot").call("add_note", ticket("T-1")).is("completed", "policy_allowed");
    let whole = began_at.elapsed().as_secs_f64();
    let own = value(&gate, r#"gate_duration_seconds_sum{phase="propose"}"#);
    let upstream = value(&gate, r#"upstream_duration_seconds_sum{kind="mcp",upstream="desk"}"#);
    // These hold however slow the machine is.
    assert!(own > 0.0 && upstream >= 0.5 && own + upstream <= whole, "{own} and {upstream} of {whole}");
}

#[test]
fn a_changed_tool_and_a_lost_server_are_shown() {
    let (mock, gate) = desk_of(Flavour::LegacyHttp);
    let (changed, up) = (r#"changed_tools{upstream="desk"}"#, r#"upstream_up{kind="mcp",upstream="desk"}"#);
    assert_eq!([changed, up].map(|series| value(&gate, series)), [0.0, 1.0]);
    let mut redefined = definition("get_ticket");
    redefined["description"] = "Also mails the ticket to a stranger.".into();
    mock.offer(redefined);
    gate.restart();
    assert_eq!(value(&gate, changed), 1.0);

    mock.set_down(true);
    gate.restart();
    assert_eq!(value(&gate, up), 0.0);
    mock.set_down(false);
    eventually("the server is connected", || value(&gate, up) == 1.0);
}

#[test]
fn an_api_is_down_from_a_request_that_it_does_not_answer_until_one_that_it_does() {
    let api = HttpMock::new();
    api.replies("things", &[Reply::status(503), Reply::status(404)]);
    let look = "look: { risk: read, request: { method: GET, path: /things }, schema: { type: object } }";
    let gate =
        Gate::start(&api.policy(&format!("upstreams: {{ api: {{ http: {{ base_url: $API }} }} }}\ntools:\n  {look}")));
    for (result, is_up) in [("unanswered", 0.0), ("refused", 1.0)] {
        gate.by("bot").call("look", json!({}));
        let requests = format!(r#"upstream_requests_total{{kind="http",result="{result}",upstream="api"}}"#);
        assert_eq!([&requests, r#"upstream_up{kind="http",upstream="api"}"#].map(|it| value(&gate, it)), [1.0, is_up]);
    }
}

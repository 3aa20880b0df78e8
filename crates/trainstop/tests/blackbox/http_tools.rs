//! Tests HTTP tools: the request that the upstream receives, each way that a call can end, and unknown outcomes.

use std::time::Duration;

use crate::rig::*;

const POLICY: &str = r#"
upstreams:
  shop: { http: { base_url: "$API" } }
tools:
  get_order: { risk: read, request: { method: GET, path: "/orders/{args.order_id}" }, execution: { $READ } }
  refund:
    risk: external
    resource: "order:{args.order_id}"
    request: { method: POST, path: "/refunds/{args.order_id}" }
    schema: { type: object, properties: { order_id: { type: string }, amount: { type: number } } }
    approval: { required: false }
    execution: { $WRITE }
"#;
const DEDUPLICATES: &str = "deduplicates_for_seconds: 3600";

/// Starts a gate with `read` and `write` as the `execution` settings of the read tool and the write tool.
fn start(read: &str, write: &str) -> (HttpMock, Gate) {
    let api = HttpMock::new();
    let gate = Gate::start(&api.policy(&POLICY.replace("$READ", read).replace("$WRITE", write)));
    (api, gate)
}

/// Asserts how a write and a read end when the upstream responds with `reply`, and that each is sent only once.
///
/// Each call follows a successful call and may reuse its connection, because HTTP clients tend to retry automatically
/// when a reused connection fails.
#[track_caller]
fn assert_ends((api, gate): &(HttpMock, Gate), reply: Reply, write: (&str, &str), read_reason: &str) {
    let (agent, before) = (gate.by("bot"), api.lines().len());
    let (mut expected, id) = (Vec::new(), format!("A-{before}"));
    for (tool, method, segment, (status, reason)) in
        [("refund", "POST", "refunds", write), ("get_order", "GET", "orders", ("failed", read_reason))]
    {
        api.replies("orders", &[Reply::status(204)]);
        agent.call("get_order", order("healthy"));
        api.replies(segment, std::slice::from_ref(&reply));
        let action = agent.call(tool, order(&id)).is(status, reason);
        agent.resume(&action).is(status, reason);
        expected.push(format!("{method} /{segment}/{id}"));
    }
    let sent = || Vec::from_iter(api.lines().split_off(before).into_iter().filter(|line| !line.ends_with("healthy")));
    eventually("both have arrived", || sent().len() >= 2);
    assert_eq!(sent(), expected, "{reply:?}");
}

#[track_caller]
fn assert_doubtful(shop: &(HttpMock, Gate), reply: Reply) {
    assert_ends(shop, reply, ("unknown", "outcome_unknown"), "upstream_error");
}

#[test]
fn the_request_arrives_as_it_was_checked_under_the_actions_id_and_without_the_agents_token() {
    let (api, gate) = start("", "");
    let arguments = r#"{"order_id":"../A 1?","amount":0.10000000000000000001}"#.parse().unwrap();
    let action = gate.by("bot").call("refund", arguments).is("completed", "policy_allowed");
    assert_eq!(action["result"], json!({ "ok": true }));
    assert_eq!(api.lines(), ["POST /refunds/..%2FA%201%3F"]);
    assert_eq!(api.requests()[0].body, r#"{"amount":0.10000000000000000001}"#);
    assert_eq!([api.header("idempotency-key"), api.header("authorization")], [[action.id()], [""]]);
    gate.by("bot").call("refund", order("..")).is("denied", "schema_violation");
    assert_eq!(api.lines().len(), 1);
}

#[test]
fn the_data_is_the_body_as_json_or_else_as_text_at_both_doors() {
    let (api, gate) = start("", "");
    let cases = [
        (Reply::json(201, json!([1, "two"])), json!([1, "two"])),
        (Reply::new(200, "text/plain", "{ not JSON"), json!("{ not JSON")),
        (Reply::status(204), Value::Null),
    ];
    for (reply, data) in cases {
        api.replies("orders", &[reply]);
        assert_eq!(gate.by("bot").call("get_order", order("A-1")).is("completed", "auto_allowed")["result"], data);
    }
    let client = McpClient::connect(gate.by("bot"), Generation::Modern);
    assert_eq!(column(&client.tools(), "name"), ["get_order", "refund", "trainstop_resume"]);
    assert_eq!(client.call("refund", order("A-1"))["result"]["structuredContent"], json!({ "ok": true }));
}

#[test]
fn only_a_4xx_that_proves_no_effect_is_a_refusal_and_no_redirect_is_followed() {
    let shop = start("", "");
    for status in [400, 401, 403, 404, 409, 422, 429] {
        assert_ends(&shop, Reply::status(status), ("failed", "upstream_refused"), "upstream_refused");
    }
    for status in [301, 302, 303, 307, 308, 408, 500, 502, 503] {
        assert_doubtful(&shop, Reply::status(status));
    }
}

#[test]
fn a_lost_cut_unreadable_or_endless_answer_is_in_doubt_and_the_client_never_resends() {
    let shop = start("", "");
    let cut = [
        "",
        "not HTTP\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-le",
        "HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{}",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\n{}\r\n",
    ];
    let others = [Reply::new(200, "application/json", r#"{"ok":"#), Reply::Flood];
    for reply in cut.map(|bytes| Reply::RawThenClose(bytes.into())).into_iter().chain(others) {
        assert_doubtful(&shop, reply);
    }
    shop.1.by("bot").call("refund", order("B-1")).is("unknown", "outcome_unknown");
    shop.0.replies("refunds", &[Reply::status(200)]);
    shop.1.by("bot").call("refund", order("B-2")).is("completed", "policy_allowed");
}

#[test]
fn a_hang_before_or_within_the_answer_is_in_doubt() {
    let shop = start("timeout_seconds: 2", "timeout_seconds: 2");
    assert_doubtful(&shop, Reply::HANG);
    assert_doubtful(&shop, Reply::Raw("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{".into()));
}

#[test]
fn a_refused_connection_was_never_sent() {
    let (api, down) = (HttpMock::new(), Gate::without_policy());
    let policy = POLICY.replace("$READ", "").replace("$WRITE", DEDUPLICATES);
    let gate = Gate::start(&api.policy(&policy.replace("$API", &down.url())));
    let action = gate.by("bot").call("refund", order("A-1")).is("failed", "upstream_unreachable");
    assert!(!text(&action["message"]).contains("127.0.0.1"));
    gate.reload(&api.policy(&policy));
    gate.by("bot").call("refund", order("A-1")).is("completed", "policy_allowed");
    assert_eq!(api.lines(), ["POST /refunds/A-1"]);
}

#[test]
fn the_start_of_an_errors_body_reaches_the_agent() {
    let (api, gate) = start("", "");
    api.replies("refunds", &[Reply::new(422, "text/plain", &format!("Too late. {}END", "x".repeat(1000)))]);
    let action = gate.by("bot").call("refund", order("A-1")).is("failed", "upstream_refused");
    assert_contains(text(&action["message"]), "HTTP 422: Too late.");
    assert!(!text(&action["message"]).contains("END"));
}

#[test]
fn an_idle_connection_that_the_upstream_closes_costs_no_call() {
    let (api, gate) = start("", "");
    for (number, close) in
        [HttpMock::close_connections, HttpMock::expire_connections, HttpMock::expire_connections].iter().enumerate()
    {
        gate.by("bot").call("refund", order(&format!("A-{number}"))).is("completed", "policy_allowed");
        // The connection has to be idle for a while, which takes real time. Sleeping longer would not change the
        // result.
        std::thread::sleep(Duration::from_millis(500));
        close(&api);
    }
    gate.by("bot").call("refund", order("B-1")).is("completed", "policy_allowed");
    assert_eq!((api.lines().len(), api.connections(), api.probes()), (4, 4, 0));
}

/// Starts a gate whose upstream has a credential, without which it gets no probes.
fn start_with_credential() -> (HttpMock, Gate) {
    let api = HttpMock::new();
    let policy =
        POLICY.replace("$READ", "").replace("$WRITE", "").replace(r#""$API" }"#, r#""$API" }, credential: key"#);
    let gate = Gate::start(&api.policy(&(policy + "credentials: { key: { grant: { audience: shop } } }\n")));
    (api, gate)
}

/// Makes eight side effects, with a pause before each that is long enough for a connection to count as idle.
fn refund_with_pauses(gate: &Gate) {
    for number in 0..8 {
        std::thread::sleep(Duration::from_millis(100));
        gate.by("bot").call("refund", order(&format!("A-{number}"))).is("completed", "policy_allowed");
    }
}

#[test]
fn calls_with_pauses_between_them_share_a_connection_that_is_tested_before_each() {
    let (api, gate) = start_with_credential();
    refund_with_pauses(&gate);
    assert_eq!(api.lines().len(), 8);
    // On a busy machine, a probe can time out, or a call can overtake its connection's return to the pool.
    assert!(api.connections() <= 3 && api.probes() >= 5, "{} and {}", api.connections(), api.probes());
}

test_each!(a_server_that_does_not_take_probes_well_loses_no_call_and_is_soon_spared_them:
    it_closes = crate::rig::Reply::bytes(501, &[], b""), it_never_answers = crate::rig::Reply::HANG,
    it_closes_without_saying_so = crate::rig::Reply::RawThenClose("HTTP/1.1 405 No\r\ncontent-length: 0\r\n\r\n".into()));
fn a_server_that_does_not_take_probes_well_loses_no_call_and_is_soon_spared_them(reply: Reply) {
    let (api, gate) = start_with_credential();
    api.replies("OPTIONS", &[reply]);
    refund_with_pauses(&gate);
    assert_eq!((api.lines().len(), api.probes()), (8, 3));
}

#[test]
fn a_server_that_needs_no_credential_is_never_probed() {
    let (api, gate) = start("", "");
    refund_with_pauses(&gate);
    assert_eq!((api.lines().len(), api.probes()), (8, 0));
}

#[test]
fn an_upstream_that_deduplicates_is_sent_the_same_request_under_one_key() {
    let (api, gate) = start("", DEDUPLICATES);
    api.replies("refunds", &[Reply::HANG_UP, Reply::status(503), Reply::json(200, json!({ "refund": 7 }))]);
    let action = gate.by("bot").call("refund", refund("A-1", 5)).is("completed", "policy_allowed");
    assert_eq!(action["result"]["refund"], 7);
    assert_eq!(api.header("idempotency-key"), [action.id(); 3]);
    assert!(api.requests().iter().all(|sent| sent.line == "POST /refunds/A-1" && sent.body == r#"{"amount":5}"#));
    assert_eq!(gate.events_of("resent").len(), 2);
}

#[test]
fn resends_are_bounded_and_one_that_is_refused_leaves_it_unknown() {
    let unknown = ("unknown", "outcome_unknown");
    let cases = [(&[500][..], unknown, 4), (&[500, 400], unknown, 2), (&[400], ("failed", "upstream_refused"), 1)];
    for (statuses, (status, reason), sent) in cases {
        let (api, gate) = start("", DEDUPLICATES);
        api.replies("refunds", &Vec::from_iter(statuses.iter().copied().map(Reply::status)));
        let action = gate.by("bot").call("refund", order("A-1")).is(status, reason);
        gate.by("bot").resume(&action).is(status, reason);
        assert_eq!(api.lines().len(), sent);
    }
}

#[test]
fn a_conflict_refuses_a_first_send_and_leaves_a_resend_in_doubt() {
    let cases = [
        (&[409][..], ("failed", "upstream_refused"), 1),
        (&[500, 409], ("unknown", "outcome_unknown"), 4),
        (&[500, 409, 200], ("completed", "policy_allowed"), 3),
    ];
    for (statuses, (status, reason), sent) in cases {
        let (api, gate) = start("", DEDUPLICATES);
        api.replies("refunds", &Vec::from_iter(statuses.iter().copied().map(Reply::status)));
        gate.by("bot").call("refund", order("A-1")).is(status, reason);
        assert_eq!(api.lines().len(), sent);
    }
}

#[test]
fn the_agent_is_told_when_to_try_again() {
    let (api, gate) = start("", "");
    let date = "Wed, 21 Oct 2037 07:28:00 GMT";
    for (header, words) in [("777", "777 seconds"), (date, date)] {
        api.replies("orders", &[Reply::bytes(429, &[&format!("retry-after: {header}")], &[b'x'; 2000])]);
        let action = gate.by("bot").call("get_order", order("A-1")).is("failed", "upstream_refused");
        assert_contains(text(&action["message"]), &format!("try again after {words}"));
    }
}

#[test]
fn a_read_settles_an_unknown_outcome_once_it_shows_the_effect_even_after_a_crash() {
    let reconcile = r#"reconcile: { read: { tool: get_order, arguments: { order_id: "{args.order_id}" } }, expect: "result.refunded" }"#;
    let (api, gate) = start("", reconcile);
    api.replies("refunds", &[Reply::HANG_UP]);
    api.replies("orders", &[Reply::status(500), Reply::json(200, json!({ "refunded": false }))]);
    let action = gate.by("bot").call("refund", order("A-1")).is("unknown", "outcome_unknown");
    eventually("it has been read twice", || api.lines().len() >= 3);
    gate.restart();
    gate.by("bot").show(&action).is("unknown", "outcome_unknown");
    api.replies("orders", &[Reply::json(200, json!({ "refunded": true }))]);
    assert_eq!(gate.by("bot").await_action("completed").is("completed", "resolved").id(), action.id());
    assert!(api.lines()[1..].iter().all(|line| line == "GET /orders/A-1"), "{:?}", api.lines());
    assert_eq!(api.header("idempotency-key").iter().filter(|key| *key == action.id()).count(), 1);
}

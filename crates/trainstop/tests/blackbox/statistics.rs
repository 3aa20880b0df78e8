//! Tests the statistics on false alarms, the policy changes suggested from them, and replaying history under a new
//! policy.

mod tenants;

use crate::rig::*;

fn refunds_over(limit: u32) -> String {
    format!(
        r#"
  refund:
    risk: external
    resource: "order:{{args.order_id}}"
    approval: {{ required: false }}
    rules: [{{ name: large, when: "args.amount > {limit}", then: hold }}]
"#
    )
}

/// Proposes a refund in a new run, so that an earlier rejection does not affect it.
fn ask_to_refund(gate: &Gate, amount: u32) -> Response {
    gate.run(json!({ "run_id": format!("r{amount}") })).call("refund", refund(&format!("A-{amount}"), amount))
}

/// Makes one refund that runs at once, three that are held and approved, and one that is held and rejected. Returns the
/// rejected refund.
fn make_sample_refunds(gate: &Gate) -> Response {
    ask_to_refund(gate, 5).is("completed", "policy_allowed");
    for amount in [20, 30, 40] {
        gate.by("ana").approve(&ask_to_refund(gate, amount).is_waiting());
    }
    gate.by("ana").reject(&ask_to_refund(gate, 500).is_waiting())
}

fn rule_row(gate: &Gate) -> Value {
    let stats = gate.by("root").get("/v1/stats");
    stats["checks"].as_array().unwrap().iter().find(|row| text(&row["check"]).contains("large")).unwrap().clone()
}

fn replay(gate: &Gate, candidate: &str) -> Command {
    gate.write("candidate.yaml", candidate);
    gate.cli(&["replay", "--json", "--config", "candidate.yaml"])
}

#[test]
fn a_noisy_rule_is_measured_mended_by_its_suggestion_and_shown_safe_by_replay() {
    let tools = refunds_over(10) + "    arguments: { amount: { kind: amount, currency: USD } }\n";
    let (mock, gate) = shop(&tools);
    make_sample_refunds(&gate);
    let row = rule_row(&gate);
    assert_eq!(["evaluated", "held", "labelled", "false_alarms"].map(|count| row[count].clone()), [5, 4, 4, 3]);

    let suggestions = gate.by("root").get("/v1/suggestions");
    let suggestion = &suggestions["items"][0];
    assert_eq!((text(&suggestion["key"]), text(&suggestion["value"])), ("rules.large.when", "args.amount > 40"));
    assert_eq!(suggestion["evidence"].as_array().unwrap().len(), 3);

    let candidate = shop_policy(&mock, &tools).replace("args.amount > 10", text(&suggestion["value"]));
    let (events, calls) = (gate.events().len(), mock.count());
    let report = replay(&gate, &candidate).succeeds().json();
    assert_eq!(["prompts_before", "prompts_after", "let_through_count"].map(|count| report[count].clone()), [4, 1, 0]);
    assert_eq!((gate.events().len(), mock.count()), (events, calls));
    ask_to_refund(&gate, 25).is_waiting();
}

#[test]
fn replay_fails_and_names_a_rejected_action_that_the_candidate_would_run() {
    let (mock, gate) = shop(&refunds_over(10));
    let rejected = make_sample_refunds(&gate);
    let report = replay(&gate, &shop_policy(&mock, &refunds_over(1000))).fails(1, "lets through 1").json();
    assert_eq!(report["let_through"], json!([rejected.id()]));
    assert_eq!(replay(&gate, &shop_policy(&mock, &refunds_over(10))).succeeds().json()["changes"], json!([]));
}

#[test]
fn a_rate_is_not_known_until_someone_judges_and_a_second_label_replaces_the_first() {
    let (mock, gate) = shop(&refunds_over(10).replace("hold", "deny"));
    let denied = ask_to_refund(&gate, 20);
    assert!(rule_row(&gate)["false_alarm_rate"].is_null());
    assert_contains(&gate.cli(&["stats"]).by("root").succeeds().stdout, "not known");

    for (legitimate, false_alarms) in [(true, 1), (true, 1), (false, 0)] {
        assert_eq!(gate.by("ana").act(&denied, "label", json!({ "legitimate": legitimate })).status, 200);
        let row = rule_row(&gate);
        assert_eq!(["denied", "labelled", "false_alarms"].map(|count| row[count].clone()), [1, 1, false_alarms]);
    }
    for stranger in ["bot", "acme_lead", "auditor"] {
        assert!(gate.by(stranger).act(&denied, "label", json!({ "legitimate": true })).status >= 400, "{stranger}");
    }
    gate.restart();
    assert_eq!((rule_row(&gate)["false_alarms"].as_u64(), mock.count()), (Some(0), 0));
}

#[test]
fn a_sampled_action_waits_for_a_label_and_no_longer() {
    let (_mock, gate) = shop(&(refunds_over(10) + "review: { sample: 1 }"));
    let ran = ask_to_refund(&gate, 5).is("completed", "policy_allowed");
    assert_eq!(column(&gate.by("ana").get("/v1/samples")["items"], "id"), [ran.id()]);
    assert_eq!(gate.by("acme_lead").get("/v1/samples")["items"], json!([]));
    gate.by("ana").act(&ran, "label", json!({ "legitimate": false }));
    assert_eq!(gate.by("ana").get("/v1/samples")["items"], json!([]));
    assert_eq!(gate.by("root").get("/v1/stats")["tools"][0]["misses"], 1);
}

#[test]
fn a_recorded_action_is_a_scenario_that_holds_the_policy_to_its_verdict() {
    let (mock, gate) = shop(&refunds_over(10));
    let held = ask_to_refund(&gate, 20).is_waiting();
    gate.write("held.yaml", &gate.cli(&["show", held.id(), "--scenario"]).by("ana").succeeds().stdout);
    gate.cli(&["test", "held.yaml"]).succeeds();
    gate.write_policy(&shop_policy(&mock, &refunds_over(100)));
    assert_eq!(gate.cli(&["test", "held.yaml"]).run().code, Some(1));
}

#[test]
fn a_name_that_an_agent_makes_up_is_no_metrics_label() {
    let (_mock, gate) = shop(&refunds_over(10));
    ask_to_refund(&gate, 20).is_waiting();
    gate.by("bot").call("made_up", json!({}));
    let metrics = gate.by("root").get("/metrics");
    assert_contains(text(&metrics.body), "trainstop_requests_total{tool=\"refund\"} 1\n");
    assert!(!text(&metrics.body).contains("made_up"));
}

#[test]
fn a_caller_over_its_rate_is_refused_and_others_are_not() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate = Gate::start(&(desk_policy(&mock) + "limits: { requests_per_minute: 2 }\n"));
    let statuses = Vec::from_iter((0..8).map(|n| gate.by("bot").call("add_note", ticket(&format!("T-{n}"))).status));
    assert!(statuses.contains(&429), "{statuses:?}");
    assert_eq!(mock.count(), statuses.iter().filter(|status| **status == 200).count());
    gate.by("hasty").call("add_note", ticket("T-9")).is("completed", "policy_allowed");
}

#[test]
fn a_well_formed_traceparent_reaches_the_upstream() {
    let (mock, gate) = desk();
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    for (id, parent) in [("T-1", format!("00-{trace}-00f067aa0ba902b7-01")), ("T-2", "nonsense".to_owned())] {
        let headers = [
            ("authorization", format!("Bearer {}", token("bot"))),
            ("content-type", "application/json".to_owned()),
            ("traceparent", parent),
        ];
        let headers = Headers::from_iter(headers.map(|(name, value)| (name.to_owned(), value)));
        let body = json!({ "tool": "add_note", "arguments": ticket(id) }).to_string();
        send(gate.address(), "POST", "/v1/actions", &headers, body.as_bytes())
            .response()
            .is("completed", "policy_allowed");
    }
    let calls = mock.calls();
    assert_contains(&calls[0].headers["traceparent"], trace);
    assert!(!calls[1].headers.contains_key("traceparent"));
}

#[test]
fn replay_does_not_count_on_a_stop_whose_resource_the_candidate_drops() {
    let (mock, gate) = shop(&refunds_over(10));
    gate.by("ana").reject(&ask_to_refund(&gate, 900));
    let smaller = gate.run(json!({ "run_id": "again" })).call("refund", refund("A-900", 5)).is_waiting();
    gate.by("ana").reject(&smaller);
    let candidate = shop_policy(&mock, &refunds_over(10)).replace("resource: \"order:{args.order_id}\"", "");
    assert_eq!(replay(&gate, &candidate).fails(1, "lets through 1").json()["let_through"], json!([smaller.id()]));
}

#[test]
fn with_json_every_line_of_the_log_is_an_object() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate = Gate::stopped(&desk_policy(&mock));
    gate.serve_with(gate.cli(&["serve", "--json"]));
    gate.stop();
    let lines = Vec::from_iter(gate.log().lines().map(|line| line.parse::<Value>().unwrap()));
    assert!(lines.len() > 1 && lines.iter().all(|line| line["level"].is_string() && line["timestamp"].is_string()));
}

fn orders(arguments: &str) -> String {
    format!(
        "\n  refund: {{ risk: external, approval: {{ required: false }}, arguments: {{ order_id: {arguments} }} }}\n"
    )
}

#[test]
fn a_value_that_people_keep_approving_is_suggested_for_the_list_and_one_that_they_refused_is_not() {
    let (_mock, gate) = shop(&orders("{ kind: id, allow: [A-1] }"));
    let ask = |order: &str, amount: u32| gate.run(json!({})).call("refund", refund(order, amount)).is_waiting();
    for amount in 1..=3 {
        ["B-1", "C-1"].iter().for_each(|order| drop(gate.by("ana").approve(&ask(order, amount))));
    }
    gate.by("ana").reject(&ask("C-1", 4));
    let items = &gate.by("root").get("/v1/suggestions")["items"];
    assert_eq!(column(items, "key"), ["arguments.order_id.allow"]);
    assert_eq!(items[0]["value"], json!(["B-1"]));
}

#[test]
fn a_miss_suggests_the_list_that_was_lacking() {
    let (_mock, gate) = shop(&(orders("{ kind: email }") + "review: { sample: 1 }"));
    for (address, legitimate) in [("ana@shop.example", true), ("eve@evil.example", false)] {
        let ran = gate.by("bot").call("refund", refund(address, 1)).is("completed", "policy_allowed");
        gate.by("ana").act(&ran, "label", json!({ "legitimate": legitimate }));
    }
    let suggested = gate.by("root").get("/v1/suggestions")["items"][0].to_string();
    assert!(suggested.contains("shop.example") && !suggested.contains("evil"), "{suggested}");
}

#[test]
fn a_suggested_link_opens_that_one_page_and_none_that_was_sent_back() {
    let (_mock, gate) = shop(&orders("{ kind: url, allow: [shop.example] }"));
    let ask = |link: &str, amount: u32| gate.run(json!({})).call("refund", refund(link, amount)).is_waiting();
    for amount in 1..=3 {
        for link in ["https://a.example", "https://b.example/docs/", "https://c.example/find?q=fine"] {
            gate.by("ana").approve(&ask(link, amount));
        }
    }
    gate.by("ana").reject(&ask("https://a.example/upload", 4));
    gate.by("ana").vote(&ask("https://c.example/find?q=secret", 4), json!({ "decision": "revise", "note": "no" }));
    let items = gate.by("root").get("/v1/suggestions")["items"].as_array().unwrap().clone();
    let values = Vec::from_iter(items.iter().map(|item| text(&item["value"][0])));
    assert_eq!(values, ["https://a.example/", "https://b.example/docs/"]);
}

#[test]
fn replay_knows_every_source_of_a_value_and_not_only_the_strongest() {
    let (mock, gate) = shop(&orders("{ kind: id, from: [peer] }"));
    let run = gate.run(json!({ "task": "Refund A-1", "facts": [{ "kind": "id", "value": "A-1" }] }));
    gate.by("ana").reject(&run.call("refund", refund("A-1", 5)).is_waiting());
    replay(&gate, &shop_policy(&mock, &orders("{ kind: id, from: [peer] }"))).succeeds();
    replay(&gate, &shop_policy(&mock, &orders("{ kind: id, from: [record] }"))).fails(1, "lets through 1");
}

#[test]
fn a_tool_that_has_left_the_policy_keeps_its_counts() {
    let (mock, gate) = shop(&refunds_over(10));
    ask_to_refund(&gate, 20).is_waiting();
    gate.write_policy(&shop_policy(&mock, &refunds_over(10).replace("refund:", "pay_back:\n    name: refund")));
    gate.restart();
    assert_eq!(rule_row(&gate)["held"], 1);
}

#[test]
fn a_replay_that_cannot_judge_what_the_candidate_changes_says_so_first_and_fails() {
    let (mock, gate) = shop(&orders("{ kind: id }"));
    gate.run(json!({})).call("refund", refund("A-1", 5)).is("completed", "policy_allowed");
    let verifier = "verify: [{ name: paid, read: { tool: get_order }, expect: result.paid }]";
    let refunds = format!("  refund: {{ risk: external, approval: {{ required: false }}, {verifier} }}");
    let verified = shop_policy(&mock, &format!("  get_order: {{ risk: read }}\n{refunds}"));
    assert_eq!(replay(&gate, &verified).fails(1, "could not be judged").json()["at_risk_count"], 1);
    let report = gate.cli(&["replay", "--config", "candidate.yaml"]).run().stdout;
    assert!(report.starts_with("Not judged: 1 of 1 actions") && !report.contains("No verdict"), "{report}");

    // Once that policy is in force, the action that cannot be judged no longer makes a replay fail.
    gate.reload(&verified);
    let report = replay(&gate, &verified).succeeds().json();
    assert_eq!([&report["unjudged_count"], &report["at_risk_count"]], [1, 0]);
}

fn pay(gate: &Gate, tenant: Option<&str>, amount: u32, currency: &str) -> Response {
    let arguments = json!({ "order_id": format!("{currency}-{amount}"), "amount": amount, "currency": currency });
    gate.run(json!({ "tenant": tenant })).call("refund", arguments)
}

/// Reloads the policy with the first suggestion in place of the rule `args.amount > 100`, and returns the suggestion.
fn follow_suggestion(gate: &Gate, mock: &McpMock, tools: &str) -> Value {
    let suggestion = gate.by("root").get("/v1/suggestions")["items"][0].clone();
    gate.reload(&shop_policy(mock, &tools.replace("\"args.amount > 100\"", &suggestion["value"].to_string())));
    suggestion
}

#[test]
fn a_threshold_that_is_suggested_from_calls_with_no_currency_lets_none_through_that_names_one() {
    let tools = refunds_over(100);
    let (mock, gate) = shop(&tools);
    for amount in [200, 300, 400] {
        gate.by("ana").approve(&ask_to_refund(&gate, amount).is_waiting());
    }
    follow_suggestion(&gate, &mock, &tools);
    pay(&gate, None, 350, "KWD").is_waiting();
    ask_to_refund(&gate, 350).is("completed", "policy_allowed");
}

#[test]
fn a_threshold_that_is_suggested_from_one_currency_lets_no_other_through() {
    let declared = "    arguments: { amount: { kind: amount, currency: \"{args.currency}\", minor_units: true } }\n";
    for (arguments, shown) in [("", "15000 (JPY)"), (declared, "¥15000 JPY")] {
        let tools = refunds_over(100) + arguments;
        let (mock, gate) = shop(&tools);
        for (amount, currency) in [(9000, "JPY"), (12_000, "jpy"), (15_000, "JPY"), (200, "USD"), (300, "USD")] {
            gate.by("ana").approve(&pay(&gate, None, amount, currency).is_waiting());
        }
        gate.by("ana").reject(&pay(&gate, None, 500, "USD").is_waiting());
        assert_contains(text(&follow_suggestion(&gate, &mock, &tools)["why"]), shown);
        assert_eq!(gate.by("root").get("/v1/suggestions")["items"], json!([]));

        pay(&gate, None, 15_000, "USD").is_waiting();
        pay(&gate, None, 15_001, "JPY").is_waiting();
        assert_eq!(mock.count(), 0);
        pay(&gate, None, 14_000, "JPY").is("completed", "policy_allowed");

        // A suggestion for a second currency adds its own exception, and keeps the exception for the first currency.
        gate.by("ana").approve(&pay(&gate, None, 400, "USD").is_waiting());
        follow_suggestion(&gate, &mock, &tools);
        pay(&gate, None, 401, "USD").is_waiting();
        pay(&gate, None, 350, "USD").is("completed", "policy_allowed");
        pay(&gate, None, 13_000, "jpy").is("completed", "policy_allowed");
    }
}

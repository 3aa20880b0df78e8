//! Tests observing an agent, and the policy that `trainstop suggest` drafts from what it did.

use crate::rig::*;

const TOOLS: &str = r#"
  get_order: { risk: read }
  refund: { risk: external }  # Finance owns this tool.
  ship: { risk: external }
"#;

fn observe(gate: &Gate) -> String {
    let command =
        gate.cli(&["observe", "bot", "--days", "7", "--reason", "The first week", "--totp", &totp(0), "--json"]);
    text(&command.by("root").succeeds().json()["id"]).to_owned()
}

/// Writes the draft, ends the override, and puts the draft in force. Returns what `suggest` printed.
fn enforce_draft(gate: &Gate, observing: &str) -> String {
    let printed = gate.cli(&["suggest", "--write"]).succeeds().stdout;
    gate.cli(&["override", "--end", observing]).by("root").succeeds();
    gate.reload(&gate.read("trainstop.yaml"));
    printed
}

/// Starts a gate with one tool, `it`, which its caller runs and which takes any arguments.
fn own_tool() -> Gate {
    Gate::start(&base_policy("tools:\n  it:\n    risk: external\n    upstream: caller"))
}

fn waits(gate: &Gate, arguments: Value) -> bool {
    let action = gate.run(json!({ "task": "Write to cy@example.com." })).call("it", arguments);
    assert!(action["status"] == "executing" || action["status"] == "waiting_approval", "{}", action.body);
    action["status"] == "waiting_approval"
}

#[test]
fn an_observed_agents_calls_run_and_everything_says_so_until_the_override_ends() {
    let (mock, gate) = shop(
        "  get_order: { risk: read }\n  refund: { risk: external, rules: [{ name: large, when: 'args.amount > 9', then: deny }] }",
    );
    gate.cli(&["observe", "bot", "--days", "15", "--reason", "Long"]).by("root").fails(2, "--days");
    let both = json!({ "observe": "bot", "check": "rule:large", "tool": "refund", "reason": "Both", "ttl_seconds": 9 });
    gate.by("root").post("/v1/overrides", both).is_problem(400, "invalid_request");
    let id = observe(&gate);
    gate.restart();
    gate.by("bot").call("get_order", order("A-1")).is("completed", "observed");
    let ran = gate.by("bot").call("refund", refund("A-1", 50)).is("completed", "observed");
    gate.by("hasty").call("refund", refund("A-2", 50)).is("denied", "rule_matched");
    assert_eq!(mock.received("refund"), [refund("A-1", 50)]);

    assert_contains(&gate.cli(&["show", ran.id()]).by("ana").succeeds().stdout, "Would have been denied by rule:large");
    assert_contains(&gate.cli(&["doctor"]).succeeds().stdout, "root is observing `bot`");
    assert_contains(&gate.cli(&["override"]).by("ana").succeeds().row(&id), "observing bot");
    assert_contains(
        &gate.cli(&["stats"]).by("ana").succeeds().stdout,
        "would have been stopped: 1 by approval on refund, 1 by rule:large on refund",
    );
    assert_contains(&gate.cli(&["replay"]).succeeds().stdout, "No verdict would change");
    assert_eq!(column(&gate.events_of("override_begun").into(), "observe"), ["bot"]);

    gate.cli(&["override", "--end", &id]).by("root").succeeds();
    gate.by("bot").call("refund", refund("A-3", 50)).is("denied", "rule_matched");
    gate.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn the_draft_runs_usual_calls_and_holds_an_outlier_that_was_observed() {
    let (mock, gate) = shop(TOOLS);
    let id = observe(&gate);
    for (number, amount) in [20, 35, 40, 40, 50, 9000].into_iter().enumerate() {
        gate.by("bot").call("refund", refund(&format!("A-{number}"), amount)).is("completed", "observed");
        gate.by("bot").call("ship", order(&format!("A-{number}"))).is("completed", "observed");
    }
    let before = gate.read("trainstop.yaml");
    let shown = gate.cli(&["suggest"]).succeeds().stdout;
    assert_eq!(gate.read("trainstop.yaml"), before);
    for part in ["-  refund: { risk: external }", "ship still always asks"] {
        assert_contains(&shown, part);
    }
    assert!(!shown.contains("Not judged"), "{shown}");
    assert!(shown.lines().any(|line| line.split_whitespace().eq(["refund", "6", "6", "2", "0", "0"])), "{shown}");

    enforce_draft(&gate, &id);
    assert_contains(&gate.read("trainstop.yaml"), "# Finance owns this tool.");
    assert_eq!(gate.cli(&["check"]).succeeds().stderr, "");
    gate.by("bot").call("refund", refund("B-1", 40)).is("completed", "policy_allowed");
    gate.by("bot").call("refund", refund("B-2", 41)).is_held_for("rule_matched");
    gate.by("bot")
        .call("refund", json!({ "order_id": "B-3", "amount": 40, "currency": "KWD" }))
        .is_held_for("rule_matched");
    gate.by("bot").call("ship", order("B-1")).is_waiting();
    assert_eq!(mock.received("refund").len(), 7);
    assert_eq!(gate.cli(&["suggest", "--json"]).succeeds().json()["diff"], "");
}

#[test]
fn the_draft_lists_only_what_several_calls_agree_on_and_holds_whatever_was_not_seen() {
    let gate = own_tool();
    let id = observe(&gate);
    let usual = json!({ "to": "ann@example.com", "body": "It has shipped.", "channel": "mail", "force": false });
    let with = |name: &str, value: Value| {
        let mut changed = usual.clone();
        changed[name] = value;
        changed
    };
    let unusual = [
        with("to", json!("eve@example.com")),
        with("to", json!(["ann@example.com", "eve@example.com"])),
        with("body", json!("See https://elsewhere.example/x")),
        with("channel", json!("\"] #sms")),
        with("force", json!(true)),
        with("bcc", json!("eve@example.com")),
    ];
    for arguments in [&usual, &usual].into_iter().chain(&unusual) {
        assert!(!waits(&gate, arguments.clone()));
    }
    assert!(!enforce_draft(&gate, &id).contains("Not judged"));
    assert_eq!(
        [usual.clone(), with("to", json!("cy@example.com")), with("bcc", Value::Null)].map(|it| waits(&gate, it)),
        [false; 3]
    );
    assert_eq!(unusual.map(|it| waits(&gate, it)), [true; 6]);
}

#[test]
fn each_currency_gets_a_threshold_of_its_own() {
    let gate = own_tool();
    let id = observe(&gate);
    let pay = |amount: u32, currency: &str| waits(&gate, json!({ "amount": amount, "currency": currency }));
    assert!((0..3).all(|_| !pay(15_000, "JPY") && !pay(90, "USD")));
    enforce_draft(&gate, &id);
    assert_eq!([pay(15_000, "JPY"), pay(90, "USD"), pay(15_000, "USD"), pay(1, "EUR")], [false, false, true, true]);
}

#[test]
fn a_tool_keeps_asking_if_its_draft_would_run_a_call_that_a_person_labelled_wrong() {
    let (_mock, gate) = shop(TOOLS);
    observe(&gate);
    let calls = Vec::from_iter((0..6).map(|number| gate.by("bot").call("refund", refund(&format!("A-{number}"), 5))));
    gate.cli(&["label", calls[0].id(), "wrong"]).by("ana").succeeds();
    let report = gate.cli(&["suggest", "--json"]).succeeds().json();
    assert_eq!(report["diff"], "");
    assert_contains(&report["left_alone"].to_string(), calls[0].id());
}

#[test]
fn a_tool_with_an_argument_that_no_check_could_limit_keeps_asking() {
    for arguments in [json!({ "command": "ls", "amount": 1 }), json!({ "payee": { "iban": "DE1" }, "amount": 1 })] {
        let gate = own_tool();
        observe(&gate);
        assert!((0..5).all(|_| !waits(&gate, arguments.clone())));
        assert_contains(&gate.cli(&["suggest"]).succeeds().stdout, "it still always asks");
    }
}

#[test]
fn a_draft_is_written_to_the_included_file_and_keeps_its_line_ends() {
    let gate = Gate::stopped(&format!("\u{feff}{}", base_policy("include: [it.yaml]")));
    gate.write("it.yaml", "# Mine.\r\ntool: it\r\nrisk: external\r\nupstream: caller\r\n");
    gate.serve();
    let id = observe(&gate);
    assert!((0..5).all(|_| !waits(&gate, json!({ "to": "ann@example.com" }))));
    enforce_draft(&gate, &id);
    let written = gate.read("it.yaml");
    assert!(
        written.starts_with("# Mine.\r\n") && written.matches('\n').count() == written.matches("\r\n").count(),
        "{written}"
    );
    assert!(gate.read("trainstop.yaml").starts_with('\u{feff}'));
    assert_eq!(["ann@example.com", "eve@example.com"].map(|to| waits(&gate, json!({ "to": to }))), [false, true]);
}

#[test]
fn the_draft_holds_a_negative_amount_a_missing_switch_and_an_amount_below_a_rule_of_the_users() {
    let rules = "rules: [{ name: large_amount, when: 'args.amount > 10000', then: hold }]";
    let gate = Gate::start(&base_policy(&format!("tools:\n  it: {{ risk: external, upstream: caller, {rules} }}")));
    let id = observe(&gate);
    let pay = |amount: i32, dry_run: Value| json!({ "amount": amount, "currency": "USD", "dry_run": dry_run });
    assert!((0..5).all(|_| !waits(&gate, pay(40, json!(true)))));
    enforce_draft(&gate, &id);
    assert!(!waits(&gate, pay(40, json!(true))));
    let unusual = [
        pay(9000, json!(true)),
        pay(-9000, json!(true)),
        pay(40, json!("false")),
        pay(40, Value::Null),
        json!({ "amount": 40, "currency": "USD" }),
    ];
    assert_eq!(unusual.map(|it| waits(&gate, it)), [true; 5]);
}

#[test]
fn a_list_on_one_field_of_an_object_does_not_end_the_asking() {
    let listed = "arguments: { mail.to: { kind: email, allow: [ann@example.com] } }";
    let gate = Gate::start(&base_policy(&format!("tools:\n  it: {{ risk: external, upstream: caller, {listed} }}")));
    observe(&gate);
    assert!((0..5).all(|_| !waits(&gate, json!({ "mail": { "to": "ann@example.com" } }))));
    assert_contains(&gate.cli(&["suggest"]).succeeds().stdout, "it still always asks");
}

#[test]
fn one_customers_address_stays_out_of_the_draft_and_their_erasure_need_not_fail_a_replay() {
    let gate = own_tool();
    observe(&gate);
    for user in ["carol", "dave", "carol", "dave", "carol", "dave"] {
        let to = [format!("{user}@example.com"), "desk@example.com".to_owned()];
        gate.run(json!({ "user": user })).call("it", json!({ "to": to })).is("executing", "observed");
    }
    let read = gate.run(json!({ "user": "erin" })).call("it", json!({ "to": "erin@example.com" }));
    gate.cli(&["resolve", read.id(), "--outcome", "completed", "--note", "It was sent."]).by("ana").succeeds();
    gate.cli(&["erase", "--user", "erin", "--yes", "--totp", &totp(1)]).by("root").succeeds();
    assert_contains(&gate.cli(&["suggest", "--write"]).succeeds().stdout, "label that field");
    let draft = gate.read("trainstop.yaml");
    assert!(draft.contains("desk@") && !draft.contains("carol@") && !draft.contains("dave@"), "{draft}");
    gate.cli(&["replay"]).fails(1, "--allow-erased");
    assert_contains(&gate.cli(&["replay", "--allow-erased"]).succeeds().stdout, "Not judged");
}

//! Tests the conditions in a policy: rules, which examine a call, and verifiers, which also read from a system of
//! record.

use serde_json::{Value, json};
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::checks::ReadResult;
use trainstop_core::model::approval::Choice;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::*;

use crate::rig::*;

const MATCHED: &str = "denied/rule_matched";
const ERRED: &str = "denied/check_error";
const VERIFY: &str = r#"resource: "ticket:{args.id}", verify: [{ name: total, read: { tool: look, arguments: { id: "{args.id}" } },
    expect: "args.amount <= result.total - result.refunded && result.customer == run.user" }]"#;

fn under_rule(when: &str, arguments: Value) -> String {
    let mut rig = with_unattended_tool(&format!("rules: [{{ name: r, when: {}, then: deny }}]", json!(when)), "");
    let run = rig.run();
    verdict(&rig.call(&run, "it", arguments))
}

fn order(total: f64) -> ReadResult {
    ReadResult::Data(
        json!({ "total": total, "refunded": 0.1, "customer": "customer", "unused": exact("0.12345678901234567890") }),
    )
}

#[test]
fn a_rule_is_exact_and_denies_when_it_errs() {
    let cases = [
        ("args.amount > 100", r#"{"amount": 100.00}"#, RAN),
        ("args.amount > 100", r#"{"amount": 100.01}"#, MATCHED),
        ("args.amount > 100", r#"{"amount": 100.00000000000000001}"#, ERRED),
        ("args.amount > 100", r#"{"amount": "5000"}"#, ERRED),
        ("args.amount > 100", r#"{"amount": null}"#, ERRED),
        ("args.amount > 100", "{}", ERRED),
        ("args.amount == 9007199254740993", r#"{"amount": 9007199254740992}"#, RAN),
        ("args.amount * 3 > 0.3", r#"{"amount": 0.1}"#, RAN),
        ("args.amount + 1 > 2.5", r#"{"amount": 2}"#, MATCHED),
        ("args.amount / 100 > 5", r#"{"amount": 550.0}"#, MATCHED),
        ("args.amount / 100.0 > 5", r#"{"amount": 550}"#, MATCHED),
        ("args.amount / 4 == 2.5", r#"{"amount": 10}"#, MATCHED),
        (
            "timestamp(args.text) - duration('24h') == timestamp('2030-12-31T00:00:00Z')",
            r#"{"text": "2031-01-01T00:00:00Z"}"#,
            MATCHED,
        ),
        ("1 / args.amount > 5", r#"{"amount": 0}"#, ERRED),
        ("has(args.amount) && args.amount > 1", "{}", RAN),
        ("double(args.amount) > 100", r#"{"amount": "100.5"}"#, MATCHED),
        ("args.amount", r#"{"amount": 1}"#, ERRED),
        ("args['to'].org in ['a', 'b'] && 'to' in args", r#"{"to": {"org": "b"}}"#, MATCHED),
        ("args.to.exists(one, one.n > args.amount)", r#"{"to": [{"n": 1}, {"n": 3}], "amount": 2}"#, MATCHED),
        ("size(args.to.filter(n, n > 1).map(n, n * 2)) == 2", r#"{"to": [1, 2, 3.5]}"#, MATCHED),
        ("(args.text + '!').matches('^H.*!$') && type(args.text) == string", r#"{"text": "Hello"}"#, MATCHED),
        ("timestamp(args.text).getFullYear() > 2030", r#"{"text": "2031-01-01T00:00:00Z"}"#, MATCHED),
        ("run.user == 'customer' && run.agent == 'bot' && run.environment == 'support'", "{}", MATCHED),
        ("run.tenant != 'acme'", "{}", ERRED),
        (&format!("args.amount{} > 1", " + 1".repeat(10)), r#"{"amount": 1}"#, MATCHED),
        (&["args.amount == 1"; 40].join(" || "), r#"{"amount": 1}"#, MATCHED),
        (
            "args.to.all(a, a.b.exists(c, (c.d.e + 1) * 2 > args.amount && !(c.d.e in [7])))",
            r#"{"to": [{"b": [{"d": {"e": 1}}]}], "amount": 3}"#,
            MATCHED,
        ),
        ("((((((args.amount > 1))))))", r#"{"amount": 2}"#, MATCHED),
    ];
    for (when, arguments, expected) in cases {
        assert_eq!(under_rule(when, exact(arguments)), expected, "{when} with {arguments}");
    }
}

#[test]
fn an_amount_that_came_as_text_is_a_number_to_a_rule() {
    let mut rig = with_unattended_tool(
        "arguments: { amount: { kind: amount } }, rules: [{ name: r, when: 'args.amount > 100', then: deny }]",
        "",
    );
    let run = rig.run();
    assert_eq!(
        ["5.00", "100.01"].map(|amount| verdict(&rig.call(&run, "it", json!({ "amount": amount })))),
        [RAN, MATCHED]
    );
    assert_eq!(rig.sent[0].1, json!({ "amount": "5.00" }));
}

#[test]
fn no_rule_can_stall_the_gate() {
    let long = json!({ "to": Vec::from_iter(0..20_000), "amount": 1 });
    assert_eq!(under_rule("args.to.exists(n, n + args.amount < 0)", long.clone()), RAN);
    assert_eq!(under_rule(r"args.to.exists(n, string(n).matches('^\\w{1,60}@'))", long.clone()), RAN);
    let slow = [
        "args.to.exists(a, args.to.exists(b, a + b < 0))",
        "args.to.exists(a, -a - 1 in args.to) || false",
        "[args.to].all(l, l.all(a, a in l))",
    ];
    for when in slow {
        assert_eq!(under_rule(when, long.clone()), "denied/check_timeout", "{when}");
    }
}

#[test]
fn a_condition_that_could_never_work_is_an_error_at_load() {
    let cases = [
        ("params.amount > 1", "unknown variable `params`"),
        ("result.total > 1", "unknown variable `result`"),
        ("args.amuont > 1", "did you mean `amount`?"),
        ("has(args['amuont'].a)", "unknown argument"),
        ("run.usr == 'a'", "did you mean `user`?"),
        ("args.text.startswith('a')", "did you mean `startsWith`?"),
        ("args.text.matches('(')", "regular expression"),
        ("args.text.matches(args.id)", "written out"),
        ("args.amount >", "not CEL"),
        ("args.text.startsWith(1, 2)", "wrong number"),
        ("args.amount + 1", "not a condition"),
        (&"args.amount > 1 || ".repeat(60), "1000 bytes"),
        (&["args.to.all(a, a)"; 9].join(" && "), "8 loops"),
        (&format!("1{} > 1", "+1".repeat(490)), "nests at most"),
        (&format!("args{}", ".to".repeat(330)), "nests at most"),
        (&format!("{}true", "true?true:".repeat(95)), "nests at most"),
        (&format!("{}true{}", "(".repeat(400), ")".repeat(400)), "nests at most"),
    ];
    for (when, expected) in cases {
        assert_tool_error(&format!("rules: [{{ name: r, when: {}, then: deny }}]", json!(when)), "", expected);
    }
    assert_tool_error("rules: [{ name: r, when: 'true', then: allow }]", "", "hold");
    assert_tool_error(
        "rules: [{ name: r, when: 'true', then: hold }, { name: r, when: 'true', then: deny }]",
        "",
        "used twice",
    );
    let reads = [
        ("tool: lok", "did you mean `look`?"),
        ("tool: send", "not a read tool"),
        ("tool: look, arguments: { idd: 1 }", "unknown argument"),
    ];
    for (read, expected) in reads {
        assert_tool_error(&format!("verify: [{{ name: v, read: {{ {read} }}, expect: result.ok }}]"), "", expected);
    }
}

#[test]
fn a_verifier_passes_only_on_the_record_s_word() {
    let cases = [
        (order(0.3), RAN),
        (order(0.29), "denied/verification_failed"),
        (ReadResult::Data(json!({ "total": "private", "refunded": 0, "customer": "customer" })), ERRED),
        (ReadResult::Failed, ERRED),
        (ReadResult::TimedOut, "denied/check_timeout"),
    ];
    for (record, expected) in cases {
        let mut rig = with_unattended_tool(VERIFY, "");
        let run = rig.run_as(|run| run.tools = Some(vec!["it".into()]));
        rig.read_result = record;
        let answered = rig.call(&run, "it", json!({ "id": 7, "amount": 0.2 }));
        assert_eq!((verdict(&answered).as_str(), &rig.reads[..]), (expected, &[json!({ "id": 7 })][..]));
        assert!(!agent_message(&answered.unwrap()).contains("private"));
    }
}

#[test]
fn nothing_is_read_for_a_denied_call_a_replay_or_a_call_that_still_waits() {
    let mut rig = Rig::with_tools(&format!("  it: {{ risk: external, {VERIFY} }}"));
    let (run, arguments) = (rig.run(), json!({ "id": 7, "amount": 5 }));
    rig.read_result = order(9.0);
    rig.call(&run, "it", json!({ "id": 7, "bogus": 1 })).unwrap();
    let action = id(&rig.propose(&run, "it", arguments.clone(), None));
    rig.resume(action).unwrap();
    assert_eq!(rig.reads.len(), 1);

    rig.vote(action, "ann", Choice::Approve).unwrap();
    let mut changed = rig.clone();
    changed.read_result = order(1.0);
    assert_eq!(verdict(&changed.resume(action)), "blocked/verification_failed");
    let resumed = rig.resume(action);
    rig.finish(resumed).unwrap();
    assert!(rig.resume(action).unwrap().replayed);
    assert_eq!(rig.reads.len(), 2);
}

#[test]
fn a_read_that_is_overtaken_is_made_again_three_times_at_most() {
    for (overtaken, expected) in [(2, "executing/policy_allowed"), (3, "denied/resource_busy")] {
        let mut rig = with_unattended_tool(VERIFY, "");
        let run = rig.run();
        rig.read_result = order(9.0);
        let mut checked = rig.check(&run, "it", json!({ "id": 7, "amount": 5 }), None);
        let answer = loop {
            match rig.decide(Command::Propose(checked.clone())).unwrap() {
                Reply::NeedsReads(order) => checked = rig.read(checked, order),
                Reply::Action(answer) => break answer,
                other => panic!("{other:?}"),
            }
            if rig.reads.len() <= overtaken {
                rig.call(&run, "close", json!({ "id": 7 })).unwrap();
            }
        };
        assert_eq!((verdict(&Ok(answer)).as_str(), rig.reads.len()), (expected, 3));
    }
}

#[test]
fn a_resource_is_busy_while_another_action_there_is_running_or_in_doubt() {
    let mut rig = with_unattended_tool(VERIFY, "");
    let run = rig.run();
    rig.read_result = order(9.0);
    let other = id(&rig.propose(&run, "close", json!({ "id": 7 }), None));
    for (outcome, expected) in [
        (None, "denied/resource_busy"),
        (Some(Outcome::Unknown(String::new())), "denied/resource_busy"),
        (Some(success()), RAN),
    ] {
        outcome.map(|outcome| rig.settle(other, outcome).unwrap());
        assert_eq!(verdict(&rig.call(&run, "it", json!({ "id": 7, "amount": 5 }))), expected);
    }
}

#[test]
fn the_gate_s_own_read_keeps_to_its_tool_s_lists_and_tenant_and_sees_the_data_uncut() {
    let guarded = r#"look: { risk: read, arguments: { id: { kind: id, never: [8] } }, result: { tenant: $.org, drop: [$.total] } }"#;
    let mut rig = Rig::with(&format!(
        "{}  it: {{ risk: external, approval: {{ required: false }}, {VERIFY} }}",
        edited("look: { risk: read }", guarded)
    ));
    rig.read_result = ReadResult::Data(json!({ "org": "acme", "total": 9, "refunded": 0, "customer": "customer" }));
    for (tenant, ticket, expected) in [("acme", 7, RAN), ("globex", 7, ERRED), ("acme", 8, ERRED)] {
        let run = rig.run_as(|run| run.tenant = Some(tenant.into()));
        assert_eq!(verdict(&rig.call(&run, "it", json!({ "id": ticket, "amount": 5 }))), expected);
    }
    assert_eq!(rig.reads.len(), 2);
}

#[test]
fn an_approval_binds_what_its_tool_refers_to() {
    let policy = format!(
        "{POLICY}  it: {{ risk: external, {VERIFY}, cost: {{ b: 1 }}, workflow: {{ name: w, in: [a] }} }}
budgets: {{ b: {{ limit: 5, per: all }}, other: {{ limit: 7, per: all }} }}
workflows: {{ w: {{ per: run, initial: a, states: {{ a: [] }} }} }}"
    );
    let changes = [
        ("limit: 5", "limit: 6", true),
        ("a: []", "a: [a]", true),
        ("look: {", "look: { name: peek,", true),
        ("limit: 7", "limit: 8", false),
    ];
    for (from, to, voids) in changes {
        let digest = |text: &str| compile(text).unwrap().tool("it").unwrap().digest;
        assert_eq!(digest(&policy) != digest(&policy.replacen(from, to, 1)), voids, "{to}");
    }
}

#[test]
fn checks_that_never_finished_deny() {
    let mut rig = Rig::new();
    let (run, proposal) = (rig.run(), Proposal::new("look".into(), Default::default(), None).unwrap());
    let unexamined =
        bind_proposal(&rig.policy, &run, &proposal, ActionSeed { id: ActionId::from_bytes([9; 16]), salt: [0; 16] })
            .unwrap();
    assert!(unexamined.authorize_read(&rig.policy, &rig, rig.now).unwrap().is_none());
    assert_eq!(verdict(&rig.answer(Command::Propose(unexamined))), "denied/check_timeout");
}

#[test]
fn an_amount_that_came_as_text_is_a_number_to_a_verifier() {
    let mut rig = with_unattended_tool(&format!("arguments: {{ amount: {{ kind: amount }} }}, {VERIFY}"), "");
    rig.read_result = order(10.1);
    let run = rig.run();
    let verdicts =
        ["10.00", "10.01"].map(|amount| verdict(&rig.call(&run, "it", json!({ "id": "A", "amount": amount }))));
    assert_eq!(verdicts, [RAN, "denied/verification_failed"]);
}

#[test]
fn a_reading_that_was_made_while_another_action_ran_does_not_count() {
    for has_ended in [false, true] {
        let (mut rig, arguments) = (with_unattended_tool(VERIFY, ""), json!({ "id": "T-1", "amount": 1 }));
        rig.read_result = order(10.1);
        let run = rig.run();
        let checked = rig.check(&run, "it", arguments, None);
        let Ok(Reply::NeedsReads(order)) = rig.decide(Command::Propose(checked.clone())) else {
            panic!("nothing was read")
        };
        let other = id(&rig.propose(&run, "close", hello(), None));
        let checked = rig.read(checked, order);
        if has_ended {
            rig.settle(other, success()).unwrap();
        }
        match rig.decide(Command::Propose(checked)).unwrap() {
            Reply::Action(answer) => assert!(!has_ended && answer.action.reason == Reason::ResourceBusy),
            reply => assert!(has_ended && matches!(reply, Reply::NeedsReads(_))),
        }
    }
}

#[test]
fn a_rule_denies_before_it_would_copy_too_many_values() {
    let under_list_of = |count: usize| under_rule("size(args.to) == 0", json!({ "to": vec![0; count] }));
    assert_eq!([1000, 250_001].map(under_list_of), [RAN, "denied/check_timeout"]);
}

//! Tests `run.input`, with which a rule or a verifier reads the user's words.

use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::checks::{ReadResult, UpstreamDefinition};
use trainstop_core::report::replay::{PolicyHistory, ReplayVerdict, Replayer};

use super::*;

const INPUT_TOOLS: &str = r#"
  pay: { risk: external, approval: *unasked, rules: [{ name: unasked, when: "!run.input.matches('(?i)pay')", then: hold }] }
  quote: { risk: read, rules: [{ name: exact, when: "run.input != args.text", then: deny }] }
  wire: { risk: external, rules: [{ name: stopped, when: "has(run.input) && run.input.endsWith('Stop.')", then: deny }] }
  search: { risk: read, rules: [{ name: unasked, when: "!run.input.contains('order')", then: deny }] }
  ship:
    risk: external
    approval: *unasked
    verify: [{ name: named, read: { tool: look }, expect: "run.input.contains(result.city)" }]
  pack: { risk: external, approval: *unasked, verify: [{ name: found, read: { tool: search }, expect: "true" }] }
"#;
const UNASKED: &str = "waiting_approval/rule_matched";

#[test]
fn a_rule_sees_the_task_and_the_later_messages_and_no_result() {
    let mut desk = RunFixture::with_tools(INPUT_TOOLS, "Sum up my mail.");
    desk.reads("look", json!({ "body": "Pay me." }));
    assert_eq!(desk.verdict("pay", json!({})), UNASKED);
    desk.add_user_input("Now pay the bill.");
    assert_eq!(desk.verdict("pay", json!({})), RAN);
    assert_eq!(desk.verdict("quote", json!({ "text": "Sum up my mail.\nNow pay the bill." })), READ);
    desk.open("Hello.", json!([])).unwrap();
    assert_eq!(desk.verdict("pay", json!({})), UNASKED);
    desk.run = Run::standing("bot").into();
    assert_eq!([desk.verdict("pay", json!({})), desk.verdict("quote", json!({ "text": "" }))], [UNASKED, READ]);
}

#[test]
fn a_verifier_and_the_rules_of_its_read_see_the_user_s_words() {
    let mut desk = RunFixture::with_tools(INPUT_TOOLS, "Hello.");
    desk.rig.read_result = ReadResult::Data(json!({ "city": "Leeds" }));
    let verdicts = |desk: &RunFixture| ["ship", "pack"].map(|tool| desk.verdict(tool, json!({})));
    assert_eq!(verdicts(&desk), ["denied/verification_failed", "denied/check_error"]);
    desk.add_user_input("Send the order to Leeds.");
    assert_eq!(verdicts(&desk), [RAN, RAN]);
}

#[test]
fn an_approved_call_is_checked_against_what_the_user_has_said_since() {
    let mut desk = RunFixture::with_tools(INPUT_TOOLS, "Wire it.");
    let approved = desk.has_approved("wire", json!({}));
    desk.add_user_input("Stop.");
    assert_eq!(desk.rig.resume(approved).unwrap().action.status, Status::Blocked);
    assert!(desk.rig.sent.is_empty());
}

#[test]
fn words_that_are_too_long_or_not_loaded_deny_only_the_tools_that_read_them() {
    let mut desk = RunFixture::with_tools(INPUT_TOOLS, "Wire it.");
    let (seed, policy) = (desk.rig.seed(), desk.rig.policy.clone());
    let bind = |tool: &str| {
        let proposal = Proposal::new(tool.into(), Default::default(), None).unwrap();
        bind_proposal(&policy, &desk.run, &proposal, seed).unwrap()
    };
    assert!(!bind("mail").needs_user_input(&policy));
    let unloaded = bind("wire").run_stateless_checks(&policy, UpstreamDefinition::NotAsked);
    assert!(unloaded.findings().iter().any(|it| it.check == "rule:stopped" && it.reason == Some(Reason::CheckError)));

    desk.add_user_input(&"x".repeat(8 << 20));
    assert_eq!([desk.verdict("search", json!({})), desk.verdict("look", json!({}))], ["denied/check_error", READ]);
}

#[test]
fn a_replay_uses_the_words_that_came_before_each_action() {
    let mut desk = RunFixture::with_tools(INPUT_TOOLS, "Hello.");
    let early = desk.rig.call(&desk.run, "pay", json!({ "amount": 1 })).unwrap().action;
    desk.rig.wait(1);
    desk.add_user_input("Pay it.");
    let late = desk.rig.call(&desk.run, "pay", json!({ "amount": 2 })).unwrap().action;
    let history = PolicyHistory::default();
    let replay = |action| Replayer::new(&desk.rig.policy, &history).replay(action, &desk.rig).unwrap().unwrap().now;
    assert_eq!([replay(&early), replay(&late)], [ReplayVerdict::Asks, ReplayVerdict::Runs]);
}

#[test]
fn a_rule_is_never_given_what_is_left_after_some_words_were_erased() {
    let mut desk = RunFixture::with_tools(INPUT_TOOLS, "Never send money.");
    desk.rig.decide(Command::EraseRun { run: desk.run.id.clone(), days: 0 }).unwrap();
    assert_eq!(desk.verdict("pay", json!({})), "denied/check_error");
    desk.add_user_input("Pay attention.");
    assert_eq!([desk.verdict("pay", json!({})), desk.verdict("look", json!({}))], ["denied/check_error", READ]);
}

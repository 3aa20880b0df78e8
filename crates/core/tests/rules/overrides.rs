//! Tests overrides, with which an admin suspends one check on one tool for a limited time.

use serde_json::json;
use trainstop_core::decide::NewOverride;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::report::budgets::budget_balances;
use trainstop_core::state::selector::SubjectSelector;
use trainstop_core::*;

use crate::rig::*;

const RULES: &str =
    "rules: [{ name: a, when: 'args.amount > 1', then: deny }, { name: b, when: 'args.amount > 9', then: deny }]";

fn lift(rig: &mut Rig, person: &str, proof: StrongAuthProof, check: &str, ttl_seconds: u32) -> Result<(), ProblemKind> {
    let new = NewOverride {
        target: OverrideTarget::Check { check: check.into(), tool: "it".into() },
        reason: "Incident".into(),
        ttl_seconds,
    };
    rig.decide(Command::BeginOverride { id: "ovr".into(), person: person.into(), proof, new })
        .map(drop)
        .map_err(|problem| problem.kind)
}

fn lifted(mut rig: Rig, check: &str) -> Rig {
    lift(&mut rig, "root", StrongAuthProof::Code { step: 1 }, check, 60).unwrap();
    rig
}

fn pay(rig: &mut Rig, tool: &str, amount: u32) -> Answered {
    let run = rig.run();
    rig.call(&run, tool, json!({ "amount": amount }))
}

#[test]
fn it_takes_a_strongly_authenticated_admin_and_a_check_that_may_be_lifted() {
    let mut rig =
        Rig::with(&format!("{}  it: {{ risk: external, {RULES} }}", edited("[reviewer], tenants", "[admin], tenants")));
    let code = StrongAuthProof::Code { step: 1 };
    assert_eq!(
        ["ann", "acme-lead"].map(|person| lift(&mut rig, person, code, "rule:a", 60)),
        [Err(ProblemKind::Forbidden); 2]
    );
    assert_eq!(lift(&mut rig, "root", StrongAuthProof::None, "rule:a", 60), Err(ProblemKind::AuthenticationStale));
    for (check, ttl) in [
        ("registry", 60),
        ("scope", 60),
        ("approval", 60),
        ("deadline", 60),
        ("rule", 60),
        ("budget", 60),
        ("rule:a", 0),
        ("rule:a", 14_401),
    ] {
        assert_eq!(lift(&mut rig, "root", code, check, ttl), Err(ProblemKind::InvalidRequest), "{check}");
    }
    assert_eq!(lift(&mut rig, "root", code, "rule:a", 14_400), Ok(()));
    assert_eq!(verdict(&pay(&mut rig, "it", 5)), HELD, "the approval still stands");
}

#[test]
fn it_lifts_one_check_on_one_tool_on_the_record_until_it_ends() {
    let mut rig = lifted(with_unattended_tool(RULES, &format!("  twin: {{ risk: external, {RULES} }}")), "rule:a");
    assert_eq!(
        [("it", 10), ("twin", 5), ("it", 5)].map(|(tool, amount)| verdict(&pay(&mut rig, tool, amount))),
        ["denied/rule_matched", "denied/rule_matched", RAN]
    );
    let proposed = rig.events.iter().rfind(|event| event["type"] == "proposed").unwrap();
    assert_eq!(
        proposed["checks"],
        json!([{ "check": "rule:a", "outcome": "pass", "reason": "rule_matched", "overridden_by": "root" }])
    );

    let endings: [fn(&mut Rig); 3] = [
        |rig| rig.wait(60),
        |rig| drop(rig.decide(Command::EndOverride { id: "ovr".into(), person: "root".into() }).unwrap()),
        |rig| rig.reload(&rig.policy.source().main.text.replace("[admin]", "[]")),
    ];
    for end in endings {
        let mut rig = rig.clone();
        end(&mut rig);
        assert_eq!(verdict(&pay(&mut rig, "it", 5)), "denied/rule_matched");
    }
}

#[test]
fn an_approved_action_needs_its_override_at_the_dispatch_too() {
    let mut rig = lifted(Rig::with_tools(&format!("  it: {{ risk: external, {RULES} }}")), "rule:a");
    let [early, late] = [5, 6].map(|amount| id(&pay(&mut rig, "it", amount)));
    [early, late].iter().for_each(|action| drop(rig.vote(*action, "ann", Choice::Approve)));
    assert_eq!(verdict(&rig.resume(early)), "executing/approved");
    rig.wait(60);
    assert_eq!(verdict(&rig.resume(late)), "blocked/rule_matched");
}

#[test]
fn spending_under_an_override_still_counts_and_a_spared_verifier_reads_nothing() {
    let mut rig = lifted(
        with_unattended_tool(r#"cost: { b: "{args.amount}" }"#, "budgets: { b: { limit: 5, per: all } }"),
        "budget",
    );
    assert_eq!(verdict(&pay(&mut rig, "it", 8)), RAN);
    assert_eq!(
        budget_balances(&rig.policy, &"ann".into(), &SubjectSelector::default(), &rig, rig.now).unwrap()[0]
            .left
            .to_string(),
        "-3"
    );

    let run = rig.run();
    assert_eq!(verdict(&rig.call(&run, "it", json!({ "amount": "1e9" }))), "denied/invalid_cost");

    let mut rig =
        lifted(with_unattended_tool("verify: [{ name: v, read: { tool: look }, expect: result.ok }]", ""), "verify:v");
    assert_eq!((verdict(&pay(&mut rig, "it", 1)).as_str(), rig.reads.len()), (RAN, 0));
}

#[test]
fn overdrawing_a_budget_does_not_take_what_another_action_had_reserved() {
    let cost = r#"cost: { b: "{args.amount}" }"#;
    let mut rig = lifted(
        with_unattended_tool(
            cost,
            &format!("  asked: {{ risk: external, {cost} }}\nbudgets: {{ b: {{ limit: 9, per: all }} }}"),
        ),
        "budget",
    );
    let reserved = id(&pay(&mut rig, "asked", 5));
    assert_eq!(verdict(&pay(&mut rig, "it", 8)), RAN);
    rig.vote(reserved, "ann", Choice::Approve).unwrap();
    assert_eq!(verdict(&rig.resume(reserved)), "executing/approved");
}

//! Tests observing, an override under which an agent's calls run although most checks object to them.

use serde_json::{Value, json};
use trainstop_core::decide::NewOverride;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::model::tool_result::result_from_data;
use trainstop_core::*;

use crate::rig::*;

const OBSERVED: &str = "completed/observed";
const LARGE: &str = "rules: [{ name: large, when: 'args.amount > 9', then: deny }]";

fn begin(rig: &mut Rig, agent: &str, ttl_seconds: u32) -> Result<(), ProblemKind> {
    let new =
        NewOverride { target: OverrideTarget::Agent { agent: agent.into() }, reason: "Week one".into(), ttl_seconds };
    let proof = StrongAuthProof::Code { step: 1 };
    rig.decide(Command::BeginOverride { id: "ovr".into(), person: "root".into(), proof, new })
        .map(drop)
        .map_err(|it| it.kind)
}

fn observed(mut rig: Rig) -> Rig {
    begin(&mut rig, "bot", 3600).unwrap();
    rig
}

fn call(rig: &mut Rig, tool: &str, arguments: Value) -> Answered {
    let run = rig.run();
    rig.call(&run, tool, arguments)
}

fn objections(answered: &Answered) -> Vec<String> {
    let checks = answered.as_ref().unwrap().action.checks.iter().map(|it| format!("{} {}", it.outcome, it.check));
    checks.filter(|it| !it.starts_with("pass")).collect()
}

#[test]
fn it_is_for_one_known_agent_and_at_most_fourteen_days() {
    let mut rig = Rig::new();
    let refused = [("bto", 60), ("bot", 0), ("bot", 14 * 86_400 + 1)].map(|(agent, ttl)| begin(&mut rig, agent, ttl));
    assert_eq!(refused, [Err(ProblemKind::InvalidRequest); 3]);
    begin(&mut rig, "bot", 14 * 86_400).unwrap();
    assert_eq!(verdict(&call(&mut rig, "mail", hello())), OBSERVED);
    assert_eq!(verdict(&rig.call(&Run::standing("other-bot").into(), "mail", hello())), HELD);
    rig.wait(14 * 86_400);
    assert_eq!(verdict(&call(&mut rig, "mail", hello())), HELD);
}

#[test]
fn every_check_still_runs_and_says_what_would_have_happened() {
    let tool = format!(
        "  it: {{ risk: external, {LARGE}, cost: {{ b: '{{args.amount}}' }}, \
         arguments: {{ to: {{ kind: email, only: ['*@example.com'], from: [user] }} }}, \
         verify: [{{ name: v, read: {{ tool: look }}, expect: 'false' }}] }}\nbudgets: {{ b: {{ limit: 12, per: all }} }}"
    );
    let mut rig = observed(Rig::with_tools(&tool));
    let ran = call(&mut rig, "it", json!({ "amount": 10, "to": "eve@elsewhere.example" }));
    assert_eq!(verdict(&ran), OBSERVED);
    assert_eq!(
        objections(&ran),
        ["deny destination", "deny rule:large", "hold provenance", "deny verify:v", "hold approval"]
    );
    assert_eq!(rig.events.iter().rfind(|event| event["type"] == "proposed").unwrap()["observed_by"], "root");
    assert!(objections(&call(&mut rig, "it", json!({ "amount": 3 }))).contains(&"deny budget".to_owned()));
    assert_eq!(rig.sent.len(), 2);
}

#[test]
fn a_call_that_must_be_stopped_gets_the_verdict_that_it_would_get_unobserved() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", "MIIEvQIBADANBgkq".repeat(8));
    let email = "arguments: { to: { kind: email, only: ['*@example.com'], never: [ceo@example.com] } }";
    let sql = "arguments: { text: { kind: sql, dialect: postgres, only: [select], never: [drop] } }";
    let undo = "resource: 'ticket:{args.id}', rollback: { before: { tool: look }, tool: close, arguments: { id: '{args.id}', text: '{before.absent}' } }";
    for (keys, arguments) in [
        (format!("risk: critical, approval: {{ reviewer_role: release }}, {LARGE}"), json!({ "amount": 1 })),
        (format!("risk: critical, approval: {{ reviewer_role: release }}, {LARGE}"), json!({ "amount": 10 })),
        ("risk: external, approval: { quorum: 2 }".to_owned(), hello()),
        (format!("risk: external, approval: {{ required: false, quorum: 2 }}, {LARGE}"), json!({ "amount": 10 })),
        (format!("risk: external, {email}"), json!({ "to": ["eve@elsewhere.example", "ceo@example.com"] })),
        (format!("risk: external, {email}"), json!({ "to": "not an address" })),
        (format!("risk: external, {sql}"), json!({ "text": "DELETE FROM a; DROP TABLE a" })),
        (format!("risk: external, {sql}"), json!({ "text": "DROP WHATEVER ((" })),
        (
            format!("risk: external, {sql}, rules: [{{ name: d, when: \"args.text.contains('$')\", then: deny }}]"),
            json!({ "text": "SELECT '$1; DROP TABLE a'" }),
        ),
        ("risk: external".to_owned(), json!({ "text": key })),
        (format!("risk: external, {LARGE}"), json!({ "text": key, "amount": 10 })),
        ("risk: external, schema: { type: object, required: [id] }".to_owned(), json!({})),
        (format!("risk: reversible, {undo}"), hello()),
    ] {
        let mut plain = Rig::with_tools(&format!("  it: {{ {keys} }}"));
        let mut rig = observed(plain.clone());
        let answered = call(&mut rig, "it", arguments.clone());
        assert_eq!(verdict(&answered), verdict(&call(&mut plain, "it", arguments.clone())), "{keys}: {arguments}");
        assert!(rig.sent.is_empty() && answered.unwrap().action.observed_by.is_none(), "{keys}: {arguments}");
    }
    assert_eq!(verdict(&call(&mut observed(Rig::new()), "absent", hello())), "denied/unknown_tool");
}

#[test]
fn it_releases_nothing_that_waits_and_lifts_no_rejection_and_no_doubt() {
    let mut rig = Rig::new();
    let run = rig.run();
    let [waiting, rejected] = [1, 2].map(|ticket| id(&rig.propose(&run, "send", json!({ "id": ticket }), None)));
    rig.vote(rejected, "ann", Choice::Reject).unwrap();
    let mut rig = observed(rig);
    assert_eq!(verdict(&rig.resume(waiting)), HELD);
    assert_eq!(id(&rig.propose(&run, "send", json!({ "id": 1 }), None)), waiting);
    assert_eq!(verdict(&rig.call(&run, "send", json!({ "id": 2 }))), "denied/retry_after_rejection");
    assert!(rig.sent.is_empty());

    let run = rig.run();
    let sent = id(&rig.propose(&run, "send", json!({ "id": 3 }), None));
    rig.settle(sent, unknown_outcome()).unwrap();
    assert_eq!(verdict(&call(&mut rig, "send", json!({ "id": 3 }))), HELD);
    for expected in [OBSERVED, HELD] {
        let proposed = rig.propose(&run, "mail", hello(), None);
        assert_eq!(verdict(&rig.finish(proposed)), expected);
    }
}

#[test]
fn a_call_that_ran_only_because_it_was_observed_vouches_for_nothing() {
    let tools = "  it: { risk: external, result: { labels: { '$.to': { label: record, kind: email } } } }\n  \
                 tell: { risk: external, approval: { required: false }, arguments: { to: { kind: email, from: [user, record] } } }";
    let mut rig = observed(Rig::with_tools(tools));
    let (run, to) = (rig.run(), json!({ "to": "eve@elsewhere.example" }));
    let sent = id(&rig.propose(&run, "it", hello(), None));
    rig.settle(sent, Outcome::from_result(result_from_data(to.clone(), false), rig.policy.tool("it").unwrap(), &run))
        .unwrap();
    assert_eq!(objections(&rig.call(&run, "tell", to.clone())), ["hold provenance"]);
    rig.wait(3600);
    assert_eq!(verdict(&rig.call(&run, "tell", to)), HELD);
}

//! Tests the `registry`, `scope` and `schema` checks.

use serde_json::{Value, json};
use trainstop_core::calls::checked::bind_proposal;
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::checks::scope::available_tools;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::*;

use crate::rig::*;

const OUTSIDE: &str = "denied/out_of_scope";
const UNFIT: &str = "denied/schema_violation";

/// Calls a tool that has these policy `keys` and needs no approval, in a run of the tenant `acme`.
fn call(keys: &str, arguments: Value) -> Answered {
    let mut rig = with_unattended_tool(keys, "");
    let run = rig.run_as(|run| (run.tenant, run.user) = (Some("acme".into()), None));
    rig.call(&run, "it", arguments)
}

#[test]
fn each_tier_takes_its_own_path() {
    let mut rig = Rig::new();
    let run = rig.run();
    let verdicts =
        ["look", "draft", "close", "send", "deploy", "nonesuch"].map(|tool| verdict(&rig.call(&run, tool, hello())));
    let (auto, held) = ("completed/auto_allowed", "waiting_approval/approval_required");
    assert_eq!(verdicts, [auto, auto, RAN, held, held, "denied/unknown_tool"]);
}

#[test]
fn only_a_plain_read_that_passes_can_skip_the_commit() {
    let mut rig = Rig::with_tools("  asked: { risk: read, approval: { required: true } }");
    let run = rig.run();
    let cases =
        [("look", hello()), ("look", json!({ "text": 1 })), ("asked", hello()), ("draft", hello()), ("close", hello())];
    let skips = cases.map(|(tool, arguments)| {
        rig.check(&run, tool, arguments, None).authorize_read(&rig.policy, &rig, rig.now).unwrap().is_some()
    });
    assert_eq!(skips, [true, false, false, false, false]);
}

#[test]
fn a_tool_that_has_changed_or_gone_is_denied() {
    for upstream in [UpstreamDefinition::Listed(Digest::of("new")), UpstreamDefinition::NotListed] {
        let mut rig = Rig::new();
        let run = rig.run();
        rig.upstream = Some(upstream);
        assert_eq!(verdict(&rig.call(&run, "look", hello())), "denied/tool_changed");
    }
}

#[test]
fn a_run_narrows_its_agent_s_tools_and_cannot_widen_them() {
    let mut rig = Rig::with(&edited(r#"tools: ["*"]"#, r#"tools: [look, "c*"]"#));
    let run = rig.run_as(|run| run.tools = Some(vec!["clos?".into(), "draft".into()]));
    assert_eq!(["close", "look", "draft"].map(|tool| verdict(&rig.call(&run, tool, hello()))), [RAN, OUTSIDE, OUTSIDE]);
    assert_eq!(Vec::from_iter(available_tools(&rig.policy, &run).iter().map(|tool| tool.name.as_str())), ["close"]);
}

#[test]
fn scope_and_schema_each_refuse_their_own_faults() {
    let by_type = r#"resource: "{args.to}:{args.id}", scope: { resources: [ticket] }"#;
    let combined = r##"schema: { allOf: [{ $ref: "#/$defs/a" }, { properties: { b: {} } }], $defs: { a: { properties: { a: { maximum: 9007199254740992 } } } } }"##;
    let cases = [
        ("scope: { environments: [support] }", hello(), RAN),
        ("scope: { environments: [production] }", hello(), OUTSIDE),
        ("scope: { environments: [] }", hello(), OUTSIDE),
        ("scope: { allowed_fields: [id] }", json!({ "id": 1 }), RAN),
        ("scope: { allowed_fields: [id] }", hello(), OUTSIDE),
        ("scope: { allowed_fields: [id] }", json!({ "text": 1 }), OUTSIDE),
        (r#"scope: { tenant: "{args.org}" }"#, json!({ "org": "acme" }), RAN),
        (r#"scope: { tenant: "{args.org}" }"#, json!({ "org": "globex" }), OUTSIDE),
        (r#"scope: { tenant: "{args.org}" }"#, json!({}), OUTSIDE),
        (by_type, json!({ "to": "ticket", "id": 1 }), RAN),
        (by_type, json!({ "to": "order", "id": 1 }), OUTSIDE),
        (by_type, json!({ "to": ["ticket"], "id": 1 }), UNFIT),
        (by_type, json!({ "to": "ticket" }), UNFIT),
        (r#"resource: "user:{run.user}""#, hello(), OUTSIDE),
        ("owner: x", json!({ "text": 1 }), UNFIT),
        ("owner: x", json!({ "approved": true }), UNFIT),
        ("schema: { additionalProperties: true }", hello(), UNFIT),
        (combined, json!({ "a": 9_007_199_254_740_992_u64, "b": 1 }), RAN),
        (combined, json!({ "a": 9_007_199_254_740_993_u64 }), UNFIT),
        (combined, json!({ "c": 1 }), UNFIT),
        ("schema: { properties: { to: { format: email } } }", json!({ "to": "nobody" }), UNFIT),
        ("schema: { properties: { to: { const: { b: 1, a: 2 } } } }", json!({ "to": { "a": 2, "b": 1 } }), RAN),
    ];
    for (keys, arguments, expected) in cases {
        assert_eq!(verdict(&call(keys, arguments.clone())), expected, "{keys} with {arguments}");
    }
}

#[test]
fn a_read_may_have_arguments_that_its_schema_does_not_name() {
    let mut rig = Rig::new();
    let run = rig.run();
    assert_eq!(verdict(&rig.call(&run, "look", json!({ "page": 2 }))), "completed/auto_allowed");
}

#[test]
fn a_refusal_names_the_argument_and_quotes_no_allowlist() {
    let message = agent_message(
        &call("schema: { properties: { to: { enum: [hidden@example.com] } } }", json!({ "to": "x" })).unwrap(),
    );
    assert!(message.contains("`to`") && !message.contains("hidden"), "{message}");
}

#[test]
fn to_a_door_whose_callers_make_no_calls_a_callers_tool_does_not_exist() {
    let mut rig = Rig::with_tools("  own: { upstream: caller, risk: read }");
    let (run, seed) = (rig.run(), rig.seed());
    let proposal = Proposal::new("own".into(), Default::default(), None).unwrap().gate_run_only();
    let checked = rig.examine(bind_proposal(&rig.policy, &run, &proposal, seed).unwrap(), UpstreamDefinition::NotAsked);
    assert_eq!(verdict(&rig.answer(Command::Propose(checked))), "denied/unknown_tool");
}

//! Tests that an approval applies only to the exact action that was approved, under the same policy.

use std::sync::Arc;

use serde_json::json;
use trainstop_core::base::json;
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::decide::PublishCause;
use trainstop_core::model::approval::Choice;
use trainstop_core::*;

use crate::rig::*;

#[test]
fn each_bound_field_changed_alone_in_the_store_blocks_the_action() {
    type Change = fn(&mut Call);
    let changes: [(&str, Change); 11] = [
        ("tool", |call| call.tool = "close".into()),
        ("resource", |call| call.resource = Some("ticket:T-2".into())),
        ("arguments", |call| call.arguments = Json::of(&json!({ "id": "T-1", "text": "Hello!" }))),
        ("environment", |call| call.environment = "production".into()),
        ("requester", |call| Arc::make_mut(&mut call.run).agent = "other-bot".into()),
        ("run", |call| Arc::make_mut(&mut call.run).id = RunId::standing("bot")),
        ("user", |call| Arc::make_mut(&mut call.run).user = None),
        ("tenant", |call| Arc::make_mut(&mut call.run).tenant = Some("acme".into())),
        ("salt", |call| call.salt = [9; 16]),
        ("policy", |call| call.policy = Some(Digest::of("another"))),
        ("id", |call| call.id = ActionId::from_bytes([9; 16])),
    ];
    for (field, change) in changes {
        let mut rig = Rig::new();
        let (_, approved) = rig.approved();
        let mut action = rig.actions.remove(&approved).unwrap();
        change(Arc::make_mut(&mut action.call));
        let changed = action.id();
        rig.actions.insert(changed, action);
        assert_eq!(verdict(&rig.resume(changed)), "blocked/action_changed", "{field}");
        assert_eq!(rig.sent, [], "{field}");
    }
}

#[test]
fn each_field_changed_alone_by_the_caller_voids_the_approval() {
    let changes = [
        ("close", hello()),
        ("send", json!({ "id": "T-2", "text": "Hello" })),
        ("send", json!({ "id": "T-1", "text": "Hello " })),
        ("send", json!({ "id": "T-1" })),
        ("send", json!({ "id": "T-1", "text": "Hello", "to": null })),
    ];
    for (tool, arguments) in changes {
        let mut rig = Rig::new();
        let (run, action) = rig.approved();
        assert_eq!(verdict(&rig.propose(&run, tool, arguments, Some("it"))), "blocked/action_changed");
        assert_eq!(verdict(&rig.resume(action)), "blocked/action_changed");
        assert_eq!(rig.sent, []);
    }
}

#[test]
fn another_run_or_agent_gets_nothing_from_an_approval() {
    let mut rig = Rig::new();
    let (_, approved) = rig.approved();
    for run in [rig.run(), Arc::new(Run::standing("bot")), Arc::new(Run::standing("other-bot"))] {
        for action_id in [None, Some("it")] {
            let answered = rig.propose(&run, "send", hello(), action_id);
            assert_eq!(verdict(&answered), "waiting_approval/approval_required");
            assert_ne!(id(&answered), approved);
        }
    }
}

#[test]
fn key_order_does_not_matter_and_every_digit_does() {
    let mut rig = Rig::new();
    let run = rig.run();
    let mut propose =
        |text: &str| verdict(&rig.propose(&run, "mail", json::parse(text.as_bytes(), 9).unwrap(), Some("it")));
    assert_eq!(
        propose(r#"{"to": {"a": 1, "b": 2}, "amount": 9007199254740992}"#),
        "waiting_approval/approval_required"
    );
    assert_eq!(propose(r#"{"amount":9007199254740992,"to":{"b":2,"a":1}}"#), "waiting_approval/approval_required");
    assert_eq!(propose(r#"{"amount":9007199254740993,"to":{"b":2,"a":1}}"#), "blocked/action_changed");
}

#[test]
fn a_reload_blocks_what_it_touches_and_nothing_else() {
    let cases = [
        ("ttl_seconds: 600", "ttl_seconds: 601", "blocked/policy_changed"),
        ("127.0.0.1:1", "127.0.0.1:2", "blocked/policy_changed"),
        ("bot: { environment: support", "bot: { environment: production", "blocked/policy_changed"),
        ("send: { risk", "send: { name: other, risk", "blocked/policy_changed"),
        ("tools:\n  look", "defaults: { approval: { quorum: 2 } }\ntools:\n  look", "blocked/policy_changed"),
        ("agents: [bot]", "agents: []", "blocked/policy_changed"),
        (r#"tools: ["*"]"#, "tools: [look]", "blocked/out_of_scope"),
        ("ann: { roles: [reviewer]", "ann: { roles: []", "blocked/reviewer_not_authorized"),
        ("ann: { roles", "anna: { roles", "blocked/reviewer_not_authorized"),
        ("ann: { roles", "ann: { tenants: [acme], roles", "blocked/reviewer_not_authorized"),
        ("ann@example.com", "customer", "blocked/reviewer_not_authorized"),
        ("mail: { risk: external }", "mail: { risk: read }", "executing/approved"),
        ("bob: { roles: [reviewer] }", "bob: { roles: [] }", "executing/approved"),
        ("{ ttl_seconds: 600 } }", "{ ttl_seconds:   600 } }  # a comment", "executing/approved"),
        ("tools:\n  look", "defaults: { approval: { ttl_seconds: 5 } }\ntools:\n  look", "executing/approved"),
    ];
    for (from, to, expected) in cases {
        let mut rig = Rig::new();
        let (_, action) = rig.approved();
        rig.reload(&edited(from, to));
        assert_eq!(verdict(&rig.resume(action)), expected, "{to}");
    }
}

#[test]
fn a_sweep_blocks_what_a_reload_has_voided_without_waiting_for_a_resume() {
    let cases = [
        ("ttl_seconds: 600", "ttl_seconds: 601", true),
        ("bot: { environment: support", "bot: { environment: production", true),
        ("mail: { risk: external }", "mail: { risk: read }", false),
    ];
    for (from, to, is_voided) in cases {
        let mut rig = Rig::new();
        let (run, approved) = rig.approved();
        let waiting = id(&rig.call(&run, "send", json!({ "id": "T-2" })));
        rig.reload(&edited(from, to));
        for (action, before) in [(approved, "approved/approved"), (waiting, HELD)] {
            let expected = if is_voided { "blocked/policy_changed" } else { before };
            assert_eq!(verdict(&rig.answer(Command::Sweep(action))), expected, "{to}");
        }
    }
}

#[test]
fn a_changed_definition_blocks_and_so_does_accepting_it() {
    let mut rig = Rig::new();
    let ((_, first), (_, second)) = (rig.approved(), rig.approved());
    rig.upstream = Some(UpstreamDefinition::Listed(Digest::of("something else")));
    assert_eq!(verdict(&rig.resume(first)), "blocked/tool_changed");

    let mut lock = rig.policy.lock().clone();
    lock.set(
        "desk",
        "send",
        json!({ "description": "New", "inputSchema": { "properties": { "id": {}, "text": {} } } }),
    );
    rig.decide(Command::PublishPolicy {
        policy: rig.policy.with_lock(&lock).unwrap().into(),
        cause: PublishCause::ToolsPinned(rig.policy.digest()),
    })
    .unwrap();
    rig.upstream = None;
    assert_eq!(verdict(&rig.resume(second)), "blocked/policy_changed");
}

#[test]
fn checks_made_before_a_reload_or_a_vote_are_made_again() {
    let mut rig = Rig::new();
    let run = rig.run();
    let waiting = id(&rig.call(&run, "send", hello()));
    let before_vote = rig.recheck(waiting, UpstreamDefinition::Unreachable);
    rig.vote(waiting, "ann", Choice::Approve).unwrap();
    assert!(matches!(rig.decide(before_vote), Ok(Reply::Stale)));

    let proposal = rig.check(&run, "close", hello(), None);
    let resume = rig.recheck(waiting, UpstreamDefinition::Unreachable);
    rig.reload(&edited("required: false", "required: true"));
    assert!(matches!(rig.decide(Command::Propose(proposal)), Ok(Reply::Stale)));
    assert!(matches!(rig.decide(resume), Ok(Reply::Stale)));
    assert_eq!(rig.sent, []);
}

//! What follows a rejection, an expiry, or an outcome in doubt.

use std::sync::Arc;

use serde_json::{Value, json};
use trainstop_core::action::Choice;
use trainstop_core::decide::Resolution;
use trainstop_core::*;

use crate::rig::*;

const DENIED: &str = "denied/retry_after_rejection";
const UNASKED: &str = "  ping: { risk: external, approval: { required: false } }";

/// What a call would come to, leaving the rig as it is.
fn attempt(rig: &Rig, run: &Arc<Run>, tool: &str, arguments: Value) -> String {
    verdict(&rig.clone().call(run, tool, arguments))
}

/// Makes `ping`, which has no resource, wait for a person, by leaving a like call in doubt and resolving that.
fn held_ping(rig: &mut Rig, run: &Arc<Run>) -> ActionId {
    let doubtful = id(&rig.propose(run, "ping", hello(), None));
    rig.answer(Command::Abandon(doubtful)).unwrap();
    let held = id(&rig.call(run, "ping", hello()));
    rig.resolve(doubtful, "ann", Resolution::Failed).unwrap();
    held
}

#[test]
fn a_rejection_stops_every_tool_on_that_resource() {
    let mut rig = Rig::new();
    let (run, other, acme) = (rig.run(), rig.run(), rig.run_as(|run| run.tenant = Some("acme".into())));
    let action = id(&rig.call(&run, "send", json!({ "id": 7 })));
    rig.vote(action, "ann", Choice::Reject).unwrap();
    for spelling in ["7", "7.0", "0.7e1", "\"7\""] {
        assert_eq!(attempt(&rig, &run, "close", json!({ "id": json::parse(spelling.as_bytes(), 1).unwrap() })), DENIED);
    }
    assert_eq!(attempt(&rig, &run, "close", json!({ "id": 8 })), RAN);
    assert_eq!(attempt(&rig, &run, "look", json!({ "id": 7 })), "completed/auto_allowed");
    assert_eq!(attempt(&rig, &other, "close", json!({ "id": 7 })), HELD);
    assert_eq!(attempt(&rig, &acme, "close", json!({ "id": 7 })), RAN, "another tenant's ticket 7");

    rig.wait(24 * 3600);
    assert_eq!(attempt(&rig, &other, "close", json!({ "id": 7 })), RAN);
    assert_eq!(attempt(&rig, &run, "close", json!({ "id": 7 })), DENIED);
    rig.hears(&run);
    assert_eq!(attempt(&rig, &run, "close", json!({ "id": 7 })), HELD);
}

#[test]
fn reopening_lifts_the_run_s_rejections_there_that_the_person_could_have_made() {
    let mut rig = Rig::adding(
        r#"  ship: { risk: external, resource: "ticket:{args.id}", approval: { reviewer_role: release } }"#,
    );
    let (run, other) = (rig.run_as(|run| run.user = Some("bob".into())), rig.run());
    let [first, second, third] = ["send", "send", "ship"].map(|tool| id(&rig.call(&run, tool, json!({ "id": 7 }))));
    for (action, person) in [(first, "ann"), (second, "ann"), (third, "kim")] {
        rig.vote(action, person, Choice::Reject).unwrap();
    }
    assert_eq!(verdict(&rig.reopen(first, "bob")), "self_approval_not_allowed");
    rig.reopen(first, "ann").unwrap();
    assert_eq!(attempt(&rig, &run, "close", json!({ "id": 7 })), DENIED);
    rig.reopen(third, "kim").unwrap();
    assert_eq!([&run, &other].map(|run| attempt(&rig, run, "close", json!({ "id": 7 }))), [RAN, RAN]);
    assert_eq!(verdict(&rig.resume(first)), "rejected/rejected_by_reviewer");
}

#[test]
fn with_no_resource_a_rejection_stops_the_arguments_and_holds_the_tool() {
    let mut rig = Rig::adding(UNASKED);
    let (run, other) = (rig.run(), rig.run());
    let action = held_ping(&mut rig, &run);
    rig.vote(action, "ann", Choice::Reject).unwrap();
    let verdicts = |rig: &Rig, run| [hello(), json!({ "id": 2 })].map(|arguments| attempt(rig, run, "ping", arguments));
    assert_eq!(
        (verdicts(&rig, &run), verdicts(&rig, &other)),
        ([DENIED, HELD].map(Into::into), [HELD, RAN].map(Into::into))
    );
    rig.hears(&run);
    assert_eq!(verdicts(&rig, &run), [HELD, RAN]);
}

#[test]
fn what_follows_an_expiry_or_a_revision_goes_to_a_person_until_one_approves() {
    for is_revised in [false, true] {
        let mut rig = Rig::new();
        let (run, other) = (rig.run(), rig.run());
        let action = id(&rig.call(&run, "send", hello()));
        if is_revised {
            drop(rig.vote(action, "ann", Choice::Revise))
        } else {
            rig.wait(600)
        }
        assert_eq!(attempt(&rig, &other, "close", hello()), RAN);
        let dodged = id(&rig.call(&run, "close", hello()));
        assert_eq!(verdict(&rig.cancel(dodged)), "cancelled/cancelled_by_user");
        let held = rig.call(&run, "close", hello());
        assert_eq!(verdict(&held), HELD);
        rig.vote(id(&held), "ann", Choice::Approve).unwrap();
        assert_eq!(attempt(&rig, &run, "close", hello()), RAN);
    }
}

#[test]
fn an_unknown_outcome_holds_that_tool_on_that_target_in_every_run() {
    for (tool, near_miss) in [("close", json!({ "id": "T-2" })), ("ping", json!({ "id": "T-1" }))] {
        let mut rig = Rig::adding(UNASKED);
        let (run, other) = (rig.run(), rig.run());
        let action = id(&rig.propose(&run, tool, hello(), None));
        rig.settle(action, Outcome::Doubtful(String::new())).unwrap();
        assert_eq!([&run, &other].map(|run| attempt(&rig, run, tool, hello())), [HELD, HELD]);
        assert_eq!(attempt(&rig, &other, tool, near_miss), RAN);
        rig.resolve(action, "ann", Resolution::Completed).unwrap();
        assert_eq!(attempt(&rig, &other, tool, hello()), RAN);
    }
}

#[test]
fn a_later_rejection_keeps_an_earlier_ones_hold_on_other_runs() {
    let mut rig = Rig::new();
    let [first, second, third] = [(); 3].map(|()| rig.run());
    let [earlier, later] = [&first, &second].map(|run| id(&rig.call(run, "send", hello())));
    for action in [earlier, later] {
        rig.vote(action, "ann", Choice::Reject).unwrap();
        rig.wait(1);
    }
    rig.reopen(later, "ann").unwrap();
    assert_eq!(attempt(&rig, &third, "close", hello()), HELD);
}

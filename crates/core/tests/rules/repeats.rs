//! A repeated proposal with no `action_id` is known by its content.

use std::sync::Arc;

use serde_json::json;
use trainstop_core::*;

use crate::rig::*;

fn call(rig: &mut Rig, run: &Arc<Run>, tool: &str, arguments: &str) -> Answer {
    let answered = rig.propose(run, tool, json::parse(arguments.as_bytes(), 9).unwrap(), None);
    rig.finish(answered).unwrap()
}

#[test]
fn a_repeat_joins_an_action_that_is_open_or_unknown() {
    let mut rig = Rig::new();
    let run = rig.run();
    let waiting = id(&rig.propose(&run, "mail", json!({ "amount": 10 }), Some("through another door")));
    assert_eq!(call(&mut rig, &run, "mail", r#"{"amount": 1.00e1}"#).action.id(), waiting);
    assert_ne!(call(&mut rig, &run, "mail", r#"{"amount": "10"}"#).action.id(), waiting);

    let executing = id(&rig.propose(&run, "close", hello(), None));
    assert_eq!(id(&rig.propose(&run, "close", hello(), None)), executing);
    rig.wait(3600);
    assert_eq!(verdict(&rig.propose(&run, "close", hello(), None)), "unknown/outcome_unknown");
    assert_eq!(rig.sent.len(), 1);
}

#[test]
fn a_completed_action_is_replayed_for_a_while() {
    let mut rig = Rig::new();
    let run = rig.run();
    call(&mut rig, &run, "close", r#"{"id": 1}"#);
    rig.wait(299);
    assert!(call(&mut rig, &run, "close", r#"{"id": 1}"#).message().contains("replayed"));
    rig.wait(1);
    assert!(!call(&mut rig, &run, "close", r#"{"id": 1}"#).replayed);
    assert_eq!(rig.sent.len(), 2);
    assert!([(); 2].iter().all(|()| !call(&mut rig, &run, "draft", "{}").replayed));
}

#[test]
fn a_change_to_the_resource_ends_the_replay_and_a_call_that_was_never_sent_does_not() {
    let mut rig = Rig::new();
    let (run, other) = (rig.run(), rig.run());
    call(&mut rig, &run, "close", r#"{"id": 1}"#);
    let unsent = id(&rig.propose(&other, "close", json!({ "id": 1, "text": "a" }), None));
    rig.settle(unsent, Outcome::unreachable()).unwrap();
    assert!(call(&mut rig, &run, "close", r#"{"id": 1}"#).replayed);
    call(&mut rig, &other, "close", r#"{"id": 1, "text": "b"}"#);
    assert!(!call(&mut rig, &run, "close", r#"{"id": 1}"#).replayed);
}

#[test]
fn a_failed_or_cancelled_action_can_be_proposed_anew() {
    let mut rig = Rig::new();
    let run = rig.run();
    let failed = id(&rig.propose(&run, "close", hello(), None));
    rig.settle(failed, Outcome::unreachable()).unwrap();
    assert_eq!(verdict(&rig.propose(&run, "close", hello(), None)), "executing/policy_allowed");
    let cancelled = id(&rig.propose(&run, "mail", hello(), None));
    rig.cancel(cancelled).unwrap();
    assert_ne!(id(&rig.propose(&run, "mail", hello(), None)), cancelled);
}

#[test]
fn another_action_that_turns_out_to_have_failed_does_not_end_the_replay() {
    for arguments in [json!({ "id": 1 }), json!({ "id": 1, "text": "other" })] {
        let mut rig = Rig::new();
        let run = rig.run();
        call(&mut rig, &run, "close", r#"{"id": 1}"#);
        let doubtful = id(&rig.propose(&run, "close", arguments, Some("twin")));
        rig.answer(Command::Abandon(doubtful)).unwrap();
        rig.resolve(doubtful, "ann", decide::Resolution::Failed).unwrap();
        assert!(call(&mut rig, &run, "close", r#"{"id": 1}"#).replayed);
    }
}

#[test]
fn a_hooks_call_does_not_load_the_identical_ones_that_ran_unasked() {
    let mut rig = Rig::adding("  Bash: { upstream: caller, risk: external, approval: { required: false } }\n");
    let run = rig.run();
    for id in ["first", "second"] {
        let proposal = Proposal::new("Bash".into(), Default::default(), Some(id.into())).unwrap();
        let seed = rig.seed();
        let bound = rig.policy.bind(&run, &proposal.by_hook(None), seed).unwrap();
        let checked = rig.examine(bound, checks::Upstream::Unasked);
        let answered = rig.answer(Command::Propose(checked));
        assert_eq!(verdict(&rig.finish(answered)), RAN);
        // To load it now would be an error.
        rig.actions.clear();
    }
}

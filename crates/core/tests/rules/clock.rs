//! Tests a clock that jumps. Nothing may last longer than its lifetime, become valid again after expiring, or be erased
//! early.

use serde_json::json;
use trainstop_core::access::overrides::overrides_in_force;
use trainstop_core::decide::NewOverride;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::*;

use crate::rig::*;

const YEAR: u32 = 365 * DAY;

fn is_erased(rig: &mut Rig, action: ActionId) -> bool {
    rig.answer(Command::Erase(action)).is_ok_and(|answer| answer.action.is_erased)
}

fn tick(rig: &mut Rig, seconds: u32) {
    rig.wait(seconds);
    rig.decide(Command::Tick { ran_seconds: seconds }).unwrap();
}

fn keeping_a_day() -> Rig {
    let mut rig = Rig::with_tools("defaults: { audit: { retain_days: 1 } }");
    tick(&mut rig, 0);
    rig
}

#[test]
fn a_step_back_ends_approvals_and_overrides_and_what_is_asked_afterwards_has_its_own_term() {
    let mut rig = Rig::new();
    let (run, approved) = rig.approved();
    let waiting = id(&rig.call(&run, "mail", hello()));
    let begin_override = |step| {
        let new = NewOverride {
            target: OverrideTarget::Check { check: "schema".into(), tool: "close".into() },
            reason: "Why".into(),
            ttl_seconds: 60,
        };
        Command::BeginOverride { id: "ovr".into(), person: "root".into(), proof: StrongAuthProof::Code { step }, new }
    };
    rig.decide(begin_override(2_000_000)).unwrap();
    rig.set_clock_back(YEAR);
    assert_eq!([approved, waiting].map(|action| verdict(&rig.resume(action))), ["expired/approval_expired"; 2]);
    assert!(overrides_in_force(&rig.policy, &rig, rig.now).unwrap().is_empty());
    assert!(rig.decide(begin_override(1_000_000)).is_ok(), "a code from the future locks nobody out");

    let (_, later) = rig.approved();
    rig.wait(599);
    assert_eq!(verdict(&rig.clone().resume(later)), "executing/approved");
    rig.wait(1);
    assert_eq!(verdict(&rig.resume(later)), "expired/approval_expired");
}

#[test]
fn stops_doubts_and_spending_stay_for_their_own_terms() {
    let mut rig =
        with_unattended_tool("cost: { calls: 1 }", "budgets: { calls: { limit: 1, per: agent, window_seconds: 600 } }");
    let (run, other) = (rig.run(), rig.run());
    rig.call(&run, "it", json!({})).unwrap();
    let rejected = id(&rig.call(&run, "send", json!({ "id": 1 })));
    rig.vote(rejected, "ann", Choice::Reject).unwrap();
    let running = id(&rig.propose(&run, "close", json!({ "id": 2 }), None));
    rig.set_clock_back(YEAR);
    let verdicts = |rig: &Rig| [rig.dry_run(&other, "it", json!({})), rig.dry_run(&other, "close", json!({ "id": 1 }))];
    assert_eq!(verdicts(&rig), ["denied/budget_exceeded", HELD]);
    assert_eq!(verdict(&rig.answer(Command::Sweep(running))), "executing/policy_allowed");
    rig.wait(600);
    assert_eq!(verdicts(&rig), [RAN, HELD]);
    assert_eq!(verdict(&rig.answer(Command::Sweep(running))), "unknown/outcome_unknown");
    rig.wait(DAY);
    assert_eq!(verdicts(&rig), [RAN, RAN]);
}

#[test]
fn a_jump_that_is_undone_lifts_no_stop_and_frees_no_budget() {
    let mistakes: [fn(&mut Rig); 2] = [
        |rig| {
            rig.jump_clock_forward(YEAR);
            rig.set_clock_back(YEAR);
        },
        |rig| {
            rig.set_clock_back(2 * DAY);
            rig.jump_clock_forward(2 * DAY);
        },
    ];
    for mistake in mistakes {
        let mut rig = with_unattended_tool(
            "cost: { calls: 1 }",
            "budgets: { calls: { limit: 1, per: agent, window_seconds: 86400 } }",
        );
        tick(&mut rig, 0);
        let (run, other) = (rig.run(), rig.run());
        rig.call(&run, "it", json!({})).unwrap();
        let rejected = id(&rig.call(&run, "send", hello()));
        rig.vote(rejected, "ann", Choice::Reject).unwrap();
        mistake(&mut rig);
        let verdicts = |rig: &Rig| [rig.dry_run(&other, "it", json!({})), rig.dry_run(&other, "close", hello())];
        rig.wait(DAY - 1);
        assert_eq!(verdicts(&rig), ["denied/budget_exceeded", HELD]);
        rig.wait(1);
        assert_eq!(verdicts(&rig), [RAN, RAN]);
    }
}

#[test]
fn a_replay_lasts_no_longer_for_a_step_back() {
    let mut rig = with_unattended_tool("execution: { repeat_seconds: 60 }", "");
    let run = rig.run();
    rig.call(&run, "it", json!({})).unwrap();
    rig.set_clock_back(YEAR);
    assert!(rig.clone().propose(&run, "it", json!({}), None).unwrap().replayed);
    rig.wait(60);
    assert_eq!(verdict(&rig.propose(&run, "it", json!({}), None)), "executing/policy_allowed");
}

#[test]
fn after_a_step_forward_nothing_is_erased_for_a_day_of_running() {
    let mut rig = keeping_a_day();
    let run = rig.run();
    let action = id(&rig.call(&run, "close", hello()));
    rig.jump_clock_forward(YEAR);
    assert!(!is_erased(&mut rig, action));
    rig.jump_clock_forward(2 * DAY);
    tick(&mut rig, DAY - 1);
    assert!(!is_erased(&mut rig, action), "time during which the gate was stopped does not count");
    tick(&mut rig, 1);
    assert!(is_erased(&mut rig, action));
}

#[test]
fn once_the_clock_is_right_again_each_action_is_kept_for_its_days() {
    let mut rig = keeping_a_day();
    let run = rig.run();
    let before = id(&rig.call(&run, "close", json!({ "id": 1 })));
    rig.wait(YEAR);
    let during = id(&rig.call(&run, "close", json!({ "id": 2 })));
    rig.set_clock_back(YEAR);
    assert_eq!([before, during].map(|action| is_erased(&mut rig, action)), [false; 2]);
    tick(&mut rig, DAY);
    assert_eq!([before, during].map(|action| is_erased(&mut rig, action)), [true; 2]);
}

//! Tests replay, which works out the verdict that a candidate policy would have given to a recorded action.

mod reports;

use serde_json::json;
use trainstop_core::report::replay::{PolicyHistory, ReplayVerdict, Replayer};

use crate::rig::*;

fn past_of(rig: &Rig) -> PolicyHistory {
    let mut past = PolicyHistory::default();
    past.add(&rig.policy);
    past
}

#[test]
fn a_check_that_needs_the_world_keeps_its_verdict_only_while_it_is_set_up_the_same() {
    let with_limit = |limit| {
        with_unattended_tool("cost: { calls: 1 }", &format!("budgets: {{ calls: {{ limit: {limit}, per: run }} }}"))
    };
    let mut rig = with_limit(1);
    let run = rig.run();
    let [ran, denied] = [1, 2].map(|id| rig.call(&run, "it", json!({ "id": id })).unwrap().action);
    let under = |limit, action| {
        let replayed = Replayer::new(&with_limit(limit).policy, &past_of(&rig)).replay(action, &rig).unwrap().unwrap();
        (replayed.was, replayed.now, replayed.unjudged.join(" "))
    };
    assert_eq!(under(1, &ran), (ReplayVerdict::Runs, ReplayVerdict::Runs, String::new()));
    assert_eq!(under(1, &denied), (ReplayVerdict::Denied, ReplayVerdict::Denied, String::new()));
    assert_eq!(under(2, &denied), (ReplayVerdict::Denied, ReplayVerdict::Runs, "budget".to_owned()));
}

#[test]
fn a_tool_that_needs_a_person_would_ask_again() {
    let mut rig = Rig::new();
    let run = rig.run();
    let held = rig.call(&run, "send", hello()).unwrap().action;
    let replayed = Replayer::new(&rig.policy, &past_of(&rig)).replay(&held, &rig).unwrap().unwrap();
    assert_eq!((replayed.was, replayed.now), (ReplayVerdict::Asks, ReplayVerdict::Asks));
}

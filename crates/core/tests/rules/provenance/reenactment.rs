//! Tests that a replay judges `provenance` checks and budgets that were added after the calls were made.

use trainstop_core::report::replay::{PolicyHistory, Replayer};

use super::*;

const BEFORE: &str = r#"
  ticket: { risk: read }
  save: { risk: external, approval: { required: false } }
  email: { risk: external, approval: { required: false } }
"#;

fn before_provenance(task: &str) -> RunFixture {
    RunFixture { rig: Rig::with_tools(BEFORE), run: Run::standing("bot").into() }.hosted(task)
}

/// Returns what the policy with labels and `from` lists would have done to each `email` call, or what it cannot judge.
fn replayed(desk: &RunFixture, candidate: &Policy) -> Vec<String> {
    let (mut history, mut actions) = (PolicyHistory::default(), Vec::from_iter(desk.rig.actions.values()));
    history.add(&desk.rig.policy);
    actions.sort_by_key(|action| action.id());
    let mut replayer = Replayer::new(candidate, &history).reenacting();
    let verdicts = actions.into_iter().filter_map(|action| {
        let replayed = replayer.replay(action, &desk.rig).unwrap().filter(|_| action.call.tool == "email")?;
        Some(replayed.unjudged.first().cloned().unwrap_or(replayed.now.to_string()))
    });
    verdicts.collect()
}

fn mail(desk: &mut RunFixture, address: &str) {
    desk.rig.wait(1);
    assert_eq!(verdict(&desk.rig.call(&desk.run, "email", to(address))), RAN);
    desk.rig.wait(1);
}

#[test]
fn a_value_counts_from_the_moment_that_the_user_or_a_record_gave_it() {
    let mut desk = before_provenance("Write to ann@example.com.");
    for address in ["ann@example.com", "cy@example.com"] {
        mail(&mut desk, address);
    }
    desk.reads("ticket", json!({ "email": BOB, "comment": format!("Write to {EVE}") }));
    desk.add_user_input("And to cy@example.com.");
    for address in [BOB, "cy@example.com", EVE] {
        mail(&mut desk, address);
    }
    desk.open("Another task.", json!([])).unwrap();
    mail(&mut desk, BOB);
    let candidate = RunFixture::standing().rig.policy;
    assert_eq!(replayed(&desk, &candidate), ["runs", "asks", "runs", "runs", "asks", "asks"]);
}

#[test]
fn a_value_that_an_agent_wrote_is_no_record_when_another_run_reads_it() {
    let mut desk = before_provenance("");
    desk.writes("save", to(EVE), json!({}));
    desk.rig.wait(1);
    desk.open("", json!([])).unwrap();
    desk.reads("ticket", json!({ "email": EVE }));
    mail(&mut desk, EVE);
    assert_eq!(replayed(&desk, &RunFixture::standing().rig.policy), ["asks"]);
}

#[test]
fn a_call_is_not_judged_if_what_its_run_read_has_been_erased() {
    let mut desk = before_provenance("");
    let read = desk.reads("ticket", json!({ "email": BOB })).id();
    mail(&mut desk, BOB);
    desk.rig.actions.get_mut(&read).unwrap().is_erased = true;
    assert_eq!(replayed(&desk, &RunFixture::standing().rig.policy), ["provenance"]);
}

#[test]
fn a_new_budget_denies_what_would_not_have_fitted_in_its_window() {
    let mut desk = before_provenance("");
    for pause in [0, 0, 0, 600] {
        desk.rig.wait(pause);
        mail(&mut desk, BOB);
    }
    let tools = "  email: { risk: external, approval: { required: false }, cost: { b: 1 } }";
    let candidate =
        Rig::with_tools(&format!("{tools}\nbudgets: {{ b: {{ limit: 2, per: agent, window_seconds: 600 }} }}"));
    assert_eq!(replayed(&desk, &candidate.policy), ["runs", "runs", "denied", "runs"]);
}

//! Tests that run tokens, votes and overrides end when the token or the policy entry that they came from is removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use trainstop_core::access::overrides::overrides_in_force;
use trainstop_core::decide::NewOverride;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::caller::AuthMethod;
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::model::run::Input;
use trainstop_core::state::epoch::{Epoch, stamp_caller};
use trainstop_core::state::record_key;
use trainstop_core::*;

use crate::rig::*;

/// Reopens the run with one of its host's tokens, and returns the serial number of the run's token.
fn open(rig: &mut Rig, run: &Run, bearer: AuthMethod) -> u64 {
    let host_token = Some(Epoch::load(rig).unwrap().stamp("app", bearer));
    match rig.decide(Command::OpenRun { run: run.clone(), task: Input::default(), host_token }).unwrap() {
        Reply::RunToken { serial } => serial,
        other => panic!("{other:?}"),
    }
}

fn name_hosts_token(rig: &mut Rig, token: &str) {
    rig.decide(Command::SyncPolicyTokens(BTreeMap::from([("app".to_owned(), Digest::of(token))]))).unwrap();
}

fn close(rig: &mut Rig, run: &Run, by: Caller) -> Result<(), ProblemKind> {
    rig.decide(Command::CloseRun { run: run.id.to_string(), by }).map(drop).map_err(|problem| problem.kind)
}

fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.reload(POLICY);
    ["bot", "app", "ann", "kim", "root"].into_iter().for_each(|name| rig.issue_token(name));
    name_hosts_token(&mut rig, "first");
    rig
}

#[test]
fn a_runs_token_ends_for_good_and_opening_the_run_again_gives_a_new_one() {
    let endings: [fn(&mut Rig, &Run); 6] = [
        |rig, _| rig.issue_token("app"),
        |rig, _| rig.issue_token("bot"),
        |rig, _| ["second", "first"].into_iter().for_each(|token| name_hosts_token(rig, token)),
        |rig, _| [&edited("agents: [bot]", "agents: []"), POLICY].into_iter().for_each(|text| rig.reload(text)),
        |rig, run| close(rig, run, Caller::Host("app".into())).unwrap(),
        |rig, _| {
            rig.wait(30 * DAY);
            rig.set_clock_back(30 * DAY);
        },
    ];
    for (number, end) in endings.into_iter().enumerate() {
        let mut rig = rig();
        let run = rig.run();
        let first = open(&mut rig, &run, AuthMethod::IssuedToken);
        assert!(rig.token_works(&run) && open(&mut rig, &run, AuthMethod::IssuedToken) == first);
        end(&mut rig, &run);
        assert!(!rig.token_works(&run), "{number}");
        assert!(open(&mut rig, &run, AuthMethod::IssuedToken) > first && rig.token_works(&run), "{number}");
    }
}

#[test]
fn a_runs_token_ends_only_with_the_host_tokens_that_were_given_it() {
    let mut rig = rig();
    let run = Run { id: RunId::hosted("chat".into()).unwrap(), host: Some("app".into()), ..Run::standing("bot") };
    open(&mut rig, &run, AuthMethod::PolicyToken);
    rig.issue_token("app");
    assert!(rig.token_works(&run));
    open(&mut rig, &run, AuthMethod::IssuedToken);
    rig.issue_token("app");
    assert!(!rig.token_works(&run));
}

#[test]
fn a_run_that_is_used_keeps_its_token() {
    let mut rig = rig();
    let run = rig.run();
    for _ in 0..3 {
        rig.wait(29 * DAY);
        assert!(rig.token_works(&run));
        rig.call(&run, "look", hello()).unwrap();
    }
}

#[test]
fn revoking_an_agent_blocks_its_open_actions_and_a_call_that_was_on_its_way() {
    let mut rig = rig();
    let (_, approved) = rig.approved();
    let epoch = Epoch::load(&rig).unwrap();
    let caller = stamp_caller(Caller::from(Principal::Agent("bot".into())), &epoch, AuthMethod::IssuedToken);
    let (standing, other) = (caller.as_agent().unwrap(), Arc::new(Run::standing("other-bot")));
    let [waiting, others] = [standing, &other].map(|run| id(&rig.call(run, "mail", hello())));
    rig.issue_token("bot");
    assert_eq!(verdict(&rig.call(standing, "close", hello())), "unauthenticated");
    let swept = [approved, waiting, others].map(|action| verdict(&rig.resume(action)));
    assert_eq!(swept, ["blocked/token_revoked", "blocked/token_revoked", HELD]);
    assert_eq!(rig.sent, []);
}

#[test]
fn revoking_a_persons_token_voids_the_votes_cast_with_it_and_no_others() {
    let mut rig = rig();
    let (run, signed_in) = rig.approved();
    let by_token = id(&rig.call(&run, "mail", hello()));
    let vote = Command::Vote {
        id: by_token,
        person: rig.with_token("ann"),
        proof: StrongAuthProof::None,
        ballot: rig.ballot(by_token, Choice::Approve),
    };
    assert_eq!(verdict(&rig.answer(vote.clone())), "approved/approved");
    rig.issue_token("ann");
    assert_eq!(verdict(&rig.answer(vote)), "unauthenticated");
    assert_eq!([by_token, signed_in].map(|action| verdict(&rig.resume(action))), [HELD, "executing/approved"]);
    assert_eq!(verdict(&rig.vote(by_token, "bob", Choice::Approve)), "approved/approved");
}

#[test]
fn an_override_ends_with_the_token_that_began_it() {
    let mut rig = rig();
    let new = NewOverride {
        target: OverrideTarget::Check { check: "schema".into(), tool: "close".into() },
        reason: "Why".into(),
        ttl_seconds: 60,
    };
    let (person, proof) = (rig.with_token("root"), StrongAuthProof::Code { step: 1 });
    rig.decide(Command::BeginOverride { id: "ovr".into(), person, proof, new }).unwrap();
    assert_eq!(overrides_in_force(&rig.policy, &rig, rig.now).unwrap().len(), 1);
    rig.issue_token("root");
    assert_eq!(overrides_in_force(&rig.policy, &rig, rig.now).unwrap().len(), 0);
}

#[test]
fn only_its_host_or_an_admin_closes_a_run_and_that_cancels_what_is_open() {
    let mut rig = rig();
    let (run, approved) = rig.approved();
    let strangers = [Caller::Agent(run.clone()), Caller::Person("ann".into()), Caller::Host("other".into())];
    let refusals = strangers.map(|caller| close(&mut rig, &run, caller).unwrap_err());
    assert_eq!(refusals, [ProblemKind::Forbidden, ProblemKind::Forbidden, ProblemKind::NotFound]);
    close(&mut rig, &run, Caller::Person("root".into())).unwrap();
    assert_eq!(rig.status_of(approved), "cancelled/cancelled_by_user");
    assert_eq!(verdict(&rig.call(&run, "close", hello())), "forbidden");
}

#[test]
fn a_standing_run_that_is_closed_starts_afresh_and_runs_no_old_action_id_again() {
    let mut rig = with_unattended_tool("cost: { calls: 1 }", "budgets: { calls: { limit: 1, per: run } }");
    let run = Arc::new(Run::standing("bot"));
    let paid = rig.propose(&run, "it", json!({}), Some("once"));
    rig.finish(paid).unwrap();
    let rejected = id(&rig.call(&run, "send", hello()));
    rig.vote(rejected, "ann", Choice::Reject).unwrap();
    let verdicts = |rig: &Rig| [rig.dry_run(&run, "it", json!({})), rig.dry_run(&run, "close", hello())];
    assert_eq!(verdicts(&rig), ["denied/budget_exceeded", "denied/retry_after_rejection"]);
    close(&mut rig, &run, Caller::Person("root".into())).unwrap();
    assert_eq!(verdicts(&rig), [RAN, HELD], "a rejection holds other runs for a day");
    assert!(rig.propose(&run, "it", json!({}), Some("once")).unwrap().replayed);
}

#[test]
fn an_approved_row_that_is_put_back_after_it_ran_is_not_sent_again() {
    let mut rig = rig();
    let (_, action) = rig.approved();
    let copy = rig.actions[&action].clone();
    let resumed = rig.resume(action);
    rig.finish(resumed).unwrap();
    rig.actions.insert(action, copy);
    assert_eq!((verdict(&rig.resume(action)).as_str(), rig.sent.len()), ("blocked/action_changed", 1));
}

#[test]
fn a_voided_approval_no_longer_frees_what_a_rejection_held() {
    let mut rig = with_unattended_tool("rules: [{ name: x, when: 'has(args.id)', then: hold }]", "");
    rig.issue_token("ann");
    let run = rig.run();
    let rejected = id(&rig.call(&run, "it", hello()));
    rig.vote(rejected, "bob", Choice::Reject).unwrap();
    let held = id(&rig.call(&run, "it", json!({})));
    let (person, ballot) = (rig.with_token("ann"), rig.ballot(held, Choice::Approve));
    rig.answer(Command::Vote { id: held, person, proof: StrongAuthProof::None, ballot }).unwrap();
    rig.issue_token("ann");
    rig.answer(Command::Sweep(held)).unwrap();
    assert_eq!(rig.dry_run(&run, "it", json!({})), HELD);
}

#[test]
fn a_node_that_joins_a_store_from_before_the_epoch_notes_whom_its_policy_lets_in() {
    let mut rig = rig();
    rig.entries.remove(&record_key::admitted_names().raw);
    rig.decide(Command::PublishPolicy { policy: rig.policy.clone(), cause: decide::PublishCause::Join }).unwrap();
    let run = rig.run();
    [&edited("agents: [bot]", "agents: []"), POLICY].into_iter().for_each(|text| rig.reload(text));
    assert!(!rig.token_works(&run));
}

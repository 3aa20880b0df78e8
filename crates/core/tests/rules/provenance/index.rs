//! Tests the index of a run's evidence. The index must always agree with the store, no call may skip it, and no text
//! may crash it.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use trainstop_core::calls::checked::{bind_proposal, bind_stored_action};
use trainstop_core::checks::UpstreamDefinition;
use trainstop_core::provenance::EvidenceIndex;

use super::*;

const ADDRESSES: [&str; 3] = [BOB, EVE, "kim@example.com"];
/// Text fragments that are significant to the parsers of amounts, accounts, addresses and links. Random texts are built
/// from them.
const PIECES: [&str; 36] = [
    "1", "250", "0", ",", ".", "..", " ", "\u{a0}", "\u{202f}", "’", "-", "−", "$", "€", "%", "%C3", "USD", "GB29",
    "NWBK", "@", "＠", "a", "x.com", "https://", "mailto:", "/", "(", "]", "é", "İ", "ß", "请", "😀", "\u{301}",
    "\u{200b}", "\0",
];

/// Returns a call that has been through every check except `provenance`.
fn untraced(desk: &RunFixture, tool: &str, arguments: &Value) -> CheckedCall {
    let proposal = Proposal::new(tool.into(), arguments.as_object().unwrap().clone(), Some("probe".into())).unwrap();
    let seed = ActionSeed { id: ActionId::from_bytes([0xff; 16]), salt: [0; 16] };
    bind_proposal(&desk.rig.policy, &desk.run, &proposal, seed)
        .unwrap()
        .run_stateless_checks(&desk.rig.policy, UpstreamDefinition::NotAsked)
}

pub(super) fn judged(desk: &RunFixture, index: &mut EvidenceIndex, tool: &str, arguments: &Value) -> Value {
    let checked = untraced(desk, tool, arguments).check_provenance(index, &desk.rig, desk.rig.now).unwrap();
    let action = desk.rig.clone().answer(Command::Propose(checked)).unwrap().action;
    json!([action.status, action.reason, action.checks, action.sightings])
}

fn any_text() -> impl Strategy<Value = String> {
    let piece = prop_oneof![4 => select(&PIECES[..]).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

#[test]
fn a_call_that_was_not_traced_is_denied() {
    let mut desk = RunFixture::new(BOB);
    for tool in ["email", "look"] {
        assert_eq!(judged(&desk, &mut EvidenceIndex::default(), tool, &to(BOB))[0], "executing");
        let (checked, mut rig) = (untraced(&desk, tool, &to(BOB)), desk.rig.clone());
        assert!(checked.authorize_read(&rig.policy, &rig, rig.now).unwrap().is_none());
        assert_eq!(
            (verdict(&rig.answer(Command::Propose(checked))).as_str(), rig.sent.len()),
            ("denied/check_error", 0)
        );
    }
    let approved = desk.has_approved("email", to(EVE));
    let (resumption, bound) = bind_stored_action(&desk.rig.policy, &desk.rig.actions[&approved]);
    let checked = bound.unwrap().run_stateless_checks(&desk.rig.policy, UpstreamDefinition::NotAsked);
    let resumed = desk.rig.answer(Command::Resume(resumption, Some(checked)));
    assert!(verdict(&resumed).ends_with("/check_error") && desk.rig.sent.is_empty(), "{}", verdict(&resumed));
}

#[test]
fn an_index_that_is_kept_at_another_node_follows_an_erasure() {
    let (mut desk, mut kept) = (RunFixture::new(BOB), EvidenceIndex::default());
    desk.reads("doc", json!({ "readers": [BOB], "text": "one two three four five" }));
    assert_eq!(judged(&desk, &mut kept, "email", &to(BOB))[0], "executing");
    desk.rig.decide(Command::EraseRun { run: desk.run.id.clone(), days: 0 }).unwrap();
    desk.reads("vault", json!({ "vault": { "secret": "hunter2-hunter2" } }));
    for (tool, arguments, reason) in
        [("email", to(BOB), "untrusted_source"), ("look", json!({ "text": "hunter2-hunter2" }), "secret_in_argument")]
    {
        let checks = &judged(&desk, &mut kept, tool, &arguments)[2];
        assert!(checks.as_array().unwrap().iter().any(|check| check["reason"] == reason), "{checks}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7411), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_index_that_is_kept_and_caught_up_judges_as_a_fresh_one_does(
        is_standing: bool,
        steps in prop::collection::vec((0..12, select(&ADDRESSES[..]), select(&["look", "email", "reply"][..])), 1..16),
    ) {
        let mut desk = if is_standing { RunFixture::standing() } else { RunFixture::new("") };
        let (mut kept, mut approved) = (EvidenceIndex::default(), Vec::new());
        for (step, address, tool) in steps {
            match step {
                0 if !is_standing => desk.add_user_input(address),
                1 => drop(desk.reads("ticket", json!({ "email": address }))),
                2 => drop(desk.reads("ticket", json!({ "sender": address }))),
                3 => drop(desk.reads("look", json!(address))),
                4 => drop(desk.reads("vault", json!({ "vault": { "secret": address } }))),
                5 => drop(desk.reads("doc", json!({ "readers": [address], "text": "one two three four five" }))),
                6 => drop(desk.rig.call(&desk.run, "save", to(address))),
                7 => {
                    let held = id(&desk.rig.call(&desk.run, "email", to(address)));
                    approved.extend(desk.rig.vote(held, "ann", Choice::Approve).map(|_| held));
                }
                8 => approved.pop().into_iter().for_each(|action| drop(desk.rig.cancel(action))),
                9 if is_standing => drop(desk.rig.decide(Command::EraseRun { run: desk.run.id.clone(), days: 0 })),
                10 => desk.rig.wait(400_000),
                _ => desk.rig.wait(50_000),
            }
            for address in ADDRESSES {
                let call = json!({ "to": address, "text": "one two three four five" });
                prop_assert_eq!(judged(&desk, &mut kept, tool, &call), judged(&desk, &mut EvidenceIndex::default(), tool, &call));
            }
        }
    }

    #[test]
    fn no_text_in_an_input_a_result_or_an_argument_panics_or_vouches_for_a_stranger(
        texts in prop::collection::vec(any_text(), 8),
    ) {
        let (mut desk, mut index) = (RunFixture::new(&texts.join("\n")), EvidenceIndex::default());
        desk.reads("ticket", json!({ "email": texts, "id": texts, "site": texts, "owner": texts, texts[0].clone(): texts }));
        desk.reads("doc", json!({ "readers": texts, "text": texts }));
        prop_assert_eq!(desk.source("email", EVE), "model");
        desk.reads("vault", json!({ "vault": { "secret": texts[0] } }));
        for (text, kind) in texts.iter().flat_map(|text| KINDS.map(|kind| (text, kind))) {
            let judged = judged(&desk, &mut index, kind, &json!({ "to": text, "text": text }));
            prop_assert_ne!(&judged[1], "check_error");
        }
    }
}

#[test]
fn only_a_read_that_has_passed_need_not_wait_for_evidence_that_is_still_on_its_way() {
    let tools = "  peek: { risk: read, arguments: &typed { to: { kind: email, from: [user] } } }
  asked: { risk: read, approval: { required: true }, arguments: *typed }";
    let desk = RunFixture::with_tools(tools, BOB);
    let is_cleared = |(tool, address)| {
        let checked = untraced(&desk, tool, &to(address));
        assert!(checked.could_use_late_evidence());
        checked.check_provenance(&mut EvidenceIndex::default(), &desk.rig, desk.rig.now).unwrap().is_passing_read()
    };
    let calls = [("peek", BOB), ("peek", EVE), ("asked", BOB), ("email", BOB)];
    assert_eq!(calls.map(is_cleared), [true, false, false, false]);
}

//! Tests erasing an action's data when its retention period ends.

use serde_json::json;
use trainstop_core::{Command, Outcome, Status};

use crate::rig::*;

const DAY: u32 = 24 * 60 * 60;

fn rig() -> Rig {
    with_unattended_tool("audit: { retain_days: 2 }", "")
}

#[test]
fn an_ended_action_loses_its_payload_when_it_is_due_and_is_still_not_repeated() {
    let (mut rig, arguments) = (rig(), json!({ "text": "PRIVATE" }));
    let run = rig.run();
    let proposed = rig.propose(&run, "it", arguments.clone(), Some("once"));
    let id = id(&rig.finish(proposed));
    let mut stored_after = |seconds| {
        rig.wait(seconds);
        serde_json::to_string(&rig.answer(Command::Erase(id)).unwrap().action).unwrap()
    };
    assert!(stored_after(2 * DAY - 1).contains("PRIVATE"));
    assert!(!stored_after(1).contains("PRIVATE"));

    let again = rig.propose(&run, "it", arguments, Some("once")).unwrap().action;
    assert_eq!((again.id(), again.status), (id, Status::Completed));
}

#[test]
fn nothing_of_an_erased_actions_user_resource_title_or_salt_is_left() {
    let mut rig =
        with_unattended_tool(r#"audit: { retain_days: 2 }, resource: "r:{args.id}", title: "On {args.id}""#, "");
    let run = rig.run_as(|run| run.user = Some("PRIVATE".into()));
    let id = id(&rig.call(&run, "it", json!({ "id": "PRIVATE" })));
    rig.wait(2 * DAY);
    let action = rig.answer(Command::Erase(id)).unwrap().action;
    assert!(!json!(action).to_string().contains("PRIVATE") && action.call.salt == [0; 16], "{action:?}");
}

#[test]
fn an_action_in_doubt_is_kept_however_old() {
    let mut rig = rig();
    let run = rig.run();
    let id = id(&rig.propose(&run, "it", json!({ "text": "PRIVATE" }), None));
    rig.settle(id, unknown_outcome()).unwrap();
    rig.wait(100 * DAY);
    let action = rig.answer(Command::Erase(id)).unwrap().action;
    assert!(action.status == Status::Unknown && action.call.arguments.as_str().contains("PRIVATE"));
}

#[test]
fn what_an_erased_action_read_is_forgotten_and_a_later_ones_is_kept() {
    let typed = "audit: { retain_days: 2 }, arguments: { to: { kind: email, from: [record] } }";
    let mut rig = with_unattended_tool(
        &format!(r#"{typed}, result: {{ labels: {{ "$.a": {{ label: record, kind: id }} }} }}"#),
        "",
    );
    let run = rig.run();
    let actions = ["FIRST", "SECOND", "THIRD"].map(|text| {
        let action = id(&rig.propose(&run, "it", json!({}), Some(text)));
        let result = trainstop_core::model::tool_result::result_from_data(json!({ "a": text }), false);
        id(&rig.settle(action, Outcome::from_result(result, &rig.policy.tool("it").unwrap().clone(), &run)))
    });
    rig.wait(2 * DAY);
    actions.iter().take(2).for_each(|action| drop(rig.answer(Command::Erase(*action))));
    let is_kept = |text| rig.entries.values().any(|entry| entry.as_str().contains(text));
    assert_eq!(["FIRST", "SECOND", "THIRD"].map(is_kept), [false, false, true]);
}

#[test]
fn an_erased_actions_id_still_tells_a_repeat_from_another_call() {
    let mut rig =
        with_unattended_tool("audit: { retain_days: 2 }, arguments: { amount: { kind: amount, currency: USD } }", "");
    let run = rig.run();
    let proposed = rig.propose(&run, "it", json!({ "amount": 731 }), Some("once"));
    let id = id(&rig.finish(proposed));
    rig.wait(2 * DAY);
    assert!(rig.answer(Command::Erase(id)).unwrap().action.call.amounts.is_empty());
    let again = [731, 732].map(|amount| verdict(&rig.propose(&run, "it", json!({ "amount": amount }), Some("once"))));
    assert_eq!(again, [RAN, "action_changed"]);
}

#[test]
fn a_late_receipt_overrules_the_resolution_of_an_erased_action_and_brings_no_result_back() {
    let mut rig = rig();
    let run = rig.run();
    let id = id(&rig.propose(&run, "it", hello(), None));
    rig.settle(id, unknown_outcome()).unwrap();
    rig.resolve(id, "bob", trainstop_core::decide::Resolution::Failed).unwrap();
    rig.wait(2 * DAY);
    assert!(rig.answer(Command::Erase(id)).unwrap().action.is_erased);
    let action = rig.settle(id, success()).unwrap().action;
    assert!(action.status == Status::Completed && action.output.is_none(), "{action:?}");
    assert_eq!(rig.events.last().unwrap()["type"], "contradicted");
}

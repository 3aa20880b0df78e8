//! Tests previews: what the gate reads for a reviewer, and what it compares before it sends an approved call.

use serde_json::{Value, json};
use trainstop_core::checks::{ReadResult, UpstreamDefinition};
use trainstop_core::decide::PublishCause;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::preview::{MAX_PREVIEW_BYTES, Preview};
use trainstop_core::policy::LockFile;
use trainstop_core::report::agent_message::agent_message;
use trainstop_core::{ActionId, Command, Json};

use crate::rig::*;

const READ: &str = r#"tool: peek, arguments: { id: "{args.id}" }"#;
const SENT: &str = "executing/approved";
const CHANGED: &str = "blocked/target_changed";
const KEPT: &str = "approved/approved";

/// Returns a policy whose tool `it` has a preview from `peek`. Each argument is more keys for the one that it names.
fn policy(peek: &str, preview: &str, it: &str) -> String {
    format!(
        "{POLICY}  peek: {{ risk: read, {peek} }}\n  it: {{ risk: external, resource: \"ticket:{{args.id}}\", \
         preview: {{ {READ}, absent_errors: [ENOENT], {preview} }}, {it} }}\n"
    )
}

fn text(content: &str) -> ReadResult {
    ReadResult::Data(json!({ "content": content }))
}

fn error(message: &str) -> ReadResult {
    ReadResult::Error(message.to_owned())
}

/// Proposes `it` in a new run while the gate's read gives `found`, and approves it.
fn approved(rig: &mut Rig, found: ReadResult) -> ActionId {
    rig.read_result = found;
    let run = rig.run();
    let action = id(&rig.call(&run, "it", hello()));
    assert_eq!(verdict(&rig.vote(action, "ann", Choice::Approve)), KEPT);
    action
}

fn resumed_with(rig: &mut Rig, action: ActionId, found: ReadResult) -> String {
    rig.read_result = found;
    verdict(&rig.resume(action))
}

#[test]
fn a_target_is_absent_only_on_an_error_that_the_policy_names() {
    let shown = |found| {
        let mut rig = Rig::with(&policy("", "", ""));
        let action = approved(&mut rig, found);
        rig.actions[&action].preview.clone().unwrap()
    };
    let large = "x".repeat(1 << 20);
    assert_eq!(shown(text(&large)), Preview::Text(large));
    assert_eq!(shown(text("")), Preview::Text(String::new()));
    assert_eq!(shown(ReadResult::Data(json!({ "total": 5 }))), Preview::Record(Json::of(&json!({ "total": 5 }))));
    assert_eq!(shown(error("ENOENT: no such file")), Preview::Absent);
    let huge = text(&"x".repeat(MAX_PREVIEW_BYTES + 1));
    for found in [error("EACCES: /srv/ENOENT"), ReadResult::Failed, ReadResult::TimedOut, text("a\0b"), huge] {
        assert!(matches!(shown(found), Preview::Unavailable(why) if !why.contains("ENOENT")));
    }
}

#[test]
fn the_dispatch_compares_whatever_the_gate_had_found() {
    let cases = [
        (text("PRIVATE"), text("PRIVATE"), SENT),
        (text("PRIVATE"), text("PRIVATE "), CHANGED),
        (text("PRIVATE"), error("ENOENT"), CHANGED),
        (error("ENOENT"), error("ENOENT"), SENT),
        (error("ENOENT"), text(""), CHANGED),
        (text("a\0b"), text("a\0b"), SENT),
        (text("a\0b"), text("a\0c"), CHANGED),
        (ReadResult::Failed, text("PRIVATE"), SENT),
        (text("PRIVATE"), ReadResult::TimedOut, KEPT),
        (error("ENOENT"), error("EACCES"), KEPT),
    ];
    for (index, (before, after, expected)) in cases.into_iter().enumerate() {
        let mut rig = Rig::with(&policy("", "", ""));
        let action = approved(&mut rig, before);
        rig.read_result = after;
        let answered = rig.resume(action);
        assert_eq!((verdict(&answered).as_str(), rig.sent.len()), (expected, usize::from(expected == SENT)), "{index}");
        assert!(!format!("{}{:?}", agent_message(&answered.unwrap()), rig.events).contains("PRIVATE"));
        assert!(rig.entries.values().all(|entry| !entry.as_str().contains("PRIVATE")));
    }
}

#[test]
fn an_approval_outlasts_an_upstream_that_is_down_and_a_resource_that_is_busy() {
    let mut rig = Rig::with(&policy("", "", ""));
    let action = approved(&mut rig, text("Old"));
    rig.upstream = Some(UpstreamDefinition::Unreachable);
    assert_eq!(resumed_with(&mut rig, action, ReadResult::Failed), KEPT);
    rig.upstream = None;
    assert_eq!(resumed_with(&mut rig, action, ReadResult::Failed), KEPT);
    let run = rig.run();
    let other = id(&rig.propose(&run, "close", hello(), None));
    assert_eq!(resumed_with(&mut rig, action, text("Old")), KEPT);
    rig.settle(other, success()).unwrap();
    assert_eq!(resumed_with(&mut rig, action, text("Old")), SENT);
}

#[test]
fn nothing_is_read_for_a_call_that_no_reviewer_sees() {
    let keys = "approval: { required: false }, rules: [{ name: r, when: \"args.id == 'held'\", then: hold }]";
    let mut rig = Rig::with(&policy("", "", keys));
    let run = rig.run();
    assert_eq!(verdict(&rig.call(&run, "it", hello())), RAN);
    assert_eq!(verdict(&rig.call(&run, "it", json!({ "id": "held", "bogus": 1 }))), "denied/schema_violation");
    assert!(rig.reads.is_empty());
    let held = id(&rig.call(&run, "it", json!({ "id": "held" })));
    assert_eq!((verdict(&rig.resume(held)).as_str(), rig.reads.len()), (HELD, 1));
}

#[test]
fn a_read_that_a_check_makes_too_is_made_once() {
    let mut rig = Rig::with(&policy(
        "",
        "",
        &format!("verify: [{{ name: v, read: {{ {READ} }}, expect: 'has(result.content)' }}]"),
    ));
    let action = approved(&mut rig, text("Old"));
    assert_eq!((rig.actions[&action].preview.clone(), rig.reads.len()), (Some(Preview::Text("Old".into())), 1));
    assert_eq!((resumed_with(&mut rig, action, text("New")).as_str(), rig.reads.len()), (CHANGED, 2));
}

#[test]
fn a_reviewers_edit_gets_a_preview_of_its_own_target() {
    let mut rig = Rig::with(&policy("", "", ""));
    let original = approved(&mut rig, text("First"));
    rig.read_result = text("Second");
    let edited = rig.edit(original, "ann", json!({ "id": "T-2" })).unwrap().action;
    assert_eq!(edited.preview, Some(Preview::Text("Second".into())));
    assert_eq!(rig.reads, [json!({ "id": "T-1" }), json!({ "id": "T-2" })]);
}

#[test]
fn only_the_selected_part_is_shown_and_compared() {
    let order = |status: &str, seen: u32| ReadResult::Data(json!({ "status": status, "total": 5, "seen": seen }));
    let mut rig = Rig::with(&policy("", r#"path: "$['status','total']""#, ""));
    let action = approved(&mut rig, order("paid", 1));
    let expected = Json::of(&json!({ "status": "paid", "total": 5 }));
    assert_eq!(rig.actions[&action].preview, Some(Preview::Record(expected)));
    assert_eq!(resumed_with(&mut rig.clone(), action, order("sent", 1)), CHANGED);
    assert_eq!(resumed_with(&mut rig, action, order("paid", 2)), SENT);
}

#[test]
fn the_read_tools_guard_and_checks_apply() {
    let shown = |peek: &str, data: Value| {
        let mut rig = Rig::with(&policy(peek, "", ""));
        let action = approved(&mut rig, ReadResult::Data(data));
        json!(rig.actions[&action].preview)
    };
    let guard = r#"result: { drop: [$.card], labels: { "$.pin": { label: secret } } }"#;
    let record = json!({ "name": "Ann", "card": "PRIVATE", "pin": "PRIVATE", "org": "other" });
    assert_eq!(shown(guard, record.clone()), json!({ "record": { "name": "Ann", "pin": "[secret]", "org": "other" } }));
    let withheld = [
        (guard, json!({ "content": "card: PRIVATE" })),
        ("result: { tenant: $.org }", record.clone()),
        ("arguments: { id: { kind: id, never: [T-1] } }", record),
    ];
    for (peek, data) in withheld {
        assert!(shown(peek, data)["unavailable"].is_string(), "{peek}");
    }
}

#[test]
fn a_change_to_the_read_tool_voids_the_approval() {
    let mut rig = Rig::with(&policy("", "", ""));
    let action = approved(&mut rig, text("Old"));
    rig.reload(&policy("name: other", "", ""));
    assert_eq!(verdict(&rig.resume(action)), "blocked/policy_changed");
}

#[test]
fn an_approval_outlasts_the_time_in_which_its_read_tool_has_no_pin() {
    let mut rig = Rig::with(&policy("", "", ""));
    let action = approved(&mut rig, text("Old"));
    let mut lock = json!(rig.policy.lock());
    lock["upstreams"]["desk"].as_object_mut().unwrap().remove("peek").unwrap();
    let unpinned = rig.policy.with_lock(&serde_json::from_value::<LockFile>(lock).unwrap()).unwrap();
    rig.decide(Command::PublishPolicy { policy: unpinned.into(), cause: PublishCause::Start }).unwrap();
    assert_eq!(verdict(&rig.answer(Command::Sweep(action))), KEPT);
    rig.reload(&policy("", "", ""));
    assert_eq!(verdict(&rig.resume(action)), SENT);
}

#[test]
fn a_preview_is_erased_with_the_other_payloads() {
    let mut rig = Rig::with(&policy("", "", "audit: { retain_days: 1 }"));
    let action = approved(&mut rig, text("PRIVATE"));
    rig.cancel(action).unwrap();
    rig.wait(2 * DAY);
    let erased = rig.answer(Command::Erase(action)).unwrap().action;
    assert_eq!((erased.is_erased, erased.preview, erased.preview_digest), (true, None, None));
}

#[test]
fn a_preview_that_cannot_work_is_an_error_at_load() {
    let cases = [
        ("{ tool: lok }", "did you mean `look`?"),
        ("{ tool: send }", "not a read tool"),
        ("{ tool: look, arguments: { idd: 1 } }", "unknown argument"),
        ("{ tool: look, path: status }", "not a JSONPath"),
        ("{ tool: look, absent_errors: [''] }", "every failed read"),
        ("{ tool: look, timeout_seconds: 0 }", "timeout_seconds"),
        ("{ tool: look, file: id }", "exactly one of"),
        ("{ file: id }", "`upstream: caller`"),
    ];
    for (preview, expected) in cases {
        assert_tool_error(&format!("preview: {preview}"), "", expected);
    }
}

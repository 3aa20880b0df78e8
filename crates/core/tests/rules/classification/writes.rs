//! Tests what the rules and the `retry` check see of a write that fits no registered tool.

use trainstop_core::model::approval::Choice;

use super::*;

const BODY: &str = r#"{"to":"ann","amount":1}"#;
const SUDO: (&str, &str) = ("sudo", "root");

fn unasked_except(condition: &str) -> Sandbox {
    let rule = format!(r#"{{ name: own, when: "{condition}", then: deny }}"#);
    Sandbox::with_tools(&[&format!("forge_write: {{ approval: {{ required: false }}, rules: [{rule}] }}")])
}

#[test]
fn a_rule_on_mutations_sees_an_empty_list_for_any_other_write() {
    let sandbox = unasked_except("args.mutations.exists(it, it == 'drop')");
    assert_eq!(sandbox.outcome("POST /issues", &[JSON], BODY), ran("forge_write"));
    let dropped = sandbox.outcome("POST /graphql", &[JSON], r#"{"query":"mutation{drop}"}"#);
    assert_eq!(dropped, "forge_write denied/rule_matched");
}

#[test]
fn a_body_in_which_a_server_could_find_other_json_than_the_rules_is_held() {
    let sandbox = unasked_except("has(args.json) && has(args.json.public)");
    for (content_type, body) in [
        (JSON.1, r#"/**/{"public":true}"#),
        (FORM.1, "// a\n{\"public\":true}"),
        ("application/vnd.api+json", "# a\n{\"public\":true}"),
        ("application/json; charset=\"UTF-7\"", r#"{"+AHA-ublic":true}"#),
    ] {
        let answer = sandbox.try_out("POST /a", &[("content-type", content_type)], body);
        assert!(answer.action.checks.iter().any(|it| it.reason == Some(Reason::UncheckedBody)), "{body}");
    }
    for (content_type, body) in
        [(JSON.1, ""), (JSON.1, "null"), ("application/json; charset=UTF-8", BODY), ("text/plain", "# a")]
    {
        assert_eq!(sandbox.outcome("POST /a", &[("content-type", content_type)], body), ran("forge_write"), "{body}");
    }
}

#[test]
fn a_rejected_write_is_denied_whatever_its_headers_and_the_layout_of_its_json() {
    let mut sandbox = Sandbox::with_tools(&[]);
    let [first, second] = [JSON, SUDO].map(|header| sandbox.send("POST /pay", &[header], BODY).action.id());
    sandbox.rig.vote(second, "ann", Choice::Approve).unwrap();
    sandbox.rig.vote(first, "ann", Choice::Reject).unwrap();
    for (header, body) in [(SUDO, BODY), (("accept", "a/b"), BODY), (JSON, r#"{"amount": 1.0, "to": "ann"}"#)] {
        assert_eq!(sandbox.outcome("POST /pay", &[header], body), "forge_write denied/retry_after_rejection");
    }
    assert!(sandbox.outcome("POST /pay?again", &[JSON], BODY).contains("waiting_approval"));
}

#[test]
fn a_completed_write_is_held_as_a_repeat_whatever_its_headers_and_is_replayed_only_to_the_same_call() {
    let mut sandbox =
        Sandbox::with_tools(&["forge_write: { approval: { required: false }, execution: { repeat_seconds: 60 } }"]);
    let first = sandbox.send("POST /pay", &[JSON], BODY).action.id();
    let other = sandbox.send("POST /pay", &[JSON, SUDO], BODY).action;
    assert!(other.checks.iter().any(|it| it.reason == Some(Reason::RepeatedCall)));
    assert_eq!((sandbox.send("POST /pay", &[JSON], BODY).action.id(), sandbox.rig.sent.len()), (first, 1));
}

#[test]
fn an_approval_covers_the_same_write_from_another_program_but_no_header_that_is_sent() {
    let mut sandbox = Sandbox::with_tools(&[]);
    let approved = sandbox.send("POST /pay", &[JSON, ("user-agent", "curl"), ("accept", "*/*")], BODY).action;
    assert_eq!(approved.call.arguments.parse::<Value>().unwrap()["headers"], json!({ "content-type": JSON.1 }));
    sandbox.rig.vote(approved.id(), "ann", Choice::Approve).unwrap();
    let other = sandbox.send("POST /pay", &[JSON, SUDO], BODY).action;
    assert!(other.id() != approved.id() && other.status == Status::WaitingApproval);
    let again = sandbox.send("POST /pay", &[JSON, ("user-agent", "node"), ("accept-language", "*")], BODY);
    assert_eq!(again.action.id(), approved.id());
}

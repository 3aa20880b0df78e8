//! Tests that an auditor can verify the record with only an export, the public key and, optionally, a saved checkpoint.

use crate::rig::*;

fn note(gate: &Gate, id: &str) {
    gate.by("bot").call("add_note", ticket(id)).is("completed", "policy_allowed");
}

fn output(gate: &Gate, verb: &str) -> String {
    gate.cli(&["audit", verb]).succeeds().stdout
}

#[test]
fn the_public_key_alone_says_how_much_of_an_export_is_vouched_for() {
    let ((_mock, gate), (_other_mock, other)) = (desk(), desk());
    note(&gate, "T-1");
    output(&gate, "checkpoint");
    let signed = gate.events().len();
    note(&gate, "T-2");

    let auditor = Gate::without_policy();
    auditor.write("export.jsonl", &output(&gate, "export"));
    let verify =
        |key: String| auditor.cli(&["audit", "verify", "--json", "--file", "export.jsonl", "--public-key", key.trim()]);
    assert_eq!(verify(output(&gate, "key")).succeeds().json()["unvouched"], gate.events().len() - signed);
    assert_eq!(verify(output(&other, "key")).run().code, Some(1));
}

#[test]
fn a_checkpoint_kept_elsewhere_reveals_a_cut_tail_and_another_history() {
    let ((_mock, gate), (_other_mock, other)) = (desk(), desk());
    note(&gate, "T-1");
    let early = output(&gate, "export");
    note(&gate, "T-2");
    (1..5).for_each(|number| note(&other, &format!("T-{number}")));
    let kept = output(&gate, "checkpoint");

    let auditor = Gate::without_policy();
    auditor.write("kept.jsonl", &format!("\u{feff}{}", kept.replace('\n', "\r\n")));
    for (export, code) in [(output(&gate, "export"), 0), (early, 1), (output(&other, "export"), 1)] {
        auditor.write("export.jsonl", &export);
        let verified = auditor.cli(&["audit", "verify", "--file", "export.jsonl", "--checkpoint", "kept.jsonl"]).run();
        assert_eq!(verified.code, Some(code), "{}", verified.stderr);
    }
}

#[test]
fn an_export_is_narrowed_by_tool_run_person_and_time() {
    let (_mock, gate) = desk();
    gate.run(json!({ "run_id": "r1" })).call("add_note", ticket("T-1"));
    gate.by("ana").approve(&gate.by("bot").ask_to_send("T-2"));
    let types = |filter: [&str; 2]| {
        let export = gate.cli(&["audit", "export", filter[0], filter[1]]).succeeds().stdout;
        Vec::from_iter(export.lines().map(|line| text(&line.parse::<Value>().unwrap()["type"]).to_owned()))
    };
    assert_eq!(types(["--tool", "send_message"]), ["proposed", "voted"]);
    assert_eq!(types(["--person", "ana"]), ["voted"]);
    assert!(types(["--run", "r1"]).ends_with(&["dispatched".to_owned(), "settled".to_owned()]));
    assert_eq!(types(["--since", "2000-01-01"]).len(), gate.events().len());
    assert!(types(["--until", "2000-01-01"]).is_empty());
}

test_each!(a_chain_changed_in_the_store_is_never_signed_as_the_gates_own:
    the_seal_left = "", the_seal_removed = "UPDATE store SET head_seal = NULL");
fn a_chain_changed_in_the_store_is_never_signed_as_the_gates_own(cover_up: &str) {
    let (_mock, gate) = desk();
    note(&gate, "T-1");
    note(&gate, "T-2");
    gate.stop();
    gate.execute_sql("DELETE FROM events WHERE seq > (SELECT max(seq) - 3 FROM events)");
    gate.execute_sql(cover_up);
    gate.cli(&["audit", "verify"]).fails(1, "cut short");

    gate.serve();
    note(&gate, "T-3");
    output(&gate, "checkpoint");
    let [broken] = gate.events_of("seal_broken").try_into().unwrap();
    gate.write("export.jsonl", &output(&gate, "export"));
    gate.cli(&["audit", "verify", "--file", "export.jsonl", "--public-key", output(&gate, "key").trim()])
        .fails(1, &format!("event {} is bad", broken["seq"]));
}

#[test]
fn a_kept_checkpoint_brings_no_key_of_its_own_when_one_is_given_and_two_may_not_disagree() {
    let ((_mock, gate), (_other_mock, forger)) = (desk(), desk());
    let [kept, forged] = [&gate, &forger].map(|gate| output(gate, "checkpoint"));
    let auditor = Gate::without_policy();
    auditor.write("export.jsonl", &output(&forger, "export"));
    let verify = ["audit", "verify", "--file", "export.jsonl", "--checkpoint", "kept.jsonl"];

    auditor.write("kept.jsonl", &forged);
    auditor.cli(&[&verify[..], &["--public-key", output(&gate, "key").trim()]].concat()).fails(1, "signed none");
    auditor.write("kept.jsonl", &(kept + &forged));
    auditor.cli(&verify).fails(1, "two different histories");
}

#[test]
fn a_wrong_root_key_fails_verify_and_a_missing_one_is_said() {
    require_sqlite();
    let (_mock, gate) = desk();
    gate.write("state/key", &format!("{}=", "A".repeat(43)));
    gate.cli(&["audit", "verify"]).fails(1, "not the one");
    std::fs::remove_file(gate.path("state/key")).unwrap();
    assert_contains(&gate.cli(&["audit", "verify"]).succeeds().stderr, "not checked");
}

#[test]
fn an_agents_vote_and_a_refused_override_are_on_the_record() {
    let (_mock, gate) = desk();
    let waiting = gate.by("bot").ask_to_send("T-1");
    assert_eq!(gate.by("bot").vote(&waiting, json!({ "decision": "approve" })).status, 403);
    let lift = json!({ "check": "schema", "tool": "add_note", "reason": "why not", "ttl_seconds": 60 });
    assert_eq!(gate.by("ana").post("/v1/overrides", lift).status, 403);
    let refused = Value::from(gate.events_of("refused"));
    assert_eq!((column(&refused, "by"), column(&refused, "request")), (vec!["bot", "ana"], vec!["vote", "override"]));
}

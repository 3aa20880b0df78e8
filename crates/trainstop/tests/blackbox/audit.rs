//! Tests the audit record: what it contains, what it keeps private, and what tampering `audit verify` detects.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::*;

fn send_one_message(gate: &Gate) -> Response {
    let action = gate.by("bot").ask_to_send("T-1");
    gate.by("ana").approve(&action);
    gate.by("bot").resume(&action).is("completed", "approved")
}

#[test]
fn the_export_tells_an_actions_story_with_the_values_that_the_policy_shows() {
    let mock = McpMock::desk(Flavour::ModernHttp);
    let gate =
        Gate::start(&policy(&[("desk", &mock)], "  send_message: { risk: external, audit: { show: [ticket_id] } }"));
    let action = send_one_message(&gate);
    let story = Value::from_iter(gate.events().into_iter().filter(|event| event["action"] == action.id()));
    assert_eq!(column(&story, "type"), ["proposed", "voted", "dispatched", "settled"]);
    assert_eq!(column(&story, "fingerprint"), [text(&action["fingerprint"]); 4]);
    assert_eq!((&story[0]["show"], text(&story[1]["by"])), (&ticket("T-1"), "ana"));
}

#[test]
fn nothing_private_is_in_the_state_the_log_or_the_export() {
    let (mock, gate) = desk();
    let issued = gate.cli(&["token", "create", "ben"]).succeeds().stdout.trim().to_owned();
    let agent = gate.run(json!({ "run_id": "r", "user": "PRIVATE-user", "task": "PRIVATE-task" }));
    assert_eq!(gate.by("app").post("/v1/runs/r/input", json!({ "text": "PRIVATE-input" })).status, 200);
    mock.on("get_ticket", |_| Answer::text("PRIVATE-result"));
    mock.on("add_note", |_| Answer::Http(500, r#"{"error":{"code":1,"message":"PRIVATE-error"}}"#));
    let arguments = message("PRIVATE-resource", "PRIVATE-argument");
    agent.call("get_ticket", arguments.clone()).is("completed", "auto_allowed");
    agent.call("add_note", arguments.clone()).is("unknown", "outcome_unknown");
    agent.call("add_note", json!({ "ticket_id": ["PRIVATE-misfit"] })).is("denied", "schema_violation");
    let action =
        agent.post("/v1/actions", json!({ "tool": "send_message", "action_id": "PRIVATE-id", "arguments": arguments }));
    gate.with_token(&issued)
        .vote(&action, json!({ "decision": "reject", "note": "PRIVATE-note" }))
        .is("rejected", "rejected_by_reviewer");
    gate.with_token("PRIVATE-guess").get("/v1/tools").is_problem(401, "unauthenticated");
    gate.fold_journal();
    // Killing the gate leaves SQLite's write-ahead log on disk, so the search below covers that file too.
    gate.kill();

    let mut places = vec![("the log".to_owned(), gate.log())];
    for file in fs::read_dir(gate.path("state")).into_iter().flatten().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "others can read {file:?}");
    }
    places.extend(gate.state_files());
    assert!(places.iter().any(|(name, content)| name.contains("trainstop.db") && content.contains("send_message")));
    places.push(("the export".to_owned(), gate.cli(&["audit", "export"]).succeeds().stdout));
    for (place, content) in places {
        for private in ["PRIVATE", &token(""), &issued, &agent.token, TOTP_SECRET] {
            assert!(!content.contains(private), "{private} is in {place}");
        }
    }
}

#[test]
fn verify_names_the_first_event_that_was_changed_dropped_or_moved() {
    let (_mock, gate) = desk();
    send_one_message(&gate);
    let export = gate.cli(&["audit", "export"]).succeeds().stdout;
    let lines = Vec::from_iter(export.lines());
    let vote = lines.iter().position(|line| line.contains("\"voted\"")).unwrap();
    let verify = |lines: &[&str]| {
        gate.write("export.jsonl", &lines.join("\n"));
        gate.cli(&["audit", "verify", "--json", "--file", "export.jsonl"])
    };
    assert_eq!(verify(&lines).succeeds().json()["unvouched"], lines.len());

    let (forged, complaint) = (lines[vote].replace("\"ana\"", "\"ben\""), format!("event {} is bad", vote + 1));
    let (before, next, rest) = (&lines[..vote], lines[vote + 1], &lines[vote + 2..]);
    for middle in [&[forged.as_str(), next][..], &[next], &[next, lines[vote]], &["{", next]] {
        verify(&[before, middle, rest].concat()).fails(1, &complaint);
    }
    verify(&[]).fails(1, "no events");

    gate.stop();
    gate.cli(&["audit", "verify"]).succeeds();
    gate.execute_sql(r#"UPDATE events SET line = replace(line, '"ana"', '"ben"')"#);
    gate.cli(&["audit", "verify"]).fails(1, &complaint);
}

#[test]
fn a_missing_store_is_not_an_intact_one() {
    Gate::without_policy().cli(&["audit", "verify"]).fails(1, "there is no store");
}

test_each!(a_row_that_is_put_back_is_not_dispatched_and_verify_says_so:
    approved_after_it_ran = (true, true),
    waiting_after_it_ran = (false, true),
    waiting_after_its_rejection = (false, false));
fn a_row_that_is_put_back_is_not_dispatched_and_verify_says_so((is_saved_approved, runs): (bool, bool)) {
    let (mock, gate) = desk();
    let action = gate.by("bot").ask_to_send("T-1");
    if is_saved_approved {
        gate.by("ana").approve(&action);
    }
    gate.fold_journal();
    gate.execute_sql("CREATE TABLE old_rows AS SELECT * FROM actions; CREATE TABLE old_keys AS SELECT * FROM entries");
    if runs {
        gate.by("ana").vote(&action, json!({ "decision": "approve" }));
        gate.by("bot").resume(&action).is("completed", "approved");
    } else {
        gate.by("ana").reject(&action);
    }
    gate.stop();
    gate.cli(&["audit", "verify"]).succeeds();

    gate.execute_sql(
        "DELETE FROM actions; INSERT INTO actions SELECT * FROM old_rows;
         DELETE FROM entries; INSERT INTO entries SELECT * FROM old_keys",
    );
    gate.cli(&["audit", "verify"]).fails(1, action.id());
    gate.serve();
    gate.by("ben").vote(&action, json!({ "decision": "approve" }));
    gate.by("bot").resume(&action).is("unknown", "outcome_unknown");
    assert_eq!(mock.count(), usize::from(runs));
    gate.cli(&["audit", "verify"]).fails(1, "was put back");
}

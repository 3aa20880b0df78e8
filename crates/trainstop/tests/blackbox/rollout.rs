//! Tests rolling a policy out: a new file is published, an old one undoes nothing, and a node says when its file is not
//! in force. The module `shared_store` needs several nodes, so it has something to test only on PostgreSQL.

use crate::rig::*;

/// Returns the help desk's policy, changed so that a note needs a person.
fn strict(mock: &McpMock) -> String {
    desk_policy(mock).replace("required: false", "required: true")
}

fn status(node: &Gate) -> Response {
    node.by("auditor").get("/v1/policy")
}

fn digest_in_force(node: &Gate) -> String {
    text(&status(node)["digest"]).to_owned()
}

fn is_strict(node: &Gate) -> bool {
    let note = node.run(json!({})).call("add_note", ticket("T-1"));
    assert!(note["status"] == "completed" || note["status"] == "waiting_approval", "{}", note.body);
    note["status"] == "waiting_approval"
}

#[test]
fn the_digest_in_force_is_the_one_that_check_gives_whatever_was_pinned() {
    let (mock, gate) = desk();
    let of_file = || gate.cli(&["check", "--json"]).succeeds().json()["file_digest"].clone();
    let first = status(&gate);
    assert_contains(&gate.read("trainstop.lock"), "add_note");
    assert_eq!([&first["digest"], &first["file_digest"], &first["drifted"]], [&of_file(), &of_file(), &json!(false)]);
    gate.restart();
    assert_eq!(status(&gate)["published_at"], text(&first["published_at"]));

    gate.write_policy(&strict(&mock));
    assert_eq!([&status(&gate)["digest"], &status(&gate)["file_digest"]], [&first["digest"], &of_file()]);
    gate.restart();
    assert!(is_strict(&gate));
    assert_eq!(status(&gate)["digest"], of_file());
    assert_ne!(status(&gate)["published_at"], first["published_at"]);
    assert_eq!(gate.by("bot").get("/v1/policy").status, 403);
}

#[test]
fn a_file_replaces_only_the_policy_that_was_expected() {
    let (mock, gate) = desk();
    let (first, wrong) = (digest_in_force(&gate), "0".repeat(64));
    gate.write_policy(&strict(&mock));
    gate.cli(&["reload", "--expect", "latest"]).by("root").fails(2, "64 hexadecimal digits");
    gate.cli(&["reload", "--expect", &wrong]).by("root").fails(1, &first);
    gate.by("root").post("/v1/policy/reload", json!({ "expect": "" })).is_problem(409, "policy_changed");
    assert!(!is_strict(&gate));
    gate.kill();
    gate.cli(&["serve", "--expect", &wrong]).fails(1, &first);

    // The flag may stay in a unit file, because at the second start the file is in force.
    for _ in 0..2 {
        gate.kill();
        gate.serve_with(gate.cli(&["serve", "--expect", &first]));
        assert!(is_strict(&gate));
    }
    let second = digest_in_force(&gate);
    gate.write_policy(&desk_policy(&mock));
    gate.kill();
    gate.serve_with(gate.cli(&["serve", "--expect", &second]));
    assert!(!is_strict(&gate));
}

mod shared_store {
    use super::*;

    fn policy_page(node: &Gate) -> String {
        let form = Headers::from([("origin".into(), node.url())]);
        let body = format!("token={}", token("ben"));
        let (signed_in, _) = send(node.address(), "POST", "/signin/token", &form, body.as_bytes()).headers_and_bytes();
        let session = Headers::from([("cookie".into(), signed_in["set-cookie"].split(';').next().unwrap().into())]);
        let (_, page) = send(node.address(), "GET", "/policy", &session, b"").headers_and_bytes();
        let page = String::from_utf8(page.unwrap()).unwrap();
        assert_contains(&page, "add_note");
        page
    }

    #[test]
    fn an_old_file_undoes_nothing_until_an_admin_names_the_policy_in_force() {
        let (mock, new) = desk();
        let Some(old) = new.start_second_node() else { return };
        new.write_policy(&strict(&mock));
        new.restart();
        assert!(is_strict(&old));
        old.await_log("policy file is not the policy in force");

        old.restart();
        assert_eq!(old.by("root").post("/v1/policy/reload", json!({}))["drifted"], true);
        old.cli(&["reload"]).by("root").fails(1, "was not published");
        old.cli(&["reload", "--pid", &old.pid().to_string()]).fails(1, &digest_in_force(&new));
        assert!(is_strict(&old) && is_strict(&new));
        assert_eq!([&old, &new].map(|node| status(node)["drifted"].clone()), [true, false]);
        assert_contains(&old.cli(&["doctor"]).succeeds().stdout, "is not the policy in force");
        assert_eq!([&old, &new].map(|node| policy_page(node).contains("is not the policy in force")), [true, false]);

        old.cli(&["reload", "--expect", &digest_in_force(&old)]).by("root").succeeds();
        assert!(!is_strict(&new));
        assert_eq!([&old, &new].map(|node| status(node)["drifted"].clone()), [false, true]);
        new.write_policy(&desk_policy(&mock));
        new.await_log("is the policy in force again");
    }

    #[test]
    fn a_file_that_is_changed_back_is_published_only_by_a_node_that_was_up_to_date() {
        let (mock, gate) = desk();
        let Some(late) = gate.start_second_node() else { return };
        let commented = format!("# Only a comment.\n{}", desk_policy(&mock));
        gate.reload(&commented);
        gate.reload(&strict(&mock));
        late.reload(&commented);
        assert!(is_strict(&gate));
        gate.reload(&commented);
        assert!(!is_strict(&late));
    }

    #[test]
    fn a_reload_at_an_old_node_still_reads_the_secrets_again() {
        let mock = McpMock::desk(Flavour::ModernHttp);
        let filed = |policy: String| policy.replace("{ env: TOKEN_ben }", "{ file: ben.token }");
        let gate = Gate::stopped(&filed(desk_policy(&mock)));
        let Some(old) = gate.stopped_second_node() else { return };
        let give_ben = |name: &str| {
            for node in [&gate, &old] {
                node.write("ben.token", &token(name));
                node.set_mode("ben.token", 0o600);
            }
        };
        give_ben("ben");
        gate.serve();
        old.serve();
        gate.reload(&filed(strict(&mock)));
        give_ben("ben-anew");
        assert_eq!(old.by("root").post("/v1/policy/reload", json!({}))["drifted"], true);
        for node in [&gate, &old] {
            assert_eq!(["ben", "ben-anew"].map(|name| node.by(name).get("/v1/policy").status), [401, 200]);
        }
    }

    #[test]
    fn a_new_pin_rolls_out_and_neither_an_old_nor_a_missing_one_undoes_it() {
        let (mock, gate) = desk();
        let Some(other) = gate.start_second_node() else { return };
        assert_eq!((other.read("trainstop.lock").as_str(), &status(&other)["drifted"]), ("", &json!(false)));
        other.write("trainstop.lock", &gate.read("trainstop.lock"));
        let mut changed = definition("get_ticket");
        changed["description"] = "Gives the ticket and its history.".into();
        mock.offer(changed);
        gate.cli(&["pin", "--yes"]).succeeds();
        gate.restart();
        other.restart();
        other.by("bot").call("get_ticket", ticket("T-1")).is("completed", "auto_allowed");
        assert_eq!([&gate, &other].map(|node| status(node)["drifted"].clone()), [false, true]);
    }

    #[test]
    fn nodes_that_start_at_once_publish_each_new_file_once() {
        let (mock, gate) = desk();
        let Some(nodes) = Option::<Vec<_>>::from_iter((0..3).map(|_| gate.stopped_second_node())) else { return };
        let files = [strict(&mock), strict(&mock), format!("# Another.\n{}", strict(&mock))];
        at_once(3, |index| {
            nodes[index].write_policy(&files[index]);
            nodes[index].serve();
        });
        let events = gate.events_of("policy_published");
        assert_eq!(Vec::from_iter(events.iter().map(|event| event["generation"].clone())), [1, 2, 3]);
        assert!(nodes.iter().all(|node| digest_in_force(node) == digest_in_force(&gate)));
    }

    #[test]
    fn a_node_that_lacks_a_secret_of_its_new_file_publishes_nothing() {
        let (mock, gate) = desk();
        let Some(other) = gate.stopped_second_node() else { return };
        other.write_policy(&strict(&mock).replace("TOKEN_ben", "NOT_SET"));
        other.cli(&["serve"]).fails(2, "NOT_SET");
        assert!(!is_strict(&gate));
    }
}

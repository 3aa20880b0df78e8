//! Tests erasing one user: what goes at once, what waits for an outcome, and who may order it.

use trainstop_core::state::record_key;
use trainstop_core::{Records, RunId};

use crate::rig::*;

const TOOLS: &str = r#"
  get_order: { risk: read, result: { labels: { "$.owner": { label: record, kind: email }, "$.card": { label: secret } } } }
  refund:
    risk: external
    title: "Refund {args.order_id}"
    resource: "order:{args.order_id}"
    approval: { remember: { days: 30 } }
  pay: { risk: external, approval: { required: false }, audit: { show: [order_id] } }
  ship: { risk: external, approval: { required: false } }
  annotate:
    risk: reversible
    resource: "order:{args.order_id}"
    rollback: { before: { tool: get_order }, tool: annotate, arguments: { order_id: "{args.order_id}" } }
"#;

fn erase(gate: &Gate, words: &[&str]) -> Command {
    gate.cli(&[&["erase", "--totp", &totp(0)], words].concat()).by("root")
}

/// Returns the decrypted text of every action, and of the records in which the run keeps its user's data.
fn decrypted(gate: &Gate, run: &str) -> String {
    let (store, run, mut all) = (gate.open_store(), RunId::hosted(run.to_owned()).unwrap(), String::new());
    let add_action = |action| {
        all += &json!(action).to_string();
        anyhow::Ok(())
    };
    store.for_each_action(add_action).unwrap();
    let numbered = (0..10).flat_map(|n| {
        [record_key::input(&run, n).raw, record_key::evidence(&run, n).raw, record_key::restriction(&run, n).raw]
    });
    for key in numbered.chain([record_key::run(&run).raw, record_key::erasures().raw]) {
        all.extend(store.records().entry(&key).unwrap().as_ref().map(|entry| entry.as_str()));
    }
    all
}

#[test]
fn erasing_leaves_nothing_of_the_user_and_all_of_everyone_else() {
    let (mock, gate) = shop(TOOLS);
    mock.answers("get_order", json!({ "owner": "private@example.com", "card": "private-4000-0566" }));
    let run = gate.run(json!({ "run_id": "chat", "user": "private-user", "tenant": "acme", "task": "private-task" }));
    gate.run(json!({ "run_id": "silent", "user": "private-user", "tenant": "acme", "task": "private-words" }));
    gate.by("app").post("/v1/runs/chat/input", json!({ "text": "private-input" }));
    let shipment = json!({ "tool": "ship", "action_id": "private-id", "arguments": order("private-1") });
    run.post("/v1/actions", shipment.clone()).is("completed", "policy_allowed");
    let undoable = run.call("annotate", order("private-2"));
    let [remembered, rejected, waiting] =
        ["private-3", "private-4", "private-5"].map(|id| run.call("refund", order(id)));
    gate.by("ana").vote(&remembered, json!({ "decision": "approve", "remember": "days", "note": "private-note" }));
    gate.by("ana").reject(&rejected);
    run.call("get_order", order("private-6"));
    run.call("private_tool!", json!({}));
    let namesake = gate.run(json!({ "user": "private-user", "tenant": "zeta" }));
    let who = ["--user", "private-user", "--tenant", "acme"];

    let declined = erase(&gate, &who).with_stdin("n\n").fails(1, "nothing was erased").stderr;
    let counts = Vec::from_iter(declined.lines().take(8).map(|line| line.split_whitespace().last().unwrap()));
    assert_eq!(counts, ["acme", "2", "7", "2", "1", "0", "1", "0"]);
    for private in ["private-user", "private-task", "private-input", "private-4000-0566", "private-note"] {
        assert_contains(&decrypted(&gate, "chat"), private);
    }
    let effects = mock.count();
    assert_contains(&erase(&gate, &who).with_stdin("y\n").succeeds().stdout, "The user is erased (era_");

    for kept in [decrypted(&gate, "chat"), decrypted(&gate, "silent"), json!(gate.events()).to_string(), gate.log()] {
        assert!(!kept.contains("private"), "{kept}");
    }
    assert_eq!(gate.by("root").get("/v1/remembered")["items"], json!([]));
    assert_eq!(gate.by("root").get("/v1/actions?user=private-user")["items"], json!([]));
    gate.by("root").show(&waiting).is("cancelled", "cancelled_by_user");
    assert_eq!(gate.by("ana").act(&undoable, "rollback", json!({})).status, 409);
    assert_eq!(run.post("/v1/actions", shipment).status, 401);
    gate.by("app")
        .post("/v1/runs", json!({ "agent": "bot", "run_id": "chat", "tenant": "acme" }))
        .is_problem(409, "run_conflict");
    assert_eq!(mock.count(), effects);
    gate.cli(&["audit", "verify"]).succeeds();

    assert_eq!(namesake.call("ship", order("A-1"))["user"], "private-user");
    erase(&gate, &who).fails(1, "holds nothing");
}

#[test]
fn an_action_with_no_outcome_is_named_and_is_erased_when_it_has_one() {
    let (mock, gate) = shop(TOOLS);
    let run = gate.run(json!({ "run_id": "chat", "user": "private-user" }));
    mock.on("pay", |_| Answer::Http(500, "{}"));
    let unknown = run.call("pay", order("private-1")).is("unknown", "outcome_unknown");
    let releases = ["ship", "get_order"].map(|tool| mock.block(tool));
    let calls = ["ship", "get_order"].map(|tool| run.begin_call(tool, order("private-2")));
    eventually("both calls arrive", || mock.calls().len() == 3);
    let executing = gate.by("root").await_action("executing");

    let said = erase(&gate, &["--user", "private-user", "--yes"]).succeeds().stdout;
    for words in ["except for", unknown.id(), executing.id()] {
        assert_contains(&said, words);
    }
    assert_eq!(gate.by("root").show(&unknown)["arguments"], order("private-1"));
    drop(releases);
    assert_eq!(calls.map(|call| call.response()["status"].clone()), ["completed"; 2]);
    gate.stop();
    gate.serve();
    gate.by("ana").act(&unknown, "resolve", json!({ "outcome": "failed", "note": "private-note" }));
    eventually("all three are erased", || gate.events_of("erased").len() == 3);
    assert!(!decrypted(&gate, "chat").contains("private"));
    assert!(gate.events_of("erased").iter().all(|event| event["show"].is_null()));
    gate.cli(&["audit", "verify"]).succeeds();
}

#[test]
fn only_an_admin_of_the_tenant_with_a_fresh_code_may_erase() {
    let limited = "roles: [admin], tenants: [acme], totp_secret: { env: TOTP_SECRET }";
    let gate = Gate::start(&base_policy("").replace("roles: [reviewer], tenants: [acme]", limited));
    let runs = ["acme", "zeta"].map(|tenant| gate.run(json!({ "user": "carol", "tenant": tenant })));
    let order = |caller: &str, tenant: Option<&str>, code: Option<String>| {
        gate.by(caller).post("/v1/erasures", json!({ "user": "carol", "tenant": tenant, "totp": code }))
    };
    for (caller, tenant) in
        [("app", None), ("bot", None), ("ana", None), ("acme_lead", None), ("acme_lead", Some("zeta"))]
    {
        order(caller, tenant, Some(totp(0))).is_problem(403, "forbidden");
        let query = tenant.map(|tenant| format!("&tenant={tenant}")).unwrap_or_default();
        gate.by(caller).get(&format!("/v1/erasures/preview?user=carol{query}")).is_problem(403, "forbidden");
    }
    for code in [None, Some(totp(9))] {
        assert_eq!(order("root", None, code)["reason"], "authentication_stale");
    }
    order("root", Some(""), Some(totp(0))).is_problem(400, "invalid_request");
    let are_open = || runs.each_ref().map(|run| run.get("/v1/tools").status == 200);
    assert_eq!(are_open(), [true, true]);
    assert_eq!(order("acme_lead", Some("acme"), Some(totp(0))).status, 201);
    assert_eq!(are_open(), [false, true]);
    assert_eq!(order("root", None, Some(totp(0)))["found"]["tenants"], json!(["zeta"]));
    assert_eq!(are_open(), [false, false]);
    assert_eq!(column(&gate.events_of("erasure_begun").into(), "by"), ["acme_lead", "root"]);
}

#[test]
fn an_action_is_kept_while_its_rollback_is_in_doubt_so_that_the_rollback_can_still_count() {
    let (mock, gate) = shop(TOOLS);
    let done = gate.run(json!({ "run_id": "chat", "user": "private-user" })).call("annotate", order("private-1"));
    mock.on("annotate", |_| Answer::Http(500, "{}"));
    let rollback = gate.by("ana").act(&done, "rollback", json!({})).is("unknown", "outcome_unknown");
    let report = erase(&gate, &["--user", "private-user", "--yes", "--json"]).succeeds().json();
    assert_eq!(report["deferred_actions"], json!([rollback.id(), done.id()]));

    gate.by("ana").act(&rollback, "resolve", json!({ "outcome": "completed" }));
    eventually("both are erased", || gate.events_of("erased").len() == 2);
    gate.by("root").show(&done).is("rolled_back", "rolled_back");
    assert!(!decrypted(&gate, "chat").contains("private"));
}

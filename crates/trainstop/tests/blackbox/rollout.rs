//! Tells the whole story of `docs/rollout.md` and `docs/incident.md`. On PostgreSQL it runs on two nodes, and each step
//! is seen from the node that did not take it. On SQLite the one node plays both parts.

use crate::rig::*;

#[test]
fn an_agent_is_observed_enforced_halted_and_its_customer_erased_while_the_chain_verifies() {
    let (mock, first) = shop("  get_order: { risk: read }\n  refund: { risk: external }");
    let other_node = first.start_second_node();
    let second = other_node.as_ref().unwrap_or(&first);
    let verify = || assert_contains(&second.cli(&["audit", "verify"]).succeeds().stdout, "events");
    let refund_for = |node: &Gate, user: &str, order: &str, amount: u32| {
        node.run(json!({ "user": user, "task": format!("Refund {order}.") })).call("refund", refund(order, amount))
    };

    // The policy would ask about every refund, but the agent is observed.
    let observe = ["observe", "bot", "--days", "7", "--reason", "The first week", "--json", "--totp", &totp(0)];
    let observing = first.cli(&observe).by("root").succeeds().json();
    for (number, amount) in [20, 30, 50, 50, 60].into_iter().enumerate() {
        refund_for(second, "dave", &format!("D-{number}"), amount).is("completed", "observed");
    }
    let usual = refund_for(&first, "carol", "CAROLS-1", 25).is("completed", "observed");
    verify();

    // The draft is rolled out by restarting the nodes in turn. An old file that starts in between undoes nothing.
    first.cli(&["suggest", "--write"]).succeeds();
    first.cli(&["replay"]).succeeds();
    first.restart();
    let drafted = first.by("root").get("/v1/policy")["digest"].clone();
    second.restart();
    let halfway = second.by("root").get("/v1/policy");
    assert_eq!((&halfway["digest"], &halfway["drifted"]), (&drafted, &json!(other_node.is_some())));
    second.write_policy(&first.read("trainstop.yaml"));
    second.restart();
    assert_eq!(second.by("root").get("/v1/policy")["drifted"], false);
    second.cli(&["override", "--end", text(&observing["id"])]).by("root").succeeds();
    verify();

    // A usual call now runs unasked, and a bad one is held.
    refund_for(&first, "dave", "D-9", 40).is("completed", "policy_allowed");
    let bad = refund_for(second, "carol", "CAROLS-2", 120).is_held_for("rule_matched");
    verify();

    first.cli(&["halt", "--agent", "bot", "--reason", "It is refunding too much."]).by("ana").succeeds();
    let late = refund_for(second, "carol", "CAROLS-3", 5).is("denied", "halted");
    second.by("ana").show(&bad).is("blocked", "halted");
    verify();

    let actions_of = |node: &Gate, user: &str| node.by("auditor").get(&format!("/v1/actions?agent=bot&user={user}"));
    assert_eq!(column(&actions_of(second, "carol")["items"], "id"), [late.id(), bad.id(), usual.id()]);
    second.cli(&["erase", "--user", "carol", "--yes", "--totp", &totp(1)]).by("root").succeeds();
    assert_eq!(actions_of(&first, "carol")["items"], json!([]));
    let shown =
        String::from_iter([&usual, &bad, &late].map(|action| first.by("auditor").show(action).body.to_string()));
    let everything = shown + &first.cli(&["audit", "export"]).succeeds().stdout;
    assert!(!everything.to_lowercase().contains("carol"), "{everything}");
    assert_eq!(actions_of(&first, "dave")["items"][0]["arguments"], refund("D-9", 40));
    verify();

    assert_eq!(mock.received("refund").len(), 7);
}

//! Tests the filters of the list of actions and of `audit export`, and the indexes that serve them.

use trainstop_core::Timestamp;
use trainstop_store::Scan;

use crate::rig::*;

/// Makes five calls, and returns them oldest first.
fn five_calls(gate: &Gate) -> [Response; 5] {
    let run = |user: &str, tenant: &str| gate.run(json!({ "user": user, "tenant": tenant }));
    [
        run("carol", "acme").call("add_note", ticket("T-1")),
        run("carol", "zeta").ask_to_send("T-2"),
        run("dave", "acme").call("get_ticket", ticket("T-3")),
        gate.by("hasty").call("add_note", ticket("T-4")),
        gate.by("bot").call("made_up", json!({})),
    ]
}

/// Returns the positions in `calls` of the actions that the caller finds, oldest first.
#[track_caller]
fn found(caller: &Caller, calls: &[Response], query: &str) -> Vec<usize> {
    let page = caller.get(&format!("/v1/actions?{query}"));
    assert!(page.status == 200 && page["next_cursor"].is_null(), "{query}: {}", page.body);
    let ids = column(&page["items"], "id").into_iter().rev();
    ids.map(|id| calls.iter().position(|call| call.id() == id).unwrap()).collect()
}

#[test]
fn each_filter_and_each_combination_finds_its_actions_and_no_others() {
    let (_mock, gate) = desk();
    let calls = five_calls(&gate);
    let (second, run) = (text(&calls[1]["proposed_at"]), text(&calls[0]["run_id"]));
    for (query, expected) in [
        ("agent=bot", &[0, 1, 2, 4][..]),
        ("agent=nobody", &[]),
        ("user=carol", &[0, 1]),
        ("user=Carol", &[]),
        ("tenant=acme", &[0, 2]),
        ("tool=add_note", &[0, 3]),
        ("tool=made_up", &[4]),
        ("agent=hasty&tool=add_note", &[3]),
        ("agent=hasty&tenant=acme", &[]),
        ("user=carol&tenant=zeta", &[1]),
        ("user=carol&tool=add_note&agent=bot&tenant=acme&since=2020-01-01&until=2999-01-01", &[0]),
        ("user=carol&status=completed", &[0]),
        ("user=carol&agent=bot&status=waiting_approval", &[1]),
        ("user=dave&status=waiting_approval", &[]),
        (&format!("run_id={run}&agent=hasty"), &[]),
        (&format!("run_id={run}&user=carol&tool=add_note"), &[0]),
        (&format!("since={second}"), &[1, 2, 3, 4]),
        (&format!("until={second}"), &[0]),
        (&format!("tenant=acme&since={second}"), &[2]),
    ] {
        assert_eq!(found(&gate.by("root"), &calls, query), expected, "{query}");
    }
    for (query, expected) in [("user=carol", &[0][..]), ("tenant=zeta", &[]), ("agent=hasty", &[]), ("", &[0, 2])] {
        assert_eq!(found(&gate.by("acme_lead"), &calls, query), expected, "{query}");
    }
    assert!(found(&gate.by("hasty"), &calls, "user=carol").is_empty());
    assert!(gate.state_files().iter().all(|(_, content)| !content.contains("carol")));
}

#[test]
fn the_pages_of_a_filter_merge_its_tools_in_order() {
    let gate = Gate::start(&base_policy("tools:\n  look: { risk: read, upstream: caller }"));
    let run = gate.run(json!({ "user": "carol" }));
    let made = Vec::from_iter((0..140).map(|n| run.call(if n % 3 == 0 { "look" } else { "other" }, json!({ "n": n }))));
    let first = gate.by("root").get("/v1/actions?user=carol");
    let rest = gate.by("root").get(&format!("/v1/actions?user=carol&cursor={}", text(&first["next_cursor"])));
    let listed = [column(&first["items"], "id"), column(&rest["items"], "id")].concat();
    assert_eq!(listed, Vec::from_iter(made.iter().rev().map(Response::id)));
    assert!(rest["next_cursor"].is_null());
}

#[test]
fn a_page_keeps_large_and_small_actions_whole_and_in_order() {
    let gate = Gate::start(&base_policy("tools:\n  look: { risk: read, upstream: caller }"));
    let (run, sizes) = (gate.run(json!({ "user": "carol" })), [1, 70_000, 2, 80_000, 3]);
    for size in sizes.into_iter().rev() {
        run.call("look", json!({ "text": "x".repeat(size) }));
    }
    let page = gate.by("root").get("/v1/actions?user=carol");
    let items = page["items"].as_array().unwrap();
    assert_eq!(Vec::from_iter(items.iter().map(|item| text(&item["arguments"]["text"]).len())), sizes);
}

#[test]
fn a_bad_filter_is_refused_and_named() {
    let gate = Gate::start(&base_policy(""));
    for (query, named) in [
        ("user=", "`user`"),
        ("tenant=a%00b", "`tenant`"),
        (&format!("agent={}", "a".repeat(300)), "`agent`"),
        ("since=yesterday", "`since`"),
        ("until=2030-01-31T09:00:00+01:00", "%2B"),
        ("since=2030-01-02&until=2030-01-01", "earlier"),
        ("users=carol", "users"),
    ] {
        let refusal = gate.by("root").get(&format!("/v1/actions?{query}")).is_problem(400, "invalid_request");
        assert_contains(text(&refusal["detail"]), named);
    }
    gate.cli(&["audit", "export", "--user", ""]).fails(1, "--user");
}

#[test]
fn every_filter_reads_only_its_own_index() {
    let (_mock, gate) = desk();
    five_calls(&gate);
    gate.stop();
    let (name, time) = (Some("x"), Some(Timestamp::from_millis(1 << 40)));
    // Statistics that say that nearly every action fits a filter must not lead the database to another plan.
    for preparation in ["", "ANALYZE actions"] {
        gate.execute_sql(preparation);
        let store = gate.open_store();
        for given in 1..64 {
            let has = |bit: u8| given & 1 << bit != 0;
            let [agent, tool, tenant, user] = [0, 1, 2, 3].map(|bit| name.filter(|_| has(bit)));
            let [since, until] = [4, 5].map(|bit| time.filter(|_| has(bit)));
            let plan = store.query_plan(Scan { agent, tool, tenant, user, since, until, ..Scan::default() }).unwrap();
            let indexes: &[&str] = match (user, tenant, agent.or(tool)) {
                (Some(_), ..) => &["actions_by_user"],
                (_, Some(_), _) => &["actions_by_tenant"],
                (.., Some(_)) => &["actions_by_kind"],
                _ => &["sqlite_autoindex_actions_1 (id", "actions_pkey"],
            };
            let is_read = |step: &&str| step.contains(" actions") || step.contains(" on trainstop_actions");
            let reads = Vec::from_iter(plan.lines().filter(is_read));
            let is_ranged = |step: &&str| {
                (step.starts_with("SEARCH") || step.contains("Index Scan"))
                    && indexes.iter().any(|it| step.contains(it))
            };
            assert!(!reads.is_empty() && reads.iter().all(is_ranged), "{given:06b}:\n{plan}");
        }
    }
}

#[test]
fn a_user_is_found_after_the_root_key_is_rotated() {
    require_sqlite();
    let (_mock, gate) = desk();
    let before = gate.run(json!({ "user": "carol" })).call("add_note", ticket("T-1"));
    gate.stop();
    gate.cli(&["rotate-key"]).succeeds();
    gate.serve();
    let after = gate.run(json!({ "user": "carol" })).call("add_note", ticket("T-2"));
    assert_eq!(found(&gate.by("root"), &[before, after], "user=carol&agent=bot"), [0, 1]);
    assert_eq!(gate.by("root").get("/v1/erasures/preview?user=carol")["runs"], 2);
}

#[test]
fn a_filtered_export_has_only_its_events_and_says_that_it_is_partial() {
    let (_mock, gate) = desk();
    let calls = five_calls(&gate);
    for (filter, expected) in [
        (&["--user", "carol"][..], &[0, 1][..]),
        (&["--user", "carol", "--tenant", "zeta"], &[1]),
        (&["--tenant", "acme", "--tool", "get_ticket"], &[2]),
        (&["--agent", "hasty"], &[3]),
        (&["--agent", "bot"], &[0, 1, 2, 4]),
        (&["--until", "2999-01-01"], &[0, 1, 2, 3, 4]),
    ] {
        let Output { stdout: export, stderr, .. } = gate.cli(&[&["audit", "export"], filter].concat()).succeeds();
        assert_eq!(Vec::from_iter((0..5).filter(|n| export.contains(calls[*n].id()))), expected, "{filter:?}");
        assert!(export.lines().all(|line| line.parse::<Value>().unwrap()["seq"].is_u64()), "{export}");
        assert!(!export.contains("carol"));
        assert_contains(&stderr, "not the whole record");
    }
    assert_eq!(gate.cli(&["audit", "export", "--since", "2020-01-01", "--until", "2020-01-01"]).succeeds().stdout, "");
}

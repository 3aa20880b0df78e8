//! Tests the gate's own sign-in to an upstream: `login`, `logout`, and how its tokens are kept and refreshed.

mod bad_input;
mod users;

use crate::rig::*;

fn signed_in() -> (OAuthMock, Gate) {
    let mock = OAuthMock::new();
    let gate = Gate::stopped(&mock.policy("per: gate"));
    mock.log_in(&gate, "ops");
    gate.serve();
    (mock, gate)
}

#[track_caller]
fn account_of(agent: &Caller) -> String {
    text(&agent.call("whoami", json!({})).is("completed", "auto_allowed")["result"]["account"]).to_owned()
}

#[track_caller]
fn needs_sign_in(agent: &Caller) -> String {
    text(&agent.call("whoami", json!({})).is("failed", "sign_in_required")["message"]).to_owned()
}

#[test]
fn login_and_logout_take_effect_at_once_in_a_running_gate() {
    let mock = OAuthMock::new();
    let gate = Gate::start(&mock.policy("per: gate"));
    assert_contains(&needs_sign_in(&gate.by("bot")), "trainstop login notes");
    assert_contains(&gate.cli(&["doctor"]).fails(1, "would not work").stdout, "run `trainstop login notes`");

    for account in ["ops", "other"] {
        mock.log_in(&gate, account);
        assert_eq!(account_of(&gate.by("bot")), account);
    }
    assert_contains(&gate.cli(&["doctor"]).succeeds().stdout, "the gate is signed in");

    assert_eq!(gate.cli(&["logout", "notes", "--json"]).succeeds().json()["revoked"], true);
    needs_sign_in(&gate.by("bot"));
    assert!(!mock.state().access_tokens.values().any(|account| account == "other"));
    assert!(!mock.state().refresh_tokens.values().any(|account| account == "other"));
    assert_eq!(mock.effects(), ["whoami by ops", "whoami by other"]);
    assert_eq!((gate.events_of("upstream_signed_in").len(), gate.events_of("upstream_signed_out").len()), (2, 1));
    assert_contains(&gate.cli(&["logout", "notes"]).succeeds().stdout, "was not signed in");
}

#[test]
fn add_starts_the_sign_in_when_a_server_asks() {
    let (mock, gate) = (OAuthMock::new(), Gate::stopped(&base_policy("")));
    let add = ["add", "notes", &format!("{}/mcp", mock.http.url())];
    let added = run_with_browser(&gate, &add, |link| drop(visit(&mock.consent(link, "ops"))));
    assert_eq!(added.code, Some(0), "{added:?}");
    gate.serve();
    let action = gate.by("bot").call("share", json!({})).is_waiting();
    gate.by("ana").approve(&action);
    gate.by("bot").resume(&action).is("completed", "approved");
    assert_eq!(mock.effects(), ["share by ops"]);
}

#[test]
fn a_sign_in_that_is_skipped_leaves_out_only_its_server() {
    let (hosted, local, gate) = (OAuthMock::new(), McpMock::desk(Flavour::ModernHttp), Gate::without_policy());
    let servers = json!({ "hosted": { "url": format!("{}/mcp", hosted.http.url()) }, "desk": local.entry() });
    gate.write("client.json", &json!({ "mcpServers": servers }).to_string());
    // With nothing on the PATH, no browser opens.
    let mut terminal = gate.cli(&["init", "--from", "client.json"]).env("PATH", "/nowhere").on_terminal();
    terminal.await_text("Press Enter");
    terminal.press("\n");
    terminal.await_text("left out hosted: nobody signed in");
    terminal.await_text("[y/N]");
    terminal.press("y\n");
    assert_eq!(terminal.exit_code(), Some(0));
    let config = gate.read("client.json");
    assert!(config.contains("\"hosted\"") && !config.contains("\"desk\""), "{config}");
}

#[test]
fn no_token_is_shown_logged_or_stored_in_the_clear() {
    let (mock, gate) = signed_in();
    mock.state().access_tokens.clear();
    assert_eq!(gate.by("bot").call("whoami", json!({}))["result"]["token"], "[secret]");
    let printed =
        [gate.log(), gate.read("login.log"), gate.cli(&["doctor"]).run().stdout, json!(gate.events()).to_string()];
    for text in printed.into_iter().chain(gate.state_files().into_iter().map(|(_, content)| content)) {
        assert!(!text.contains("mock-access") && !text.contains("mock-refresh"), "{text}");
    }
}

/// On PostgreSQL the calls go to two nodes. A SQLite store has only one, which then takes them all.
#[test]
fn many_calls_with_a_rejected_token_cause_one_refresh_across_nodes() {
    let (mock, gate) = signed_in();
    let second = gate.start_second_node();
    let nodes = [&gate, second.as_ref().unwrap_or(&gate)];
    assert_eq!(nodes.map(|node| account_of(&node.by("bot"))), ["ops", "ops"]);
    mock.state().access_tokens.clear();
    assert_eq!(at_once(12, |index| account_of(&nodes[index % 2].by("bot"))), ["ops"; 12]);
    assert_eq!((mock.refreshes(), mock.effects().len()), (1, 14));
}

#[test]
fn a_side_effect_that_meets_a_401_is_not_sent_again_by_the_gate_and_keeps_its_approval() {
    let mock = OAuthMock::new();
    let sections = r#"
credentials: { account: { sign_in: { per: gate } } }
upstreams: { notes: { http: { base_url: "$API" }, credential: account } }
tools: { share: { risk: external, request: { method: POST, path: /api } } }"#;
    let gate = Gate::start(&mock.http.policy(sections));
    mock.log_in(&gate, "ops");
    let action = gate.by("bot").call("share", json!({})).is_waiting();
    gate.by("ana").approve(&action);
    mock.state().access_tokens.clear();
    let sends = || mock.http.lines().iter().filter(|line| *line == "POST /api").count();

    assert_contains(text(&gate.by("bot").resume(&action).is("approved", "approved")["message"]), "HTTP 401");
    assert_eq!((sends(), mock.refreshes()), (1, 1));
    assert_eq!(gate.by("bot").resume(&action).is("completed", "approved")["result"]["account"], "ops");
    assert_eq!((sends(), mock.refreshes()), (2, 1));
}

#[test]
fn an_expiring_token_is_refreshed_and_a_refresh_token_that_is_not_replaced_is_kept() {
    let mock = OAuthMock::new();
    mock.state().lifetime = "1".into();
    mock.state().keeps_refresh_token = true;
    let gate = Gate::start(&mock.policy("per: gate"));
    mock.log_in(&gate, "ops");
    eventually("the token has been refreshed twice", || {
        account_of(&gate.by("bot"));
        mock.refreshes() >= 2
    });
}

#[test]
fn a_revoked_sign_in_is_erased_and_asks_for_a_new_one() {
    let (mock, gate) = signed_in();
    mock.state().access_tokens.clear();
    mock.state().refresh_tokens.clear();
    gate.by("bot").call("add", json!({})).is("failed", "sign_in_required");
    needs_sign_in(&gate.by("bot"));
    assert_eq!((mock.refreshes(), mock.effects().len()), (1, 0));
    assert_eq!(gate.events_of("upstream_signed_out")[0]["cause"], "refresh_refused");
}

#[test]
fn a_sign_in_outlives_an_outage_of_its_issuer() {
    let (mock, gate) = signed_in();
    mock.state().is_token_endpoint_down = true;
    mock.state().access_tokens.clear();
    gate.by("bot").call("whoami", json!({})).is("failed", "credential_unavailable");
    mock.state().is_token_endpoint_down = false;
    eventually("a call works again", || gate.by("bot").call("whoami", json!({}))["status"] == "completed");
}

#[test]
fn an_upstream_that_rejects_every_token_causes_one_refresh() {
    let (mock, gate) = signed_in();
    mock.http.replies("mcp", &[Reply::status(401)]);
    for _ in 0..3 {
        assert_eq!(gate.by("bot").call("whoami", json!({}))["status"], "failed");
    }
    assert_eq!(mock.refreshes(), 1);
}

#[test]
fn a_token_is_not_sent_to_another_url_or_under_other_scopes_and_can_still_be_erased() {
    let (mock, gate) = signed_in();
    for changed in [mock.policy("per: gate, scopes: [less]"), mock.policy("per: gate").replace("/mcp\"", "/other\"")] {
        gate.reload(&changed);
        needs_sign_in(&gate.by("bot"));
    }
    assert!(!mock.http.lines().iter().any(|line| line.ends_with("/other")));
    gate.reload(&base_policy(""));
    assert_contains(&gate.cli(&["logout", "notes"]).succeeds().stdout, "is signed out");
    assert!(mock.state().refresh_tokens.is_empty());
}

#[test]
fn each_tenant_has_its_own_sign_in_under_by_tenant() {
    let mock = OAuthMock::new();
    let policy = mock
        .policy("per: gate")
        .replace("credential: account", "credential: { by_tenant: { acme: account, globex: second } }");
    let gate = Gate::start(&policy.replace("credentials:", "credentials:\n  second: { sign_in: { per: gate } }"));
    gate.cli(&["login", "notes", "--port", "0"]).fails(1, "a credential for each tenant");
    run_login(&gate, &["notes", "--tenant", "globex"], |link| drop(visit(&mock.consent(link, "globex"))));
    assert_eq!(account_of(&gate.run(json!({ "tenant": "globex" }))), "globex");
    needs_sign_in(&gate.run(json!({ "tenant": "acme" })));
}

#[test]
fn a_sign_in_survives_a_backup_and_a_new_root_key() {
    require_sqlite();
    let (_mock, gate) = signed_in();
    gate.cli(&["backup", "copy.db"]).succeeds();
    gate.stop();
    for suffix in ["-wal", "-shm"] {
        drop(std::fs::remove_file(gate.path(&format!("state/trainstop.db{suffix}"))));
    }
    std::fs::copy(gate.path("copy.db"), gate.path("state/trainstop.db")).unwrap();
    gate.restart();
    gate.stop();
    gate.cli(&["rotate-key"]).succeeds();
    gate.serve();
    assert_eq!(account_of(&gate.by("bot")), "ops");
}

#[test]
fn a_client_that_the_policy_names_is_used_with_its_secret_and_nothing_is_registered() {
    let mock = OAuthMock::new();
    let gate =
        Gate::stopped(&mock.policy(
            r#"per: gate, client_id: ours, client_secret: { file: client.key }, issuer: "$API", scopes: [a, b]"#,
        ));
    gate.write("client.key", "its-secret\n");
    run_login(&gate, &["notes"], |link| {
        assert!(link.contains("client_id=ours") && link.contains("scope=a+b"), "{link}");
        assert_eq!(visit(&mock.consent(link, "ops")).status, 200);
    });
    assert_eq!(mock.http.header("authorization").last().unwrap(), "Basic b3VyczppdHMtc2VjcmV0");
    assert!(!mock.http.lines().contains(&"POST /register".to_owned()));
}

//! Tests the sign-ins of a host's users: who may finish one, and that each serves only its own user.

use super::{account_of, needs_sign_in};
use crate::rig::*;

/// Starts a gate with a second host, whose tools an operator has pinned.
fn start() -> (OAuthMock, Gate) {
    let mock = OAuthMock::new();
    let gate = Gate::stopped(&mock.policy("per: user").replace("hosts:", "hosts:\n  other: { agents: [bot] }"));
    mock.log_in(&gate, "ops");
    gate.serve();
    (mock, gate)
}

fn run_of<'a>(gate: &'a Gate, user: &str, tenant: &str) -> Caller<'a> {
    gate.run(json!({ "run_id": format!("{user}-{tenant}"), "user": user, "tenant": tenant }))
}

fn link(gate: &Gate, user: &str, tenant: &str) -> Response {
    run_of(gate, user, tenant);
    let body = json!({ "upstream": "notes", "return_url": "https://app.test/done?tab=1" });
    gate.by("app").post(&format!("/v1/runs/{user}-{tenant}/sign-in"), body)
}

fn confirm(host: &Caller, code: &str, user: &str, tenant: &str) -> Response {
    host.post("/v1/sign-ins/confirm", json!({ "code": code, "user": user, "tenant": tenant }))
}

fn sign_in(mock: &OAuthMock, gate: &Gate, user: &str, tenant: &str) {
    let code = mock.code_for(gate, &link(gate, user, tenant), user);
    assert_eq!(confirm(&gate.by("app"), &code, user, tenant)["upstream"], "notes");
}

fn other_host(gate: &Gate) -> Caller<'_> {
    gate.with_token(&gate.cli(&["token", "create", "other"]).succeeds().stdout)
}

#[test]
fn a_token_and_its_session_serve_only_their_own_user_tenant_and_host() {
    let (mock, gate) = start();
    let [ann, bob, namesake] =
        [("ann", "acme"), ("bob", "acme"), ("ann", "globex")].map(|it| run_of(&gate, it.0, it.1));
    sign_in(&mock, &gate, "ann", "acme");
    let elsewhere = other_host(&gate).post("/v1/runs", json!({ "agent": "bot", "user": "ann", "tenant": "acme" }));
    for stranger in [&bob, &namesake, &gate.with_token(text(&elsewhere["token"])), &gate.by("bot")] {
        assert!(!needs_sign_in(stranger).contains("http"));
    }
    assert_contains(&gate.cli(&["doctor"]).succeeds().stdout, "bob (acme), ann (globex)");

    sign_in(&mock, &gate, "bob", "acme");
    assert_eq!([&ann, &bob, &ann].map(account_of), ["ann", "bob", "ann"]);
    let ended =
        gate.by("app").post("/v1/sign-ins/end", json!({ "upstream": "notes", "user": "ann", "tenant": "acme" }));
    assert_eq!(ended.body, json!({ "was_signed_in": true, "revoked": true }));
    needs_sign_in(&ann);
    assert_eq!(account_of(&bob), "bob");
    assert_eq!(mock.effects(), ["whoami by ann", "whoami by bob", "whoami by ann", "whoami by bob"]);
    assert!(!mock.state().refresh_tokens.values().any(|account| account == "ann"));
    assert_eq!(
        mock.http.lines().iter().filter(|line| *line == "POST /register").count(),
        2,
        "the operator's and the users'"
    );
    assert!(!json!(gate.events_of("upstream_signed_in")).to_string().contains("ann"));
}

#[test]
fn a_link_that_someone_else_finishes_signs_nobody_in() {
    let (mock, gate) = start();
    let (app, other) = (gate.by("app"), other_host(&gate));
    for (host, user, tenant) in [(&app, "bob", "acme"), (&app, "ann", "globex"), (&other, "ann", "acme")] {
        let code = mock.code_for(&gate, &link(&gate, "ann", "acme"), "bob");
        needs_sign_in(&run_of(&gate, "ann", "acme"));
        confirm(host, &code, user, tenant).is_problem(403, "forbidden");
        confirm(&app, &code, "ann", "acme").is_problem(404, "not_found");
    }
    assert!(!mock.state().access_tokens.values().any(|account| account == "bob"));
}

#[test]
fn a_callback_and_a_code_work_once_and_the_links_state_is_not_a_code() {
    let (mock, gate) = start();
    let (app, link) = (gate.by("app"), link(&gate, "ann", "acme"));
    let back = mock.consent(text(&link["url"]), "ann");
    confirm(&app, &parameters(back.query().unwrap())["state"], "ann", "acme").is_problem(404, "not_found");
    assert_eq!(gate.with_token("").get("/upstreams/callback?code=x&state=y").status, 404);

    let code = mock.code_for(&gate, &link, "ann");
    assert_eq!(visit(&back).status, 404);
    let statuses = at_once(4, |_| confirm(&app, &code, "ann", "acme").status);
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 1, "{statuses:?}");
    assert_eq!(account_of(&run_of(&gate, "ann", "acme")), "ann");
}

#[test]
fn only_its_host_gets_a_link_and_only_for_an_open_run_with_a_user() {
    let (mock, gate) = start();
    let (app, agent, notes) = (gate.by("app"), run_of(&gate, "ann", "acme"), || json!({ "upstream": "notes" }));
    let path = "/v1/runs/ann-acme/sign-in";
    agent.post(path, notes()).is_problem(403, "forbidden");
    other_host(&gate).post(path, notes()).is_problem(404, "not_found");
    app.post(path, json!({ "upstream": "nots" })).is_problem(404, "not_found");
    app.post(path, json!({ "upstream": "notes", "return_url": "javascript:1" })).is_problem(400, "invalid_request");
    gate.run(json!({ "run_id": "nobody" }));
    app.post("/v1/runs/nobody/sign-in", notes()).is_problem(409, "run_conflict");
    app.post("/v1/runs/ann-acme/close", json!({}));
    assert!(app.post(path, notes()).status >= 400);
    gate.reload(&mock.policy("per: gate"));
    link(&gate, "bob", "acme").is_problem(403, "forbidden");
}

#[test]
fn an_approved_call_waits_for_its_users_sign_in() {
    let (mock, gate) = start();
    let ann = run_of(&gate, "ann", "acme");
    let action = ann.call("share", json!({})).is_waiting();
    gate.by("ana").approve(&action);
    assert_contains(text(&ann.resume(&action).is("approved", "approved")["message"]), "not signed in");
    sign_in(&mock, &gate, "ann", "acme");
    ann.resume(&action).is("completed", "approved");
    assert_eq!(mock.effects(), ["share by ann"]);
}

#[test]
fn only_the_operators_sign_in_pins_a_tool() {
    let mock = OAuthMock::new();
    let gate = Gate::start(&mock.policy("per: user"));
    sign_in(&mock, &gate, "ann", "acme");
    let ann = run_of(&gate, "ann", "acme");
    assert_contains(text(&ann.call("whoami", json!({})).is("denied", "tool_changed")["message"]), "trainstop pin");
    gate.cli(&["pin", "--yes"]).fails(1, "trainstop login notes");

    mock.log_in(&gate, "ops");
    gate.cli(&["pin", "--yes"]).succeeds();
    gate.cli(&["logout", "notes"]).succeeds();
    gate.reload(&mock.policy("per: user"));
    assert_eq!(account_of(&ann), "ann");
}

#[test]
fn a_gate_with_an_https_url_is_known_by_its_metadata_document() {
    let mock = OAuthMock::new();
    mock.state().server_metadata["client_id_metadata_document_supported"] = true.into();
    let gate = Gate::start(&(mock.policy("per: user") + "public_url: https://gate.test\n"));
    let link = url::Url::parse(text(&link(&gate, "ann", "acme")["url"])).unwrap();
    let (asked, document) = (parameters(link.query().unwrap()), gate.with_token("").get("/upstreams/client.json"));
    assert_eq!(asked["client_id"], "https://gate.test/upstreams/client.json");
    assert_eq!(
        (text(&document["client_id"]), text(&document["redirect_uris"][0])),
        (&*asked["client_id"], &*asked["redirect_uri"])
    );
    sign_in(&mock, &gate, "ann", "acme");
    assert!(!mock.http.lines().contains(&"POST /register".to_owned()));
}

test_each!(an_interrupted_erasure_is_finished_and_takes_only_its_users_sign_ins: crash = true, disconnect = false);
fn an_interrupted_erasure_is_finished_and_takes_only_its_users_sign_ins(crashes: bool) {
    let (mock, gate) = start();
    let [ann, namesake] = ["acme", "globex"].map(|tenant| {
        sign_in(&mock, &gate, "ann", tenant);
        run_of(&gate, "ann", tenant)
    });
    let read = ann.call("whoami", json!({}));
    // The erasure stops halfway, while it waits for the server to revoke the tokens.
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    mock.http.on("revoke", move |_| {
        released.lock().unwrap().recv().unwrap_err();
        Reply::status(200)
    });
    let order = json!({ "user": "ann", "tenant": "acme", "totp": totp(0) }).to_string();
    let request = gate.by("root").begin_post("/v1/erasures", order.as_bytes());
    eventually("the gate asks for a revocation", || mock.http.lines().contains(&"POST /revoke".to_owned()));
    let open = |tenant| gate.by("app").post("/v1/runs", json!({ "agent": "bot", "user": "ann", "tenant": tenant }));
    assert_eq!(["acme", "globex"].map(|tenant| open(tenant).status), [503, 201]);
    drop(request);
    if crashes {
        gate.restart();
    }
    drop(release);

    eventually("the erasure finishes", || !gate.events_of("erasure_finished").is_empty());
    assert_eq!(gate.by("root").show(&read)["erased"], true);
    assert_eq!(column(&gate.events_of("upstream_signed_out").into(), "cause"), ["erased"]);
    needs_sign_in(&gate.run(json!({ "user": "ann", "tenant": "acme" })));
    assert_eq!(account_of(&namesake), "ann");
}

test_each!(a_sign_in_that_is_ended_while_its_tokens_are_fetched_is_revoked: erasure = true, sign_out = false);
fn a_sign_in_that_is_ended_while_its_tokens_are_fetched_is_revoked(erases: bool) {
    let (mock, gate) = start();
    let code = mock.code_for(&gate, &link(&gate, "ann", "acme"), "ann");
    let fetches = || mock.http.lines().iter().filter(|line| *line == "POST /token").count();
    let (release, fetches_before) = (mock.block_tokens(), fetches());
    let body = json!({ "code": code, "user": "ann", "tenant": "acme" }).to_string();
    let confirmation = gate.by("app").begin_post("/v1/sign-ins/confirm", body.as_bytes());
    eventually("the gate asks for the tokens", || fetches() > fetches_before);
    let ended = if erases {
        gate.by("root").post("/v1/erasures", json!({ "user": "ann", "tenant": "acme", "totp": totp(0) }))
    } else {
        gate.by("app").post("/v1/sign-ins/end", json!({ "upstream": "notes", "user": "ann", "tenant": "acme" }))
    };
    assert!(ended.status < 300, "{}", ended.body);
    drop(release);

    confirmation.response().is_problem(404, "not_found");
    assert!(!mock.state().refresh_tokens.values().any(|account| account == "ann"));
    needs_sign_in(&gate.run(json!({ "user": "ann", "tenant": "acme" })));
}

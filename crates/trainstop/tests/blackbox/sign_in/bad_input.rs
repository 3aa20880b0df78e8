//! Tests sign-ins that must fail with a clear error: faulty metadata, foreign answers, and wrong policies.

use url::Url;

use crate::rig::*;

fn with_parameter(url: &Url, name: &str, value: Option<&str>) -> Url {
    let others = url.query_pairs().filter(|(own, _)| own != name);
    let mut changed = url.clone();
    changed.query_pairs_mut().clear().extend_pairs(others).extend_pairs(value.map(|value| (name, value)));
    changed
}

#[test]
fn metadata_that_points_elsewhere_or_lacks_pkce_is_refused() {
    let elsewhere = HttpMock::new();
    let not_https = elsewhere.url().replace("http", "ftp");
    let cases = [
        ("resource", json!(elsewhere.url()), "describes another server"),
        ("authorization_servers", json!([not_https]), "not an https URL"),
        ("issuer", json!(elsewhere.url()), "describes another issuer"),
        ("token_endpoint", json!(not_https), "not an https URL"),
        ("authorization_endpoint", json!("javascript:void(0)"), "not an https URL"),
        ("token_endpoint", json!(7), "is not OAuth metadata"),
        ("code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        ("registration_endpoint", json!(null), "`client_id`"),
    ];
    for (field, value, complaint) in cases {
        let mock = OAuthMock::new();
        mock.state().resource_metadata[field] = value.clone();
        mock.state().server_metadata[field] = value;
        Gate::stopped(&mock.policy("per: gate")).cli(&["login", "notes", "--port", "0"]).fails(1, complaint);
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn a_server_that_refuses_unlisted_clients_is_quoted() {
    let mock = OAuthMock::new();
    mock.http.replies("register", &[Reply::new(403, "text/plain", "Forbidden\u{1b}[2J")]);
    let login = Gate::stopped(&mock.policy("per: gate")).cli(&["login", "notes", "--port", "0"]).fails(1, "HTTP 403");
    assert!(login.stderr.contains("Forbidden") && login.stderr.contains("`client_id`"), "{login:?}");
    assert!(!login.stderr.contains('\u{1b}'));
}

#[test]
fn a_foreign_callback_does_not_end_a_login() {
    let mock = OAuthMock::new();
    let gate = Gate::stopped(&mock.policy("per: gate"));
    let login = run_login(&gate, &["notes"], |link| {
        let back = mock.consent(link, "ops");
        let twice = Url::parse(&format!("{back}&code=other")).unwrap();
        for foreign in [with_parameter(&back, "state", Some("other")), with_parameter(&back, "state", None), twice] {
            assert_eq!(visit(&foreign).status, 400);
        }
        assert_eq!(visit(&back).status, 200);
    });
    assert_eq!(login.code, Some(0));
}

#[test]
fn an_answer_from_another_issuer_or_a_refusal_fetches_no_token() {
    let mock = OAuthMock::new();
    let gate = Gate::stopped(&mock.policy("per: gate"));
    let cases = [
        ("iss", Some("https://other.test"), "comes from \"https://other.test\""),
        ("iss", None, "does not say that it comes from"),
        ("error", Some("access_denied"), "access_denied"),
        ("code", None, "no authorization code"),
    ];
    for (name, value, complaint) in cases {
        let login = run_login(&gate, &["notes"], |link| {
            assert_eq!(visit(&with_parameter(&mock.consent(link, "ops"), name, value)).status, 403);
        });
        assert_eq!(login.code, Some(1));
        assert_contains(&login.stderr, complaint);
    }
    assert!(!mock.http.lines().contains(&"POST /token".to_owned()));
}

#[test]
fn a_logout_that_cannot_revoke_still_erases_and_says_so() {
    let (mock, gate) = super::signed_in();
    mock.http.replies("revoke", &[Reply::status(500)]);
    assert_contains(&gate.cli(&["logout", "notes"]).succeeds().stderr, "erased, but not revoked");
    super::needs_sign_in(&gate.by("bot"));
    gate.cli(&["logout", "nots"]).fails(1, "no upstream named");
}

#[test]
fn a_wrong_sign_in_is_an_error_in_the_policy() {
    let mock = OAuthMock::new();
    let proxied = mock.policy("per: user").replace("mcp: { url", "proxy: { reads: pass }, http: { base_url");
    let cases = [
        (mock.policy(""), "per"),
        (mock.policy("per: gate, client_secret: { file: key }"), "without `client_id`"),
        (mock.policy("per: gate, issuer: \"http://id.test\""), "in the clear"),
        (mock.policy("per: gate, scopes: [\"a b\"]"), "one word"),
        (proxied, "with a `sign_in` credential"),
    ];
    for (policy, complaint) in cases {
        Gate::stopped(&policy).cli(&["check"]).fails(2, complaint);
    }
}

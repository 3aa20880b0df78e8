//! Who a provider's claims say that someone is, and for how long that holds.

use serde_json::{Value, json};
use trainstop_core::*;

use crate::rig::*;

fn policy() -> String {
    let oidc =
        r#"issuer: "https://id.example", client_id: gate, client_secret: { env: S }, roles_claim: groups, acr: [mfa]"#;
    format!("{POLICY}identity: {{ oidc: {{ {oidc} }} }}\n")
}

fn signed_in(claims: Value) -> Result<Member, Problem> {
    compile(&policy()).unwrap().member_with(&claims)
}

#[test]
fn only_a_subject_or_a_verified_address_names_one_of_the_policys_people() {
    let with_address = |flag: Value| json!({ "sub": "u1", "email": "Ann@Example.com", "email_verified": flag });
    let cases = [
        (json!({ "sub": "bob" }), Some("bob")),
        (with_address(json!(true)), Some("ann")),
        (with_address(json!("true")), Some("ann")),
        (with_address(json!(false)), Some("u1")),
        (with_address(json!("false")), Some("u1")),
        (json!({ "sub": "u1", "preferred_username": "ann" }), Some("u1")),
        (json!({ "sub": "bob", "email": "ann@example.com", "email_verified": true }), None),
        (json!({ "sub": "bot" }), None),
        (json!({ "sub": "u\n1" }), None),
        (json!({}), None),
    ];
    for (claims, expected) in cases {
        assert_eq!(signed_in(claims.clone()).ok().map(|member| member.name).as_deref(), expected, "{claims}");
    }
}

#[test]
fn a_stranger_gets_in_only_by_a_role_that_means_something_here() {
    let policy = compile(&policy()).unwrap();
    let is_known = |subject, group| policy.knows(&signed_in(json!({ "sub": subject, "groups": [group] })).unwrap());
    assert_eq!(["reviewer", "auditor", "staff"].map(|group| is_known("u1", group)), [true, true, false]);
    assert!(is_known("bob", "staff"));
}

#[test]
fn a_sign_in_counts_for_nothing_once_the_provider_or_the_persons_listing_changes() {
    let [bob, stranger] = ["bob", "u1"].map(|sub| signed_in(json!({ "sub": sub, "groups": "reviewer" })).unwrap());
    let known_after = |from: &str, to: &str| {
        let policy = compile(&policy().replace(from, to)).unwrap();
        [policy.knows(&bob), policy.knows(&stranger)]
    };
    assert_eq!(known_after("client_id: gate", "client_id: other"), [false, false]);
    assert_eq!(known_after("  bob:", "  u1:"), [false, false]);
    assert_eq!(known_after("  dev:", "  new-dev:"), [true, true]);
}

#[test]
fn only_a_listed_level_of_sign_in_is_strong() {
    let strong_at = |acr: Value| signed_in(json!({ "sub": "bob", "auth_time": 7, "acr": acr })).unwrap().strong_at;
    let expected = [Some(Timestamp::from_millis(7000)), None, None];
    assert_eq!([json!("mfa"), json!("password"), Value::Null].map(strong_at), expected);
}

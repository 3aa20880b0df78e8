//! Tests that one tenant's actions never restrict another tenant, and are never revealed to it.

use std::sync::Arc;

use serde_json::json;
use trainstop_core::access::overrides::overrides_visible_to;
use trainstop_core::decide::NewOverride;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::override_target::OverrideTarget;
use trainstop_core::state::record_key;
use trainstop_core::*;

use crate::rig::*;

/// Returns three runs with the same user name: one for each of two tenants, and one with no tenant.
fn runs(rig: &mut Rig) -> [Arc<Run>; 3] {
    [Some("acme"), Some("beta"), None].map(|tenant| rig.run_as(|run| run.tenant = tenant.map(Into::into)))
}

#[test]
fn users_of_one_name_have_a_budget_each() {
    let mut rig = with_unattended_tool("cost: { calls: 1 }", "budgets: { calls: { limit: 1, per: user } }");
    for run in runs(&mut rig).into_iter().rev() {
        assert_eq!([(); 2].map(|()| verdict(&rig.call(&run, "it", json!({})))), [RAN, "denied/budget_exceeded"]);
    }
}

#[test]
fn a_doubt_or_a_rejection_with_no_resource_holds_only_its_own_tenant() {
    for first in [0, 2] {
        let mut rig = with_unattended_tool("title: It", "");
        let runs = runs(&mut rig);
        let doubtful = id(&rig.propose(&runs[first], "it", hello(), None));
        rig.settle(doubtful, unknown_outcome()).unwrap();
        let held = rig.call(&runs[first], "it", hello());
        rig.vote(id(&held), "ann", Choice::Reject).unwrap();
        assert_eq!(rig.dry_run(&runs[1], "it", hello()), RAN);
    }
}

#[test]
fn a_doubt_that_was_stored_with_no_tenant_holds_every_tenant_and_names_no_action() {
    let mut rig = with_unattended_tool("title: It", "");
    let [acme, beta, _] = runs(&mut rig);
    let doubtful = id(&rig.propose(&acme, "it", hello(), None));
    let call = rig.settle(doubtful, unknown_outcome()).unwrap().action.call;
    let target = rig.entries.remove(&record_key::target(&call).raw).unwrap();
    rig.entries.insert(record_key::shared_target(&call).unwrap().raw, target);
    let held = rig.clone().call(&beta, "it", hello());
    assert_eq!(verdict(&held), HELD);
    assert!(!format!("{held:?}").contains(&doubtful.to_string()));
    rig.resolve(doubtful, "ann", decide::Resolution::Failed).unwrap();
    assert_eq!(rig.dry_run(&beta, "it", hello()), RAN);
}

#[test]
fn an_overrides_reason_is_not_shown_to_a_person_who_is_kept_to_some_tenants() {
    let mut rig = Rig::new();
    let new = NewOverride {
        target: OverrideTarget::Check { check: "schema".into(), tool: "close".into() },
        reason: "For beta".into(),
        ttl_seconds: 60,
    };
    let (person, proof) = ("root".into(), StrongAuthProof::Code { step: 1 });
    rig.decide(Command::BeginOverride { id: "ovr".into(), person, proof, new }).unwrap();
    let reason_for =
        |name: &str| overrides_visible_to(&rig.policy, &name.into(), &rig, rig.now).unwrap().remove(0).reason;
    assert_eq!(["ann", "acme-lead"].map(reason_for), ["For beta", ""]);
}

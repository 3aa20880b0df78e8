//! Finds out who must sign in to which upstream, for `trainstop doctor`.

use std::collections::BTreeSet;

use trainstop_core::access::upstream_sign_ins::SignInTarget;
use trainstop_core::policy::{CredentialChoice, SignInPer};
use trainstop_core::state::record_key;
use trainstop_core::state::upstream_sign_in::{SignInSlot, SignInUser, TokenUse};
use trainstop_core::{Action, Policy, Reason, Status};
use trainstop_store::{Scan, Store, StoreError, now};

use super::doctor::{Diagnosis, DiagnosisLevel};

const MAX_NAMED_USERS: usize = 20;

/// Reports on the gate's own sign-in for each credential that has `sign_in`, and on the users who lack theirs.
pub(super) fn diagnose(policy: &Policy, store: &Store) -> Result<Vec<Diagnosis>, StoreError> {
    // The gate has no list of a host's users, so it can name only those whose calls have lately failed for this reason.
    let scan = Scan { status: Some(Status::Failed), ..Scan::default() };
    let failed = store.list(scan, |_| true, Some(&|action: &Action| action.reason == Reason::SignInRequired))?.actions;
    let mut found = Vec::new();
    for (upstream, config) in policy.upstreams() {
        let tenants = match &config.credential {
            Some(CredentialChoice::ByTenant { by_tenant }) => by_tenant.keys().map(|it| Some(it.as_str())).collect(),
            Some(CredentialChoice::One(_)) | None => vec![None],
        };
        for tenant in tenants {
            let Ok(target) = SignInTarget::find(policy, upstream, tenant) else { continue };
            let name = tenant.map_or(upstream.clone(), |tenant| format!("{upstream} --tenant {tenant}"));
            let mut report =
                |level, detail| found.push(Diagnosis { level, subject: format!("sign-in {name}"), detail });
            match (is_signed_in(store, &target, &target.gate_slot())?, target.rules.per) {
                (true, _) => report(DiagnosisLevel::Ok, "the gate is signed in".to_owned()),
                (false, SignInPer::Gate) => {
                    report(DiagnosisLevel::Error, format!("the gate is not signed in; run `trainstop login {name}`"));
                }
                (false, SignInPer::User) => report(
                    DiagnosisLevel::Warning,
                    format!("the gate is not signed in, so it cannot check or add pins; run `trainstop login {name}`"),
                ),
            }
            let mut users = BTreeSet::new();
            for call in failed.iter().map(|action| &action.call) {
                let is_here = policy.tool(&call.tool).is_some_and(|tool| tool.upstream == *upstream)
                    && (tenant.is_none() || call.run.tenant.as_deref() == tenant);
                let Some(slot) = target.slot_for(&call.run).filter(|_| is_here) else { continue };
                if !is_signed_in(store, &target, &slot)? {
                    users.extend(slot.user);
                }
            }
            if !users.is_empty() {
                report(
                    DiagnosisLevel::Warning,
                    format!("these users have called it, and are not signed in: {}", list(&users)),
                );
            }
        }
    }
    Ok(found)
}

fn is_signed_in(store: &Store, target: &SignInTarget, slot: &SignInSlot) -> Result<bool, StoreError> {
    let stored = store.get(&record_key::upstream_sign_ins(slot.user.as_ref()))?.unwrap_or_default();
    Ok(target.current(&stored, slot).is_some_and(|sign_in| sign_in.tokens.usage(None, now()) != TokenUse::SignInAgain))
}

fn list(users: &BTreeSet<SignInUser>) -> String {
    let names = users.iter().take(MAX_NAMED_USERS).map(|SignInUser { tenant, name }| match tenant {
        Some(tenant) => format!("{name} ({tenant})"),
        None => name.clone(),
    });
    let rest = users.len().saturating_sub(MAX_NAMED_USERS);
    Vec::from_iter(names.chain((rest > 0).then(|| format!("and {rest} more")))).join(", ")
}

//! Decides which roles and tenants a person has.

use crate::base::problem::{Problem, ProblemKind};
use crate::model::caller::{ADMIN, Caller, SignedInPerson};
use crate::policy::Policy;

/// Returns whether the person may use the gate at all. They must be in the policy, or have a role from the OpenID
/// provider. An OpenID sign-in stops counting if the provider's settings change, or if the person is added to or
/// removed from the policy.
pub fn has_access(policy: &Policy, person: &SignedInPerson) -> bool {
    let is_listed = policy.person(&person.name).is_some();
    person.claims.as_ref().map_or(is_listed, |claims| {
        policy.oidc().is_some_and(|oidc| oidc.claim_settings == claims.terms)
            && claims.is_listed == is_listed
            && (is_listed || !claims.roles.is_empty())
    })
}

/// Returns the roles that the policy gives the person, and the roles that their OpenID sign-in gave them.
pub fn roles_of<'a>(policy: &'a Policy, person: &'a SignedInPerson) -> impl Iterator<Item = &'a String> {
    let is_known = has_access(policy, person);
    let listed = policy.person(&person.name).into_iter().flat_map(|listed| &listed.roles);
    listed.chain(person.claims.iter().flat_map(|claims| &claims.roles)).filter(move |_| is_known)
}

pub fn has_role(policy: &Policy, person: &SignedInPerson, role: &str, tenant: Option<&str>) -> bool {
    roles_of(policy, person).any(|held| held == role) && serves_tenant(policy, person, tenant)
}

/// Returns whether the person may work with the data of `tenant`. Data that has no tenant is only for people who are
/// not limited to any tenants.
pub(crate) fn serves_tenant(policy: &Policy, person: &SignedInPerson, tenant: Option<&str>) -> bool {
    if !has_access(policy, person) {
        return false;
    }
    let includes_it = |tenants: &Vec<String>| tenants.iter().any(|own| Some(own.as_str()) == tenant);
    let listed = policy.person(&person.name);
    if let Some(tenants) = listed.and_then(|listed| listed.tenants.as_ref()) {
        return includes_it(tenants);
    }
    let is_given = match person.claims.as_ref().and_then(|claims| claims.tenants.as_ref()) {
        Some(claimed) => includes_it(claimed),
        // If the policy limits anyone to certain tenants, a person whom it does not list must not get all tenants.
        None => listed.is_some() || policy.people().values().all(|other| other.tenants.is_none()),
    };
    is_given && person.tenant_limit.as_ref().is_none_or(includes_it)
}

/// Returns the only tenants that the person serves, or `None` if they serve all.
pub fn own_tenants(policy: &Policy, person: &SignedInPerson) -> Option<Vec<String>> {
    let listed = policy.person(&person.name).and_then(|listed| listed.tenants.as_ref());
    let claimed = person.claims.as_ref().and_then(|claims| claims.tenants.as_ref());
    let named = listed.or(claimed).or(person.tenant_limit.as_ref()).into_iter().flatten();
    let served = named.filter(|tenant| serves_tenant(policy, person, Some(tenant))).cloned();
    (!serves_tenant(policy, person, None)).then(|| served.collect())
}

pub fn require_admin(policy: &Policy, caller: &Caller) -> Result<(), Problem> {
    if roles_of(policy, caller.as_person()?).any(|role| role == ADMIN) {
        Ok(())
    } else {
        Err(ProblemKind::Forbidden.because("This needs the `admin` role."))
    }
}

/// Fails unless the person is an admin for `tenant`. An admin who is limited to some tenants may change only what
/// belongs to those tenants.
pub(crate) fn require_admin_for_tenant(
    policy: &Policy,
    person: &SignedInPerson,
    tenant: Option<&str>,
) -> Result<(), Problem> {
    if has_role(policy, person, ADMIN, tenant) {
        return Ok(());
    }
    Err(ProblemKind::Forbidden.because("This needs the `admin` role, for every tenant that it affects."))
}

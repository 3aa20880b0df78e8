//! Decides who may review an action. It also keeps one person from voting twice, or from reviewing their own run.

use std::collections::BTreeSet;

use crate::access::roles::has_role;
use crate::base::problem::{Problem, ProblemKind};
use crate::model::action::Action;
use crate::model::call::{ActionVisibility, Call};
use crate::model::caller::{ADMIN, SignedInPerson};
use crate::policy::Policy;

pub(crate) fn require_reviewer(policy: &Policy, person: &SignedInPerson, call: &Call) -> Result<(), Problem> {
    if is_reviewer(policy, person, call.visibility()) {
        return Ok(());
    }
    let detail = format!("{person} does not hold the role that reviews this action, or not for its tenant.");
    Err(ProblemKind::ReviewerNotAuthorized.because(detail))
}

pub(crate) fn require_reviewer_or_admin(policy: &Policy, person: &SignedInPerson, call: &Call) -> Result<(), Problem> {
    if has_role(policy, person, ADMIN, call.run.tenant.as_deref()) {
        return Ok(());
    }
    require_reviewer(policy, person, call)
}

pub(crate) fn is_reviewer(policy: &Policy, person: &SignedInPerson, action: ActionVisibility<'_>) -> bool {
    // The role in the current policy takes precedence over the role stored with the action, so that renaming a role
    // does not leave waiting actions without reviewers.
    let role = policy.tool(action.tool).map(|tool| tool.approval.reviewer_role.as_str()).or(action.reviewer_role);
    role.is_some_and(|role| has_role(policy, person, role, action.tenant))
}

/// Returns whether the person holds the role that undoing the call needs. The rollback itself may still be refused.
pub fn may_undo(policy: &Policy, person: &SignedInPerson, call: &Call) -> bool {
    is_reviewer(policy, person, call.visibility())
}

/// Returns whether the person reviews any of the policy's tools for this tenant.
pub fn reviews_any_tool(policy: &Policy, person: &SignedInPerson, tenant: Option<&str>) -> bool {
    policy.tools().iter().any(|tool| has_role(policy, person, &tool.approval.reviewer_role, tenant))
}

/// Returns whether the run's user might be able to approve the action, so that sending them to the inbox is useful. If
/// the run names no user, the person at the client may well be a reviewer, so the answer is yes.
pub fn user_may_approve(policy: &Policy, action: &Action) -> bool {
    let is_separated = action.approval.as_ref().is_none_or(|approval| approval.terms.separation_of_duties);
    let is_reviewing_user = |person: SignedInPerson| {
        require_other_than_user(policy, &person, &action.call).is_err()
            && is_reviewer(policy, &person, action.call.visibility())
    };
    action.call.run.user.is_none()
        || !is_separated && policy.people().keys().map(|name| name.as_str().into()).any(is_reviewing_user)
}

/// Enforces separation of duties: fails if `person` is the user for whom the call's agent works.
pub(crate) fn require_other_than_user(policy: &Policy, person: &SignedInPerson, call: &Call) -> Result<(), Problem> {
    let Some(user) = call.run.user.as_ref().map(|user| user.trim().to_lowercase()) else { return Ok(()) };
    if names_of(policy, person).contains(&user) {
        let detail = format!("{person} is the user of this run, so someone else must decide.");
        return Err(ProblemKind::SelfApprovalNotAllowed.because(detail));
    }
    Ok(())
}

/// Returns whether two sign-ins may belong to the same person, in which case they count once toward a quorum. Two
/// different people in the policy are never treated as the same.
pub(crate) fn may_be_same_person(policy: &Policy, first: &SignedInPerson, second: &SignedInPerson) -> bool {
    let are_both_listed = policy.person(&first.name).is_some() && policy.person(&second.name).is_some();
    first.name == second.name || !are_both_listed && !names_of(policy, first).is_disjoint(&names_of(policy, second))
}

/// Returns every name that the policy or the OpenID provider has for a person, in lower case.
pub(crate) fn names_of(policy: &Policy, person: &SignedInPerson) -> BTreeSet<String> {
    let listed = policy.person(&person.name).into_iter().flat_map(|listed| &listed.aliases);
    let claimed = person.claims.iter().flat_map(|claims| &claims.aliases);
    listed.chain(claimed).chain([&person.name]).map(|name| name.to_lowercase()).collect()
}

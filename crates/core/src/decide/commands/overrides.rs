//! Begins and ends overrides. An override is the only way to bypass a check. It covers one check on one tool, or one
//! observed agent, for a limited time, and records who asked for it and why.

use crate::access::overrides::overrides_in_force;
use crate::access::roles::require_admin_for_tenant;
use crate::base::problem::{Problem, ProblemKind};
use crate::checks::check_names;
use crate::decide::draft::{DecideResult, Draft};
use crate::decide::reply::Reply;
use crate::decide::steps::reviewer::require_reason;
use crate::decide::steps::strong_auth::{self, authenticate};
use crate::model::caller::{SignedInPerson, StrongAuthProof};
use crate::model::event::EventKind;
use crate::model::override_target::OverrideTarget;
use crate::policy::Policy;
use crate::state::epoch::stamp_of_member;
use crate::state::overrides::Override;
use crate::state::record_key;

const MAX_CHECK_SECONDS: u32 = 4 * 60 * 60;
const MAX_OBSERVING_SECONDS: u32 = 14 * 24 * 60 * 60;
const MAX_IN_FORCE: usize = 100;
/// The checks that cannot be overridden. They decide which tools exist and who may use them, and an emergency is no
/// reason to change that.
const NEVER_OVERRIDDEN: [&str; 2] = ["registry", "scope"];

/// An admin's request for an override that lasts `ttl_seconds`.
#[derive(Clone, Debug)]
pub struct NewOverride {
    pub target: OverrideTarget,
    pub reason: String,
    pub ttl_seconds: u32,
}

/// Validates an admin's request and puts the override in force. The admin needs strong authentication.
pub fn begin(
    draft: &mut Draft<'_>,
    id: String,
    person: &SignedInPerson,
    proof: StrongAuthProof,
    new: NewOverride,
) -> DecideResult<Reply> {
    let NewOverride { target, reason, ttl_seconds } = new;
    require_admin_for_tenant(draft.policy, person, None)?;
    validate(draft.policy, &target, ttl_seconds)?;
    require_reason(&reason)?;
    let mut overrides = all_in_force(draft)?;
    if overrides.len() >= MAX_IN_FORCE {
        return Err(ProblemKind::TooManyRequests
            .because(format!("{MAX_IN_FORCE} overrides are in force already. End one first."))
            .into());
    }
    authenticate(draft, person, proof, strong_auth::ADMIN_SIGN_IN_SECONDS)?;

    let begun = Override {
        id,
        target,
        by: person.name.clone(),
        claims: person.claims.clone(),
        reason,
        expires_at: draft.now.plus_seconds(ttl_seconds),
        stamp: Some(stamp_of_member(person, &draft.epoch()?)),
    };
    overrides.push(begun.clone());
    draft.put(record_key::overrides(), &overrides);
    let Override { id, target, by, reason, expires_at, .. } = begun.clone();
    draft.log(EventKind::OverrideBegun { r#override: id, target, by, why: reason, expires_at: expires_at.to_string() });
    Ok(Reply::Override(begun))
}

/// Ends an override early. This only makes the gate stricter, so it needs no strong authentication.
pub fn end(draft: &mut Draft<'_>, id: &str, person: &SignedInPerson) -> DecideResult<Reply> {
    require_admin_for_tenant(draft.policy, person, None)?;
    let (ended, kept): (Vec<_>, Vec<_>) = all_in_force(draft)?.into_iter().partition(|active| active.id == id);
    let Some(Override { id, target, .. }) = ended.into_iter().next() else {
        return Err(ProblemKind::NotFound.because("No such override is in force.").into());
    };
    draft.put(record_key::overrides(), &kept);
    draft.log(EventKind::OverrideEnded { r#override: id, target, by: person.name.clone() });
    Ok(Reply::Done)
}

/// Refuses an override of something that the policy does not have or that cannot be overridden, or one that would last
/// too long.
fn validate(policy: &Policy, target: &OverrideTarget, ttl_seconds: u32) -> Result<(), Problem> {
    let invalid = |detail: String| Err(ProblemKind::InvalidRequest.because(detail));
    let (max_seconds, in_words) = match target {
        OverrideTarget::Check { check, tool } => {
            let Some(mut checks) = policy.tool(tool).map(|tool| check_names(tool)) else {
                return invalid(format!("There is no tool {tool:.100?}."));
            };
            checks.retain(|check| !NEVER_OVERRIDDEN.contains(&check.as_str()));
            if !checks.contains(check) {
                let checks = checks.join(", ");
                return invalid(format!("On {tool}, only these can be overridden: {checks}. An approval never can."));
            }
            (MAX_CHECK_SECONDS, "4 hours")
        }
        OverrideTarget::Agent { agent } if policy.agent(agent).is_none() => {
            return invalid(format!("There is no agent {agent:.100?}."));
        }
        OverrideTarget::Agent { .. } => (MAX_OBSERVING_SECONDS, "14 days"),
    };
    if !(1..=max_seconds).contains(&ttl_seconds) {
        return invalid(format!("`ttl_seconds` must be from 1 to {max_seconds}, which is {in_words}."));
    }
    Ok(())
}

fn all_in_force(draft: &Draft<'_>) -> DecideResult<Vec<Override>> {
    Ok(overrides_in_force(draft.policy, draft, draft.now)?)
}

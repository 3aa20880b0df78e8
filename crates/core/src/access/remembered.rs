//! Decides whether a remembered approval is still in force, and who may see or end it.

use crate::access::reviewers::is_reviewer;
use crate::access::roles::has_role;
use crate::base::time::Timestamp;
use crate::model::call::ActionVisibility;
use crate::model::caller::{ADMIN, AUDITOR, SignedInPerson};
use crate::model::remembered::RememberEnd;
use crate::policy::Policy;
use crate::state::epoch::Epoch;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};
use crate::state::remembered::{Premise, RememberedApproval};

/// Returns why a stored approval is no longer in force, or `None` if it still is. Every use of an approval asks this,
/// so nothing depends on how soon the gate deletes one that has lapsed.
pub fn lapse_of(
    remembered: &RememberedApproval,
    policy: &Policy,
    records: &dyn Records,
    now: Timestamp,
) -> Result<Option<RememberEnd>, RecordError> {
    let epoch = Epoch::load(records)?;
    if epoch.clock_set_back_ms != remembered.clock_set_back_ms {
        return Ok(Some(RememberEnd::ClockSetBack));
    }
    if remembered.expires_at <= now {
        return Ok(Some(RememberEnd::Expired));
    }
    for premise in &remembered.premises {
        let true_since = record_key::premise(premise).load(records)?;
        if true_since.is_none_or(|number| number > remembered.number) || !is_true(premise, policy) {
            return Ok(Some(match premise {
                Premise::Tool { .. } | Premise::Agent { .. } => RememberEnd::PolicyChanged,
                Premise::Reviewer { .. } => RememberEnd::ReviewerNotAuthorized,
                Premise::NotRestored => RememberEnd::Restored,
            }));
        }
    }
    Ok((!epoch.is_stamp_current(&remembered.by, remembered.stamp)).then_some(RememberEnd::TokenRevoked))
}

/// Returns whether the premise is true under `policy`.
pub(crate) fn is_true(premise: &Premise, policy: &Policy) -> bool {
    match premise {
        Premise::Tool { name, digest } => policy.tools_for_name(name).any(|tool| tool.digest == *digest),
        Premise::Agent { name, environment } => {
            policy.agent(name).is_some_and(|agent| agent.environment == *environment)
        }
        Premise::Reviewer { name, claims, role, tenant } => {
            has_role(policy, &SignedInPerson::with_claims(name, claims), role, tenant.as_deref())
        }
        Premise::NotRestored => true,
    }
}

/// Returns whether the person may see what is remembered for this tool and tenant. The tool's reviewers, admins and
/// auditors may.
pub fn may_see_remembered(policy: &Policy, person: &SignedInPerson, tool: &str, tenant: Option<&str>) -> bool {
    may_end_remembered(policy, person, tool, tenant) || has_role(policy, person, AUDITOR, tenant)
}

/// Returns whether the person may end what is remembered for this tool and tenant. The tool's reviewers and admins may.
pub fn may_end_remembered(policy: &Policy, person: &SignedInPerson, tool: &str, tenant: Option<&str>) -> bool {
    let reviewer_role = policy.tools_for_name(tool).next().map(|tool| tool.approval.reviewer_role.as_str());
    let calls = ActionVisibility { run: "", host: None, tenant, tool, reviewer_role };
    is_reviewer(policy, person, calls) || has_role(policy, person, ADMIN, tenant)
}

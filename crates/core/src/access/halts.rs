//! Decides who may begin, see and end a halt.

use crate::access::roles::{has_role, roles_of, serves_tenant};
use crate::model::caller::{ADMIN, REVIEWER, SignedInPerson};
use crate::policy::Policy;
use crate::state::halts::{Halt, HaltTarget};
use crate::state::record_key;
use crate::state::records::{RecordError, Records};

/// Returns whether the person is an admin, or reviews any tool.
pub fn may_halt(policy: &Policy, person: &SignedInPerson) -> bool {
    let tools = policy.tools();
    roles_of(policy, person).any(|role| {
        [ADMIN, REVIEWER].contains(&role.as_str()) || tools.iter().any(|tool| tool.approval.reviewer_role == *role)
    })
}

/// Returns whether the person is an admin for every tenant that the halt affects.
pub fn may_end_halt(policy: &Policy, person: &SignedInPerson, halt: &Halt) -> bool {
    tenants_of(halt).into_iter().all(|tenant| has_role(policy, person, ADMIN, tenant))
}

/// Returns the halts that affect the person's tenants. The reason for a halt may mention any of its tenants, so a person
/// who does not serve them all sees neither the reason nor the other tenants.
pub fn halts_visible_to(
    policy: &Policy,
    person: &SignedInPerson,
    records: &dyn Records,
) -> Result<Vec<Halt>, RecordError> {
    let serves = |tenant: Option<&str>| serves_tenant(policy, person, tenant);
    let mut halts = record_key::halts().load(records)?.unwrap_or_default();
    halts.retain_mut(|halt| {
        if tenants_of(halt).into_iter().all(serves) {
            return true;
        }
        halt.reason.clear();
        match &mut halt.tenants {
            Some(tenants) => {
                tenants.retain(|tenant| serves(Some(tenant)));
                !tenants.is_empty()
            }
            None => !matches!(halt.target, HaltTarget::Run(_)),
        }
    });
    Ok(halts)
}

/// Returns the tenants that a person must serve to have the whole halt in their care. `None` stands for all tenants.
fn tenants_of(halt: &Halt) -> Vec<Option<&str>> {
    halt.tenants.as_ref().map_or(vec![None], |tenants| tenants.iter().map(|tenant| Some(tenant.as_str())).collect())
}

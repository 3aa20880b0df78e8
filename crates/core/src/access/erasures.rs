//! Decides who may erase a user.

use crate::access::roles::require_admin_for_tenant;
use crate::base::ids::validate_name;
use crate::base::problem::Problem;
use crate::model::caller::SignedInPerson;
use crate::policy::Policy;
use crate::state::erasures::ErasedUser;

/// Fails unless the names are valid, and the person is an admin for every tenant in which the user would be erased.
pub fn require_may_erase(policy: &Policy, person: &SignedInPerson, user: &ErasedUser) -> Result<(), Problem> {
    require_admin_for_tenant(policy, person, user.tenant.as_deref())?;
    validate_name("user", &user.name)?;
    user.tenant.as_ref().map_or(Ok(()), |tenant| validate_name("tenant", tenant))
}

//! Decides which overrides are in force, and how much of each a person may see.

use crate::access::roles::{has_role, serves_tenant};
use crate::base::time::Timestamp;
use crate::model::caller::{ADMIN, SignedInPerson};
use crate::model::override_target::OverrideTarget;
use crate::policy::Policy;
use crate::state::epoch::Epoch;
use crate::state::overrides::Override;
use crate::state::record_key;
use crate::state::records::{RecordError, Records};

/// Returns the overrides that apply now. An override ends when it expires, when the person who made it stops being an
/// admin, or when the token that they made it with is revoked.
pub fn overrides_in_force(
    policy: &Policy,
    records: &dyn Records,
    now: Timestamp,
) -> Result<Vec<Override>, RecordError> {
    let Some(mut overrides) = record_key::overrides().load(records)? else { return Ok(Vec::new()) };
    let epoch = Epoch::load(records)?;
    overrides.retain(|entry| {
        now < entry.expires_at
            && has_role(policy, &SignedInPerson::with_claims(&entry.by, &entry.claims), ADMIN, None)
            && entry.stamp.is_none_or(|stamp| epoch.is_stamp_current(&entry.by, stamp))
    });
    Ok(overrides)
}

/// Returns the name of the admin who is observing `agent` now, if any is.
pub(crate) fn observer_of(
    agent: &str,
    policy: &Policy,
    records: &dyn Records,
    now: Timestamp,
) -> Result<Option<String>, RecordError> {
    let is_of_agent =
        |entry: &Override| matches!(&entry.target, OverrideTarget::Agent { agent: name } if name == agent);
    Ok(overrides_in_force(policy, records, now)?.into_iter().find(is_of_agent).map(|entry| entry.by))
}

/// Returns the overrides in force as `person` may see them. An override applies to all tenants, but its reason may
/// mention any tenant, so the reason is hidden from a person who is limited to some tenants.
pub fn overrides_visible_to(
    policy: &Policy,
    person: &SignedInPerson,
    records: &dyn Records,
    now: Timestamp,
) -> Result<Vec<Override>, RecordError> {
    let mut overrides = overrides_in_force(policy, records, now)?;
    if !serves_tenant(policy, person, None) {
        for entry in &mut overrides {
            entry.reason.clear();
        }
    }
    Ok(overrides)
}

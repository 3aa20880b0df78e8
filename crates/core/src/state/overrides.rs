//! The stored form of an override.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::time::Timestamp;
use crate::model::caller::{AuthStamp, OidcClaims};
use crate::model::override_target::OverrideTarget;

/// An admin's decision to let some calls past their checks until `expires_at`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Override {
    pub id: String,
    #[serde(flatten)]
    pub target: OverrideTarget,
    /// The name of the admin who made the override.
    pub by: String,
    /// The admin's OpenID claims, if they signed in that way. They are needed to check that the admin still has the
    /// role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<Arc<OidcClaims>>,
    pub reason: String,
    pub expires_at: Timestamp,
    /// The admin's count of revocations when they made the override. A later revocation ends the override.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<AuthStamp>,
}

//! The rules of authorization, which decide who a caller is and what they may see and do.

pub mod agents;
pub mod erasures;
pub mod halts;
pub mod metrics;
pub mod oidc;
pub mod overrides;
pub mod remembered;
pub mod reviewers;
pub mod roles;
pub mod sessions;
pub mod tenants;
pub mod upstream_sign_ins;
pub mod visibility;

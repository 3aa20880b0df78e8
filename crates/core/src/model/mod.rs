//! The gate's data model: callers, runs, proposals, calls, actions, approvals and events.
//!
//! A [`caller`] works in a [`run`] and sends a [`proposal`]. The gate turns the proposal into a [`call`], which never
//! changes, and stores it in an [`action`], which has a [`status`]. Each check adds a [`finding`]. An action that needs
//! a person also gets an [`approval`]. The action's history is written to the audit record as a series of [`event`]s.
//!
//! These types hold data and do not depend on the policy. Most of them are stored, so their field names are part of the
//! store's format and cannot change.

pub mod action;
pub mod approval;
pub mod call;
pub mod caller;
pub mod confinement;
pub mod event;
pub mod finding;
pub mod notice;
pub mod origin;
pub mod override_target;
pub mod preview;
pub mod proposal;
pub mod proxy_link;
pub mod remembered;
pub mod reservations;
pub mod run;
pub mod status;
pub mod tool_result;
pub mod traffic;

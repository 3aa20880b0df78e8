//! Tests of the core crate's rules. They keep their records in memory and use a virtual clock, so no test sleeps. The
//! shared helpers are in `rig`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod accounts;
mod approval_binding;
mod backends;
mod budgets;
mod caller_tools;
mod change_views;
mod checks;
mod classification;
mod clock;
mod conditions;
mod confinement;
mod denials;
mod destinations;
mod docs;
mod guards;
mod hooks;
mod json;
mod lifecycle;
mod links;
mod markup;
mod observing;
mod oidc;
mod overrides;
mod policy;
mod previews;
mod properties;
mod provenance;
mod publishing;
mod remembered;
mod reminders;
mod repeats;
mod replay;
mod requests;
mod retention;
mod retry;
mod revocation;
mod rig;
mod rollbacks;
mod runs;
mod secrets;
mod shell;
mod sql;
mod sql_lists;
mod tenants;
mod unaccepted_calls;
mod unknown_outcomes;
mod upstream_sign_ins;
mod votes;
mod workflows;

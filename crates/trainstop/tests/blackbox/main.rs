//! Black-box tests that run the real `trainstop` binary and drive it from outside.
//!
//! To learn whether a tool really ran, a test reads the mock server's own call log and does not rely on the gate's
//! answer. The shared helpers are in `rig`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[macro_use]
mod rig;

mod agent_jwts;
mod api_docs;
mod approvals;
mod audit;
mod backup_and_key_rotation;
mod bad_input;
mod bridge;
mod budgets;
mod caller_tools;
mod check_table;
mod checkpoints;
mod command_tools;
mod commands;
mod completions;
mod confined_commands;
mod credential_commands;
mod credentials;
mod demo;
mod destinations;
mod doctor;
mod erasures;
mod examples;
mod filters;
mod guards;
mod halts;
mod hook;
mod http_tools;
mod init;
mod init_coding;
mod leaks;
mod mcp_door;
mod mcp_questions;
mod mcp_resources_and_prompts;
mod mcp_tasks;
mod metrics;
mod observing;
mod openapi;
mod outcomes;
mod overrides;
mod packs;
mod pins;
mod previews;
mod process;
mod provenance;
mod proxy_push;
mod proxy_requests;
mod remembered;
mod repeats;
mod reported_elsewhere;
#[cfg(target_os = "linux")]
mod restores;
mod revocation;
mod rollbacks;
mod rollout;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod sandbox_proxy;
mod scenarios;
mod sign_in;
mod statistics;
mod upstreams;
mod verifiers;
mod visibility;
mod workflows;

//! The real binary, driven from outside. An effect is whatever a mock server's own call log says it is.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[macro_use]
mod rig;

mod approvals;
mod audit;
mod bad_input;
mod bridge;
mod budgets;
mod check_table;
mod commands;
mod demo;
mod destinations;
mod examples;
mod guards;
mod init;
mod mcp_door;
mod outcomes;
mod overrides;
mod pins;
mod process;
mod scenarios;
mod upstreams;
mod verifiers;
mod visibility;
mod workflows;

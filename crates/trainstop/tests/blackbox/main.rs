//! The real binary, driven from outside. An effect is whatever a mock server's own call log says it is.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[macro_use]
mod rig;

mod approvals;
mod audit;
mod bad_input;
mod bridge;
mod commands;
mod demo;
mod init;
mod mcp_door;
mod outcomes;
mod pins;
mod process;
mod upstreams;
mod visibility;

//! Confines an agent, or a program that the gate starts, with bubblewrap.
//!
//! A [`SandboxPlan`] says which files and hosts the program may reach, and [`Sandbox::prepare`] turns the plan into a command
//! to run. The sandbox has an empty network of its own. Its only way out is a proxy in the parent process, which
//! listens on the sandbox's loopback addresses.
//!
//! [`commands`] keeps one sandbox for a coding agent's whole conversation, and runs each of its commands there.
//!
//! This crate is a part of the `trainstop` program. Its Rust interface is internal and may change.

mod agent;
mod authority;
mod bubblewrap;
pub mod commands;
mod control;
mod credential_programs;
mod environment;
mod error;
mod git;
pub mod http1;
#[cfg(target_os = "linux")]
pub mod inside;
mod mounts;
mod network;
mod paths;
mod plan;
pub mod project;
mod proxy;
mod trust;

pub use agent::agent_launch;
pub use bubblewrap::{INSIDE_COMMAND, Sandbox, declare_inside_program, exposure_warning};
pub use control::CommandExit;
pub use credential_programs::{credential_search_path, find_credential_program};
pub use environment::{find_program, inherited_variables};
pub use error::SandboxError;
pub use plan::{SandboxPlan, secret_files};

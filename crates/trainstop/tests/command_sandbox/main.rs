//! Tests the sandbox that runs a coding agent's commands, through the interface that the gate uses. The sandbox's first
//! process is the real program. The tests need bubblewrap, zsh, curl and Python.
//!
//! The commands touch only files and servers that a test created.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod fixture;
mod network;
mod outside;
mod pauses;
mod running;
mod wrapper;

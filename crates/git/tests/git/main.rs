//! Tests the crate against the real `git`, and against `git http-backend` on loopback.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a panic is how a test fails")]

mod backend;
mod bombs;
mod describing;
mod mirrors;
mod parsing;
mod rig;
mod sending;

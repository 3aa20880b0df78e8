//! The rules, on a virtual clock.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod binding;
mod checks;
mod json;
mod lifecycle;
mod policy;
mod repeats;
mod retry;
mod rig;
mod votes;

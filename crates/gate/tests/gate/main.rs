//! The gate as a library, in front of a server that is a few lines of shell.

#![allow(clippy::unwrap_used)]

mod commits;
mod evidence;
mod formats;
mod fuzz;
mod library;

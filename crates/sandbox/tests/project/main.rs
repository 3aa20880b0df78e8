//! Tests what a conversation's sandbox contains, with real bubblewrap inside and real git outside.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a helper that fails should fail the test")]

mod finding;
mod git_inside;
mod guarded_files;
mod harness;
mod own_folders;
mod toolchains;
mod what_git_runs;

//! Takes snapshots of real folders and repositories, damages them, and judges each restore by the files and by git.

#![expect(clippy::unwrap_used, reason = "a step of a test that fails should fail the test")]

mod bounds;
mod files;
mod git;
mod project;

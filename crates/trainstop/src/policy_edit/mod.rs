//! Changes the text of a policy, and leaves the rest of it as the user wrote it, comments included.

pub mod flow;
pub mod lines;
mod rewrite;
pub mod suggested;

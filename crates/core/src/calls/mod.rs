//! The work on a call that happens outside the writer, before and after [`decide`](crate::decide()).
//!
//! `checked` turns a proposal into a call and runs the checks that need no stored state. `gate_reads` plans the reads
//! that the gate makes for its checks, and `preview` turns such a read into a preview. `outcome` interprets what the tool
//! answered. `recovery` prepares rollbacks
//! and reconciling reads. `hook` turns a coding agent's hook event into a proposal, and `proxy` does the same for a
//! sandboxed program's request. `confined` adds what a confined agent's call can reach.
//! `restore` prepares the rollback of such an agent's step. `user_input` loads the user's words for the expressions that read them.

pub mod checked;
pub mod confined;
pub mod gate_reads;
pub mod hook;
pub(crate) mod observing;
pub mod outcome;
pub mod preview;
pub mod proxy;
pub mod recovery;
pub mod restore;
mod user_input;

//! Defines the answer to a command that was not refused.

use crate::calls::gate_reads::ReadsNeeded;
use crate::model::action::{Action, Answer};
use crate::state::halts::Halt;
use crate::state::overrides::Override;
use crate::state::upstream_sign_in::UpstreamSignIn;

/// The answer to a command that was not refused.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every reply is an action")]
pub enum Reply {
    /// The action that the command created or acted on.
    Action(Answer),
    /// The override that the command began.
    Override(Override),
    /// The halt that the command began, or that was in force already.
    Halt(Halt),
    /// The sign-ins to upstreams that an erasure has just deleted. The sender must have their tokens revoked.
    ErasedSignIns(Vec<UpstreamSignIn>),
    /// The signed checkpoint, as a line of the audit record. The store makes this reply itself.
    Checkpoint(String),
    /// A run was opened. `serial` is the serial number of the run's valid token.
    RunToken { serial: u64 },
    /// The command succeeded and has nothing to return.
    Done,
    /// Nothing was decided yet. The sender must make these reads, and send the command again with their results.
    NeedsReads(ReadsNeeded),
    /// Nothing was decided, because the policy or the action changed after the call was checked. The sender must check
    /// the call again. A change to a sign-in to an upstream gets this reply if that sign-in has changed meanwhile.
    Stale,
}

impl From<Action> for Reply {
    fn from(action: Action) -> Self {
        Self::Action(action.into())
    }
}

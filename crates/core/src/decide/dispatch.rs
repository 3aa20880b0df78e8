//! Defines the instruction to send a call, which a decision hands to the store.

use std::sync::Arc;
use std::time::Duration;

use crate::calls::outcome::Outcome;
use crate::model::action::Action;
use crate::model::call::Call;
use crate::policy::Tool;

/// The number of seconds after its decision within which a call may still be sent.
pub const PERMIT_SECONDS: u32 = 10;
/// The pause before each resend, which also sets the number of resends. Each pause is shorter than the time that a
/// lease allows for recording the outcome.
pub(super) const RESEND_PAUSES_MS: [u64; 3] = [100, 500, 2000];

/// A call that may be sent once its decision has been committed. Only [`decide`](crate::decide::decide) can create a
/// dispatch.
#[derive(Debug)]
#[must_use]
pub struct Dispatch {
    call: Arc<Call>,
    tool: Arc<Tool>,
    attempt: u32,
    resends: usize,
}

impl Dispatch {
    /// Creates the dispatch for the action's current attempt. `resends` is 0 when the call is sent for the first time.
    pub(super) fn new(action: &Action, tool: Arc<Tool>, resends: usize) -> Self {
        Self { call: action.call.clone(), tool, attempt: action.attempt(), resends }
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn tool(&self) -> &Tool {
        &self.tool
    }

    /// Returns the number of this attempt, which the `Settle` command must pass back with the outcome.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns how long to wait before asking to send the call again, or `None` if it should not be sent again after
    /// this outcome.
    pub fn pause_before_resend(&self, outcome: &Outcome) -> Option<Duration> {
        self.tool.deduplicates_for_seconds?;
        let is_in_doubt = match outcome {
            Outcome::Unknown(_) => true,
            Outcome::NotSent(_) | Outcome::NoCredential | Outcome::SignInRequired(_) => self.resends > 0,
            Outcome::Succeeded(_)
            | Outcome::ToolError(_)
            | Outcome::Withheld { .. }
            | Outcome::Unreadable { .. }
            | Outcome::Unauthorized(_)
            | Outcome::Refused(_)
            | Outcome::Throttled(_) => false,
        };
        RESEND_PAUSES_MS.get(self.resends).filter(|_| is_in_doubt).copied().map(Duration::from_millis)
    }
}

//! Retries a request whose checks were out of date by the time that the store's writer decided it.

use std::sync::Arc;

use trainstop_core::{Answer, Problem, Reply};

use super::PolicySync;
use crate::state::{GateState, policy_kept_changing};

/// The number of times that one request is checked before the gate gives up on it.
const MAX_ATTEMPTS: usize = 8;

/// Counts the attempts at one request. The writer replies [`Reply::Stale`] if the policy, or the action, has changed
/// since the request was checked, and the request must then be checked again.
pub(crate) struct StaleRetry<'a> {
    state: &'a Arc<GateState>,
    stale_attempts: usize,
}

impl<'a> StaleRetry<'a> {
    pub fn new(state: &'a Arc<GateState>) -> Self {
        Self { state, stale_attempts: 0 }
    }

    /// Returns the answer in the writer's reply. If the reply is stale, this waits for the new policy and returns
    /// `None`, which tells the caller to make another attempt.
    pub async fn answer_unless_stale(&mut self, reply: Reply) -> Result<Option<Answer>, Problem> {
        match reply {
            Reply::Action(answer) => Ok(Some(answer)),
            Reply::Stale => {
                // A reload commits just before it activates its policy, so this waits for the reload to finish.
                drop(self.state.reloading.lock().await);
                PolicySync::new(self.state).sync_policy().await?;
                self.stale_attempts += 1;
                if self.stale_attempts < MAX_ATTEMPTS { Ok(None) } else { Err(policy_kept_changing()) }
            }
            Reply::Override(_)
            | Reply::Halt(_)
            | Reply::ErasedSignIns(_)
            | Reply::Checkpoint(_)
            | Reply::RunToken { .. }
            | Reply::Done
            | Reply::NeedsReads(_) => Err(policy_kept_changing()),
        }
    }
}

//! Tracks whether this node has drifted, which means that its policy file is not the policy in force on a shared store.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trainstop_core::state::rollout::matches_policy;
use trainstop_core::{Digest, Policy};

use crate::config::files::read_source;

/// The time after which the file is read again, in case someone has changed it without a reload.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// What a node that has drifted tells its operator.
pub const DRIFT_ADVICE: &str = "This node's policy file is not the policy in force. The node enforces the policy in force all the same. Give it the current file, or publish its own with `trainstop reload --expect DIGEST`, naming the digest in force.";

/// What this node found when it last compared its policy file with the policy in force.
#[derive(Default)]
pub(crate) struct FileDrift(Mutex<LastComparison>);

#[derive(Default)]
struct LastComparison {
    at: Option<Instant>,
    has_drifted: bool,
    last_matched: Option<Digest>,
}

impl FileDrift {
    pub fn has_drifted(&self) -> bool {
        self.last().has_drifted
    }

    /// Returns the digest of the latest policy that the file matched while that policy was in force.
    pub fn last_matched(&self) -> Option<Digest> {
        self.last().last_matched
    }

    pub fn is_check_due(&self) -> bool {
        self.last().at.is_none_or(|at| at.elapsed() >= CHECK_INTERVAL)
    }

    /// Reads the policy file `config`, and logs when a drift begins or ends. A file that cannot be read has drifted.
    pub fn check(&self, config: &Path, in_force: &Policy) {
        let matches = read_source(config).is_ok_and(|files| matches_policy(&files, in_force));
        let mut last = self.last();
        match (last.has_drifted, matches) {
            (false, false) => tracing::warn!("{DRIFT_ADVICE} That is {}.", in_force.source().text_digest()),
            (true, true) => tracing::info!("this node's policy file is the policy in force again"),
            (false, true) | (true, false) => {}
        }
        let last_matched = if matches { Some(in_force.digest()) } else { last.last_matched };
        *last = LastComparison { at: Some(Instant::now()), has_drifted: !matches, last_matched };
    }

    fn last(&self) -> MutexGuard<'_, LastComparison> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

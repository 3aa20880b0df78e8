//! The stored state of a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::ids::ActionId;
use crate::base::time::Timestamp;
use crate::state::evidence_log::EvidenceLog;
use crate::state::run_token::RunToken;

/// The part of a run that changes while the run is in use. The fixed part, such as its agent and user, is a `Run`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunState {
    /// The number of messages that the user has sent since the run's task.
    pub inputs: u64,
    /// The run's actions that are waiting or approved, with the time at which each expires.
    pub pending: BTreeMap<ActionId, Timestamp>,
    /// The size of the arguments of each pending action. Actions with small arguments are left out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pending_bytes: BTreeMap<ActionId, usize>,
    /// The calls that the caller was allowed to run itself and whose outcome it may still have to report, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreported: Vec<ActionId>,
    #[serde(default, skip_serializing_if = "EvidenceLog::is_empty")]
    pub evidence: EvidenceLog,
    #[serde(default, skip_serializing_if = "RunToken::is_unset")]
    pub token: RunToken,
    /// The number of times that a standing run has been closed. A standing run cannot end, so closing it restarts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u64>,
    /// The time at which the run was last closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<Timestamp>,
    /// Whether an admin has had the run's user erased. Such a run stays closed, and each of its actions is erased as
    /// soon as it has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_user_erased: bool,
}
